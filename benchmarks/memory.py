"""Memory per user, the process beside its arrays, and what ten times the shop costs.

python -m benchmarks.memory
"""

import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

from benchmarks.common import EVENTS_PER_VISIT, GENERATED, Sender, array_bytes, seconds, show, visits
from devtools.daemon import Daemon
from devtools.services import Kafka, Redis
from devtools.streams import shop_log
from recsys_stream import Recommender

USERS, FEW_ITEMS = 4_000_000, 5000  # many, since tables grow by huge pages


def bytes_per_user() -> float:
    """The catalogue is small and already learned, so that only the users grow."""
    model, first, more = Recommender(), visits(0, USERS, FEW_ITEMS), visits(USERS, USERS, FEW_ITEMS)
    model.learn(first)
    before = psutil.Process().memory_info().rss
    model.learn(more)
    return (psutil.Process().memory_info().rss - before) / USERS


class Peak(threading.Thread):
    """Watches a daemon's resident memory until it ends."""

    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon=True)
        self._process, self.bytes = psutil.Process(daemon.process.pid), 0
        self.start()

    def run(self) -> None:
        try:
            while True:
                self.bytes = max(self.bytes, self._process.memory_info().rss)
                time.sleep(0.01)
        except psutil.NoSuchProcess:
            pass


def beside_the_arrays(name: str) -> None:
    log = GENERATED[name]()
    backlog, trickle = log[:-300_000], log[-300_000:]
    with Kafka() as broker, Redis() as store:
        topic = broker.create_topic()
        flags, sender = ("--source", topic, "--store", store.url), Sender(topic)
        Daemon(*flags).wait_for_log("leading").stop()  # compiles
        leader = Daemon(*flags).wait_for_log("leading")
        peaks = {"growing and checkpointing": Peak(leader)}
        base = psutil.Process(leader.process.pid).memory_info().rss
        sender.send_all(backlog)
        leader.wait_for_events(len(backlog))
        leader.wait_for(lambda: leader.metrics()["recsys_checkpoint_age_seconds"] < 1)
        standby = Daemon(*flags)
        peaks["restoring and following"] = Peak(standby)
        standby.wait_for_log("standing by")
        for start in range(0, len(trickle), 1000):
            sender.send_all(trickle[start : start + 1000])
            time.sleep(0.08)
        standby.wait_for_events(len(log)).stop()
        leader.stop()
        arrays = array_bytes(Recommender.load(store.url))
    for doing, peak in peaks.items():
        show(
            f"{name}, {doing}",
            f"{peak.bytes / 1e6:,.0f} MB: {base / 1e6:.0f} MB empty, and {(peak.bytes - base) / arrays:.2f}x "
            f"of {arrays / 1e6:,.0f} MB of arrays",
        )


def ten_times() -> None:
    costs = []
    for events in (100, 1_000_000, 10_000_000):  # the first compiles
        log, model = shop_log(events, events // 5, events // 20), Recommender()
        costs.append((seconds(lambda: model.learn(log), 1), array_bytes(model)))  # noqa: B023
    (short, small), (long, large) = costs[1:]
    show(
        "10M events beside 1M, with ten times the ids", f"{long / short:.1f}x the time, {large / small:.1f}x the arrays"
    )


if __name__ == "__main__":
    print("Memory")
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        show(
            f"a user with one visit of {EVENTS_PER_VISIT} clicks", f"{apart.submit(bytes_per_user).result():.0f} bytes"
        )
    ten_times()
    for size in ("many-items", "many-users"):
        beside_the_arrays(size)
