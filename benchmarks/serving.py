"""The daemon under a steady 10,000 events/s: requests, freshness, pauses and failover. And its clients.

python -m benchmarks.serving [--items N]
"""

import json
import multiprocessing
import select
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Event
from pathlib import Path

import click
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from kafka import KafkaProducer

from benchmarks.common import Sender, compare, messages_of, percentiles, seconds, show
from devtools.daemon import Daemon
from devtools.services import Kafka, Redis
from devtools.streams import shop_log
from recsys_stream import Publisher, Reader, Recommender

EVENT_RATE, TICK_SECONDS = 10_000, 0.005
USERS, HISTORY_EVENTS, LIVE_SECONDS = 200_000, 3_000_000, 150
CONNECTIONS = 64


def _trickle(topic: str, file: Path, begun: Event, done: Event) -> None:
    sender, messages = Sender(topic, linger_ms=5), list(messages_of(pq.read_table(file)))
    begun.set()
    started, sent = time.monotonic(), 0
    while not done.is_set():
        due = int((time.monotonic() - started) * EVENT_RATE)
        for number in range(sent, due):
            sender.send(*messages[number % len(messages)])
        sent = due
        sender.poll()
        time.sleep(TICK_SECONDS)
    sender.flush()


@contextmanager
def live_events(topic: str, log: pa.Table) -> Iterator[None]:
    processes = multiprocessing.get_context("spawn")
    begun, done = processes.Event(), processes.Event()
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(log, Path(folder) / "live.parquet")
        shop = processes.Process(target=_trickle, args=(topic, Path(folder) / "live.parquet", begun, done), daemon=True)
        shop.start()
        begun.wait()
        try:
            yield
        finally:
            done.set()
            shop.join()


