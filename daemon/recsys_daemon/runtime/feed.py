"""Reads and decodes on a thread of its own, a few batches ahead of the learner."""

import contextlib
import dataclasses
import logging
import queue
import threading

from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.monitoring.outages import REMINDER_SECONDS
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.inheritance import Inheritance, topics_in
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.rejections import Rejections
from recsys_stream.errors import OutageError, RecsysError
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Delivery, GapError, Source, Start
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import Store

log = logging.getLogger(__name__)

QUEUED_BATCHES = 4
GATHER_SECONDS = 0.01  # a fetch costs as much as a thousand events, and takes the GIL from requests
RETRY_SECONDS = 1.0
HALTED_RETRY_SECONDS = 5.0
INHERIT_SECONDS = 5.0


class Feed:
    """`deliveries` gives None once, when all that the source held at the start has come."""

    def __init__(self, options: RunOptions, persistent: PersistentModel, store: Store, vitals: Vitals) -> None:
        self._options, self._figures = options, vitals.feed
        self._supervisor, self._outages = vitals.supervisor, vitals.outages
        self.deliveries: queue.Queue[Delivery | None] = queue.Queue(QUEUED_BATCHES)
        self._source = open_source(options, persistent)
        self._rejections = Rejections(options.dead_letters, vitals.feed, vitals.outages)
        self._halt_reminder = Throttle(REMINDER_SECONDS)
        self._inheritance = Inheritance(store, options.erasures_from, persistent.positions)
        self._topics = topics_in(persistent.positions)
        self._is_restored = RESTORED in persistent.engine.notes

    @property
    def refusals(self) -> list[str]:
        return self._source.refusals

    def keep_reading(self, ending: threading.Event) -> None:
        reached_end = False
        with contextlib.closing(self._source), contextlib.closing(self._rejections):
            self._inherit(ending, searches=self._is_restored)
            while not ending.is_set() and not (reached_end and self._options.until_end):
                if self._options.kafka:  # sorting a file may rightly take any time
                    self._supervisor.beat()
                if delivery := self._poll(ending):
                    if not reached_end and not topics_in(delivery.positions) <= self._topics:
                        self._topics |= topics_in(delivery.positions)
                        self._inherit(ending)
                    self._rejections.handle(delivery)
                    self._put(delivery, ending)
                    if self._options.kafka and not self._figures.lag and not self._options.until_end:
                        ending.wait(GATHER_SECONDS)
                if not reached_end and self._source.at_end():
                    reached_end = True
                    # A model that knows its topic reads that first, so that a restart learns the same as no restart.
                    if self._options.until_end:
                        self._inherit(ending)
                    else:
                        self._supervisor.spawn("erasures", lambda: self._keep_inheriting(ending))
                    self._put(None, ending)

    def _inherit(self, ending: threading.Event, searches: bool = True) -> None:
        self._supervisor.rest()
        while not ending.is_set():
            with self._outages.riding_out("inheriting erasures"):
                self._inheritance.search(self._topics if searches else set())
                for delivery in self._inheritance.news():
                    self._put(delivery, ending)
                return
            ending.wait(RETRY_SECONDS)

    def _keep_inheriting(self, ending: threading.Event) -> None:
        while not ending.is_set():
            self._inherit(ending)
            ending.wait(INHERIT_SECONDS)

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


def open_source(options: RunOptions, persistent: PersistentModel) -> Source:
    engine, stored = persistent.engine, persistent.positions
    # A stored model keeps its objective, whether or not the config repeats it.
    reading = with_objective(options, engine.settings.objective).reading
    start = Start(options.start, engine.learned_until, options.skip)
    # Each is slow to import, and a run needs one.
    if options.kafka:
        from recsys_stream.sources.kafka.source import KafkaSource

        cuts = [start.since(), *(entry.get("since", 0) for entry in stored.values())]
        rows = engine.learned_rows().on_days_of([cut - 1 for cut in cuts if cut])
        return KafkaSource(options.kafka, engine.codes, stored, start, options.accept_gap, reading, rows)
    from recsys_stream.sources.files.source import FileSource

    return FileSource(options.files, engine.codes, stored, start, options.passes, reading, persistent.file_past())
