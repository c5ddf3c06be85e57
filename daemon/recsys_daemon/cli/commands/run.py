"""`run`."""

import os
import signal
from typing import TYPE_CHECKING, Any

import click

from recsys_daemon.cli.commands.checkpoints import status_of
from recsys_daemon.cli.flags import (
    FOLDER,
    Command,
    Lines,
    common,
    flag,
    listen_address,
    model_settings,
    secret,
    with_flags,
    with_store,
)
from recsys_daemon.cli.input_flags import with_kafka_security, with_reading
from recsys_daemon.cli.output import show_fields

if TYPE_CHECKING:
    from recsys_daemon.runtime.options import RunOptions


_FLAGS = (
    flag(
        "--source",
        "sources",
        type=Lines(),
        multiple=True,
        required=True,
        metavar="SRC",
        help="kafka://host:port/topic, or CSV, TSV, JSON or Parquet files: a name, directory or pattern. Repeatable.",
    ),
    with_store,
    flag(
        "--http",
        default="127.0.0.1:8750",
        callback=listen_address,
        metavar="HOST:PORT",
        help="Where to listen, or off.",
    ),
    secret("--token", "What /v1 requests must carry. Needed on any address but loopback."),
    flag("--until-end", is_flag=True, help="Learn what the source holds now, publish, checkpoint and exit."),
    flag("--passes", type=click.IntRange(1, 10_000), default=1, help="Times to go over a file."),
    flag(
        "--start",
        metavar="WHEN",
        help="Where a new source begins: after (what is learned), earliest, latest or a time.",
    ),
    flag(
        "--skip",
        type=Lines(),
        multiple=True,
        metavar="FROM..TO",
        help="Leave out this period's interactions. May be repeated.",
    ),
    flag("--fresh", is_flag=True, help="Begin a new model although the store seems to have lost one."),
    flag("--accept-gap", is_flag=True, help="Read on although messages expired unread or the topic was created anew."),
    flag(
        "--erasures-from",
        type=Lines(),
        multiple=True,
        metavar="PREFIX",
        help="Inherit the erasures of this model in the store, though it reads no topic of ours. May be repeated.",
    ),
    flag("--group", help="The consumer group that shows the positions to lag monitors. By default, one per store."),
    flag("--dead-letter-topic", metavar="TOPIC", help="Where rejected messages go, on the source's brokers."),
    flag("--backup-dir", type=FOLDER, help="Take backups into this directory."),
    flag("--backup-every", default="1h", metavar="DURATION", help="Time between backups."),
    flag("--backup-keep", type=click.IntRange(1), default=24, help="Backups to keep."),
    flag("--max-memory", metavar="SIZE", help="The model's max_memory, such as 2GB."),
    with_reading,
    with_kafka_security,
    common,
)


def daemon_flags(command: Command) -> Command:
    """`run` and `check` take the same flags, and give them to `run_options`."""
    return with_flags(command, _FLAGS)


def run_options(skip: tuple[str, ...], backup_every: str, max_memory: str | None, **flags: Any) -> "RunOptions":
    from recsys_daemon.runtime.options import RunOptions
    from recsys_stream.events.times import parse_period, parse_seconds
    from recsys_stream.sources.base import Start

    Start(flags["start"], 0).since()
    return RunOptions(
        skip=tuple(parse_period(period, "--skip") for period in skip),
        backup_seconds=parse_seconds(backup_every, "--backup-every"),
        model=model_settings() | ({"max_memory": max_memory} if max_memory else {}),
        **flags,
    )


@click.command()
@daemon_flags
def run(as_json: bool, **flags: Any) -> None:
    """Run the daemon."""
    # Until the model is loaded there is nothing to save, and compiling cannot be interrupted.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    from recsys_daemon.process import run_daemon

    options = run_options(**flags)
    persistent = run_daemon(options).current.persistent
    if persistent and persistent.manifest and (as_json or options.until_end):
        show_fields(status_of(persistent.manifest), as_json)
