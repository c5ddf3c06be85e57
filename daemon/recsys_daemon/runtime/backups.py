"""Takes a backup on a schedule, and removes the oldest."""

import logging
import shutil
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from recsys_daemon.monitoring.figures import BackupFigures
from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.erasures import add_to_journal, read_journal
from recsys_stream.errors import OutageError, RecsysError
from recsys_stream.store.backup import back_up
from recsys_stream.store.base import Store
from recsys_stream.store.open import leased

log = logging.getLogger(__name__)

_NAME = "%Y%m%dT%H%M%SZ"
RETRY_SECONDS = 60


def keep_backing_up(
    store: Store, folder: Path, options: RunOptions, figures: BackupFigures, outages: Outages, ending: threading.Event
) -> None:
    pause = 0.0
    while not ending.wait(pause):
        pause = min(RETRY_SECONDS, options.backup_seconds)
        with outages.riding_out("backing up"):
            try:
                pause = _back_up_if_due(store, folder, options, figures)
            except (OSError, RecsysError) as error:
                raise OutageError(str(error)) from error  # a failed backup is no reason to stop learning


def _back_up_if_due(store: Store, folder: Path, options: RunOptions, figures: BackupFigures) -> float:
    """Returns the seconds until the next is due. The newest backup's name is the schedule, so restarts keep it."""
    pattern = f"{options.prefix}-{'[0-9]' * 8}T{'[0-9]' * 6}Z"
    if backups := sorted(folder.glob(pattern)):
        stamp = backups[-1].name.rpartition("-")[2]
        figures.backed_up_at = datetime.strptime(stamp, _NAME).replace(tzinfo=UTC).timestamp()
        if (wait := figures.backed_up_at + options.backup_seconds - time.time()) > 0:
            return wait
    partial, now = folder / f".{options.prefix}-partial", datetime.now(UTC)
    shutil.rmtree(partial, ignore_errors=True)
    with leased(partial) as target:
        back_up(store, target)
    finished = partial.rename(folder / f"{options.prefix}-{now.strftime(_NAME)}")
    log.info("backed up to %s", finished)
    for oldest in sorted(folder.glob(pattern))[: -options.backup_keep]:
        shutil.rmtree(oldest)
    if len(erasures := read_journal(store)):  # so that they hold even if the store is lost
        for kept in folder.glob(pattern):
            with leased(kept) as older:
                add_to_journal(older, erasures)
    return 0.0
