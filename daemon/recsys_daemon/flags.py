"""Flags that are also `RECSYS_*` variables and keys of a TOML file. Flag beats variable beats file."""

import difflib
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from recsys_daemon import logs

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def flag(name: str, *names: str, **options: Any) -> Callable[[Command], Command]:
    variable = "RECSYS_" + name.lstrip("-").upper().replace("-", "_")
    return click.option(name, *names, envvar=variable, show_default=bool(options.get("default")), **options)


def key_of(option: click.Parameter) -> str:
    return option.opts[0].lstrip("-").replace("-", "_")


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, OSError) as error:
        raise click.UsageError(f"{path} is not TOML: {error}") from error
    table = {key.replace("-", "_"): value for key, value in table.items()}
    commands = getattr(context.find_root().command, "commands", {}).values()
    known = {key_of(option) for command in commands for option in command.params if isinstance(option, click.Option)}
    for key in table.keys() - known - {"model"}:
        likely = difflib.get_close_matches(key, known, 1)
        advice = f"did you mean {likely[0]}?" if likely else "the model's settings go under [model]"
        raise click.UsageError(f"{path} has an unknown key {key!r}; {advice}")
    context.meta["model"] = table.get("model", {})
    if not isinstance(context.meta["model"], dict):
        raise click.UsageError(f"in {path}, model must be a table: [model]")
    context.default_map = {
        option.name: _as_typed(table[key_of(option)], option.multiple)
        for option in context.command.params
        if option.name and isinstance(option, click.Option) and key_of(option) in table
    }


def _as_typed(value: Any, multiple: bool) -> Any:
    """As it would be typed on the command line, so that it is checked in the same way."""
    if multiple:
        return [str(each) for each in (value if isinstance(value, list) else [value])]
    return str(value)


def model_settings() -> dict[str, Any]:
    return dict(click.get_current_context().meta.get("model", {}))


def _set_up_logs(context: click.Context, option: click.Parameter, value: str) -> None:
    context.meta[option.name or ""] = value
    logs.set_up(context.meta.get("log_format", "text"), context.meta.get("log_level", "info"))


def common(command: Command) -> Command:
    quiet = {"expose_value": False, "callback": _set_up_logs}
    for decorate in (
        flag("--json", "as_json", is_flag=True, help="Print the result as JSON."),
        flag(
            "--log-level",
            type=click.Choice(["debug", "info", "warning", "error"]),
            default="info",
            help="The least that is logged.",
            **quiet,
        ),
        flag(
            "--log-format",
            type=click.Choice(["text", "json"]),
            default="text",
            help="Of the lines on standard error.",
            **quiet,
        ),
        flag(
            "--config",
            type=FILE,
            is_eager=True,
            expose_value=False,
            callback=_read_config,
            help="A TOML file with any of these flags as keys, and a [model] table.",
        ),
    ):
        command = decorate(command)
    return command


def with_store(command: Command) -> Command:
    command = flag("--prefix", default="recsys", help="Tells models in one store apart.")(command)
    return flag("--store", required=True, metavar="STORE", help="A Redis URL or a directory.")(command)


def listen_address(_: click.Context, __: click.Parameter, value: str) -> tuple[str, int] | None:
    if value == "off":
        return None
    found = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", value)
    if not found or int(found[2]) > 65535:
        raise click.BadParameter(f"it reads host:port or off, not {value!r}")
    return found[1], int(found[2])
