"""Reads the published vectors from Redis, in another service. Does not import numba."""

import threading
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import OutageError
from recsys_stream.events.schema import Id, id_bytes, id_list
from recsys_stream.scored import Scored, checked_count
from recsys_stream.store.base import DEFAULT_PREFIX
from recsys_stream.store.connection import Connection, Keys
from recsys_stream.store.item_copy import VECTOR, ItemCopy, Job, Result

Vector = NDArray[np.float32]


class Reader:
    """Safe to share between threads. A call raises `OutageError` while Redis cannot be reached."""

    def __init__(self, url: str, *, prefix: str = DEFAULT_PREFIX) -> None:
        self._connection = Connection(url, prefix)
        self._items, self._items_lock = ItemCopy(), threading.Lock()

    def user_vector(self, user: Id) -> Vector | None:
        return self._run(lambda keys: _vector(keys.user + id_bytes(user)))

    def item_vector(self, item: Id) -> Vector | None:
        return self._run(lambda keys: _vector(keys.item + id_bytes(item)))

    def score(self, user: Id | None, items: Iterable[Id]) -> list[float | None]:
        """In one round trip. An unknown user is scored as a guest, and an unknown item gives None."""
        ids = id_list(items, "items")
        return self._run(lambda keys: _scores(keys, user, ids))

    def recommend(self, user: Id | None = None, n: int = 20, *, exclude: Iterable[Id] = ()) -> list[Scored]:
        """The available items with the highest dot product, from a local copy that each call brings up to date."""
        n, excluded = checked_count(n, "n"), id_list(exclude, "exclude")
        vector, feed, changes, dim = self._run(lambda keys: _user_and_feed(keys, user))
        with self._items_lock:
            self._run(lambda keys: self._items.refresh(keys, feed, changes, dim))
            return self._items.best(vector, n, excluded)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, start: Callable[[Keys], Job[Result]]) -> Result:
        was_connected = self._connection.is_open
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


def _user_key(keys: Keys, user: Id | None) -> bytes:
    return keys.guest if user is None else keys.user + id_bytes(user)


def _vector(key: bytes) -> Job[Vector | None]:
    (stored,) = yield [("GET", key)]
    return None if stored is None else np.frombuffer(stored, VECTOR).astype(np.float32)


def _scores(keys: Keys, user: Id | None, items: list[bytes]) -> Job[list[float | None]]:
    ((own, guest, *vectors),) = yield [
        ("MGET", _user_key(keys, user), keys.guest, *[keys.item + item for item in items])
    ]
    query = own or guest
    if query is None:
        return [None] * len(items)
    known = [vector for vector in vectors if vector is not None and len(vector) == len(query)]
    matrix = np.frombuffer(b"".join(known), VECTOR).reshape(len(known), len(query) // VECTOR.itemsize)
    scores: list[float | None] = (matrix @ np.frombuffer(query, VECTOR)).tolist()
    if len(known) == len(vectors):
        return scores
    remaining = iter(scores)
    return [next(remaining) if vector is not None and len(vector) == len(query) else None for vector in vectors]


def _user_and_feed(keys: Keys, user: Id | None) -> Job[tuple[Vector, bytes | None, int, int]]:
    commands = [("MGET", _user_key(keys, user), keys.guest), ("HMGET", keys.meta, "feed", "changes", "dim")]
    (own, guest), (feed, changes, dim) = yield [*commands]
    return np.frombuffer(own or guest or b"", VECTOR), feed, int(changes or 0), int(dim or 0)
