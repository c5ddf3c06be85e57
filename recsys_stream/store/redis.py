"""Checkpoints in Redis, with every write fenced by the lease."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from recsys_stream.store.base import is_prefix
from recsys_stream.store.connection import Connection, Keys
from recsys_stream.store.transactions import NOT_THE_OWNER, Commands, transact

LEASE_MS = 3000

# The lease has no TTL, which would let `volatile-*` policies evict it. It holds its own end instead.
_ACQUIRE = """#!lua flags=allow-oom
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local lease = redis.call('HMGET', KEYS[1], 'owner', 'until')
if lease[1] and lease[1] ~= ARGV[1] and tonumber(lease[2]) > now then return 0 end
if lease[1] ~= ARGV[1] then redis.call('SET', KEYS[2], ARGV[1]) end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'until', string.format('%.0f', now + ARGV[2]))
return 1
"""
_RELEASE = """#!lua flags=allow-oom
if redis.call('HGET', KEYS[1], 'owner') == ARGV[1] then redis.call('DEL', KEYS[1], KEYS[2]) end
"""


def fenced(body: str, *, when_full: bool = False) -> str:
    """A script that runs only for the lease's owner. Its own keys and arguments start at 2.

    A full Redis refuses the whole script, unless it must run `when_full`, and so never stops one halfway.
    """
    return f"""#!lua{" flags=allow-oom" if when_full else ""}
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then
  return redis.error_reply('{NOT_THE_OWNER}')
end
{body}"""


_COMMIT = fenced("""
local head = redis.call('HGET', KEYS[2], 'head') or ''
if head ~= ARGV[3] and head ~= ARGV[4] then
  return redis.error_reply('FENCED it holds another checkpoint than was expected')
end
redis.call('HSET', KEYS[2], 'manifest', ARGV[2], 'head', ARGV[3])
redis.call('HSET', KEYS[3], 'committed', 1)
""")
_DROP_PIECES = fenced(
    """
for at = 2, #ARGV do
  redis.call('DEL', KEYS[at + 1])
  redis.call('HDEL', KEYS[2], ARGV[at])
end
""",
    when_full=True,
)
_ADD_ERASURES = fenced(
    """
if redis.call('STRLEN', KEYS[2]) ~= tonumber(ARGV[3]) then return 0 end
if ARGV[2] ~= '' then redis.call('APPEND', KEYS[2], ARGV[2]) end
return 1
""",
    when_full=True,
)


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self.connection, self._url, self._prefix = Connection(url, prefix), url, prefix
        self._name = f"{self.connection} (prefix {prefix})"
        self._owner = secrets.token_hex(16)
        self._scripts: dict[str, Any] = {}

    def __str__(self) -> str:
        return self._name

    @property
    def keys(self) -> Keys:
        with self.connection.calling() as (_, keys):
            return keys

    def run(self, script: str, keys: Sequence[bytes] = (), arguments: Sequence[bytes | str | int | float] = ()) -> Any:
        """Run a script that takes the lease and its owner first."""
        with self.connection.calling() as (client, model_keys):
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return self._scripts[script]([model_keys.lease, *keys], [self._owner, *arguments], client)

    def transact(self, transactions: Iterable[Commands]) -> None:
        """For bulk writes, all of which a script would copy twice."""
        with self.connection.calling() as primary:
            transact(primary, self._owner.encode(), transactions)

    def acquire(self) -> bool:
        return bool(self.run(_ACQUIRE, [self.keys.term], [LEASE_MS]))

    def release(self) -> None:
        self.run(_RELEASE, [self.keys.term])

    def read_manifest(self) -> bytes | None:
        with self.connection.calling() as (client, keys):
            manifest: bytes | None = client.hget(keys.checkpoint, "manifest")
            return manifest

    def head(self) -> str | None:
        with self.connection.calling() as (client, keys):
            head = client.hget(keys.checkpoint, "head")
            return None if head is None else str(head, "ascii")

    def commit(self, manifest: bytes, head: str, parent: str | None) -> None:
        self.run(_COMMIT, [self.keys.checkpoint, self.keys.pieces], [manifest, head, parent or ""])

    def read_piece(self, name: str) -> bytes | None:
        with self.connection.calling() as (client, keys):
            piece: bytes | None = client.get(keys.piece + name.encode())
            return piece

    def write_pieces(self, pieces: Iterable[tuple[str, bytes]]) -> None:
        keys = self.keys
        self.transact(
            [(b"HSET", keys.pieces, name, 1), (b"SET", keys.piece + name.encode(), piece)] for name, piece in pieces
        )

    def piece_names(self) -> set[str]:
        with self.connection.calling() as (client, keys):
            names = {name.decode() for name in client.hkeys(keys.pieces)} - {"committed"}
            if not names or client.exists(*(keys.piece + name.encode() for name in names)) == len(names):
                return names
            evicted = {name for name in names if not client.exists(keys.piece + name.encode())}
        self.drop_pieces(evicted)
        return names - evicted

    def drop_pieces(self, names: Iterable[str]) -> None:
        names, keys = list(names), self.keys
        self.run(_DROP_PIECES, [keys.pieces, *(keys.piece + name.encode() for name in names)], names)

    def read_erasures(self, start: int = 0) -> bytes:
        with self.connection.calling() as (client, keys):
            return bytes(client.getrange(keys.erasures, start, -1))

    def write_erasures(self, records: bytes, start: int) -> bool:
        return bool(self.run(_ADD_ERASURES, [self.keys.erasures], [records, start]))

    def sibling(self, prefix: str) -> "RedisStore":
        return RedisStore(self._url, prefix)

    def other_prefixes(self) -> set[str]:
        found = (
            key.decode(errors="replace").removesuffix(":checkpoint") for key in self.connection.scan_all("*:checkpoint")
        )
        return set(filter(is_prefix, (name.strip("{}") for name in found))) - {self._prefix}

    def holds_traces(self) -> bool:
        with self.connection.calling() as (client, keys):
            return bool(client.hexists(keys.pieces, "committed") or client.exists(keys.meta))

    def close(self) -> None:
        self.connection.close()
