"""Drains a backlog of any log from Kafka into Redis, beside a consumer loop that only parses.

python -m benchmarks.end_to_end [LOG] [--partitions N] [--repeats N]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import click
import pyarrow.parquet as pq
from kafka import KafkaConsumer, TopicPartition

from devtools.services import Kafka, Redis
from recsys_daemon import journey
from recsys_stream.sources.address import KafkaAddress

COMMAND = str(Path(sys.executable).with_name("recsys-stream"))


def bare_loop_seconds(topic: str, partitions: int, messages: int) -> float:
    """kafka-python's `poll()` and `json.loads`, with the settings that make them fastest."""
    address = KafkaAddress.parse(topic)
    consumer = KafkaConsumer(bootstrap_servers=address.servers, max_poll_records=500, metrics_enabled=False)
    consumer.assign([TopicPartition(address.topics[0], number) for number in range(partitions)])
    consumer.seek_to_beginning()
    started, read = time.perf_counter(), 0
    while read < messages:
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                json.loads(record.value)
            read += len(records)
    seconds = time.perf_counter() - started
    consumer.close()
    return seconds


def daemon_seconds(topic: str, store: Redis, prefix: str, messages: int) -> tuple[float, float]:
    """From taking the lease until the last vector and checkpoint are written; and the whole process."""
    flags = ["--source", topic, "--store", store.url, "--prefix", prefix, "--http", "127.0.0.1:0"]
    started = time.perf_counter()
    run = subprocess.run(
        [COMMAND, "run", *flags, "--until-end", "--json", "--log-format", "json"], capture_output=True, check=True
    )
    whole = time.perf_counter() - started
    status = json.loads(run.stdout)
    if status["events_learned"] + status["events_rejected"] + status["events_ignored"] < messages:
        raise SystemExit(f"the daemon did not read all {messages:,} messages: {status}")
    lines = [json.loads(line) for line in run.stderr.splitlines()]
    times = {line["message"].split()[0]: datetime.fromisoformat(line["time"]) for line in lines}
    store.client.flushall()
    return (times["stopped"] - times["leading:"]).total_seconds(), whole


@click.command()
@click.argument("log", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--partitions", default=1)
@click.option("--repeats", default=5)
def main(log: str | None, partitions: int, repeats: int) -> None:
    with Kafka() as broker, Redis() as store, tempfile.TemporaryDirectory() as folder:
        if log is None:
            log = f"{folder}/journey.parquet"
            pq.write_table(journey.purchases(), log)
        topic = broker.create_topic(partitions)
        messages = json.loads(subprocess.check_output([COMMAND, "publish", log, "--to", topic, "--json"]))["sent"]
        daemon_seconds(topic, store, "warm-up", messages)  # compiles the kernels, and warms the broker for both
        runs = [
            (bare_loop_seconds(topic, partitions, messages), *daemon_seconds(topic, store, f"run{number}", messages))
            for number in range(repeats)
        ]
    print(f"{Path(log).name}: {messages:,} JSON messages, {partitions} partition(s), median of {repeats} runs")
    names = ["poll() + json.loads", "recsys-stream", "recsys-stream, with its start and exit"]
    bare = statistics.median(run[0] for run in runs)
    for name, seconds in zip(names, zip(*runs, strict=True), strict=True):
        median = statistics.median(seconds)
        spread = f"{messages / max(seconds):,.0f} to {messages / min(seconds):,.0f}"
        print(f"  {name:40}{messages / median:>11,.0f}/s  {bare / median:4.1f}x  ({spread})")


if __name__ == "__main__":
    main()
