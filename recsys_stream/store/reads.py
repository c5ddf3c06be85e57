"""What readers ask of Redis, as jobs that do no I/O themselves."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.store.connection import Keys
from recsys_stream.store.item_copy import VECTOR, Job

Vector = NDArray[np.float32]


def _user_key(keys: Keys, user: bytes | None) -> bytes:
    return keys.guest if user is None else keys.user + user


def vector(key: bytes) -> Job[Vector | None]:
    (stored,) = yield [("GET", key)]
    return None if stored is None else np.frombuffer(stored, VECTOR).astype(np.float32)


def scores(keys: Keys, user: bytes | None, items: list[bytes]) -> Job[list[float | None]]:
    if not items:
        return []
    (own, guest, *stored), hidden = yield [
        ("MGET", _user_key(keys, user), keys.guest, *[keys.item + item for item in items]),
        ("SMISMEMBER", keys.unavailable, *items),
    ]
    query = own or guest
    if query is None:
        return [None] * len(items)
    vectors = (
        [None if is_hidden else vector for vector, is_hidden in zip(stored, hidden, strict=True)]
        if any(hidden)
        else stored
    )
    known = [vector for vector in vectors if vector is not None and len(vector) == len(query)]
    matrix = np.frombuffer(b"".join(known), VECTOR).reshape(len(known), len(query) // VECTOR.itemsize)
    found: list[float | None] = (matrix @ np.frombuffer(query, VECTOR)).tolist()
    if len(known) == len(vectors):
        return found
    remaining = iter(found)
    return [next(remaining) if vector is not None and len(vector) == len(query) else None for vector in vectors]


def user_and_feed(keys: Keys, user: bytes | None) -> Job[tuple[Vector, tuple[bytes | None, int, int]]]:
    commands = [("MGET", _user_key(keys, user), keys.guest), ("HMGET", keys.meta, "feed", "changes", "dim")]
    (own, guest), (feed, changes, dim) = yield [*commands]
    return np.frombuffer(own or guest or b"", VECTOR), (feed, int(changes or 0), int(dim or 0))
