"""Drives the product from outside, as an operator or another service does."""

import contextlib
import gc
import hashlib
import json
import os
import subprocess

import numpy as np
from kafka import KafkaProducer

from devtools.daemon import COMMAND
from devtools.streams import GROUP_ITEMS
from recsys_daemon.monitoring.figures import CheckpointerFigures, FeedFigures
from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.checkpointer import Checkpointer
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.worker import Worker
from recsys_stream import Recommender
from recsys_stream.errors import RecsysError
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.store.checkpoints import require_manifest
from recsys_stream.store.open import open_store

DAY = 86_400_000


def command(*arguments, status=0, env=None):
    run = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=280
    )
    assert run.returncode == status, run.stderr
    assert "Traceback" not in run.stderr
    return run


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def drain(source, store, prefix, *flags, **options):
    """Runs the daemon to the source's end, and returns its status."""
    place = ["--source", source, "--store", store, "--prefix", prefix]
    return command_json("run", *place, "--http", "off", "--until-end", *flags, **options)


def load(sources, store, prefix="recsys", vitals=None, **options):
    """As `drain`, in this process. Returns the stored model."""
    sources = tuple(map(str, sources if isinstance(sources, list) else [sources]))
    try:
        Worker(RunOptions(sources, str(store), prefix, until_end=True, **options), vitals or Vitals()).run()
    finally:
        gc.unfreeze()
    return Recommender.load(store, prefix=prefix)


def saved_as(path, events, modified=None):
    """As JSON Lines, or CSV if they are lines of text. `modified` is in epoch ms."""
    path.write_text("".join(f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events))
    if modified:
        os.utime(path, ns=(modified * 10**6,) * 2)
    return path


def history_of(model, user):
    """The items, oldest first, or None for an unknown user."""
    held = model.inspect(user)
    return held and [event["item"] for event in reversed(held["history"])]


@contextlib.contextmanager
def producer(topic, **options):
    """A plain kafka-python producer. Gives it, and the topic's name."""
    address = KafkaAddress.parse(topic)
    client = KafkaProducer(**{"bootstrap_servers": address.servers, "linger_ms": 20, "batch_size": 1 << 18} | options)
    try:
        yield client, address.topics[0]
        client.flush()
    finally:
        client.close()


def send(topic, events, **options):
    """Bytes go as they are, and anything else as JSON, keyed by its user."""
    with producer(topic, **options) as (client, name):
        for event in events.to_pylist() if hasattr(events, "to_pylist") else events:
            key = event.get("user") if isinstance(event, dict) else None
            value = event if event is None or isinstance(event, bytes) else json.dumps(event).encode()
            client.send(name, value, str(key).encode())


def send_in_arrays(topic, table, size=100):
    events = table.to_pylist()
    send(topic, [events[start : start + size] for start in range(0, len(events), size)])


def click(user, item, timestamp=None, **fields):
    return {"type": "click", "user": user, "item": item, "timestamp": timestamp} | fields


def learned(events, **settings):
    model = Recommender(**settings)
    model.learn(events)
    return model


# What a model notes of where its events came from.
ORIGINS = ["unlisted", "file_rows.listed", "file_rows.listed.extent"]


def fingerprint(model, but=()):
    """Of every byte of a model's state."""
    arrays = model.engine.state.arrays()
    return {name: hashlib.sha1(rows.view(np.uint8)).hexdigest() for name, rows in arrays.items() if name not in but}


def checkpointed(store, prefix):
    """The stored model's counts, or nothing while there is none."""
    with contextlib.closing(open_store(store, prefix)) as opened, contextlib.suppress(RecsysError):
        return require_manifest(opened).summary
    return {}


def published(client, prefix, kind):
    keys = list(client.scan_iter(f"{prefix}:{kind}:*", 5000))
    vectors = [client.get(key) for key in keys] if len(keys) < 50 else client.mget(keys)
    found = zip(keys, vectors, strict=True)
    return {key.decode().split(":", 2)[2]: np.frombuffer(vector, "<f4") for key, vector in found if vector}


def redis_matches(client, prefix, model):
    """Whether Redis holds exactly the model's ids, with its vectors."""
    users, items = published(client, prefix, "user"), published(client, prefix, "item")
    ids, matrix = model.item_vectors()
    return (
        set(items) == set(ids)
        and len(users) == model.status()["users"]
        and all(np.array_equal(items[item], vector) for item, vector in zip(ids, matrix, strict=True))
        and all(np.array_equal(model.user_vector(user), vector) for user, vector in users.items())
    )


def items_of(found):
    return [each.item for each in found]


def catalogue(count):
    """Describes the items of `shop_log`."""
    return [
        {
            "type": "item",
            "item": f"i{number}",
            "title": f"Product {number}",
            "features": {"group": f"g{number // GROUP_ITEMS}", "price": number + 0.5},
            "attributes": {"markets": [["de"], ["de", "fr"], []][number % 3]},
        }
        for number in range(count)
    ]


def checkpointer_of(persistent, store):
    return Checkpointer(persistent, store, CheckpointerFigures(), FeedFigures(), Outages())
