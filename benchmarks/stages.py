"""Each stage's share of an event's cost, run alone; and how near learning is to what memory can deliver.

python -m benchmarks.stages [LOG]
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.common import Sender, array_bytes, described, log_argument, read_log, seconds, show
from devtools.services import Kafka, Redis
from recsys_stream import Recommender
from recsys_stream.events.batch import Batch
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import kernel
from recsys_stream.model.numeric.simd import load, store
from recsys_stream.model.storage.memory import reserve
from recsys_stream.model.storage.table import prefetch_element
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Start
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.source import KafkaSource
from recsys_stream.store.open import leased
from recsys_stream.store.redis import RedisStore
from recsys_stream.store.snapshot import Snapshot
from recsys_stream.store.vectors import VectorWriter
from recsys_stream.vector_sync import VectorSync

SAMPLED_EVENTS, VISITED_ROWS, ROWS_AHEAD = 300, 10_000_000, 16
ROW = np.dtype([("vector", np.float32, 80)])  # as large as an item's


def read_all(topic: str, codes: dict[str, int]) -> list[Batch]:
    batches = []
    with contextlib.closing(KafkaSource(KafkaAddress.parse(topic), codes, {}, Start(None, NO_TIME))) as source:
        while not source.at_end():
            if delivery := source.poll():
                batches.append(delivery.batch)
    return batches


def stage_seconds(topic: str, url: str, persistent: PersistentModel) -> dict[str, float]:
    taken = {}

    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        taken[name] = time.perf_counter() - started

    with stage("fetching and decoding"):
        batches = read_all(topic, persistent.engine.codes)
    with stage("learning"):
        for batch in batches:
            persistent.engine.learn(batch)
    with leased(url, "stages") as opened:
        assert isinstance(opened, RedisStore)
        with stage("one whole checkpoint"):
            opened.write_pieces(Snapshot(persistent.contents(), None, 1).pieces())
        with stage("publishing every vector"):
            VectorSync(persistent.engine, VectorWriter(opened)).finish({})
    return taken


def bytes_changed_per_event(model: Recommender, log: pa.Table) -> float:
    """The rows that it only reads are not counted."""
    persistent, changed = PersistentModel(model.engine), []
    persistent.contents()
    for event in log.to_pylist():
        model.learn([event])
        contents = persistent.contents()
        tables = model.engine.state.caps
        changed.append(sum(len(contents.changed[name]) * contents.arrays[name].itemsize for name in tables))
    return float(np.mean(changed))


@kernel
def _visit(rows: NDArray[Any], numbers: NDArray[np.int64]) -> None:
    for turn in range(len(numbers) - ROWS_AHEAD):
        prefetch_element(rows, numbers[turn + ROWS_AHEAD])
        vector = rows[numbers[turn]].vector
        store(vector, load(vector) + 1)


def random_bytes_per_second(size: int) -> float:
    """Of one core that changes rows anywhere in an array of this size, and always knows which come next."""
    rows = reserve(size // ROW.itemsize, ROW)
    numbers = np.random.default_rng(0).integers(len(rows), size=VISITED_ROWS)
    return VISITED_ROWS * ROW.itemsize / seconds(lambda: _visit(rows, numbers))


@click.command()
@log_argument
def main(log: str) -> None:
    whole, persistent = read_log(log), PersistentModel.new({})
    events, held_out = whole[:-SAMPLED_EVENTS], whole[-SAMPLED_EVENTS:]
    print(f"Stages: {described(log, whole)}")
    with Kafka() as broker, Redis() as redis:
        topic, small = broker.create_topic(), broker.create_topic()
        Sender(topic).send_all(events)
        Sender(small).send_all(events[:100_000])
        stage_seconds(small, redis.url, PersistentModel.new({}))  # compiles the kernels, and warms the broker
        redis.client.flushall()
        taken = stage_seconds(topic, redis.url, persistent)
    for name, duration in taken.items():
        show(name, f"{duration / len(events) * 1e6:.2f} µs per event, {duration / sum(taken.values()):.0%}")
    model = Recommender.over(persistent)
    changed, speed = bytes_changed_per_event(model, held_out), random_bytes_per_second(array_bytes(model))
    show(
        f"an event changes {changed:,.0f} bytes of {array_bytes(model) / 1e6:,.0f} MB",
        f"{changed / speed * 1e6:.2f} µs at {speed / 1e9:.1f} GB/s; "
        f"learning takes {taken['learning'] / len(events) / (changed / speed):.1f} times that",
    )


if __name__ == "__main__":
    main()
