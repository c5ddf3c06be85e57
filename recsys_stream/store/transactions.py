"""Writes to Redis as transactions that only the lease's owner can commit, with the next made while one runs.

Each watches the lease's term before it reads the owner. A new owner changes the term, and Redis then drops it.
"""

from collections.abc import Iterable
from typing import Any

import hiredis
import redis

from recsys_stream.store.connection import Primary

Commands = list[tuple[bytes | str | int, ...]]

NOT_THE_OWNER = "FENCED this process does not hold the lease"


def transact(primary: Primary, owner: bytes, transactions: Iterable[Commands]) -> None:
    """Returns once Redis has run them all. After a fault, none that follows is sent."""
    pool, keys = primary.client.connection_pool, primary.keys
    fence: Commands = [(b"UNWATCH",), (b"WATCH", keys.term), (b"HGET", keys.lease, b"owner")]
    link, unanswered = pool.get_connection(), len(fence)
    try:
        link.send_packed_command(link.pack_commands(fence))
        for commands in transactions:
            # The client's own packer would look at each of thousands of arguments in Python.
            packed = list(map(hiredis.pack_command, [(b"MULTI",), *commands, (b"EXEC",), *fence]))  # type: ignore[arg-type]
            if _await_owner(link, unanswered, len(fence)) != owner:
                raise redis.ResponseError(NOT_THE_OWNER)
            link.send_packed_command([b"".join(packed)], check_health=False)
            unanswered = len(packed)
        _await_owner(link, unanswered, len(fence))
    except BaseException:
        link.disconnect()  # answers are left unread
        raise
    finally:
        pool.release(link)


def _await_owner(link: Any, answers: int, of_fence: int) -> Any:
    """Read the answers to the last transaction, if there was one, and to the fence behind it."""
    replies = [link.read_response() for _ in range(answers)]
    if answers > of_fence:
        results = replies[-of_fence - 1]
        if results is None:
            raise redis.ResponseError(NOT_THE_OWNER)
        for result in results:
            if isinstance(result, redis.RedisError):
                raise result
    return replies[-1]
