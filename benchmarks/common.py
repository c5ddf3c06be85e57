"""Logs to measure on, a quick way into Kafka, and the form of a result."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import confluent_kafka
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from devtools.streams import START_MS, shop_log
from recsys_daemon.cli import journey
from recsys_stream import Recommender
from recsys_stream.sources.files.event_file import EventFile
from recsys_stream.sources.kafka.address import KafkaAddress

GENERATED: dict[str, Callable[[], pa.Table]] = {
    "journey": journey.purchases,
    "small": lambda: shop_log(200_000, 10_000, 5000),
    "many-items": lambda: as_purchases(shop_log(6_000_000, 300_000, 2_000_000)),
    "many-users": lambda: shop_log(20_000_000, 15_000_000, 200_000, days=20),
}

EVENTS_PER_VISIT = 4

log_argument = click.argument("log", default="journey")


def read_log(name: str) -> pa.Table:
    """One of `GENERATED`, or any event file with timestamp, user, item and type columns."""
    if name in GENERATED:
        return GENERATED[name]()
    with EventFile(Path(name)) as file:
        return pa.Table.from_batches(list(file.chunks())).select(["timestamp", "user", "item", "type"])


def described(name: str, log: pa.Table) -> str:
    users, items = (pc.count_distinct(log[side]).as_py() for side in ("user", "item"))
    return f"{Path(name).name}, {len(log):,} events, {users:,} users, {items:,} items"


def as_purchases(log: pa.Table) -> pa.Table:
    return log.set_column(log.schema.get_field_index("type"), "type", pa.repeat("purchase", len(log)))


def visits(first: int, count: int, items: int = 200_000) -> pa.Table:
    """Users from `first` on, with one visit each."""
    log = shop_log(count * EVENTS_PER_VISIT, count, items, days=1, seed=first, start=START_MS + first)
    log = log.sort_by("user").set_column(0, "timestamp", log["timestamp"])  # so that a visit keeps to one group
    return log.set_column(1, "user", pa.array(np.arange(first, first + count).repeat(EVENTS_PER_VISIT)))


def array_bytes(model: Recommender) -> int:
    return sum(rows.nbytes for rows in model.engine.state.arrays().values())


def messages_of(log: pa.Table) -> Iterator[tuple[bytes, str]]:
    """One JSON event each, with its key."""
    encode = msgspec.json.Encoder().encode
    return ((encode(event), event["user"]) for chunk in log.to_batches(50_000) for event in chunk.to_pylist())


class Sender:
    """librdkafka's producer, which leaves the two cores to what is measured."""

    def __init__(self, topic: str, linger_ms: int = 20) -> None:
        address = KafkaAddress.parse(topic)
        self._topic = address.topics[0]
        self._producer = confluent_kafka.Producer({"bootstrap.servers": address.servers[0], "linger.ms": linger_ms})

    def send(self, message: bytes, key: str) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, message, key)  # type: ignore[no-any-return]
            except BufferError:
                self._producer.poll(0.01)

    def send_all(self, log: pa.Table) -> None:
        for message, key in messages_of(log):
            self.send(message, key)
        self.flush()

    def poll(self) -> None:
        self._producer.poll(0)

    def flush(self) -> None:
        self._producer.flush()


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median."""

    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def percentiles(delays: list[float] | NDArray[np.float64]) -> str:
    middle, high, highest = np.percentile(delays, [50, 99, 100]) * 1000
    return f"p50 {middle:.2f} ms, p99 {high:.2f} ms, longest {highest:.1f} ms"


def show(what: str, result: str) -> None:
    print(f"  {what:52}{result}", flush=True)


def compare(what: str, ours: float, peer: str, theirs: float) -> None:
    """Both in seconds."""

    def spelled(duration: float) -> str:
        return f"{duration:.2f} s" if duration > 0.1 else f"{duration * 1e6:,.1f} µs"

    show(what, f"{spelled(ours)}; {peer} {spelled(theirs)}; {theirs / ours:.1f}x")
