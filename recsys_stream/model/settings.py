"""The model's settings: keyword arguments of `Recommender`, and the config file's `[model]` table."""

import difflib
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from recsys_stream.errors import SettingsError
from recsys_stream.events.schema import BUILT_IN_TYPES, CLICK, FIRST_CUSTOM, LAST_CUSTOM, plain_value, type_codes
from recsys_stream.events.times import parse_seconds

DEFAULT_WEIGHTS = {"click": 1.0, "cart": 1.5, "purchase": 2.0, "dislike": 1.0, "rating": 1.5}
OBJECTIVE_DEFAULTS = {
    "logistic": {"negative_weight": 1.0, "learning_rate": 0.5, "user_l2": 0.01, "item_l2": 0.01},
    "squared": {"negative_weight": 0.3, "learning_rate": 0.3, "user_l2": 0.01, "item_l2": 0.01},
    "ratings": {"negative_weight": 0.0, "learning_rate": 0.5, "user_l2": 0.05, "item_l2": 0.12},
}
MAX_WEIGHT = 100
LEAST_MEMORY = 8 << 20
FIXED = ("factors", "objective", "seed", "nonnegative")  # a stored model cannot take another value


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    factors: Annotated[int, Meta(ge=0, le=512)] = 64
    objective: Literal["softmax", "logistic", "squared", "ratings"] = "softmax"
    weights: dict[str, Any] = msgspec.field(default_factory=DEFAULT_WEIGHTS.copy)
    replay: Annotated[float, Meta(ge=0, le=16)] = 0.2
    user_idle: str = "400d"
    item_idle: str = "400d"
    visitor_idle: str = "30d"
    max_memory: int | str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    # For the textbook objectives. None stands for the objective's own default.
    negatives: Annotated[int, Meta(ge=1, le=100)] = 1
    negative_weight: Annotated[float, Meta(gt=0, le=10)] | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=10)] | None = None
    user_l2: Annotated[float, Meta(ge=0, le=10)] | None = None
    item_l2: Annotated[float, Meta(ge=0, le=10)] | None = None
    nonnegative: bool = False

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """These settings with `changes` applied and checked. Weights are merged by type."""
        for name in changes.keys() - set(self.__struct_fields__):
            likely = difflib.get_close_matches(name, self.__struct_fields__, 1) or self.__struct_fields__
            raise SettingsError(f"there is no model setting {name!r}; try {', '.join(likely)}")
        try:
            plain = msgspec.to_builtins(dict(changes), enc_hook=plain_value)
            merged = msgspec.convert(msgspec.structs.asdict(self) | plain, type(self))
        except (msgspec.ValidationError, TypeError) as error:
            raise SettingsError(f"a model setting is wrong: {str(error).replace('$.', '')}") from error
        for name in ("user_idle", "item_idle", "visitor_idle"):
            parse_seconds(getattr(merged, name), name)
        for name in ("negatives", "nonnegative", *OBJECTIVE_DEFAULTS["squared"]):
            if merged.objective == "softmax" and getattr(merged, name) != getattr(Settings(), name):
                raise SettingsError(f"{name} applies to the objectives logistic, squared and ratings, not to softmax")
        memory = None if merged.max_memory is None else parse_bytes(merged.max_memory)
        return msgspec.structs.replace(merged, weights=_checked(self.weights | merged.weights), max_memory=memory)

    def reopened(self, changes: Mapping[str, Any]) -> Self:
        """As `changed`, for a model that has already learned."""
        wanted = self.changed({name: value for name, value in changes.items() if value is not None})
        for name in FIXED:
            if getattr(wanted, name) != getattr(self, name):
                raise SettingsError(
                    f"the stored model has {name} = {getattr(self, name)!r}, which cannot change to "
                    f"{getattr(wanted, name)!r}; remove the setting, or learn anew under another prefix"
                )
        return wanted

    def tuning(self) -> dict[str, float]:
        defaults = OBJECTIVE_DEFAULTS.get(self.objective, {})
        return {name: value if (given := getattr(self, name)) is None else given for name, value in defaults.items()}

    def type_codes(self) -> dict[str, int]:
        # Types are only ever appended to `weights`, so their codes stay valid in stored histories.
        return type_codes(name for name in self.weights if name not in BUILT_IN_TYPES)


def _checked(weights: dict[str, Any]) -> dict[str, float]:
    for name, weight in weights.items():
        if not name or BUILT_IN_TYPES.get(name, CLICK) < CLICK:
            raise SettingsError(f"{name!r} is not an interaction, and takes no weight")
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight <= MAX_WEIGHT:
            raise SettingsError(f"the weight of {name} must be a number from 0 to {MAX_WEIGHT}, not {weight!r}")
    if len(weights.keys() - BUILT_IN_TYPES.keys()) > LAST_CUSTOM - FIRST_CUSTOM:
        raise SettingsError(f"weights may add at most {LAST_CUSTOM - FIRST_CUSTOM} event types")
    return {name: float(weight) for name, weight in weights.items()}


def parse_bytes(size: int | str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(size).lower())
    if not found:
        raise SettingsError(f'max_memory must be a size such as "512MB" or "4GiB", not {size!r}')
    count: int = math.floor(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))
    if count < LEAST_MEMORY:
        raise SettingsError(f"max_memory must be at least {LEAST_MEMORY >> 20}MiB, not {size!r}")
    return count
