"""Starts the daemon's threads, notices one that fails or stalls, and tells them all when to stop."""

import threading
import time
from collections.abc import Callable

STALL_SECONDS = 60


class Supervisor:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self.failure: BaseException | None = None  # the first
        self._beats: dict[str, float] = {}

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

    def beat(self) -> None:
        """The calling thread is making progress, or waiting for an outage to end, and will say so again."""
        self._beats[threading.current_thread().name] = time.monotonic()

    def rest(self) -> None:
        """The calling thread is done, or starts work of unknown length."""
        self._beats.pop(threading.current_thread().name, None)

    def stalled(self) -> list[str]:
        return [name for name, beat in self._beats.copy().items() if time.monotonic() - beat > STALL_SECONDS]
