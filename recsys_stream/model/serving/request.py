"""A request's arguments, checked and put in the form that kernels take."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.facts import field_key, value_key, value_text
from recsys_stream.events.schema import CLICK, LOW_RATING, RATING, Id, id_bytes, id_list, plain_value
from recsys_stream.events.times import parse_seconds, parse_time
from recsys_stream.model.entities.eligibility import MOST_CLAUSE_VALUES, MOST_FIELDS
from recsys_stream.scored import checked_count

KINDS = 128
MOST_RECENT = 1000  # items that a request may name as just seen
EVER, NEVER = 2**40, -(2**40)  # ages in seconds


class Clause(NamedTuple):
    field: int
    negated: bool
    low: float  # NaN where `values` are listed
    high: float
    values: list[int]
    same_as: bytes | None = None  # the item whose values are meant


class FilterArguments(TypedDict, total=False):
    """What every list of items takes. See docs/python.md."""

    offset: int
    exclude: Iterable[Id]
    exclude_seen: bool | Mapping[str, str | bool]
    only_seen: bool | Mapping[str, str | bool]
    max_seen: int | None
    candidates: Iterable[Id] | None
    where: Mapping[str, Any] | None
    newer_than: str | None
    max_per: Mapping[str, int] | None
    diversity: float


@dataclass(slots=True)
class Filters:
    """What may be in a list, and which part of it is wanted. All of it applies before the cut to `n`."""

    offset: int = 0
    exclude: list[bytes] = field(default_factory=list)
    seen_within: NDArray[np.int64] | None = None  # ages by kind, of the events whose items are left out
    only_within: NDArray[np.int64] | None = None  # and of those whose items alone are wanted
    most_seen: int | None = None
    candidates: list[bytes] | None = None
    clauses: list[Clause] = field(default_factory=list)
    newer_than: int | None = None  # seconds
    most_per_field: dict[int, int] = field(default_factory=dict)
    diversity: float = 0

    @property
    def reads_history(self) -> bool:
        return not (self.seen_within is None and self.only_within is None and self.most_seen is None)


NO_FILTERS = Filters()
_NOTHING = ()


@dataclass(slots=True)
class Asker:
    """Whom a list is for."""

    user: bytes | None
    recent: list[bytes]
    cart: list[bytes]
    context: Mapping[str, Any] | None = None
    at: int | None = None


def make_asker(user: Id | None, recent: Iterable[Id], cart: Iterable[Id], context: Any, at: int | None) -> Asker:
    if recent is cart is _NOTHING and context is at is None:
        return Asker(None if user is None else id_bytes(user), [], [])
    if context is not None and not isinstance(context, Mapping):
        raise InputError("context maps names to values")
    context = context and {name: _plain(value) for name, value in context.items()}
    in_cart = list(dict.fromkeys(id_list(cart, "cart")))
    if len(in_cart) > MOST_RECENT:
        raise InputError(f"a cart, or the items to go with, may hold {MOST_RECENT:,} items at most")
    return Asker(
        None if user is None else id_bytes(user),
        id_list(recent, "recent")[-MOST_RECENT:],
        in_cart,
        context,
        None if at is None else parse_time(at, "at"),
    )


def make_filters(
    codes: Mapping[str, int],
    *,
    offset: int = 0,
    exclude: Iterable[Id] = (),
    exclude_seen: bool | Mapping[str, Any] = False,
    only_seen: bool | Mapping[str, Any] = False,
    max_seen: int | None = None,
    candidates: Iterable[Id] | None = None,
    where: Mapping[str, Any] | None = None,
    newer_than: str | None = None,
    max_per: Mapping[str, int] | None = None,
    diversity: float = 0,
) -> Filters:
    """Of `FilterArguments`."""
    seen_within = None if exclude_seen is False else _ages(exclude_seen, codes, "exclude_seen")
    if max_seen is not None and not (max_seen := checked_count(max_seen, "max_seen")):
        seen_within, max_seen = np.full(KINDS, EVER, np.int64), None
    return Filters(
        checked_count(offset, "offset"),
        id_list(exclude, "exclude"),
        seen_within,
        None if only_seen is False else _ages(only_seen, codes, "only_seen"),
        max_seen,
        None if candidates is None else id_list(candidates, "candidates"),
        [] if where is None else _clauses(where),
        None if newer_than is None else _seconds(newer_than, "newer_than"),
        {} if max_per is None else _quotas(max_per),
        _share(diversity, "diversity"),
    )


def named_fields(where: object, max_per: object) -> list[tuple[str, str]]:
    """Each argument with each field that it names."""
    given = (("where", where), ("max_per", max_per))
    return [(name, field) for name, rules in given if rules is not None for field, _ in _items(rules, name)]


def _share(value: Any, name: str) -> float:
    is_number = type(value) in (int, float) or (isinstance(value, Real) and not isinstance(value, bool))
    if not is_number or not 0 <= value <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r:.40}")
    return float(value)


def _seconds(duration: object, name: str) -> int:
    try:
        return parse_seconds(duration, name)
    except SettingsError as error:
        raise InputError(str(error)) from error


def _quotas(max_per: object) -> dict[int, int]:
    if len(quotas := _items(max_per, "max_per")) > MOST_FIELDS:
        raise InputError(f"max_per may name {MOST_FIELDS} fields at most")
    return {field_key(name): checked_count(most, f"max_per[{name!r}]", least=1) for name, most in quotas}


def _plain(value: Any) -> Any:
    return plain_value(value) if isinstance(value, np.generic) else value


def _items(mapping: object, name: str) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise InputError(f"{name} maps names to values, and cannot be {mapping!r:.60}")
    return list(mapping.items())


def _ages(rule: object, codes: Mapping[str, int], argument: str) -> NDArray[np.int64]:
    ages = np.full(KINDS, EVER if rule is True else NEVER, np.int64)
    for name, age in [] if rule is True else _items(rule, f"{argument}, if not true or false,"):
        if codes.get(name, 0) < CLICK:
            raise InputError(f"{argument} names {name!r}, which is not a type of interaction")
        kinds = slice(RATING, LOW_RATING + 1) if codes[name] == RATING else codes[name]
        ages[kinds] = EVER if age is True else NEVER if age is False else _seconds(age, f"{argument}[{name!r}]")
    return ages


def _clauses(where: object) -> list[Clause]:
    clauses = [clause for name, rule in _items(where, "where") for clause in _rule(name, rule)]
    if len(clauses) > MOST_FIELDS or sum(len(clause.values) for clause in clauses) > MOST_CLAUSE_VALUES:
        raise InputError(f"where may hold {MOST_FIELDS} conditions and {MOST_CLAUSE_VALUES:,} values at most")
    return clauses


def _rule(name: str, rule: Any) -> list[Clause]:
    if not isinstance(rule, Mapping) or not rule:
        return [_clause(name, rule, negated=False)]
    bounds = {key: value for key, value in rule.items() if key not in ("not", "same")}
    clauses = [_clause(name, rule["not"], negated=True)] if "not" in rule else []
    clauses += [_clause(name, {"same": rule["same"]}, negated=False)] if "same" in rule else []
    return clauses + ([_clause(name, bounds, negated=False)] if bounds else [])


def _clause(name: str, rule: Any, negated: bool) -> Clause:
    try:
        if not isinstance(rule, Mapping):
            values = rule if isinstance(rule, list | tuple | set | frozenset | np.ndarray) else [rule]
            keys = sorted(value_key(value_text(_plain(value))) for value in values)
            return Clause(field_key(name), negated, math.nan, math.nan, keys)
        if rule.keys() == {"same"}:
            return Clause(field_key(name), negated, math.nan, math.nan, [], id_bytes(rule["same"]))
        low, high = float(rule.get("min", -math.inf)), float(rule.get("max", math.inf))
        if not rule or rule.keys() - {"min", "max"} or math.isnan(low) or math.isnan(high):
            raise ValueError("a condition has min and max, which are numbers; same, which is an item; or not")
        return Clause(field_key(name), negated, low, high, [])
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"where[{name!r}] is wrong: {error}") from error
