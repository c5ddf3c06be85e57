"""Under a cap on memory and time, input past each limit is refused, and the events around it are learned."""

import contextlib
import gzip
import json
import resource
import subprocess

import msgpack
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from devtools.daemon import COMMAND
from tests.harness import click, producer, send

MOST_MEMORY, MOST_CPU_SECONDS = 1200 << 20, 90
BEFORE, AFTER = click("ann", "tent"), click("bob", "stove")


def capped(source, store, *flags):
    """The process is killed beyond the caps. Its address space is no measure, since the model only reserves it."""
    place = ["--source", source, "--store", store, "--max-memory", "64MiB", "--until-end", "--http", "off", "--json"]
    run = psutil.Popen(
        [COMMAND, "run", *map(str, [*place, *flags])], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    run.rlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    log = None
    while log is None:
        if run.memory_info().rss > MOST_MEMORY:
            run.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            output, log = run.communicate(timeout=0.02)
    assert run.returncode in (0, 1), "it went beyond a cap"
    assert "Traceback" not in log
    status = json.loads(output or "{}")
    return status.get("events_learned"), status.get("events_rejected"), log


def large_topic(kafka, prefix):
    with kafka.admin() as admin:
        layout = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": str(64 << 20)}}
        admin.create_topics({prefix: layout}, wait_for_metadata=True)
    return f"kafka://{kafka.address}/{prefix}"


def test_messages_past_a_limit(kafka, prefix, tmp_path):
    basket, topic = list(range(5000)), large_topic(kafka, prefix)
    refused = [
        ({"type": "purchase", "user": "u" * 900_000, "items": basket}, 5000),
        ({"type": "purchase", "user": "u", "id": "x" * 900_000, "items": basket}, 5000),
        (click("u", "i" * 257), 1),
        ({"type": "purchase", "user": "u", "items": [*basket, 5000]}, 1),
        ({"type": "item", "item": "i", "features": {f"f{n}": "v" for n in range(100_000)}}, 1),
        ({"type": "item", "item": "i", "features": {"f" * 101: 1}}, 1),
        ({"type": "item", "items": basket, "features": {f"f{n}": "v" for n in range(100)}}, 5000),
        ({"type": "rating", "user": "u", "item": "i", "value": 1001}, 1),
        ([{"type": "purchase", "user": "u", "items": [1] * 5000}] * 41, 1),
        (msgpack.packb([1] * 4_000_000), 1),
        (b"[" * 1_000_000, 1),
        (click("u", "i", context={"page": "x" * (4 << 20)}), 1),
    ]
    send(topic, [BEFORE, *(message for message, _ in refused), AFTER], max_request_size=64 << 20)
    assert capped(topic, tmp_path)[:2] == (2, sum(rows for _, rows in refused))


def test_messages_whose_events_inherit_more_than_they_hold(kafka, tmp_path):
    def call(user, entries=1, **more):
        return {
            "userId": user,
            "event": "Product Viewed",
            "properties": {"product_id": "tent"},
            "batch": [{"a": 1}] * entries,
        } | more

    products = {"products": [{"product_id": number} for number in range(5000)]}
    topic = kafka.create_topic()
    send(topic, [call("ann"), call("u" * 500_000, 40_000), call("u", 100, properties=products), call("bob")])
    assert capped(topic, tmp_path, "--format", "segment")[:2] == (2, 2)


@pytest.mark.parametrize(("codec", "count"), [("zstd", 300), ("gzip", 3), ("lz4", 3), ("snappy", 3)])
def test_packed_messages_that_are_too_large(kafka, prefix, tmp_path, codec, count):
    topic, large = large_topic(kafka, prefix), b" " * (5 << 20) + json.dumps(click("u", "i")).encode()
    with producer(topic, compression_type=codec, batch_size=2**30, max_request_size=2**30, linger_ms=9000) as (
        client,
        name,
    ):
        for value in (json.dumps(BEFORE).encode(), *[large] * count, json.dumps(AFTER).encode()):
            client.send(name, value, b"key")
    learned, rejected, log = capped(topic, tmp_path)
    assert (learned, rejected) == (2, count)
    assert "larger than 4 MiB" in log


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("orders.csv.gz", "user,item\nann,tent\nu,", "\nbob,stove\n"),
        ("orders.jsonl.gz", f"{json.dumps(BEFORE)}\n", f"\n{json.dumps(AFTER)}\n"),
        ("orders.json.gz", '[{"user": "', '"}]'),
    ],
)
def test_a_file_with_a_line_of_gigabytes(tmp_path, name, before, after):
    filling = gzip.compress(b"x" * 15_000_000) * 100
    (tmp_path / name).write_bytes(gzip.compress(before.encode()) + filling + gzip.compress(after.encode()))
    learned, rejected, log = capped(tmp_path / name, tmp_path)
    if name == "orders.json.gz":
        assert "over 256 MiB of JSON" in log
    else:
        assert (learned, rejected) == (2, 1)
        assert "the line is longer than 4 MiB" in log


def test_a_parquet_file_that_repeats_a_long_value(tmp_path):
    users = pa.DictionaryArray.from_arrays([0, *[1] * 3000, 2], ["ann", "u" * 900_000, "bob"])
    pq.write_table(pa.table({"user": users, "item": ["tent"] * 3002}), tmp_path / "orders.parquet", store_schema=False)
    assert capped(tmp_path / "orders.parquet", tmp_path)[:2] == (2, 3000)
