"""Copies the checkpoint's positions to a consumer group, where lag monitors look."""

import contextlib
import threading

from recsys_daemon.monitoring.figures import CheckpointerFigures
from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.sources.base import Positions

EVERY_SECONDS = 2.0
LAST_SECONDS = 2.0


class OffsetCommitter:
    """Does nothing for a file. Kafka's faults here never hold up learning or stopping."""

    def __init__(
        self, options: RunOptions, checkpointer: CheckpointerFigures, supervisor: Supervisor, outages: Outages
    ) -> None:
        self._checkpointer, self._supervisor, self._outages = checkpointer, supervisor, outages
        self._done = threading.Event()
        self._thread: threading.Thread | None = None
        self._group = None
        if options.kafka:
            from recsys_stream.sources.kafka.group import Group

            self._group = Group(options.kafka, options.group_name)

    def shows_a_model(self) -> bool:
        return self._group is not None and self._group.has_offsets()

    def start(self) -> None:
        self._thread = self._supervisor.spawn("offsets", self._keep_committing)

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
                if (positions := self._checkpointer.committed_positions) != committed:
                    with self._outages.riding_out("the consumer group"):
                        self._group.commit(positions)
                        committed = positions
