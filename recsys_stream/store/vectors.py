"""Writes the keys that other services read. Every write is fenced by the lease."""

import json
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from recsys_stream.store.redis import RedisStore, fenced
from recsys_stream.store.transactions import Commands

KEYS_FORMAT = 1  # of what readers see; checkpoints have a number of their own
# Lua's `unpack` fails near 8,000 values, and Redis serves nobody else while a script or a transaction runs.
KEYS_PER_WRITE = 1000
FEED_ENTRIES = 2000

_NOTE_CHANGE = f"""
local function note_change(meta, changes, packed_ids)
  local number = redis.call('HINCRBY', meta, 'changes', 1)
  if number == 1 then redis.call('DEL', changes) end
  redis.call('XADD', changes, 'MAXLEN', '~', {FEED_ENTRIES}, string.format('%.0f-0', number), 'items', packed_ids)
end
"""
# It ends a transaction that Redis has had room to begin.
_NOTE_WRITTEN = f"#!lua flags=allow-oom{_NOTE_CHANGE}note_change(KEYS[1], KEYS[2], ARGV[1])"
_REMOVE_USERS = fenced("redis.call('DEL', unpack(KEYS, 2))", when_full=True)
# KEYS 2 to 6 are meta, changes, items, unavailable and trending.
_REMOVE_ITEMS = fenced(
    _NOTE_CHANGE
    + """
note_change(KEYS[2], KEYS[3], ARGV[2])
redis.call('DEL', unpack(KEYS, 7))
redis.call('SREM', KEYS[4], unpack(ARGV, 3))
redis.call('SREM', KEYS[5], unpack(ARGV, 3))
redis.call('ZREM', KEYS[6], unpack(ARGV, 3))
""",
    when_full=True,
)
# Each write names the version that it follows, so that it cannot paper over a flush or a failover.
_WRITE_META = fenced(
    """
if ARGV[2] ~= '' and redis.call('HGET', KEYS[2], 'version') ~= ARGV[2] then
  return redis.error_reply('FENCED it has lost published vectors; all are written again')
end
redis.call('HSET', KEYS[2], unpack(ARGV, 3))
""",
    when_full=True,
)
_WRITE_FALLBACKS = fenced("""
redis.call('SET', KEYS[2], ARGV[2])
redis.call('DEL', KEYS[3])
if #ARGV > 2 then redis.call('ZADD', KEYS[3], unpack(ARGV, 3)) end
""")


class Page(NamedTuple):
    """From one to `KEYS_PER_WRITE` users or items."""

    ids: Sequence[bytes]
    vectors: NDArray[np.float32]
    unavailable: Sequence[bytes] = ()


class VectorWriter:
    """A removal takes from one to `KEYS_PER_WRITE` ids."""

    def __init__(self, store: RedisStore) -> None:
        self._store, self._keys = store, store.keys
        self._version = b""

    def write_users(self, pages: Iterable[Page]) -> None:
        self._store.transact([_set_all(self._keys.user, page)] for page in pages)

    def remove_users(self, ids: Sequence[bytes]) -> None:
        self._store.run(_REMOVE_USERS, [self._keys.user + user for user in ids])

    def write_items(self, pages: Iterable[Page]) -> None:
        self._store.transact(map(self._item_commands, pages))

    def remove_items(self, ids: Sequence[bytes]) -> None:
        keys = self._keys
        shared = [keys.meta, keys.changes, keys.items, keys.unavailable, keys.trending]
        self._store.run(_REMOVE_ITEMS, shared + [keys.item + item for item in ids], [msgpack.encode(ids), *ids])

    def write_fallbacks(self, guest: NDArray[np.float32], trending: Mapping[bytes, float]) -> None:
        members: list[bytes | float] = [part for item, score in trending.items() for part in (score, item)]
        self._store.run(_WRITE_FALLBACKS, [self._keys.guest, self._keys.trending], [*_as_values(guest), *members])

    def begin(self, epoch: str, dim: int) -> None:
        # A new `feed` makes readers load their copy anew, since Redis may have lost changes that they saw.
        self._write_meta(format=KEYS_FORMAT, dim=dim, epoch=epoch, feed=secrets.token_hex(8))

    def is_intact(self) -> bool:
        """Whether Redis still holds what was written: it may have been flushed, or failed over."""
        with self._store.connection.calling() as (client, keys):
            return bool(client.hget(keys.meta, "version") == self._version)

    def write_positions(self, positions: Mapping[str, Any]) -> None:
        """Say how far the vectors that follow may have come."""
        self._write_meta(positions=json.dumps(positions))

    def write_progress(self, events_learned: int) -> None:
        self._write_meta(events_learned=events_learned, published_at=int(time.time() * 1000))

    def published_positions(self) -> dict[str, Any]:
        with self._store.connection.calling() as (client, keys):
            return dict(json.loads(client.hget(keys.meta, "positions") or "{}"))

    def published_users(self) -> Iterator[list[bytes]]:
        return self._scan(self._keys.user)

    def published_items(self) -> Iterator[list[bytes]]:
        return self._scan(self._keys.item)

    def _scan(self, start: bytes) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != 0:
            with self._store.connection.calling() as (client, _):
                cursor, keys = client.scan(cursor or 0, start + b"*", KEYS_PER_WRITE)
            yield [key[len(start) :] for key in keys]

    def _item_commands(self, page: Page) -> Commands:
        keys, hidden = self._keys, page.unavailable
        return [
            _set_all(keys.item, page),
            (b"SADD", keys.items, *page.ids),
            (b"SREM", keys.unavailable, *page.ids),
            *([(b"SADD", keys.unavailable, *hidden), (b"ZREM", keys.trending, *hidden)] if hidden else []),
            (b"EVAL", _NOTE_WRITTEN, 2, keys.meta, keys.changes, msgpack.encode(page.ids)),
        ]

    def _write_meta(self, **fields: str | int) -> None:
        version, values = secrets.token_hex(4).encode(), [part for field in fields.items() for part in field]
        self._store.run(_WRITE_META, [self._keys.meta], [self._version, "version", version, *values])
        self._version = version


def _set_all(start: bytes, page: Page) -> tuple[bytes, ...]:
    command = [b"MSET"] * (1 + 2 * len(page.ids))
    command[1::2], command[2::2] = [start + name for name in page.ids], _as_values(page.vectors)
    return tuple(command)


def _as_values(vectors: NDArray[np.float32]) -> list[bytes]:
    return list(vectors.astype("<f4", copy=False).view(f"V{vectors[0].nbytes}").ravel().tolist())
