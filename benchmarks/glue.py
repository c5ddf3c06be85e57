"""What a team could assemble instead. Each reads some messages of a topic and returns the seconds taken.

None of them checkpoints, replays, retires or ranks.
"""

import json
import time
from typing import Any

import confluent_kafka
import msgspec
import numpy as np
import redis
from kafka import KafkaConsumer, TopicPartition
from lightfm import LightFM
from river import optim, reco
from scipy import sparse

from recsys_stream.sources.kafka.address import KafkaAddress

FACTORS = 64
MINI_BATCH = 100_000


class _Event(msgspec.Struct, gc=False):
    user: str
    item: str


def _plain_consumer(topic: str, partitions: int) -> Any:
    address = KafkaAddress.parse(topic)
    consumer = KafkaConsumer(bootstrap_servers=address.servers, metrics_enabled=False)
    consumer.assign([TopicPartition(address.topics[0], number) for number in range(partitions)])
    consumer.seek_to_beginning()
    return consumer


def bare_loop(topic: str, partitions: int, messages: int) -> float:
    """kafka-python's `poll()` and `json.loads`, and nothing else."""
    consumer = _plain_consumer(topic, partitions)
    started, read = time.perf_counter(), 0
    while read < messages:
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                json.loads(record.value)
            read += len(records)
    taken = (time.perf_counter() - started) * messages / read
    consumer.close()
    return taken


def obvious_glue(topic: str, partitions: int, messages: int, url: str) -> float:
    """kafka-python, River's matrix factorization with one negative, and a Redis pipeline."""
    consumer, client = _plain_consumer(topic, partitions), redis.Redis.from_url(url)
    model, items, dice = reco.FunkMF(n_factors=FACTORS, optimizer=optim.SGD(0.05)), [], np.random.default_rng(0)
    started, read = time.perf_counter(), 0
    while read < messages:
        for records in consumer.poll(timeout_ms=1000).values():
            pipeline = client.pipeline(transaction=False)
            for record, share in zip(records, dice.random(len(records)).tolist(), strict=True):
                event = json.loads(record.value)
                user, item = event["user"], event["item"]
                items.append(item)
                model.learn_one(user, item, 1.0)
                model.learn_one(user, items[int(share * len(items))], 0.0)
                pipeline.set(f"glue:user:{user}", model.u_latents[user].astype("<f4").tobytes())
                pipeline.set(f"glue:item:{item}", model.i_latents[item].astype("<f4").tobytes())
            pipeline.execute()
            read += len(records)
    taken = (time.perf_counter() - started) * messages / read
    consumer.close()
    return taken


def best_glue(topic: str, partitions: int, messages: int, url: str, shape: tuple[int, int]) -> float:
    """confluent-kafka, msgspec, LightFM in large mini-batches, and one `MSET` per thousand touched vectors.

    LightFM cannot add ids, so it is told beforehand how many there will be.
    """
    address, client, decode = KafkaAddress.parse(topic), redis.Redis.from_url(url), msgspec.json.Decoder(_Event).decode
    options = {
        "group.id": "glue",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 5,
        "queued.min.messages": 500_000,
    }
    consumer = confluent_kafka.Consumer({"bootstrap.servers": address.servers[0], **options})
    model = LightFM(FACTORS, loss="bpr")
    features = {
        "user_features": sparse.identity(shape[0], np.float32, "csr"),
        "item_features": sparse.identity(shape[1], np.float32, "csr"),
    }
    model.fit_partial(sparse.coo_matrix(([1.0], ([0], [0])), shape), **features)
    model._check_finite = lambda: None  # it would read every vector after each mini-batch
    rows: dict[str, dict[str, int]] = {"user": {}, "item": {}}
    consumer.assign([confluent_kafka.TopicPartition(address.topics[0], number, 0) for number in range(partitions)])
    started, read = time.perf_counter(), 0
    while read < messages:
        events = [decode(message.value()) for message in consumer.consume(min(MINI_BATCH, messages - read), 1)]
        ids = {"user": [event.user for event in events], "item": [event.item for event in events]}
        places = [[known.setdefault(name, len(known)) for name in ids[side]] for side, known in rows.items()]
        model.fit_partial(sparse.coo_matrix((np.ones(len(events), np.float32), places), shape), **features)
        for side, vectors in (("user", model.user_embeddings), ("item", model.item_embeddings)):
            touched = list(set(ids[side]))
            for start in range(0, len(touched), 1000):
                client.mset(
                    {
                        f"glue:{side}:{name}": vectors[rows[side][name]].tobytes()
                        for name in touched[start : start + 1000]
                    }
                )
        read += len(events)
    taken = time.perf_counter() - started
    consumer.close()
    return taken
