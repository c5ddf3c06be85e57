"""`Reader` for asyncio. Does not import numba."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Self

import redis.asyncio

from recsys_stream.errors import OutageError
from recsys_stream.events.schema import Id, id_bytes, id_list
from recsys_stream.scored import Scored, checked_count
from recsys_stream.store import reads, tls
from recsys_stream.store.base import DEFAULT_PREFIX
from recsys_stream.store.connection import Connection, Keys, Primary
from recsys_stream.store.item_copy import ItemCopy, Job, Result
from recsys_stream.store.reads import Vector


class AsyncReader:
    """Has `Reader`'s methods, as coroutines. Safe to share between the tasks of one event loop."""

    def __init__(self, url: str, *, prefix: str = DEFAULT_PREFIX) -> None:
        self._connection = Connection(url, prefix)
        self._items, self._items_lock = ItemCopy(), asyncio.Lock()
        self._primary: Primary | None = None
        self._client: Any = None

    async def user_vector(self, user: Id) -> Vector | None:
        return await self._run(lambda keys: reads.vector(keys.user + id_bytes(user)))

    async def item_vector(self, item: Id) -> Vector | None:
        return await self._run(lambda keys: reads.vector(keys.item + id_bytes(item)))

    async def score(self, user: Id | None, items: Iterable[Id]) -> list[float | None]:
        name, ids = None if user is None else id_bytes(user), id_list(items, "items")
        return await self._run(lambda keys: reads.scores(keys, name, ids))

    async def recommend(self, user: Id | None = None, n: int = 20, *, exclude: Iterable[Id] = ()) -> list[Scored]:
        name, n, excluded = None if user is None else id_bytes(user), checked_count(n, "n"), id_list(exclude, "exclude")
        vector, feed = await self._run(lambda keys: reads.user_and_feed(keys, name))
        async with self._items_lock:
            await self._run(lambda keys: self._items.refresh(keys, *feed))
            return self._items.best(vector, n, excluded)

    async def close(self) -> None:
        self._connection.close()
        client, self._client, self._primary = self._client, None, None
        if client:
            await client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, start: Callable[[Keys], Job[Result]]) -> Result:
        was_connected = self._connection.primary is not None
        try:
            return await self._run_once(start)
        except OutageError:
            if not was_connected:
                raise
        return await self._run_once(start)  # the primary may have moved

    async def _run_once(self, start: Callable[[Keys], Job[Result]]) -> Result:
        primary = self._connection.current() or await asyncio.to_thread(self._connection.connect)
        if primary is not self._primary:
            stale, self._client, self._primary = self._client, _client_like(primary.client), primary
            if stale:
                await stale.aclose()
        client, job, replies = self._client, start(primary.keys), None
        try:
            while True:
                pipeline = client.pipeline(transaction=False)
                for command in job.send(replies):  # type: ignore[arg-type]
                    pipeline.execute_command(*command)
                replies = await pipeline.execute()
        except StopIteration as finished:
            result: Result = finished.value
            return result
        except redis.RedisError as error:
            raise self._connection.failure(error) from error


def _client_like(blocking: Any) -> Any:
    options = dict(blocking.options)
    name = options.pop("connection_class", redis.Connection).__name__
    kind: Any = tls.AsyncNamedConnection if "certified_name" in options else getattr(redis.asyncio.connection, name)
    del options["retry"]
    return redis.asyncio.Redis.from_pool(redis.asyncio.ConnectionPool(connection_class=kind, **options))
