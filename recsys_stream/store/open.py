"""Opens a store by its location."""

import contextlib
import threading
import time
from collections.abc import Iterator

from recsys_stream.errors import OutageError
from recsys_stream.store.base import (
    DEFAULT_PREFIX,
    RENEW_SECONDS,
    FencedError,
    Location,
    Store,
    checked_directory,
    checked_prefix,
    is_redis,
)
from recsys_stream.store.directory import DirectoryStore
from recsys_stream.store.redis import LEASE_MS, RedisStore


def open_store(location: Location, prefix: str = DEFAULT_PREFIX) -> Store:
    if is_redis(location):
        return RedisStore(str(location), prefix)
    return DirectoryStore(checked_directory(location) / checked_prefix(prefix))


@contextlib.contextmanager
def leased(location: Location, prefix: str = DEFAULT_PREFIX) -> Iterator[Store]:
    """A store to write to, for a job that is not the daemon."""
    with contextlib.closing(open_store(location, prefix)) as store:
        # The lease of a daemon that was just killed has to run out first.
        deadline = time.monotonic() + LEASE_MS / 1000 + 0.5
        while not store.acquire():
            if time.monotonic() > deadline:
                raise FencedError(f"a running daemon writes to {store}; stop it first, or choose another prefix")
            time.sleep(0.1)
        done = threading.Event()

        def renew() -> None:
            with contextlib.suppress(OutageError):  # the job's own writes report it
                while not done.wait(RENEW_SECONDS):
                    store.acquire()

        renewing = threading.Thread(target=renew, name="lease", daemon=True)
        renewing.start()
        try:
            yield store
        finally:
            done.set()
            renewing.join()
            with contextlib.suppress(OutageError):
                store.release()
