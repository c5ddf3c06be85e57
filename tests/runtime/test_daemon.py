"""The daemon as a process, between real Kafka and real Redis."""

import json
import socket
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from kafka import KafkaConsumer

from devtools.servers import free_port
from devtools.streams import START_MS, shop_log
from recsys_stream import Publisher, Reader, Recommender
from tests.events.bad_messages import bad_messages
from tests.harness import (
    checkpointed,
    click,
    command,
    command_json,
    drain,
    fingerprint,
    learned,
    producer,
    published,
    redis_matches,
    send,
)

LOG = shop_log(6000, 300, 200)


def test_vectors_read_with_plain_redis_rank_items_as_the_model_in_memory_does(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    daemon = start(topic, redis.url).wait_for_log("leading")
    with Publisher(topic) as shop:
        for event in LOG.to_pylist():
            shop.send(event)
    model = learned(LOG)

    daemon.wait_for(lambda: redis.events_published(prefix) == len(LOG))
    daemon.wait_for(lambda: redis_matches(redis.client, prefix, model), "the sweep")
    items = published(redis.client, prefix, "item")
    for user in ("u0", "u7", "u150"):
        vector = np.frombuffer(redis.client.get(f"{prefix}:user:{user}"), "<f4")
        ranked = sorted(items, key=lambda item: -(items[item] @ vector))
        assert ranked[:10] == [item for item, _ in model.recommend(user, 10, method="factors")]
    meta = redis.client.hgetall(f"{prefix}:meta")
    assert (int(meta[b"dim"]), int(meta[b"format"])) == (len(vector), 1)
    assert abs(int(meta[b"published_at"]) / 1000 - time.time()) < 120

    daemon.stop()
    assert command_json("status", "--store", redis.url, "--prefix", prefix)["events_learned"] == len(LOG)
    assert fingerprint(Recommender.load(redis.url, prefix=prefix)) == fingerprint(model)


def test_sigterm_checkpoints_and_a_restart_resumes(kafka, store, prefix, start):
    topic = kafka.create_topic()
    send(topic, LOG[:2500])
    start(topic, store).wait_for_events(2500).stop()
    assert checkpointed(store, prefix)["events_learned"] == 2500

    send(topic, LOG[2500:])
    assert drain(topic, store, prefix)["positions"] == {f"kafka:{topic.rpartition('/')[2]}": {"0": len(LOG)}}
    assert fingerprint(Recommender.load(store, prefix=prefix)) == fingerprint(learned(LOG))


def test_probes_metrics_json_logs_and_group_offsets(kafka, redis, start):
    topic = kafka.create_topic(2)
    send(topic, [*LOG[:100].to_pylist(), b"{oops", {"type": "wish\nlist", "user": "u", "item": "i"}])
    daemon = start(topic, redis.url, "--log-format", "json", "--group", "watched").wait_for_events(100)
    daemon.wait_for_metric("recsys_events_rejected_total", 2).wait_for_metric("recsys_consumer_lag", 0)

    assert [daemon.get(path)[0] for path in ("/healthz", "/readyz", "/nothing")] == [200, 200, 404]
    assert daemon.wait_for(lambda: "recsys_freshness_seconds" in daemon.metrics()).get("/v1/status")[0] == 200
    metrics = daemon.metrics()
    assert metrics["recsys_users"] == len(set(LOG[:100]["user"].to_pylist()))
    assert metrics["recsys_items"] == len(set(LOG[:100]["item"].to_pylist()))
    assert metrics["recsys_leader"] == metrics["recsys_rejections_total:malformed"] == 1
    assert 0 <= metrics["recsys_checkpoint_age_seconds"] < 120
    daemon.stop()
    messages = [json.loads(line)["message"] for line in daemon.log.splitlines()]
    assert any("offset" in message and r"'wish\nlist'" in message for message in messages)
    with kafka.admin() as admin:
        assert sum(found.offset for found in admin.list_group_offsets("watched")["watched"].values()) == 102


def test_keys_of_retired_deleted_and_unavailable_ids_leave_every_answer(kafka, redis, prefix, start, tmp_path):
    config = tmp_path / "recsys.toml"
    config.write_text('[model]\nvisitor_idle = "2d"\nitem_idle = "3d"')
    topic = kafka.create_topic()
    daemon = start(topic, redis.url, "--config", config)
    send(topic, [click(user, item, START_MS) for user in ("idle", "erased") for item in ("old", "gone", "out")])
    daemon.wait_for(lambda: len(published(redis.client, prefix, "item")) == 3)
    reader = Reader(redis.url, prefix=prefix)
    assert len(reader.recommend("idle")) == 3

    with Publisher(topic) as shop:
        shop.delete_user("erased")
        shop.delete_item("gone")
        shop.item("out", available=False)
    daemon.wait_for(lambda: [item for item, _ in reader.recommend("idle")] == ["old"])
    daemon.wait_for(lambda: reader.user_vector("erased") is None)
    assert redis.client.smembers(f"{prefix}:unavailable") == {b"out"}
    assert reader.item_vector("out") is not None
    daemon.wait_for(lambda: redis.client.zrange(f"{prefix}:trending", 0, -1) == [b"old"])

    send(topic, [click("regular", "new", START_MS + hour * 3_600_000) for hour in range(1, 120)])
    daemon.wait_for(lambda: set(published(redis.client, prefix, "user")) == {"regular"})
    daemon.wait_for(lambda: set(published(redis.client, prefix, "item")) == {"new"})
    assert [item for item, _ in reader.recommend("stranger")] == ["new"]


def test_a_store_filled_from_a_file_carries_on_from_kafka(kafka, redis, prefix, tmp_path):
    pq.write_table(LOG[:4000], tmp_path / "history.parquet")
    pq.write_table(LOG[3000:], tmp_path / "overlapping.parquet")
    topic = kafka.create_topic()
    drain(tmp_path / "history.parquet", redis.url, prefix)
    send(topic, [b"{}"])
    drain(topic, redis.url, prefix)  # the topic is met before it holds any interaction
    assert command_json("publish", tmp_path / "overlapping.parquet", "--to", topic)["sent"] == 3000

    flags = ["--source", topic, "--store", redis.url, "--prefix", prefix, "--http", "off", "--until-end"]
    assert "--start after" in command("run", *flags, status=2).stderr
    assert drain(topic, redis.url, prefix, "--start", "after")["events_learned"] == len(LOG)
    assert redis_matches(redis.client, prefix, learned(LOG))


@pytest.mark.scales
def test_bad_messages_among_good_ones_are_counted_and_dead_lettered(kafka, redis, prefix, long):
    count = 100_000 if long else 3000
    topic, letters = kafka.create_topic(), kafka.create_topic().rpartition("/")[2]
    good, bad = shop_log(count, 300, 200), bad_messages(count)
    send(topic, [message for pair in zip(bad, good.to_pylist(), strict=True) for message in pair])

    status = drain(topic, redis.url, prefix, "--dead-letter-topic", letters)
    rejected = [message for message in bad if message is not None]  # a tombstone is no fault
    assert (status["events_learned"], status["events_rejected"]) == (count, len(rejected))
    assert redis_matches(redis.client, prefix, learned(good))
    consumer = KafkaConsumer(letters, bootstrap_servers=kafka.address, auto_offset_reset="earliest")
    records = [next(consumer) for _ in rejected]
    consumer.close()
    assert [record.value for record in records] == rejected
    assert dict(records[6].headers)["position"].endswith(b"partition 0 offset 14")
    assert len({dict(record.headers)["reason"] for record in records}) >= 5


def test_a_topic_that_comes_later_and_grows_is_read_whole(kafka, redis, prefix, start):
    daemon = start(f"kafka://{kafka.address}/{prefix}", redis.url).wait_for_log("does not exist")
    assert daemon.get("/healthz")[0] == 200
    topic = kafka.create_topic(1, prefix)
    send(topic, LOG[:100])
    daemon.wait_for_events(100)
    with kafka.admin() as admin:
        admin.create_partitions({prefix: 3})
        daemon.wait_for(lambda: len(admin.describe_topics([prefix])[0]["partitions"]) == 3)
    with producer(topic) as (client, name):
        client.send(name, json.dumps(LOG[100:200].to_pylist()).encode(), partition=2)
    daemon.wait_for_events(200)


def test_an_unreachable_service_is_one_line_and_a_live_process(redis, start):
    nowhere = f"127.0.0.1:{free_port()}"
    without_kafka = start(f"kafka://{nowhere}/events", redis.url)
    without_redis = start(f"kafka://{nowhere}/events", f"redis://:hunter2@{nowhere}")
    for daemon, service in ((without_kafka, "Kafka"), (without_redis, "Redis")):
        daemon.wait_for_log(f"cannot use {service} at {nowhere}")
        assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)
        daemon.stop()
        assert daemon.log.count("cannot use") == 1
        assert "hunter2" not in daemon.log


def test_systemd_hears_of_readiness_progress_and_stopping(kafka, redis, start, prefix):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{prefix}")
        systemd.settimeout(60)
        daemon = start(kafka.create_topic(), redis.url, env={"NOTIFY_SOCKET": f"@{prefix}"})
        while (message := systemd.recv(100)) != b"READY=1":
            assert message.startswith(b"EXTEND_TIMEOUT_USEC=")
        assert daemon.get("/readyz")[0] == 200
        assert systemd.recv(100) == b"WATCHDOG=1"
        daemon.stop()
        while (message := systemd.recv(100)) != b"STOPPING=1":
            assert message == b"WATCHDOG=1"