def request_delays(url: str, users: list[str], rate: int, duration: float) -> tuple[list[float], int]:
    """Requests leave on a fixed schedule, and each delay counts from when it was due. Also returns the refusals."""
    idle = [socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) for _ in range(CONNECTIONS)]
    busy: dict[socket.socket, tuple[float, bytes]] = {}
    delays, refused, sent, started = [], 0, 0, time.perf_counter()
    while sent < rate * duration or busy:
        while idle and sent < rate * duration and started + sent / rate <= time.perf_counter():
            client = idle.pop(0)
            client.sendall(
                f"GET /v1/recommend?user={users[sent % len(users)]} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            busy[client], sent = (started + sent / rate, b""), sent + 1
        pause = max(started + sent / rate - time.perf_counter(), 0) if idle and sent < rate * duration else 1
        for client in select.select(list(busy), [], [], pause)[0]:
            due, answer = busy.pop(client)
            answer += client.recv(1 << 16)
            if answer.endswith((b"]}", b'"}')):
                delays.append(time.perf_counter() - due)
                refused += not answer.startswith(b"HTTP/1.1 200")
                idle.append(client)
            else:
                busy[client] = due, answer
    for client in idle:
        client.close()
    return delays, refused


def until_published(shop: Publisher, store: Redis, user: str) -> float:
    started = time.perf_counter()
    shop.click(user, "i1")
    while not store.client.exists(f"recsys:user:{user}"):
        time.sleep(0.001)
    return time.perf_counter() - started


def measure_live(daemon: Daemon, shop: Publisher, store: Redis, users: list[str], rate: int) -> None:
    request_delays(daemon.url, users, rate // 4, 3)
    for pace in (rate // 2, rate * 3 // 4, rate):
        before, started = daemon.metrics()["recsys_events_learned_total"], time.perf_counter()
        delays, refused = request_delays(daemon.url, users, pace, 10)
        learning = (daemon.metrics()["recsys_events_learned_total"] - before) / (time.perf_counter() - started)
        show(
            f"{pace:,} ranked requests/s, {learning:,.0f} events/s learned", f"{percentiles(delays)}; {refused} refused"
        )
    show(
        "from Publisher to the vector in Redis",
        percentiles([until_published(shop, store, f"fresh{number}") for number in range(800)]),
    )


def measure_clients(topic: str, store: Redis, broker: Kafka) -> None:
    items, reader = [f"i{number}" for number in range(50)], Reader(store.url)

    def bare_score() -> list[float]:
        user, *vectors = store.client.mget(["recsys:user:u1", *(f"recsys:item:{item}" for item in items)])
        return list(
            (np.frombuffer(b"".join(vectors), "<f4").reshape(len(items), -1) @ np.frombuffer(user, "<f4")).tolist()
        )

    # In turns, since a round trip's time depends on which core Redis is on just then.
    turns = [(seconds(lambda: reader.score("u1", items), 1), seconds(bare_score, 1)) for _ in range(5000)]
    ours, theirs = np.median(turns, axis=0)
    compare("Reader.score of 50 items", ours, "MGET and numpy", theirs)
    reader.recommend("u1")
    show("Reader.recommend", percentiles([seconds(lambda: reader.recommend("u1"), 1) for _ in range(200)]))
    bare, name, count = (
        KafkaProducer(bootstrap_servers=broker.address, linger_ms=2, metrics_enabled=False),
        topic.rpartition("/")[2],
        30_000,
    )

    def with_bare_client() -> None:
        for number in range(count):
            bare.send(
                name, json.dumps({"type": "click", "user": f"u{number}", "item": "i1"}).encode(), f"u{number}".encode()
            )
        bare.flush()

    def with_publisher() -> None:
        for number in range(count):
            shop.click(f"u{number}", "i1")
        shop.flush()

    with Publisher(topic) as shop:
        compare("Publisher.click", seconds(with_publisher) / count, "kafka-python", seconds(with_bare_client) / count)
    bare.close()


def compare_hit_rates(store: Redis, log: pa.Table, asked: pa.Table) -> None:
    """From the vectors that Redis holds while events flow, and from the last checkpoint."""
    model, reader = Recommender.load(store.url), Reader(store.url)
    recent = set(log["user"][len(log) // 4 :].to_pylist())
    pairs = [
        pair for pair in zip(asked["user"].to_pylist(), asked["item"].to_pylist(), strict=True) if model.knows(pair[0])
    ]
    for name, chosen in (
        ("all users", pairs[:8000]),
        ("long-idle users", [pair for pair in pairs if pair[0] not in recent][:8000]),
    ):
        hits = [
            np.mean([item in {found for found, _ in ask(user)} for user, item in chosen])
            for ask in (reader.recommend, lambda user: model.recommend(user, method="factors"))
        ]
        show(f"hit rate of {len(chosen):,} questions, {name}", f"{hits[0]:.4f} from Redis; {hits[1]:.4f} from memory")


@click.command()
@click.option("--items", default=50_000)
@click.option("--rate", default=2000, help="Requests per second.")
def main(items: int, rate: int) -> None:
    history = max(HISTORY_EVENTS, 3 * items)
    log = shop_log(history + EVENT_RATE * LIVE_SECONDS, USERS, items, days=20)
    users = log["user"][history : history + 50_000].to_pylist()
    with Kafka() as broker, Redis() as store:
        model, topic = Recommender(), broker.create_topic()
        model.learn(log[:history])
        model.save(store.url)
        print(f"Serving: {model.status()['users']:,} users, {model.status()['items']:,} items")
        del model
        Daemon("--source", topic, "--store", store.url).wait_for_log("leading").stop()  # compiles
        started = time.perf_counter()
        daemon = Daemon("--source", topic, "--store", store.url).wait_for_log("leading")
        show("from the start until it is ready", f"{time.perf_counter() - started:.2f} s")
        with live_events(topic, log[history:]), Publisher(topic) as shop:
            time.sleep(10 + items / 200_000)
            measure_live(daemon, shop, store, users, rate)
            show("longest pause in learning", f"{daemon.metrics()['recsys_longest_pause_seconds'] * 1000:.0f} ms")
            if items <= 100_000:
                compare_hit_rates(store, log[:history], shop_log(3_000_000, USERS, items, seed=1))
            for ending in ("kill", "stop"):
                standby = Daemon("--source", topic, "--store", store.url).wait_for_log("standing by")
                time.sleep(2)
                started = time.perf_counter()
                daemon.process.kill() if ending == "kill" else daemon.process.terminate()
                standby.wait_for_log("leading")
                until_published(shop, store, f"after-{ending}")
                show(
                    f"fresh vectors again after {'kill -9' if ending == 'kill' else 'SIGTERM'}",
                    f"{time.perf_counter() - started:.2f} s",
                )
                daemon.ended()
                daemon = standby
        measure_clients(broker.create_topic(), store, broker)
        published = -1.0
        while published != (published := daemon.metrics()["recsys_vectors_published_total"]):
            time.sleep(3)
        show("idle, share of a core", f"{psutil.Process(daemon.process.pid).cpu_percent(20):.1f}%")
        daemon.stop()


if __name__ == "__main__":
    main()
