"""Reads and decodes on a thread of its own, a few batches ahead of the learner."""

import contextlib
import dataclasses
import logging
import queue
import threading
from collections.abc import Mapping

from recsys_daemon.monitoring.figures import FeedFigures
from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.monitoring.outages import REMINDER_SECONDS, Outages
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.rejections import Rejections
from recsys_stream.errors import OutageError, RecsysError
from recsys_stream.sources.base import Delivery, GapError, Positions, Source, Start

log = logging.getLogger(__name__)

QUEUED_BATCHES = 4
GATHER_SECONDS = 0.01  # a fetch costs as much as a thousand events, and takes the GIL from requests
RETRY_SECONDS = 1.0
HALTED_RETRY_SECONDS = 5.0


class Feed:
    """`deliveries` gives None once, when all that the source held at the start has come."""

    def __init__(
        self,
        options: RunOptions,
        codes: Mapping[str, int],
        stored: Positions,
        start: Start,
        figures: FeedFigures,
        supervisor: Supervisor,
        outages: Outages,
    ) -> None:
        self._options, self._figures, self._supervisor, self._outages = options, figures, supervisor, outages
        self.deliveries: queue.Queue[Delivery | None] = queue.Queue(QUEUED_BATCHES)
        self._source = open_source(options, codes, stored, start)
        self._rejections = Rejections(options.dead_letters, figures, outages)
        self._halt_reminder = Throttle(REMINDER_SECONDS)

    def keep_reading(self, ending: threading.Event) -> None:
        reached_end = False
        with contextlib.closing(self._source), contextlib.closing(self._rejections):
            while not ending.is_set() and not (reached_end and self._options.until_end):
                if self._options.kafka:  # sorting a file may rightly take any time
                    self._supervisor.beat()
                if delivery := self._poll(ending):
                    self._options.leave_out_skipped(delivery.batch)
                    self._rejections.handle(delivery)
                    self._put(delivery, ending)
                    if self._options.kafka and not self._figures.lag and not self._options.until_end:
                        ending.wait(GATHER_SECONDS)
                if not reached_end and self._source.at_end():
                    reached_end = True
                    self._put(None, ending)

    def _poll(self, ending: threading.Event) -> Delivery | None:
        figures = self._figures
        try:
            with self._outages.riding_out("reading"):
                try:
                    delivery = self._source.poll()
                except OutageError as error:
                    if self._options.until_end and self._source.lag is None:
                        raise RecsysError(str(error)) from error  # a job that never got going says so and ends
                    raise
                figures.lag, figures.halted, figures.missing_messages = self._source.lag, False, 0
                return delivery
            ending.wait(RETRY_SECONDS)
        except GapError as gap:
            if self._options.until_end:
                raise
            figures.halted, figures.missing_messages = True, gap.missing
            if self._halt_reminder.ready():
                log.error("%s", gap)
            ending.wait(HALTED_RETRY_SECONDS)
        return None

    def _put(self, delivery: Delivery | None, ending: threading.Event) -> None:
        self._supervisor.rest()
        while not ending.is_set():
            with contextlib.suppress(queue.Full):
                self.deliveries.put(delivery, timeout=0.1)
                return


def with_objective(options: RunOptions, objective: str) -> RunOptions:
    return dataclasses.replace(options, reading=dataclasses.replace(options.reading, objective=objective))


def open_source(options: RunOptions, codes: Mapping[str, int], stored: Positions, start: Start) -> Source:
    # Each is slow to import, and a run needs one.
    if options.kafka:
        from recsys_stream.sources.kafka.source import KafkaSource

        return KafkaSource(options.kafka, codes, stored, start, options.accept_gap, options.reading)
    from recsys_stream.sources.files.source import FileSource

    return FileSource(options.files, codes, stored, start, options.passes, options.reading)
