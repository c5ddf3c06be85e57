"""Keeps the lease, or keeps asking for it."""

import contextlib
import threading

from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_stream.errors import OutageError
from recsys_stream.store.base import RENEW_SECONDS, Store

ASK_SECONDS = 0.2


class Lease:
    """What this knows may be out of date. Safety comes from the store, which checks each write."""

    def __init__(self, store: Store, supervisor: Supervisor, outages: Outages) -> None:
        self._store, self._supervisor, self._outages = store, supervisor, outages
        self.held = False  # as of the last answer, so it stays true through an outage
        self._done = threading.Event()
        self._ask()
        self._thread = supervisor.spawn("lease", self._keep)

    def release(self) -> None:
        self._done.set()
        self._thread.join()
        if self.held and "the lease" not in self._outages:
            with contextlib.suppress(OutageError):  # it runs out by itself
                self._store.release()

    def _ask(self) -> None:
        with self._outages.riding_out("the lease"):
            self.held = self._store.acquire()

    def _keep(self) -> None:
        while not self._done.wait(RENEW_SECONDS if self.held else ASK_SECONDS):
            self._supervisor.beat()
            self._ask()
