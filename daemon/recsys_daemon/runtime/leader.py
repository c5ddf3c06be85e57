"""One term as the leader: learn, checkpoint and publish until stopped or overtaken."""

import contextlib
import dataclasses
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable

from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.monitoring.omission_log import OmissionLog
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.backups import keep_backing_up
from recsys_daemon.runtime.checkpointer import Checkpointer
from recsys_daemon.runtime.feed import Feed
from recsys_daemon.runtime.lease import Lease
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.topics import TOPICS
from recsys_daemon.runtime.vector_publisher import VectorPublisher
from recsys_stream import Recommender
from recsys_stream.erasures import as_events, read_journal
from recsys_stream.errors import InputError, OutageError
from recsys_stream.evictions import EvictionLog
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Delivery
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import FencedError, Store
from recsys_stream.store.checkpoints import drop_unused
from recsys_stream.store.redis import RedisStore

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
ROWS_PER_BEAT = 32_768
FLUSH_SECONDS = 0.2
UPKEEP_SECONDS, BACKLOG_UPKEEP_SECONDS = 0.25, 0.02
BACKLOG_REPORT_SECONDS, LIVE_REPORT_SECONDS = 5, 60


class Leader:
    def __init__(
        self, options: RunOptions, persistent: PersistentModel, store: Store, lease: Lease, vitals: Vitals
    ) -> None:
        self._options, self._persistent, self._store, self._lease = options, persistent, store, lease
        self._vitals, self._supervisor, self._figures = vitals, vitals.supervisor, vitals.learner
        self._checkpointer = Checkpointer(persistent, store, vitals.checkpointer, vitals.feed, vitals.outages)
        self._vector_publisher: VectorPublisher | None = None
        if isinstance(store, RedisStore):
            self._vector_publisher = VectorPublisher(
                persistent, store, vitals.vector_publisher, vitals.feed, vitals.supervisor, vitals.outages
            )
        self._model = Recommender.over(persistent)
        self._ending = threading.Event()
        self._evictions = EvictionLog(persistent.engine)
        self._omissions = OmissionLog(persistent.engine)
        self._reported = (time.monotonic(), persistent.engine.summary()["events_learned"])
        self.finished = False
        """Whether the daemon's work is done, and all of it is in the checkpoint."""

    def lead(self) -> None:
        options, vitals = self._options, self._vitals
        if not self._insist("checkpointing", self._take_office):
            return
        feed = Feed(options, self._persistent, self._store, vitals)
        reading = self._spawn("feed", feed.keep_reading)
        self._spawn("upkeep", self._keep_ahead)
        writers = [self._spawn("checkpoints", self._checkpointer.keep_writing)]
        if self._vector_publisher:
            writers.append(self._spawn("publishing", self._vector_publisher.keep_publishing))
        if folder := options.backup_dir:
            backing_up = functools.partial(
                keep_backing_up, self._store, folder, options, vitals.backups, vitals.outages
            )
            self._spawn("backups", backing_up)
        try:
            reached_end = self._learn(feed)
        finally:
            self._supervisor.rest()
            self._evictions.report(is_last=True)
            self._omissions.report(is_last=True)
            self._ending.set()
            if self._vector_publisher:
                self._vector_publisher.news.set()
            for writer in writers:
                writer.join()
        if self._is_leader():
            self._wind_up(reached_end)
        reading.join(FLUSH_SECONDS)  # it may be stuck in a call, and holds nothing that must be saved
        if reached_end and self.finished and feed.refusals:
            raise InputError(f"the other files are learned, but {'; '.join(feed.refusals[:5])}")

    def _take_office(self) -> None:
        engine, address = self._persistent.engine, self._options.kafka
        engine.learn(as_events(read_journal(self._store)))  # which only a model that has replaced another lacks
        with engine.lock:
            engine.notes = engine.notes | {TOPICS: address.topics if address else []}
        if self._persistent.manifest is None:
            self._checkpointer.write()

    def _spawn(self, name: str, work: Callable[[threading.Event], None]) -> threading.Thread:
        return self._supervisor.spawn(name, functools.partial(work, self._ending))

    def _keep_ahead(self, ending: threading.Event) -> None:
        """Does on another core what would otherwise hold up the learner."""
        engine, searchable = self._persistent.engine, None
        while not ending.wait(BACKLOG_UPKEEP_SECONDS if self._vitals.feed.in_backlog else UPKEEP_SECONDS):
            engine.state.claim_ahead()
            if not self._vitals.feed.in_backlog and searchable is not self._persistent.positions:
                searchable = self._persistent.positions
                engine.prepare_for_search()

    def _is_leader(self) -> bool:
        return self._lease.held and not self._checkpointer.overtaken and self._supervisor.failure is None

    def _learn(self, feed: Feed) -> bool:
        """Returns whether it stopped because `--until-end` is fulfilled."""
        report = Throttle(1)
        while self._is_leader() and not self._supervisor.stop.is_set():
            self._supervisor.beat()
            with contextlib.suppress(queue.Empty):
                delivery = feed.deliveries.get(timeout=0.1)
                if delivery:
                    self._learn_batch(delivery)
                else:
                    self._note_caught_up()
                    if self._options.until_end:
                        return True
            if report.ready():
                self._report_progress()
                self._evictions.report()
                self._omissions.report()
        return False

    def _note_caught_up(self) -> None:
        engine = self._persistent.engine
        with engine.lock:
            engine.notes = {name: note for name, note in engine.notes.items() if name != RESTORED}
        if self._vector_publisher:
            self._vector_publisher.caught_up = True

    def _learn_batch(self, delivery: Delivery) -> None:
        persistent, taken_up = self._persistent, time.time()
        positions = delivery.after(persistent.positions)
        if self._vector_publisher:
            self._vector_publisher.learning_to = positions
        self._supervisor.rest()  # a large checkpoint holds the learner for as long as it takes to write
        with self._checkpointer.learning():
            for start in range(0, len(delivery.batch.rows), ROWS_PER_BEAT):
                self._supervisor.beat()
                part = dataclasses.replace(delivery.batch, rows=delivery.batch.rows[start : start + ROWS_PER_BEAT])
                if delivery.rehearsal:
                    persistent.engine.learn(part, rehearsal=True)
                else:
                    self._figures.quality.learn(self._model, part)
            persistent.record(delivery)
        self._figures.longest_pause = max(self._figures.longest_pause, time.time() - taken_up)
        # A file's rows have no time of arrival, so theirs is when they were taken up.
        arrived = int(delivery.batch.rows["received"][:1].sum()) / 1000 or taken_up
        if self._vector_publisher:
            self._vector_publisher.note_learned(arrived)
        else:
            self._figures.freshness = max(time.time() - arrived, 0)

    def _report_progress(self) -> None:
        feed, now, summary = self._vitals.feed, time.monotonic(), self._persistent.engine.summary()
        learned = summary["events_learned"]
        seconds, events = now - self._reported[0], learned - self._reported[1]
        if seconds >= (BACKLOG_REPORT_SECONDS if feed.in_backlog else LIVE_REPORT_SECONDS):
            self._reported = (now, learned)
            if events or feed.lag:
                counts = (learned, events / seconds, summary["users"], summary["items"], feed.lag or 0)
                log.info("%s events learned (%s/s), %s users, %s items, %s to go", *(f"{n:,.0f}" for n in counts))

    def _wind_up(self, reached_end: bool) -> None:
        vector_publisher = self._vector_publisher
        if reached_end and self._insist("checkpointing", self._last_checkpoint):
            self.finished = vector_publisher is None or self._insist("publishing", vector_publisher.finish)
        if self._supervisor.stop.is_set() and not self.finished:
            try:
                self._last_checkpoint()
            except (OutageError, FencedError) as error:
                raise OutageError(
                    f"stopped with no last checkpoint, so the next run reads those events again: {error}"
                ) from error
            self.finished = True
            if vector_publisher:
                with contextlib.suppress(OutageError, FencedError):
                    vector_publisher.flush(FLUSH_SECONDS)

    def _last_checkpoint(self) -> None:
        self._checkpointer.write()
        drop_unused(self._store, self._persistent.manifest)

    def _insist(self, job: str, work: Callable[[], None]) -> bool:
        """Try through outages, for as long as this process leads and is not told to stop."""
        while self._is_leader():
            with self._vitals.outages.riding_out(job):
                work()
                return True
            if self._supervisor.stop.wait(RETRY_SECONDS):
                break
        return False
