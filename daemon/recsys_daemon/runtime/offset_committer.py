"""Copies the checkpoint's positions to a consumer group, where lag monitors look."""

import contextlib
import threading

from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.sources.base import Positions

EVERY_SECONDS = 2.0
LAST_SECONDS = 2.0


class OffsetCommitter:
    """Does nothing for a file. Kafka's faults here never hold up learning or stopping."""

    def __init__(self, options: RunOptions, vitals: Vitals) -> None:
        self._vitals, self._done = vitals, threading.Event()
        self._thread: threading.Thread | None = None
        self._group = None
        if options.kafka:
            from recsys_stream.sources.kafka.group import Group

            self._group = Group(options.kafka, options.group_name)

    def shows_a_model(self) -> bool:
        return self._group is not None and self._group.has_offsets()

    def start(self) -> None:
        self._thread = self._vitals.spawn("offsets", self._keep_committing)

    def finish(self) -> None:
        self._done.set()
        if self._thread:
            self._thread.join(LAST_SECONDS)

    def _keep_committing(self) -> None:
        if self._group is None:
            return
        committed: Positions = {}
        is_last = False
        with contextlib.closing(self._group):
            while not is_last:
                is_last = self._done.wait(EVERY_SECONDS)
                if (positions := self._vitals.committed_positions) != committed:
                    with self._vitals.riding_out("the consumer group"):
                        self._group.commit(positions)
                        committed = positions
