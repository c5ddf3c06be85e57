"""What the daemon's threads tell each other, the probes and the metrics."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from recsys_daemon.monitoring.live_quality import LiveQuality
from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.warm_up import warm_up
from recsys_stream import Recommender
from recsys_stream.errors import OutageError
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Positions
from recsys_stream.store.base import FencedError

log = logging.getLogger(__name__)

STALL_SECONDS = 60
REMINDER_SECONDS = 60
BACKLOG_MESSAGES = 20_000


class Vitals:
    def __init__(self) -> None:
        self.persistent: PersistentModel | None = None
        self.model: Recommender | None = None  # once it can answer
        self.quality = LiveQuality()
        self.freshness: float | None = None
        self.requests: collections.Counter[str] = collections.Counter()
        self.stop = threading.Event()
        self.failure: BaseException | None = None
        self.leading = False
        self.lag: int | None = None
        self.committed_positions: Positions = {}  # by this process
        self.longest_pause = 0.0
        self.halted = False
        self.missing_messages = 0
        self.backed_up_at: float | None = None
        self.totals: collections.Counter[str] = collections.Counter()
        self.rejections: collections.Counter[str] = collections.Counter()
        self.outages: dict[str, Throttle] = {}
        self._beats: dict[str, float] = {}

    @property
    def ready(self) -> bool:
        return self.model is not None and (self.persistent is None or self.persistent.manifest is not None)

    @property
    def in_backlog(self) -> bool:
        return (self.lag or 0) > BACKLOG_MESSAGES

    def adopt(self, persistent: PersistentModel) -> None:
        model = Recommender.over(persistent)
        warm_up(model)
        self.persistent, self.model = persistent, model

    def end_term(self) -> None:
        self.freshness = None
        self.leading, self.lag, self.halted, self.missing_messages = False, None, False, 0
        self.outages = {job: reminder for job, reminder in self.outages.copy().items() if job == "the lease"}

    def beat(self) -> None:
        """The calling thread is making progress, or waiting for an outage to end, and will say so again."""
        self._beats[threading.current_thread().name] = time.monotonic()

    def rest(self) -> None:
        """The calling thread is done, or starts work of unknown length."""
        self._beats.pop(threading.current_thread().name, None)

    def stalled(self) -> list[str]:
        return [name for name, beat in self._beats.copy().items() if time.monotonic() - beat > STALL_SECONDS]

    @contextlib.contextmanager
    def riding_out(self, job: str) -> Iterator[None]:
        """Swallow an outage, saying so when it starts, now and then while it lasts, and when it ends."""
        try:
            yield
        except (OutageError, FencedError) as error:
            if self.outages.setdefault(job, Throttle(REMINDER_SECONDS)).ready():
                log.warning("%s waits: %s", job, error)
        else:
            if self.outages.pop(job, None):
                log.info("%s works again", job)

    def spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Start a thread whose failure stops the daemon."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.stop.set()
            finally:
                self.rest()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread
