"""`status`, `backup` and `restore`, which need no model in memory."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recsys_daemon.cli.flags import FOLDER, common, flag, with_store
from recsys_daemon.cli.output import progress, show_fields

if TYPE_CHECKING:
    from recsys_stream.store.format import Manifest


@click.command()
@with_store
@common
def status(store: str, prefix: str, as_json: bool) -> None:
    """Show what the last checkpoint holds."""
    from recsys_stream.store.checkpoints import require_manifest
    from recsys_stream.store.open import open_store

    with contextlib.closing(open_store(store, prefix)) as opened:
        show_fields(status_of(require_manifest(opened)), as_json)


@click.command()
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
    show_fields(status_of(manifest), as_json)


@click.command()
@flag("--from", "folder", required=True, type=FOLDER, help="A backup.")
@with_store
@common
def restore(folder: Path, store: str, prefix: str, as_json: bool) -> None:
    """Replace the store's model with a backup. Stop the daemon first."""
    from recsys_stream import restoring
    from recsys_stream.store.checkpoints import require_manifest
    from recsys_stream.store.open import leased, open_store

    source = open_store(folder)
    require_manifest(source)
    with leased(store, prefix) as target, progress("Restoring") as report:
        manifest = restoring.restore(source, target, report)
    show_fields(status_of(manifest), as_json)


def status_of(manifest: "Manifest") -> dict[str, Any]:
    from datetime import UTC, datetime

    written = datetime.fromtimestamp(manifest.written_at / 1000, UTC).isoformat(timespec="seconds")
    positions = {key: entry["offsets"] for key, entry in manifest.positions.items()}
    return {"format": manifest.format, **manifest.summary, "written_at": written, "positions": positions}
