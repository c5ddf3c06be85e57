"""Writes the keys that other services read. Every write is fenced by the lease."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.store.format import FORMAT
from recsys_stream.store.redis import RedisStore, fenced

# Lua's `unpack` fails near 8,000 values, and Redis serves nobody else while a script runs.
KEYS_PER_WRITE = 1000
FEED_ENTRIES = 2000

_SET_VECTORS = """
local function set_vectors(first_key, blob)
  local count = #KEYS - first_key + 1
  local size, pairs = #blob / count, {}
  for at = 1, count do
    pairs[2 * at - 1], pairs[2 * at] = KEYS[first_key + at - 1], string.sub(blob, (at - 1) * size + 1, at * size)
  end
  redis.call('MSET', unpack(pairs))
end
"""
# KEYS 2 to 6 of both item scripts are meta, changes, items, unavailable and trending.
_ITEM_CHANGE = f"""
local ids = {{}}
for at = 7, #KEYS do ids[at - 6] = string.sub(KEYS[at], ARGV[2] + 1) end
local number = redis.call('HINCRBY', KEYS[2], 'changes', 1)
if number == 1 then redis.call('DEL', KEYS[3]) end
redis.call('XADD', KEYS[3], 'MAXLEN', '~', {FEED_ENTRIES}, string.format('%.0f-0', number), 'items', cmsgpack.pack(ids))
redis.call('SREM', KEYS[5], unpack(ids))
"""
_WRITE_USERS = fenced(_SET_VECTORS + "set_vectors(2, ARGV[2])")
_REMOVE_USERS = fenced("redis.call('DEL', unpack(KEYS, 2))", frees_memory=True)
_WRITE_ITEMS = fenced(
    _SET_VECTORS
    + _ITEM_CHANGE
    + """
set_vectors(7, ARGV[3])
redis.call('SADD', KEYS[4], unpack(ids))
if #ARGV > 3 then
  redis.call('SADD', KEYS[5], unpack(ARGV, 4))
  redis.call('ZREM', KEYS[6], unpack(ARGV, 4))
end
"""
)
_REMOVE_ITEMS = fenced(
    _ITEM_CHANGE
    + """
redis.call('DEL', unpack(KEYS, 7))
redis.call('SREM', KEYS[4], unpack(ids))
redis.call('ZREM', KEYS[6], unpack(ids))
""",
    frees_memory=True,
)
# Each write names the version that it follows, so that it cannot paper over a flush or a failover.
_WRITE_META = fenced(
    """
if ARGV[2] ~= '' and redis.call('HGET', KEYS[2], 'version') ~= ARGV[2] then
  return redis.error_reply('FENCED it has lost published vectors; all are written again')
end
redis.call('HSET', KEYS[2], unpack(ARGV, 3))
""",
    frees_memory=True,
)
_WRITE_FALLBACKS = fenced("""
redis.call('SET', KEYS[2], ARGV[2])
redis.call('DEL', KEYS[3])
if #ARGV > 2 then redis.call('ZADD', KEYS[3], unpack(ARGV, 3)) end
""")


class VectorWriter:
    """Each call takes from one to `KEYS_PER_WRITE` ids."""

    def __init__(self, store: RedisStore) -> None:
        self._store, self._keys = store, store.keys
        self._version = b""
        keys = store.keys
        self._item_keys = [keys.meta, keys.changes, keys.items, keys.unavailable, keys.trending]

    def write_users(self, ids: Sequence[bytes], vectors: NDArray[np.float32]) -> None:
        self._store.run(_WRITE_USERS, [self._keys.user + user for user in ids], [_little_endian(vectors)])

    def remove_users(self, ids: Sequence[bytes]) -> None:
        self._store.run(_REMOVE_USERS, [self._keys.user + user for user in ids])

    def write_items(self, ids: Sequence[bytes], vectors: NDArray[np.float32], unavailable: Sequence[bytes]) -> None:
        self._change_items(_WRITE_ITEMS, ids, _little_endian(vectors), *unavailable)

    def remove_items(self, ids: Sequence[bytes]) -> None:
        self._change_items(_REMOVE_ITEMS, ids)

    def write_fallbacks(self, guest: NDArray[np.float32], trending: Mapping[bytes, float]) -> None:
        members: list[bytes | float] = [part for item, score in trending.items() for part in (score, item)]
        self._store.run(_WRITE_FALLBACKS, [self._keys.guest, self._keys.trending], [_little_endian(guest), *members])

    def begin(self, epoch: str, dim: int) -> None:
        # A new `feed` makes readers load their copy anew, since Redis may have lost changes that they saw.
        self._write_meta(format=FORMAT, dim=dim, epoch=epoch, feed=secrets.token_hex(8))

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

    def _change_items(self, script: str, ids: Sequence[bytes], *arguments: bytes) -> None:
        keys = self._item_keys + [self._keys.item + item for item in ids]
        self._store.run(script, keys, [len(self._keys.item), *arguments])

    def _write_meta(self, **fields: str | int) -> None:
        version, values = secrets.token_hex(4).encode(), [part for field in fields.items() for part in field]
        self._store.run(_WRITE_META, [self._keys.meta], [self._version, "version", version, *values])
        self._version = version


def _little_endian(vectors: NDArray[np.float32]) -> bytes:
    return vectors.astype("<f4", copy=False).tobytes()
