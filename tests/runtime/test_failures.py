"""Real processes and services are killed, frozen, emptied and filled. Nothing may be lost or doubled."""

import dataclasses
import json
import random
import resource
import signal
import threading
import time

import pyarrow.parquet as pq
import pytest
from kafka import TopicPartition

from devtools.second_broker import SecondBroker
from devtools.servers import wait_until
from devtools.services import Kafka, Redis
from devtools.streams import START_MS, shop_log
from recsys_daemon.runtime import checkpointer
from recsys_stream import Recommender
from recsys_stream.model.engine import Engine
from tests.harness import (
    checkpointed,
    click,
    command,
    command_json,
    drain,
    fingerprint,
    learned,
    load,
    producer,
    redis_matches,
    send,
    send_in_arrays,
)

LOG = shop_log(9000, 400, 200)
FIRST, SECOND, THIRD = LOG[:3000], LOG[3000:6000], LOG[6000:]


def assert_ends_whole(daemon, server, prefix, log=LOG):
    expected = learned(log)
    daemon.wait_for_events(len(log))
    daemon.wait_for(lambda: checkpointed(server.url, prefix).get("events_learned") == len(log), "the checkpoint")
    daemon.wait_for(lambda: redis_matches(server.client, prefix, expected), "the vectors")
    assert daemon.get("/healthz")[0] == 200
    daemon.stop()
    assert fingerprint(Recommender.load(server.url, prefix=prefix)) == fingerprint(expected)


class Trickle(threading.Thread):
    """Sends a log a little at a time, with deletions in it, until stopped."""

    def __init__(self, topic, log):
        super().__init__(daemon=True)
        self.topic, self.log, self.sent, self.done = topic, log, [], threading.Event()
        self.start()

    def run(self):
        with producer(self.topic, linger_ms=0) as (client, name):
            for start in range(0, len(self.log), 100):
                events = self.log[start : start + 100].to_pylist()
                events.append({"type": "delete_user", "user": events[50]["user"], "timestamp": START_MS - 1})
                client.send(name, json.dumps(events).encode(), str(start).encode())
                self.sent += events
                if self.done.wait(0.05):
                    break

    def finish(self):
        self.done.set()
        self.join()
        return self.sent


@pytest.mark.scales
@pytest.mark.parametrize("partitions", [1, 6])
def test_restart_after_kill_learns_each_event_once(kafka, prefix, start, partitions, long):
    dice, topic, kills = random.Random(partitions), kafka.create_topic(partitions), 200 if long else 5
    with Redis() as server:
        shop = Trickle(topic, shop_log(kills * 12_000, 30_000, 4000, days=kills * 5))

        def piece_reads():
            return server.client.info("commandstats").get("cmdstat_get", {}).get("calls")

        for kill in range(kills):
            reads, moment = piece_reads(), dice.choice(["any", "checkpoint", "restore"]) if kill else "checkpoint"
            daemon = start(topic, server.url)
            if moment == "restore" and checkpointed(server.url, prefix):
                while piece_reads() == reads:
                    assert daemon.process.poll() is None
            elif moment == "checkpoint":
                daemon.wait_for_log("leading")
                pieces = set(server.client.hkeys(f"{prefix}:checkpoint:pieces"))
                while pieces.issuperset(server.client.hkeys(f"{prefix}:checkpoint:pieces")):
                    assert daemon.process.poll() is None
            else:
                daemon.wait_for_log("leading")
                time.sleep(dice.uniform(0, 2))
            assert daemon.process.poll() is None, daemon.log
            daemon.kill()
            if kill > 1:
                server.client.hset(f"{prefix}:lease", "until", 0)  # as it would be in 3 s

        sent = shop.finish()
        status = drain(topic, server.url, prefix)
        assert status["events_learned"] == sum(event["type"] != "delete_user" for event in sent)
        survivor = Recommender.load(server.url, prefix=prefix)
        assert redis_matches(server.client, prefix, survivor)
        if partitions == 1:
            assert fingerprint(survivor) == fingerprint(learned(sent))


