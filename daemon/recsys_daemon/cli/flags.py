"""Flags that are also `RECSYS_*` variables and keys of a TOML file. Flag beats variable beats file."""

import difflib
import functools
import inspect
import re
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote

import click
from click.core import ParameterSource

from recsys_daemon.monitoring import logs

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
TABLES = ("model", "mapping")  # of the config file, which no flag stands for
_PRECEDENCE: list[ParameterSource | None] = [
    ParameterSource.COMMANDLINE,
    ParameterSource.ENVIRONMENT,
    ParameterSource.DEFAULT_MAP,
    ParameterSource.DEFAULT,
]


class Lines(click.types.StringParamType):
    """For a flag that may be repeated. Its variable has a value on each line, since values may hold spaces."""

    envvar_list_splitter = "\n"


def flag(name: str, *names: str, **options: Any) -> Callable[[Command], Command]:
    variable = "RECSYS_" + name.partition("/")[0].lstrip("-").upper().replace("-", "_")
    return click.option(name, *names, envvar=variable, show_default=bool(options.get("default")), **options)


def with_flags(command: Command, flags: Sequence[Callable[[Any], Any]]) -> Command:
    """As if each of `flags` were a decorator above it, in this order."""
    for decorate in reversed(flags):
        command = decorate(command)
    return command


def gathering(name: str, build: Callable[..., Any], *flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """A decorator that adds `flags`. The command gets one argument in place of those that `build` takes."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> Any:
            built = build(**{part: arguments.pop(part) for part in inspect.signature(build).parameters})
            return command(**arguments, **{name: built})

        return cast(Command, with_flags(gathered, flags))

    return decorate


def secret(name: str, help: str) -> Callable[[Command], Command]:
    """A flag and its `-file` twin, which keeps the value out of the process list. The command gets the value."""
    key = name.lstrip("-").replace("-", "_")

    def build() -> str | None:
        context = click.get_current_context()
        (rank, value), (file_rank, path) = context.meta[key], context.meta[f"{key}_file"]
        if path is None or (value is not None and rank < file_rank):
            return cast(str | None, value)
        if value is not None and rank == file_rank:
            raise click.UsageError(f"give {name} or {name}-file, not both")
        try:
            text: str = path.read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, ValueError):
            # The decoder's message would quote a part of the secret.
            raise click.UsageError(f"{name}-file {path} cannot be read as UTF-8 text") from None
        if not text:
            raise click.UsageError(f"{name}-file {path} is empty")
        return text

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        context.meta[key_of(option)] = (_PRECEDENCE.index(context.get_parameter_source(key_of(option))), value)

    kept = {"expose_value": False, "callback": keep}
    return gathering(
        key,
        build,
        flag(name, metavar="SECRET", help=help, **kept),
        flag(f"{name}-file", type=FILE, help=f"A file that holds {name}.", **kept),
    )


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
    for key in table.keys() - known - set(TABLES):
        likely = difflib.get_close_matches(key.lower(), [*known, *TABLES], 1)
        advice = f"did you mean {likely[0]}?" if likely else "the model's settings go under [model]"
        raise click.UsageError(f"{path} has an unknown key {key!r}; {advice}")
    for name in TABLES:
        context.meta[name] = table.get(name, {})
        if not isinstance(context.meta[name], dict):
            raise click.UsageError(f"in {path}, {name} must be a table: [{name}]")
    context.default_map = {
        option.name: _as_typed(table[key_of(option)], option)
        for option in context.command.params
        if option.name and isinstance(option, click.Option) and key_of(option) in table
    }


def _as_typed(value: Any, option: click.Option) -> Any:
    """As it would be typed on the command line, so that it is checked in the same way."""
    if not option.multiple:
        if isinstance(value, list | dict):
            raise click.UsageError(f"in the config file, {key_of(option)} takes one value")
        return str(value)
    if isinstance(value, dict):
        return [f"{key}={each}" for key, values in value.items() for each in _as_typed(values, option)]
    return [str(each) for each in (value if isinstance(value, list) else [value])]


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
            help="A TOML file with any of these flags as keys, and [model] and [mapping] tables.",
        ),
    ):
        command = decorate(command)
    return command


def _logged_in(store: str, store_password: str | None) -> str:
    if store_password is None:
        return store
    scheme, is_url, rest = store.partition("://")
    user, _, place = rest.rpartition("@")
    if not is_url or user.partition(":")[2]:
        raise click.UsageError("--store-password is for a Redis URL that holds no password itself")
    return f"{scheme}://{user.removesuffix(':')}:{quote(store_password, safe='')}@{place}"


with_store = gathering(
    "store",
    _logged_in,
    flag("--store", required=True, metavar="STORE", help="A Redis URL or a directory."),
    secret("--store-password", "Redis's password, if it is not in the URL."),
    flag("--prefix", default="recsys", help="Tells models in one store apart."),
)


def listen_address(_: click.Context, __: click.Parameter, value: str) -> tuple[str, int] | None:
    if value == "off":
        return None
    found = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", value)
    if not found or int(found[2]) > 65535:
        raise click.BadParameter(f"it reads host:port or off, not {value!r}")
    return found[1], int(found[2])
