"""A local copy of the published item vectors, kept current through the change feed.

It does no I/O. A job is a generator that yields Redis commands and is sent their replies, so that
blocking and asyncio readers share it.
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.scored import Scored
from recsys_stream.store.connection import Keys

Result = TypeVar("Result")
Commands = list[tuple[Any, ...]]
Job = Generator[Commands, list[Any], Result]

VECTOR = np.dtype("<f4")
_PAGE = 2000


class ItemCopy:
    _feed: bytes | None  # which feed this follows, and how far
    _changes: int

    def __init__(self) -> None:
        self._clear(0)

    def refresh(self, keys: Keys, feed: bytes | None, changes: int, dim: int) -> Job[None]:
        """Catch up with at least the state of the feed that `meta` gave."""
        if feed == self._feed and changes <= self._changes:
            return
        if feed == self._feed:
            (entries,) = yield [("XRANGE", keys.changes, f"{self._changes + 1}-0", "+")]
            numbers = [int(entry_id.partition(b"-")[0]) for entry_id, _ in entries]
            if numbers[:1] == [self._changes + 1]:
                lists = (msgspec.msgpack.decode(fields[b"items"]) for _, fields in entries)
                yield from self._fetch(keys, list({item for items in lists for item in items}))
                self._changes = numbers[-1]
                return
        self._clear(dim)
        cursor = None
        while cursor != 0:
            ((cursor, ids),) = yield [("SSCAN", keys.items, cursor or 0, "COUNT", _PAGE)]
            yield from self._fetch(keys, ids)
        self._feed, self._changes = feed, changes

    def best(self, user: NDArray[np.float32], n: int, exclude: Iterable[bytes]) -> list[Scored]:
        count = len(self._ids)
        if not count or not n or len(user) != self._vectors.shape[1]:
            return []
        scores = self._vectors[:count] @ user
        scores[self._hidden[:count]] = -np.inf
        scores[[self._rows[item] for item in exclude if item in self._rows]] = -np.inf
        top = np.argpartition(scores, -min(n, count))[-n:]
        top = top[np.argsort(-scores[top], kind="stable")]
        found = zip(top.tolist(), scores[top].tolist(), strict=True)
        return [Scored(self._ids[row].decode(), score) for row, score in found if score > -np.inf]

    def _clear(self, dim: int) -> None:
        self._feed, self._changes = b"not loaded", 0
        self._ids: list[bytes] = []
        self._rows: dict[bytes, int] = {}
        self._free: list[int] = []
        self._vectors, self._hidden = np.zeros((0, dim), np.float32), np.zeros(0, np.bool_)

    def _fetch(self, keys: Keys, ids: list[bytes]) -> Job[None]:
        dim = self._vectors.shape[1]
        for start in range(0, len(ids), _PAGE):
            page = ids[start : start + _PAGE]
            vectors, hidden = yield [
                ("MGET", *(keys.item + item for item in page)),
                ("SMISMEMBER", keys.unavailable, *page),
            ]
            present = []
            for place, (item, vector) in enumerate(zip(page, vectors, strict=True)):
                if vector is not None and len(vector) == dim * VECTOR.itemsize:
                    present.append(place)
                elif item in self._rows:
                    self._free.append(self._rows.pop(item))
                    self._hidden[self._free[-1]] = True
            rows = [self._row_for(page[place]) for place in present]
            self._vectors[rows] = np.frombuffer(b"".join(vectors[place] for place in present), VECTOR).reshape(
                len(rows), dim
            )
            self._hidden[rows] = [hidden[place] for place in present]

    def _row_for(self, item: bytes) -> int:
        if item not in self._rows:
            if not self._free:
                self._grow()
            self._rows[item] = self._free.pop()
            self._ids[self._rows[item]] = item
        return self._rows[item]

    def _grow(self) -> None:
        if len(self._ids) == len(self._hidden):
            more = len(self._ids) // 2 + _PAGE
            self._vectors = np.pad(self._vectors, ((0, more), (0, 0)))
            self._hidden = np.pad(self._hidden, (0, more))
        self._free.append(len(self._ids))
        self._ids.append(b"")
