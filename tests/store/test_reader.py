"""`Reader` and its asyncio twin, on real Redis."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from devtools.servers import free_port
from devtools.streams import shop_log
from recsys_stream import AsyncReader, Reader
from recsys_stream.errors import OutageError
from recsys_stream.store.open import leased
from recsys_stream.store.vectors import VectorWriter
from recsys_stream.vector_sync import VectorSync
from tests.harness import click, items_of, learned

LOG = shop_log(20_000, 500, 3000)


class Blocking:
    """Calls an `AsyncReader` as a `Reader` is called."""

    def __init__(self, *arguments, **options):
        self.loop, self.reader = asyncio.new_event_loop(), AsyncReader(*arguments, **options)

    def __getattr__(self, name):
        return lambda *arguments, **options: self.loop.run_until_complete(
            getattr(self.reader, name)(*arguments, **options)
        )


@pytest.fixture(params=[Reader, Blocking])
def reader(request, redis, prefix):
    with contextlib.closing(request.param(redis.url, prefix=prefix)) as reader:
        yield reader


def assert_agrees(reader, model, user="u1"):
    found, expected = (
        reader.recommend(user, 30, exclude=["i0"]),
        model.recommend(user, 30, exclude=["i0"], method="factors"),
    )
    assert dict(found) == pytest.approx(dict(expected), abs=1e-4)


def test_vectors_and_scores(reader, redis, prefix):
    assert (reader.user_vector("u1"), reader.score("u1", ["i1"]), reader.recommend("u1")) == (None, [None], [])
    model = learned([*LOG.to_pylist(), click(7, "a b*\n")])
    model.save(redis.url, prefix=prefix)
    np.testing.assert_array_equal(reader.user_vector(7), model.user_vector("7"))
    assert reader.item_vector("unknown") is None
    for user in ("u1", "stranger", None):
        expected = dict(model.recommend(user, candidates=["i1", "a b*\n"], method="factors"))
        assert reader.score(user, ["i1", "unknown", "a b*\n"]) == pytest.approx(
            [expected["i1"], None, expected["a b*\n"]], abs=1e-4
        )
        assert_agrees(reader, model, user)


def test_the_local_copy_follows_the_feed_and_reloads_after_a_gap_or_another_model(reader, redis, prefix):
    def full_loads():
        return redis.client.info("commandstats")["cmdstat_sscan"]["calls"]

    model = learned(LOG[:10_000])
    model.save(redis.url, prefix=prefix)
    with leased(redis.url, prefix) as store:
        sync = VectorSync(model.engine, VectorWriter(store))
        sync.finish({})
        gone, out = items_of(reader.recommend("u1", 2))
        loads = full_loads()
        model.learn(
            [
                *LOG[10_000:15_000].to_pylist(),
                {"type": "delete_item", "item": gone},
                {"type": "item", "item": out, "available": False},
            ]
        )
        sync.finish({})
        assert_agrees(reader, model)
        assert full_loads() == loads

        model.learn(LOG[15_000:])
        sync.finish({})
        redis.client.xtrim(f"{prefix}:changes", 1, approximate=False)
        assert_agrees(reader, model)
        assert full_loads() > loads
    other = learned(shop_log(500, 20, 40), objective="logistic")
    other.save(redis.url, prefix=prefix, overwrite=True)
    assert_agrees(reader, other)


def test_threads_and_tasks_share_one_reader(redis, prefix):
    model, users = learned(LOG), [f"u{number}" for number in range(150)]
    model.save(redis.url, prefix=prefix)
    expected = [model.recommend(user, 1, method="factors")[0].item for user in users]

    async def gather():
        async with AsyncReader(redis.url, prefix=prefix) as shared:
            return await asyncio.gather(*(shared.recommend(user) for user in users))

    with Reader(redis.url, prefix=prefix) as shared, ThreadPoolExecutor(8) as threads:
        assert [found[0].item for found in threads.map(shared.recommend, users)] == expected
    assert [found[0].item for found in asyncio.run(gather())] == expected


@pytest.mark.parametrize("kind", [Reader, Blocking])
def test_an_unreachable_redis_is_named_without_its_password(kind):
    port = free_port()
    with pytest.raises(OutageError, match=f"Redis at 127.0.0.1:{port}") as outage:
        kind(f"redis://:hunter2@127.0.0.1:{port}").user_vector("u1")
    assert "hunter2" not in str(outage.value)


def test_an_unavailable_item_has_no_score(reader, redis, prefix):
    model = learned([click("ann", "tent"), click("ann", "stove"), {"type": "item", "item": "tent", "available": False}])
    model.save(redis.url, prefix=prefix)
    assert [score is None for score in reader.score("ann", ["tent", "stove"])] == [True, False]
    assert reader.score("ann", []) == []