def test_a_standby_follows_and_takes_over_after_a_kill_and_after_a_sigterm(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    first = start(topic, redis.url).wait_for_log("leading")
    second = start(topic, redis.url).wait_for_log("standing by")
    send_in_arrays(topic, FIRST)
    second.wait_for_events(3000)
    assert (second.get("/readyz")[0], second.metrics()["recsys_leader"]) == (200, 0)

    send_in_arrays(topic, SECOND)
    first.kill()
    second.wait_for_log("leading")
    third = start(topic, redis.url).wait_for_log("standing by")
    send_in_arrays(topic, THIRD)
    second.stop()
    assert_ends_whole(third, redis, prefix)


def test_a_frozen_leader_that_wakes_writes_nothing(kafka, prefix, start):
    topic = kafka.create_topic()
    with Redis() as server:
        frozen = start(topic, server.url).wait_for_log("leading")
        standby = start(topic, server.url).wait_for_log("standing by")
        send_in_arrays(topic, FIRST)
        frozen.wait_for_events(3000).process.send_signal(signal.SIGSTOP)
        send_in_arrays(topic, SECOND)
        standby.wait_for(lambda: checkpointed(server.url, prefix).get("events_learned") == 6000)

        # With the new leader frozen too, and its lease made to last, any change must be the old one's.
        standby.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        server.client.hincrby(f"{prefix}:lease", "until", 600_000)
        send_in_arrays(topic, THIRD)
        changes = server.client.info("persistence")["rdb_changes_since_last_save"]
        frozen.process.send_signal(signal.SIGCONT)
        frozen.wait_for_log("standing by").wait_for_events(6000)
        assert server.client.info("persistence")["rdb_changes_since_last_save"] == changes

        standby.process.send_signal(signal.SIGCONT)
        assert_ends_whole(standby, server, prefix)


@pytest.mark.parametrize("fault", ["killed", "flushed", "filled", "rolled back"])
def test_redis_heals_after_it_is(fault, kafka, prefix, start):
    topic = kafka.create_topic()
    with Redis() as server:
        daemon = start(topic, server.url)
        send_in_arrays(topic, FIRST)
        daemon.wait_for(lambda: checkpointed(server.url, prefix).get("events_learned") == 3000)
        if fault == "rolled back":
            server.client.save()
            send_in_arrays(topic, SECOND)
            daemon.wait_for(lambda: checkpointed(server.url, prefix).get("events_learned") == 6000)
        if fault == "flushed":
            server.client.flushall()
        elif fault == "filled":
            server.client.config_set("maxmemory", 1)
        else:
            server.kill()
        send_in_arrays(topic, THIRD if fault == "rolled back" else LOG[3000:])
        daemon.wait_for_events(len(LOG)).wait_for_log("warning")
        assert daemon.get("/healthz")[0] == 200
        if fault == "filled":
            server.client.config_set("maxmemory", 0)
        elif fault != "flushed":
            server.start()
        assert_ends_whole(daemon, server, prefix)


def test_events_just_after_a_flush_do_not_hide_it(kafka, prefix, start):
    topic = kafka.create_topic()
    with Redis() as server:
        send_in_arrays(topic, LOG[:8990])
        daemon = start(topic, server.url).wait_for(lambda: server.events_published(prefix) == 8990)
        # What a flush leaves once the lease is back and the checkpoint is written again.
        server.client.delete(
            *(key for key in server.client.scan_iter() if b"lease" not in key and b"checkpoint" not in key)
        )
        send(topic, LOG[8990:], linger_ms=0)
        assert_ends_whole(daemon, server, prefix)


def test_deletions_reach_a_full_redis(kafka, prefix, start):
    topic = kafka.create_topic()
    with Redis() as server:
        send_in_arrays(topic, FIRST)
        daemon = start(topic, server.url).wait_for(lambda: server.events_published(prefix) == 3000)
        server.client.config_set("maxmemory", 1)
        send(topic, [click("u2", "i2")])
        daemon.wait_for_log("publishing waits")
        send(topic, [{"type": "delete_user", "user": "u1"}, {"type": "delete_item", "item": "i1"}])
        daemon.wait_for(lambda: not server.client.exists(f"{prefix}:user:u1", f"{prefix}:item:i1"))


def test_an_evicted_piece_is_written_again(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    send_in_arrays(topic, LOG)
    daemon = start(topic, redis.url).wait_for(lambda: checkpointed(redis.url, prefix).get("events_learned") == len(LOG))
    redis.client.delete(*redis.client.keys(f"{prefix}:checkpoint:piece:*"))
    assert_ends_whole(daemon, redis, prefix)


def test_a_cold_start_over_a_lost_model_waits_to_be_told(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    send_in_arrays(topic, FIRST)
    drain(topic, redis.url, prefix)
    redis.client.delete(*redis.client.keys(f"{prefix}:*"))
    waiting = start(topic, redis.url).wait_for_log("--fresh")
    assert (waiting.get("/healthz")[0], waiting.get("/readyz")[0]) == (200, 503)
    assert not redis.client.keys(f"{prefix}:*")
    assert drain(topic, redis.url, prefix, "--fresh")["events_learned"] == 3000
    waiting.wait_for_events(3000)


def test_learning_goes_on_after_kafka_is_killed(redis, prefix, start):
    with Kafka() as broker:
        topic = broker.create_topic()
        send_in_arrays(topic, FIRST)
        daemon = start(topic, redis.url).wait_for_events(3000)
        broker.kill()
        daemon.wait_for_log("reading waits")
        assert daemon.get("/healthz")[0] == 200
        broker.start()
        send_in_arrays(topic, LOG[3000:])
        assert_ends_whole(daemon, redis, prefix)


def test_learning_goes_on_when_a_partitions_leader_is_killed(redis, prefix, start):
    with Kafka(local=True) as first, SecondBroker(first) as second, first.admin() as admin:
        admin.create_topics({"events": {"assignments": {0: [2, 1]}}}, wait_for_metadata=True)
        topic = f"kafka://{first.address}/events"
        send_in_arrays(topic, FIRST)
        daemon = start(topic, redis.url).wait_for_events(3000)
        assert admin.describe_topics(["events"])[0]["partitions"][0]["leader_id"] == 2
        second.kill()
        send_in_arrays(topic, LOG[3000:])
        assert_ends_whole(daemon, redis, prefix)


def test_a_gap_halts_learning_while_the_daemon_stays_up(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    send(topic, LOG[:10])
    drain(topic, redis.url, prefix)
    send(topic, LOG[10:50])
    with kafka.admin() as admin:
        admin.delete_records({TopicPartition(topic.rpartition("/")[2], 0): 35})
    halted = start(topic, redis.url).wait_for_metric("recsys_missing_messages", 25).wait_for_log("--accept-gap")
    assert (halted.get("/healthz")[0], halted.get("/readyz")[0]) == (200, 200)
    assert (halted.metrics()["recsys_learning_halted"], halted.metrics()["recsys_events_learned_total"]) == (1, 10)
    halted.stop()
    assert drain(topic, redis.url, prefix, "--accept-gap")["events_learned"] == 25


def test_the_directory_store_heals_after_its_disk_takes_no_more(kafka, prefix, start, tmp_path):
    topic = kafka.create_topic()
    send_in_arrays(topic, FIRST)
    daemon = start(topic, tmp_path)
    daemon.wait_for(lambda: checkpointed(tmp_path, prefix).get("events_learned") == 3000)
    # A limit on file size cuts writes short as a full disk does, and needs no privilege.
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
    send_in_arrays(topic, LOG[3000:])
    daemon.wait_for_events(len(LOG)).wait_for_log("checkpointing waits")
    assert daemon.get("/healthz")[0] == 200
    assert fingerprint(Recommender.load(tmp_path, prefix=prefix)) == fingerprint(learned(FIRST))

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    daemon.wait_for(lambda: checkpointed(tmp_path, prefix)["events_learned"] == len(LOG)).kill()
    assert fingerprint(Recommender.load(tmp_path, prefix=prefix)) == fingerprint(learned(LOG))


def test_restore_and_skip_give_the_model_that_never_saw_the_garbage(kafka, redis, prefix, start, tmp_path):
    topic, place = kafka.create_topic(), ["--store", redis.url, "--prefix", prefix]
    send_in_arrays(topic, FIRST)
    daemon = start(topic, redis.url, "--backup-dir", tmp_path / "kept", "--backup-every", "1s", "--backup-keep", "2")
    daemon.wait_for(lambda: checkpointed(redis.url, prefix).get("events_learned") == 3000)
    assert command_json("backup", *place, "--to", tmp_path / "backup")["events_learned"] == 3000

    first, last = SECOND["timestamp"][0].as_py(), SECOND["timestamp"][-1].as_py()
    erasure = {"type": "delete_user", "user": "u3", "timestamp": first + 5}
    send(
        topic,
        [
            [click("bot", f"junk{number % 50}", stamp) for number, stamp in enumerate(SECOND["timestamp"].to_pylist())],
            erasure,
        ],
    )
    send_in_arrays(topic, THIRD)
    daemon.wait_for_events(len(LOG)).wait_for(lambda: daemon.log.count("backed up to") >= 3)
    assert "stop it first" in command("restore", "--from", tmp_path / "backup", *place, status=1).stderr
    daemon.stop()
    assert len(list((tmp_path / "kept").glob(f"{prefix}-*"))) == 2
    assert checkpointed(max((tmp_path / "kept").glob(f"{prefix}-*")), "recsys")["events_learned"] >= 3000

    epoch = redis.client.hget(f"{prefix}:meta", "epoch")
    command("restore", "--from", tmp_path / "backup", *place)
    drain(topic, redis.url, prefix, "--skip", f"{first}..{last}")
    clean = learned([*FIRST.to_pylist(), erasure, *THIRD.to_pylist()])
    mended = Recommender.load(redis.url, prefix=prefix)
    assert fingerprint(mended, but=["counts"]) == fingerprint(clean, but=["counts"])
    assert mended.status() == clean.status() | {"events_ignored": 3000}
    assert redis_matches(redis.client, prefix, clean)
    assert redis.client.hget(f"{prefix}:meta", "epoch") != epoch


@pytest.mark.parametrize("emptied", [False, True])
def test_a_deleted_user_does_not_come_back_while_a_restored_model_catches_up(
    emptied, kafka, redis, prefix, start, tmp_path
):
    topic, place, key = kafka.create_topic(), ["--store", redis.url, "--prefix", prefix], f"{prefix}:user:leaver"
    send(topic, [click("leaver", "i1", START_MS)])
    drain(topic, redis.url, prefix)
    command("backup", *place, "--to", tmp_path)
    send_in_arrays(topic, shop_log(150_000, 400, 200))
    send(topic, [{"type": "delete_user", "user": "leaver"}])
    drain(topic, redis.url, prefix)
    if emptied:
        redis.client.delete(*redis.client.keys(f"{prefix}:*"))
    command("restore", "--from", tmp_path, *place)

    epoch = redis.client.hget(f"{prefix}:meta", "epoch")
    start(topic, redis.url)
    deadline = time.monotonic() + 90
    while redis.client.hget(f"{prefix}:meta", "epoch") == epoch:
        assert not redis.client.exists(key)
        assert time.monotonic() < deadline
    wait_until(lambda: checkpointed(redis.url, prefix)["events_learned"] == 150_001)
    assert not redis.client.exists(key)


def test_a_checkpoint_that_waits_for_a_batch_does_not_save_half_of_it(tmp_path, monkeypatch):
    learn = Engine.learn

    def fail_halfway(engine, batch, **options):
        if len(batch.rows) < 1000:
            return learn(engine, batch, **options)
        learn(engine, dataclasses.replace(batch, rows=batch.rows[:500]))
        time.sleep(0.5)  # until a checkpoint waits
        raise MemoryError

    pq.write_table(FIRST, tmp_path / "log.parquet")
    with monkeypatch.context() as faulty:
        faulty.setattr(Engine, "learn", fail_halfway)
        faulty.setattr(checkpointer, "EVERY_SECONDS", 0.05)
        faulty.setattr(checkpointer, "IDLE_SECONDS", 0)
        with pytest.raises(MemoryError):
            load(tmp_path / "log.parquet", tmp_path)
    assert load(tmp_path / "log.parquet", tmp_path).status()["events_learned"] == len(FIRST)
