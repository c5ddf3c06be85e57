"""Decides when the leader publishes which vectors."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator

from recsys_daemon.logs import Throttle
from recsys_daemon.vitals import Vitals
from recsys_stream.errors import OutageError
from recsys_stream.persistence import Durable
from recsys_stream.publishing import Publication
from recsys_stream.sources.base import Positions, has_reached
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import FullError
from recsys_stream.store.redis import RedisStore
from recsys_stream.store.vectors import KEYS_PER_WRITE, VectorWriter

COALESCE_SECONDS = 0.012
IDLE_SECONDS = 0.25
WAITING_SECONDS = 0.05
RETRY_SECONDS = 0.5
BACKLOG_TIME_SHARE = 0.1
FALLBACKS_SECONDS, FALLBACKS_TIME_SHARE = 1.0, 0.02

# The sweep earns the keys that it writes, so a quiet shop does not keep Redis busy.
SWEPT_PER_EVENT, SWEPT_PER_SECOND, MOST_SWEPT_PER_SECOND = 5, 2000, 20_000


class Broadcaster:
    def __init__(self, durable: Durable, store: RedisStore, vitals: Vitals) -> None:
        self._durable, self._store, self._vitals = durable, store, vitals
        self.news = threading.Event()
        self.learning_to: Positions = durable.positions  # set before a batch is learned
        self.caught_up = False
        self._waiting_since = math.inf  # the arrival of the oldest event whose vectors are not yet out
        self._broadcast: _Broadcast | None = None

    def note_learned(self, arrived: float) -> None:
        self._waiting_since = min(self._waiting_since, arrived)
        self.news.set()

    def keep_publishing(self, ending: threading.Event) -> None:
        while not ending.is_set():
            self._vitals.beat()
            with self._vitals.riding_out("publishing"):
                # After a fault nobody knows what Redis holds, so the broadcast is dropped and all is written again.
                broadcast, self._broadcast = self._broadcast or self._begin(), None
                if broadcast:
                    try:
                        self._turn(broadcast, ending)
                        self._broadcast = broadcast
                    except FullError:
                        self._remove_until_there_is_room(broadcast.publication, ending)
            if self._broadcast is None:
                ending.wait(RETRY_SECONDS if "publishing" in self._vitals.outages else WAITING_SECONDS)

    def finish(self) -> None:
        """Publish every vector, once learning has ended."""
        broadcast, self._broadcast = self._broadcast, None
        if broadcast is None or not broadcast.writer.is_intact():
            broadcast = _Broadcast(self._durable, VectorWriter(self._store))
        broadcast.publication.finish(self._durable.positions)

    def flush(self, seconds: float) -> None:
        """Publish what the last events touched. The next leader publishes everything anyway."""
        deadline = time.monotonic() + seconds
        while self._broadcast and not self._broadcast.send_fresh(self.learning_to) and time.monotonic() < deadline:
            pass

    def _remove_until_there_is_room(self, publication: Publication, ending: threading.Event) -> None:
        """Deletions must not wait for memory."""
        while not ending.is_set():
            for _ in itertools.chain([None], publication.remove_strangers()):
                self._vitals.beat()
                publication.remove_departed()
            with self._vitals.riding_out("publishing"):
                publication.send_fallbacks()
                return
            ending.wait(RETRY_SECONDS)

    def _begin(self) -> "_Broadcast | None":
        if self._store.head() is None:
            raise OutageError(f"{self._store} holds no checkpoint yet")
        writer = VectorWriter(self._store)
        # Vectors run ahead of checkpoints. Publishing an older state could bring back a deleted user.
        published = writer.published_positions()
        may_be_old = not published and RESTORED in self._durable.engine.notes
        if self.caught_up or (not may_be_old and has_reached(self._durable.positions, published)):
            return _Broadcast(self._durable, writer)
        return None

    def _turn(self, broadcast: "_Broadcast", ending: threading.Event) -> None:
        self.news.clear()
        started, written = time.monotonic(), broadcast.publication.vectors_written
        if broadcast.check_due.ready() and not broadcast.writer.is_intact():
            raise OutageError(f"{self._store} has lost published vectors; all are written again")
        broadcast.send_fallbacks()
        waiting_since = self._waiting_since
        was_all = broadcast.send_fresh(self.learning_to)
        if waiting_since < math.inf:
            self._vitals.freshness = max(time.time() - waiting_since, 0)
            self._waiting_since = math.inf if was_all else waiting_since
        is_urgent = next(broadcast.background)
        self._vitals.totals["vectors_published"] += broadcast.publication.vectors_written - written
        if self._vitals.in_backlog:
            ending.wait(min(max((time.monotonic() - started) / BACKLOG_TIME_SHARE, COALESCE_SECONDS), IDLE_SECONDS))
        elif was_all and not is_urgent:
            time.sleep(COALESCE_SECONDS)
            self.news.wait(KEYS_PER_WRITE / MOST_SWEPT_PER_SECOND if broadcast.sweeping else IDLE_SECONDS)


class _Broadcast:
    """An unbroken run of publishing."""

    def __init__(self, durable: Durable, writer: VectorWriter) -> None:
        self._durable, self.writer = durable, writer
        self.publication = Publication(durable.engine, writer)
        self.check_due, self._fallbacks_due = Throttle(1), 0.0
        self.sweeping = False
        self.background = self._sweep()
        self._announced: Positions | None = None
        self._fresh_at: Positions | None = None
        self._fallbacks_at: Positions | None = None

    def send_fallbacks(self) -> None:
        started = time.monotonic()
        if self._fallbacks_at != self._durable.positions and started >= self._fallbacks_due:
            self._fallbacks_at = self._durable.positions
            self.publication.send_fallbacks()
            # In a backlog, the search for what is trending first has to take in most of the catalogue.
            self._fallbacks_due = started + max((time.monotonic() - started) / FALLBACKS_TIME_SHARE, FALLBACKS_SECONDS)

    def send_fresh(self, learning_to: Positions) -> bool:
        """Returns whether nothing fresh is left."""
        with self._durable.engine.still:
            positions, learned = self._durable.positions, self._events()
        if self._announced != learning_to:
            self._announced = learning_to
            self.writer.write_positions(learning_to)
        was_all = self.publication.send_fresh()
        if was_all and self._fresh_at != positions:
            self._fresh_at = positions
            self.writer.write_progress(learned)
        return was_all

    def _sweep(self) -> Iterator[bool]:
        """Does one write at most for each value taken. The value says whether the next is urgent."""
        publication, engine = self.publication, self._durable.engine
        first = _Laps(self._durable, lambda: publication.sweep_items(changed_only=True))
        second = _Laps(self._durable, publication.sweep_users)
        budget, refilled, learned = 0.0, time.monotonic(), self._events()
        yield from (True for _ in publication.everything())
        pace = Throttle(KEYS_PER_WRITE / MOST_SWEPT_PER_SECOND)
        while True:
            yield from (True for _ in publication.remove_strangers())
            now, events = time.monotonic(), self._events()
            budget += (now - refilled) * SWEPT_PER_SECOND + (events - learned) * SWEPT_PER_EVENT
            budget, refilled, learned = min(budget, 2 * (len(engine.users) + len(engine.items)) + 1), now, events
            if budget > 0 and pace.ready():
                written = publication.vectors_written
                self.sweeping = first.step() or second.step()
                budget -= publication.vectors_written - written
                first, second = second, first  # taking turns, so that many users do not keep the items waiting
            yield False

    def _events(self) -> int:
        return self._durable.engine.summary()["events_learned"]


class _Laps:
    """Sweeps again and again, until a whole lap has been made with no new events."""

    def __init__(self, durable: Durable, sweep: Callable[[], Iterator[None]]) -> None:
        self._durable, self._sweep = durable, sweep
        self._began_at = durable.positions
        self._lap: Iterator[None] = iter(())

    def step(self) -> bool:
        """Returns whether there was anything to do."""
        for _ in self._lap:
            return True
        if self._began_at == self._durable.positions:
            return False
        self._began_at, self._lap = self._durable.positions, self._sweep()
        next(self._lap, None)
        return True
