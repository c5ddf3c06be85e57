"""The tables in the docs that come from the code."""

import json
from collections.abc import Callable, Iterable, Sequence

import click
import msgspec

from recsys_daemon.cli.main import cli
from recsys_daemon.monitoring.metrics import METRICS
from recsys_stream.errors import RecsysError
from recsys_stream.events.batch import PROBLEMS
from recsys_stream.events.omissions import OMISSIONS
from recsys_stream.events.type_names import USUAL_TYPES
from recsys_stream.model.settings import FIXED, OBJECTIVE_DEFAULTS, Settings
from recsys_stream.sources.files.columns import USUAL_COLUMNS
from recsys_stream.sources.trackers import TRACKERS

MODEL_SETTINGS = {
    "factors": "The length of the learned part of a vector.",
    "objective": "`softmax`, or the textbook forms `logistic`, `squared` and `ratings`.",
    "weights": "Of each type of event. A new name adds a type, and 0 keeps a type out of training.",
    "replay": "Replayed steps for each new event.",
    "user_idle": "A user is retired after this long with no event.",
    "item_idle": "An item with no description is retired after this long with no event.",
    "visitor_idle": "As `user_idle`, for one who bought nothing and never came back after the first day.",
    "max_memory": "Such as `2GiB`; unset, half of the machine or container. See [memory](memory.md).",
    "seed": "Of all randomness.",
    "negatives": "Textbook objectives: items sampled against each event.",
    "negative_weight": "Textbook objectives: the weight of such a sample.",
    "learning_rate": "Textbook objectives: the size of a step.",
    "user_l2": "Textbook objectives: the pull of user vectors towards zero.",
    "item_l2": "Textbook objectives: the pull of item vectors towards zero.",
    "nonnegative": "Textbook objectives: keep every factor at or above zero.",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def _code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def flags() -> str:
    commands: dict[tuple[str, str, str], list[str]] = {}
    for name, command in cli.commands.items():
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                choices = f" One of {_code(*option.type.choices)}." if isinstance(option.type, click.Choice) else ""
                default = "required" if option.required else _code(option.default) if option.show_default else ""
                row = (_code(*option.opts, *option.secondary_opts), default, f"{option.help or ''}{choices}")
                commands.setdefault(row, []).append(name)
    rows = [
        (flag, "all" if len(names) == len(cli.commands) else ", ".join(names), default, meaning)
        for (flag, default, meaning), names in commands.items()
    ]
    return _table(["Flag", "Commands", "Default", "Meaning"], rows)


def model_settings() -> str:
    defaults = msgspec.structs.asdict(Settings())
    if differing := defaults.keys() ^ MODEL_SETTINGS.keys():
        raise RecsysError(
            f"MODEL_SETTINGS in {__file__} must describe each setting; see {', '.join(sorted(differing))}"
        )

    def default_of(name: str) -> str:
        value = defaults[name]
        if isinstance(value, dict):
            return _code(*(f"{key} = {each}" for key, each in value.items()))
        if value is None:
            return ", ".join(f"{kind} {own[name]}" for kind, own in OBJECTIVE_DEFAULTS.items() if name in own)
        return _code(json.dumps(value))

    rows = [
        (_code(name), default_of(name), "no" if name in FIXED else "yes", MODEL_SETTINGS[name]) for name in defaults
    ]
    return _table(["Setting", "Default", "Can change on a stored model", "Meaning"], rows)


def metrics() -> str:
    rows = [(_code(each.name), _code(each.label) if each.label else "", each.meaning) for each in METRICS]
    return _table(["Metric", "Label", "Meaning"], rows)


def columns() -> str:
    return _table(
        ["Field", "Column names"], ((_code(field), ", ".join(names)) for field, names in USUAL_COLUMNS.items())
    )


def type_names() -> str:
    names = {ours: [name for name in USUAL_TYPES if USUAL_TYPES[name] == ours != name] for ours in USUAL_TYPES.values()}
    return _table(["Type", "Also called"], ((_code(ours), ", ".join(others)) for ours, others in names.items()))


def trackers() -> str:
    def cell(value: object) -> str:
        if isinstance(value, dict):
            named = ", ".join(f"`{name}`: {ours}" for name, ours in value.items())
            return "the [usual names](#types)" if value is USUAL_TYPES else named
        return _code(*value) if isinstance(value, list) else _code(value) if value else ""

    keys = dict.fromkeys(key for mapping in sorted(TRACKERS.values(), key=len, reverse=True) for key in mapping)
    rows = [[_code(key), *(cell(mapping.get(key)) for mapping in TRACKERS.values())] for key in keys]
    return _table(["Key", *map(_code, TRACKERS)], rows)


def rejections() -> str:
    return _table(["Reason", "An event is rejected if"], ((_code(reason), why) for reason, why in PROBLEMS.values()))


def omissions() -> str:
    return _table(["Reason", "Events"], ((_code(reason), which) for reason, which in OMISSIONS.values()))


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make
    for make in (flags, model_settings, metrics, columns, type_names, trackers, rejections, omissions)
}
