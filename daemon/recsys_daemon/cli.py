"""The `recsys-stream` command. Each command imports what it needs, so that `--help` is quick."""

import contextlib
import json
import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recsys_daemon.flags import common, flag, listen_address, model_settings, with_store
from recsys_daemon.logs import printable
from recsys_daemon.output import progress, show_fields, show_rows
from recsys_stream.errors import RecsysError, SettingsError

if TYPE_CHECKING:
    from recsys_stream import Recommender
    from recsys_stream.store.format import Manifest

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="recsys-stream")
def cli() -> None:
    """Learns from a shop's events as they come, and keeps fresh vectors in Redis.

    Each flag is also a RECSYS_* environment variable, and a key in the --config file.
    """


@cli.command()
@flag(
    "--source", required=True, metavar="SRC", help="kafka://host:port/topic, or a CSV, TSV, JSON Lines or Parquet file."
)
@with_store
@flag("--http", default="127.0.0.1:8750", callback=listen_address, metavar="HOST:PORT", help="Where to listen, or off.")
@flag("--until-end", is_flag=True, help="Learn what the source holds now, publish, checkpoint and exit.")
@flag("--passes", type=click.IntRange(1, 10_000), default=1, help="Times to go over a file.")
@flag("--start", metavar="WHEN", help="Where a new source begins: after (what is learned), earliest, latest or a time.")
@flag("--skip", multiple=True, metavar="FROM..TO", help="Leave out this period's interactions. May be repeated.")
@flag("--fresh", is_flag=True, help="Begin a new model although the store seems to have lost one.")
@flag("--accept-gap", is_flag=True, help="Read on although messages expired unread or the topic was created anew.")
@flag("--group", help="The consumer group that shows the positions to lag monitors. By default, one per store.")
@flag("--dead-letter-topic", metavar="TOPIC", help="Where rejected messages go, on the source's brokers.")
@flag("--backup-dir", type=FOLDER, help="Take backups into this directory.")
@flag("--backup-every", default="1h", metavar="DURATION", help="Time between backups.")
@flag("--backup-keep", type=click.IntRange(1), default=24, help="Backups to keep.")
@flag("--max-memory", metavar="SIZE", help="The model's max_memory, such as 2GB.")
@common
def run(skip: tuple[str, ...], backup_every: str, max_memory: str | None, as_json: bool, **flags: Any) -> None:
    """Run the daemon."""
    # Until the model is loaded there is nothing to save, and compiling cannot be interrupted.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    from recsys_daemon.options import RunOptions
    from recsys_daemon.process import run_daemon
    from recsys_stream.events.times import parse_period, parse_seconds
    from recsys_stream.sources.base import Start

    Start(flags["start"], 0).since()
    options = RunOptions(
        skip=tuple(parse_period(period, "--skip") for period in skip),
        backup_seconds=parse_seconds(backup_every, "--backup-every"),
        model=model_settings() | ({"max_memory": max_memory} if max_memory else {}),
        **flags,
    )
    durable = run_daemon(options).durable
    if durable and durable.manifest and (as_json or options.until_end):
        show_fields(_status_of(durable.manifest), as_json)


@cli.command()
@click.argument("file", type=FILE)
@flag("--to", required=True, metavar="KAFKA", help="kafka://host:port/topic")
@flag("--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Messages per second, at most.")
@common
def publish(file: Path, to: str, rate: float | None, as_json: bool) -> None:
    """Send a file's events to a topic, keyed by user."""
    from recsys_daemon.file_publishing import publish_file
    from recsys_stream.sources.address import KafkaAddress

    with progress("Publishing") as report:
        counts = publish_file(file, KafkaAddress.parse(to), rate, report)
    show_fields(counts, as_json)


@cli.command()
@with_store
@common
def status(store: str, prefix: str, as_json: bool) -> None:
    """Show what the last checkpoint holds."""
    from recsys_stream.store.checkpoints import require_manifest
    from recsys_stream.store.open import open_store

    with contextlib.closing(open_store(store, prefix)) as opened:
        show_fields(_status_of(require_manifest(opened)), as_json)


@cli.command()
@click.argument("user")
@with_store
@flag("-n", type=click.IntRange(1), default=20, help="Items in the list.")
@common
def recommend(user: str, store: str, prefix: str, n: int, as_json: bool) -> None:
    """Ask the stored model for a user's list."""
    model = _load(store, prefix)
    if model.user_vector(user) is None:
        logging.getLogger(__name__).info("user %r is unknown, so this is the list for a guest", user)
    found = model.recommend(user, n)
    if as_json:
        click.echo(json.dumps({"items": [scored._asdict() for scored in found]}))
    else:
        show_rows((item, f"{score:.4f}") for item, score in found)


@cli.command()
@with_store
@flag("--to", required=True, type=FOLDER, help="Where the backup goes.")
@common
def backup(store: str, prefix: str, to: Path, as_json: bool) -> None:
    """Copy the last checkpoint to a directory. The daemon may be running."""
    from recsys_stream.store.backup import back_up
    from recsys_stream.store.checkpoints import require_manifest
    from recsys_stream.store.open import leased, open_store

    with contextlib.closing(open_store(store, prefix)) as source:
        require_manifest(source)
        with leased(to) as target, progress("Backing up") as report:
            manifest = back_up(source, target, report)
    show_fields(_status_of(manifest), as_json)


@cli.command()
@flag("--from", "folder", required=True, type=FOLDER, help="A backup.")
@with_store
@common
def restore(folder: Path, store: str, prefix: str, as_json: bool) -> None:
    """Replace the store's model with a backup. Stop the daemon first."""
    from recsys_stream.store import backup
    from recsys_stream.store.checkpoints import require_manifest
    from recsys_stream.store.open import leased, open_store

    source = open_store(folder)
    require_manifest(source)
    with leased(store, prefix) as target, progress("Restoring") as report:
        manifest = backup.restore(source, target, report)
    show_fields(_status_of(manifest), as_json)


@cli.command()
@common
def demo(as_json: bool) -> None:
    """Learn a real grocer's year of purchases, and recommend to its households."""
    from recsys_daemon.demo import run_demo
    from recsys_daemon.warm_up import announce_compiling

    announce_compiling()
    run_demo(model_settings(), as_json)


def _load(store: str, prefix: str) -> "Recommender":
    from recsys_daemon.warm_up import announce_compiling
    from recsys_stream import Recommender

    announce_compiling()
    return Recommender.load(store, prefix=prefix)


def _status_of(manifest: "Manifest") -> dict[str, Any]:
    from datetime import UTC, datetime

    from recsys_stream.store.format import FORMAT

    written = datetime.fromtimestamp(manifest.written_at / 1000, UTC).isoformat(timespec="seconds")
    positions = {key: entry["offsets"] for key, entry in manifest.positions.items()}
    return {"format": FORMAT, **manifest.summary, "written_at": written, "positions": positions}


def main() -> None:
    try:
        cli.main(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", 1)
    except RecsysError as error:
        _fail(str(error), 2 if isinstance(error, SettingsError) else 1)


def _fail(message: str, exit_status: int) -> None:
    if logging.getLogger().handlers:
        logging.getLogger(__name__).error("%s", message)
    else:
        click.echo(f"error: {printable(message)}", err=True)
    sys.exit(exit_status)
