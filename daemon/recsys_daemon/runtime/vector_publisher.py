"""Decides when the leader publishes which vectors."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator

from recsys_daemon.monitoring.figures import FeedFigures, VectorPublisherFigures
from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_stream.errors import OutageError
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Positions, has_reached
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import FullError
from recsys_stream.store.redis import RedisStore
from recsys_stream.store.vectors import KEYS_PER_WRITE, VectorWriter
from recsys_stream.vector_sync import VectorSync

COALESCE_SECONDS = 0.012
IDLE_SECONDS = 0.25
WAITING_SECONDS = 0.05
RETRY_SECONDS = 0.5
BACKLOG_TIME_SHARE = 0.1
FALLBACKS_SECONDS, FALLBACKS_TIME_SHARE = 1.0, 0.02

# The sweep earns the keys that it writes, so a quiet shop does not keep Redis busy.
SWEPT_PER_EVENT, SWEPT_PER_SECOND, MOST_SWEPT_PER_SECOND = 5, 2000, 20_000


class VectorPublisher:
    def __init__(
        self,
        persistent: PersistentModel,
        store: RedisStore,
        figures: VectorPublisherFigures,
        feed: FeedFigures,
        supervisor: Supervisor,
        outages: Outages,
    ) -> None:
        self._persistent, self._store = persistent, store
        self._figures, self._feed, self._supervisor, self._outages = figures, feed, supervisor, outages
        self.news = threading.Event()
        self.learning_to: Positions = persistent.positions  # set before a batch is learned
        self.caught_up = False
        self._waiting_since = math.inf  # the arrival of the oldest event whose vectors are not yet out
        self._replication: _Replication | None = None

    def note_learned(self, arrived: float) -> None:
        self._waiting_since = min(self._waiting_since, arrived)
        self.news.set()

    def keep_publishing(self, ending: threading.Event) -> None:
        while not ending.is_set():
            self._supervisor.beat()
            with self._outages.riding_out("publishing"):
                # After a fault nobody knows what Redis holds, so a new replication writes everything again.
                replication, self._replication = self._replication or self._begin(), None
                if replication:
                    try:
                        self._turn(replication, ending)
                        self._replication = replication
                    except FullError:
                        self._remove_until_there_is_room(replication.sync, ending)
            if self._replication is None:
                ending.wait(RETRY_SECONDS if "publishing" in self._outages else WAITING_SECONDS)

    def finish(self) -> None:
        """Publish every vector, once learning has ended."""
        replication, self._replication = self._replication, None
        if replication is None or not replication.writer.is_intact():
            replication = _Replication(self._persistent, VectorWriter(self._store))
        replication.sync.finish(self._persistent.positions)

    def flush(self, seconds: float) -> None:
        """Publish what the last events touched. The next leader publishes everything anyway."""
        replication, deadline = self._replication, time.monotonic() + seconds
        while replication and not replication.send_fresh(self.learning_to) and time.monotonic() < deadline:
            pass

    def _remove_until_there_is_room(self, sync: VectorSync, ending: threading.Event) -> None:
        """Deletions must not wait for memory."""
        while not ending.is_set():
            for _ in itertools.chain([None], sync.remove_strangers()):
                self._supervisor.beat()
                sync.remove_departed()
            with self._outages.riding_out("publishing"):
                sync.send_fallbacks()
                return
            ending.wait(RETRY_SECONDS)

    def _begin(self) -> "_Replication | None":
        if self._store.head() is None:
            raise OutageError(f"{self._store} holds no checkpoint yet")
        writer = VectorWriter(self._store)
        # Vectors run ahead of checkpoints. Publishing an older state could bring back a deleted user.
        published = writer.published_positions()
        may_be_old = not published and RESTORED in self._persistent.engine.notes
        if self.caught_up or (not may_be_old and has_reached(self._persistent.positions, published)):
            return _Replication(self._persistent, writer)
        return None

    def _turn(self, replication: "_Replication", ending: threading.Event) -> None:
        self.news.clear()
        started, written = time.monotonic(), replication.sync.vectors_written
        if replication.check_due.ready() and not replication.writer.is_intact():
            raise OutageError(f"{self._store} has lost published vectors; all are written again")
        replication.send_fallbacks()
        waiting_since = self._waiting_since
        was_all = replication.send_fresh(self.learning_to)
        if waiting_since < math.inf:
            self._figures.freshness = max(time.time() - waiting_since, 0)
            self._waiting_since = math.inf if was_all else waiting_since
        is_urgent = next(replication.background)
        self._figures.vectors_written += replication.sync.vectors_written - written
        if self._feed.in_backlog:
            ending.wait(min(max((time.monotonic() - started) / BACKLOG_TIME_SHARE, COALESCE_SECONDS), IDLE_SECONDS))
        elif was_all and not is_urgent:
            time.sleep(COALESCE_SECONDS)
            self.news.wait(KEYS_PER_WRITE / MOST_SWEPT_PER_SECOND if replication.sweeping else IDLE_SECONDS)


class _Replication:
    """Writes every vector and then keeps Redis current, until a fault."""

    def __init__(self, persistent: PersistentModel, writer: VectorWriter) -> None:
        self._persistent, self.writer = persistent, writer
        self.sync = VectorSync(persistent.engine, writer)
        self.check_due, self._fallbacks_due = Throttle(1), 0.0
        self.sweeping = False
        self.background = self._sweep()
        self._announced: Positions | None = None
        self._fresh_at: Positions | None = None
        self._fallbacks_at: Positions | None = None

    def send_fallbacks(self) -> None:
        started = time.monotonic()
        if self._fallbacks_at != self._persistent.positions and started >= self._fallbacks_due:
            self._fallbacks_at = self._persistent.positions
            self.sync.send_fallbacks()
            # In a backlog, the search for what is trending first has to take in most of the catalogue.
            self._fallbacks_due = started + max((time.monotonic() - started) / FALLBACKS_TIME_SHARE, FALLBACKS_SECONDS)

    def send_fresh(self, learning_to: Positions) -> bool:
        """Returns whether nothing fresh is left."""
        with self._persistent.engine.lock:
            positions, learned = self._persistent.positions, self._events()
        if self._announced != learning_to:
            self._announced = learning_to
            self.writer.write_positions(learning_to)
        was_all = self.sync.send_fresh()
        if was_all and self._fresh_at != positions:
            self._fresh_at = positions
            self.writer.write_progress(learned)
        return was_all

    def _sweep(self) -> Iterator[bool]:
        """Does one write at most for each value taken. The value says whether the next is urgent."""
        sync, engine = self.sync, self._persistent.engine
        first = _Laps(self._persistent, lambda: sync.sweep_items(changed_only=True))
        second = _Laps(self._persistent, sync.sweep_users)
        budget, refilled, learned = 0.0, time.monotonic(), self._events()
        yield from (True for _ in sync.everything())
        pace = Throttle(KEYS_PER_WRITE / MOST_SWEPT_PER_SECOND)
        while True:
            yield from (True for _ in sync.remove_strangers())
            now, events = time.monotonic(), self._events()
            budget += (now - refilled) * SWEPT_PER_SECOND + (events - learned) * SWEPT_PER_EVENT
            budget, refilled, learned = min(budget, 2 * (len(engine.users) + len(engine.items)) + 1), now, events
            if budget > 0 and pace.ready():
                written = sync.vectors_written
                self.sweeping = first.step() or second.step()
                budget -= sync.vectors_written - written
                first, second = second, first  # taking turns, so that many users do not keep the items waiting
            yield False

    def _events(self) -> int:
        return self._persistent.engine.model.counts.learned


class _Laps:
    """Sweeps again and again, until a whole lap has been made with no new events."""

    def __init__(self, persistent: PersistentModel, sweep: Callable[[], Iterator[None]]) -> None:
        self._persistent, self._sweep = persistent, sweep
        self._began_at = persistent.positions
        self._lap: Iterator[None] = iter(())

    def step(self) -> bool:
        """Returns whether there was anything to do."""
        for _ in self._lap:
            return True
        if self._began_at == self._persistent.positions:
            return False
        self._began_at, self._lap = self._persistent.positions, self._sweep()
        next(self._lap, None)
        return True
