"""Every command from its start to its exit, every endpoint on a quiet daemon, and every shape of message.

python -m benchmarks.commands [LOG]
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import described, log_argument, read_log, seconds, show
from devtools.daemon import COMMAND, Daemon
from devtools.services import Kafka, Redis
from recsys_stream.events.messages import from_mapped, from_messages
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.sources.reading import mapping_for

LISTED_USERS, MESSAGES = 20_000, 10_000


def iso(event: dict[str, Any]) -> str:
    return datetime.fromtimestamp(event["timestamp"] / 1000, UTC).isoformat()


SHAPES: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "plain": lambda event: event,
    "ISO 8601": lambda event: event | {"timestamp": iso(event)},
    "context": lambda event: event | {"context": {"device": "mobile", "page": event["item"][-1]}},
    "item": lambda event: {
        "type": "item",
        "item": event["item"],
        "title": "A",
        "features": {"maker": "b", "price": 2.5},
    },
    "segment": lambda event: {
        "event": "Product Viewed",
        "userId": event["user"],
        "timestamp": iso(event),
        "properties": {"product_id": event["item"]},
    },
}


def decoding(log: pa.Table) -> None:
    for name, shape in SHAPES.items():
        messages, mapping = (
            [msgspec.json.encode(shape(event)) for event in log[:MESSAGES].to_pylist()],
            mapping_for(name, {}),
        )
        decode = partial(from_mapped, messages, mapping) if mapping else partial(from_messages, messages)
        show(
            f"decoding a message: {name}", f"{seconds(partial(decode, BUILT_IN_TYPES), 5) / len(messages) * 1e6:.1f} µs"
        )


def starting(folder: Path, topic: str, url: str) -> None:
    """Kafka has been asked about a group before, which is slow the first time."""
    for what in ("a first start, which compiles", "a start with that compiled code"):
        started = time.perf_counter()
        daemon = Daemon("--source", topic, "--store", url, env={"NUMBA_CACHE_DIR": str(folder / "compiled")})
        daemon.wait_for_log("leading")
        show(what, f"{time.perf_counter() - started:.1f} s")
        daemon.stop()


def endpoints(daemon: Daemon, user: str, item: str) -> None:
    paths = [f"recommend?user={user}", f"recommend?user={user}&explain=true", f"similar?item={item}", "trending"]
    paths += [f"search?q={item}", f"user?user={user}", "segments", "status"]
    for path in (*(f"/v1/{path}" for path in paths), "/metrics", "/readyz"):
        if (answer := daemon.get(path))[0] != 200:
            raise SystemExit(f"{path} fails: {answer}")
        show(f"GET {path}", f"{seconds(partial(daemon.get, path), 21) * 1000:.1f} ms")


@click.command()
@log_argument
def main(log: str) -> None:
    events = read_log(log)
    print(f"Commands: {described(log, events)}")
    decoding(events)
    user, item, users = events["user"][-1].as_py(), events["item"][-1].as_py(), events["user"].unique()[-LISTED_USERS:]
    with Kafka() as broker, Redis() as store, tempfile.TemporaryDirectory() as folder:
        pq.write_table(events, Path(folder, "log.parquet"))
        pq.write_table(pa.table({"user": users}), Path(folder, "users.parquet"))
        quiet = broker.create_topic()
        Daemon("--source", quiet, "--store", store.url, "--prefix", "warm-up").wait_for_log("leading").stop()
        settings = {"RECSYS_STORE": store.url, "RECSYS_HTTP": "127.0.0.1:0"}
        run = partial(subprocess.run, cwd=folder, env=os.environ | settings, capture_output=True, check=True)
        for repeats, *arguments in (
            (3, "--help"),
            (1, "run", "--source", "log.parquet", "--until-end"),
            (3, "status"),
            (3, "recommend", user),
            (3, "similar", item),
            (3, "inspect", user),
            (3, "segments"),
            (3, "export", "--to", "vectors"),
            (3, "backup", "--to", "backup"),
            (1, "restore", "--from", "backup", "--prefix", "copy"),
            (1, "recommend", "--users", "users.parquet", "--to", "lists.parquet"),
            (1, "evaluate", "log.parquet"),
            (1, "publish", "log.parquet", "--to", broker.create_topic()),
        ):
            command = [COMMAND, *map(str, arguments)]
            show(" ".join(command[1:4]), f"{seconds(partial(run, command), int(repeats)):.2f} s")
        starting(Path(folder), quiet, store.url)
        daemon = Daemon("--source", quiet, "--store", store.url).wait_for_log("leading")
        endpoints(daemon, user, item)
        daemon.stop()


if __name__ == "__main__":
    main()
