"""Reads the published vectors from Redis, in another service. Does not import numba."""

import threading
from collections.abc import Callable, Iterable
from typing import Self

from recsys_stream.errors import OutageError
from recsys_stream.events.schema import Id, id_bytes, id_list
from recsys_stream.scored import Scored, checked_count
from recsys_stream.store import reads
from recsys_stream.store.base import DEFAULT_PREFIX
from recsys_stream.store.connection import Connection, Keys
from recsys_stream.store.item_copy import ItemCopy, Job, Result
from recsys_stream.store.reads import Vector


class Reader:
    """Safe to share between threads. A call raises `OutageError` while Redis cannot be reached."""

    def __init__(self, url: str, *, prefix: str = DEFAULT_PREFIX) -> None:
        self._connection = Connection(url, prefix)
        self._items, self._items_lock = ItemCopy(), threading.Lock()

    def user_vector(self, user: Id) -> Vector | None:
        return self._run(lambda keys: reads.vector(keys.user + id_bytes(user)))

    def item_vector(self, item: Id) -> Vector | None:
        return self._run(lambda keys: reads.vector(keys.item + id_bytes(item)))

    def score(self, user: Id | None, items: Iterable[Id]) -> list[float | None]:
        """In one round trip. An unknown user is a guest, and an unknown or unavailable item gives None."""
        name, ids = None if user is None else id_bytes(user), id_list(items, "items")
        return self._run(lambda keys: reads.scores(keys, name, ids))

    def recommend(self, user: Id | None = None, n: int = 20, *, exclude: Iterable[Id] = ()) -> list[Scored]:
        """The available items with the highest dot product, from a local copy that each call brings up to date."""
        name, n, excluded = None if user is None else id_bytes(user), checked_count(n, "n"), id_list(exclude, "exclude")
        vector, feed = self._run(lambda keys: reads.user_and_feed(keys, name))
        with self._items_lock:
            self._run(lambda keys: self._items.refresh(keys, *feed))
            return self._items.best(vector, n, excluded)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, start: Callable[[Keys], Job[Result]]) -> Result:
        was_connected = self._connection.primary is not None
        try:
            return self._run_once(start)
        except OutageError:
            if not was_connected:
                raise
        return self._run_once(start)  # the primary may have moved

    def _run_once(self, start: Callable[[Keys], Job[Result]]) -> Result:
        with self._connection.calling() as (client, keys):
            job = start(keys)
            try:
                commands = next(job)
                while True:
                    if len(commands) == 1:
                        commands = job.send([client.execute_command(*commands[0])])
                        continue
                    pipeline = client.pipeline(transaction=False)
                    for command in commands:
                        pipeline.execute_command(*command)
                    commands = job.send(pipeline.execute())
            except StopIteration as finished:
                result: Result = finished.value
                return result
