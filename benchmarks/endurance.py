"""Endless new ids under a memory cap: the process and Redis must level off.

python -m benchmarks.endurance [--events N]
"""

import time

import click
import psutil

from benchmarks.common import Sender, show
from devtools.daemon import Daemon
from devtools.services import Kafka, Redis
from devtools.streams import START_MS

REPORTS, EVENTS_PER_VISIT, VISITS_PER_MESSAGE = 10, 4, 50
MOST_AHEAD = 3_000_000


def message(number: int) -> bytes:
    """Visits by users who never return, to a catalogue that keeps turning over."""
    visits = range(number * VISITS_PER_MESSAGE, (number + 1) * VISITS_PER_MESSAGE)
    events = (
        f'{{"type":"click","user":"v{visit}","timestamp":{START_MS + visit},"items":'
        f"{[visit // 20 + visit * step * 7919 % 5000 for step in range(1, EVENTS_PER_VISIT + 1)]}}}"
        for visit in visits
    )
    return f"[{','.join(events)}]".encode()


@click.command()
@click.option("--events", default=100_000_000)
@click.option("--max-memory", default="256MB")
def main(events: int, max_memory: str) -> None:
    print(f"Endurance: {events:,} events with ever new ids, max_memory {max_memory}")
    per_message = EVENTS_PER_VISIT * VISITS_PER_MESSAGE
    with Kafka() as broker, Redis() as store:
        topic = broker.create_topic()
        daemon, sender = (
            Daemon("--source", topic, "--store", store.url, "--max-memory", max_memory).wait_for_log("leading"),
            Sender(topic),
        )
        process, started, most = psutil.Process(daemon.process.pid), time.perf_counter(), [0, 0]
        for number in range(1, events // per_message + 1):
            sender.send(message(number), "")
            while (
                number % 1000 == 0
                and daemon.metrics()["recsys_events_learned_total"] < number * per_message - MOST_AHEAD
            ):
                time.sleep(0.1)
            if number % 1000 == 0:
                most = [
                    max(most[0], process.memory_info().rss),
                    max(most[1], store.client.info("memory")["used_memory"]),
                ]
            if number % (events // per_message // REPORTS) == 0:
                users = daemon.metrics()["recsys_users"]
                show(
                    f"up to {number * per_message:,} events",
                    f"process {most[0] / 1e6:,.0f} MB, Redis {most[1] / 1e6:,.0f} MB at most; {users:,.0f} users",
                )
                most = [0, 0]
        sender.flush()
        daemon.wait_for_events(events).stop()
        show("in all", f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
