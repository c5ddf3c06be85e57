"""Drains a backlog from Kafka into Redis, one JSON event per message, beside other ways to do so.

python -m benchmarks.end_to_end [LOG] [--partitions N] [--repeats N]
"""

import json
import statistics
import subprocess
import time
from datetime import datetime

import click
import pyarrow.compute as pc

from benchmarks import glue
from benchmarks.common import Sender, described, log_argument, read_log, show
from devtools.daemon import COMMAND
from devtools.services import Kafka, Redis

# The slow peers read this many at most, and their time is scaled up.
BARE_MESSAGES, OBVIOUS_MESSAGES, BEST_MESSAGES = 2_000_000, 30_000, 3_000_000


def drain(topic: str, store: Redis, prefix: str, messages: int) -> tuple[float, float]:
    """Seconds from taking the lease until the last vector and checkpoint are written; and of the whole process."""
    flags = ["--source", topic, "--store", store.url, "--prefix", prefix, "--http", "127.0.0.1:0", "--until-end"]
    started = time.perf_counter()
    run = subprocess.run([COMMAND, "run", *flags, "--json", "--log-format", "json"], capture_output=True, check=True)
    whole = time.perf_counter() - started
    status = json.loads(run.stdout)
    if status["events_learned"] + status["events_rejected"] + status["events_ignored"] != messages:
        raise SystemExit(f"the daemon did not read all {messages:,} messages: {status}")
    times = {
        line["message"].split()[0]: datetime.fromisoformat(line["time"])
        for line in map(json.loads, run.stderr.splitlines())
    }
    return (times["stopped"] - times["leading:"]).total_seconds(), whole


@click.command()
@log_argument
@click.option("--partitions", default=1)
@click.option("--repeats", default=3)
def main(log: str, partitions: int, repeats: int) -> None:
    events = read_log(log)
    messages, (users, items) = len(events), (pc.count_distinct(events[side]).as_py() for side in ("user", "item"))
    print(f"Kafka to Redis, {partitions} partition(s): {described(log, events)}")
    with Kafka() as broker, Redis() as store:
        topic, small = broker.create_topic(partitions), broker.create_topic()
        Sender(topic).send_all(events)
        Sender(small).send_all(events[:100_000])
        drain(small, store, "warm-up", min(messages, 100_000))  # compiles the kernels, and warms the broker
        rates: dict[str, list[float]] = {}
        for repeat in range(repeats):
            bare, obvious, best = (min(messages, most) for most in (BARE_MESSAGES, OBVIOUS_MESSAGES, BEST_MESSAGES))
            store.client.flushall(asynchronous=True)
            found = {
                "bare poll() + json.loads": bare / glue.bare_loop(topic, partitions, bare),
                "kafka-python, River, a pipeline": obvious / glue.obvious_glue(topic, partitions, obvious, store.url),
                "confluent-kafka, msgspec, LightFM, MSET": best
                / glue.best_glue(topic, partitions, best, store.url, (users, items)),
            }
            store.client.flushall()
            draining, whole = drain(topic, store, f"run{repeat}", messages)
            for name, rate in (
                found
                | {"recsys-stream": messages / draining, "recsys-stream, with its start and exit": messages / whole}
            ).items():
                rates.setdefault(name, []).append(rate)
    ours = statistics.median(rates["recsys-stream"])
    for name, measured in rates.items():
        ratio = "" if name.startswith("recsys") else f"; recsys-stream is {ours / statistics.median(measured):.1f}x"
        show(name, f"{statistics.median(measured):>9,.0f}/s ({min(measured):,.0f} to {max(measured):,.0f}){ratio}")


if __name__ == "__main__":
    main()
