"""Instances that were started with different settings, side by side, and a daemon at its memory cap."""

import json
import signal

import pytest

from devtools.streams import shop_log
from recsys_stream import Recommender
from tests.harness import checkpointed, click, command_json, learned, redis_matches, send, send_in_arrays


@pytest.mark.parametrize("raises_the_cap", [False, True])
def test_a_standby_takes_its_settings_from_the_checkpoint_and_keeps_them_as_leader(
    kafka, redis, prefix, start, tmp_path, raises_the_cap
):
    topic, memory = kafka.create_topic(), 64 << 20 if raises_the_cap else 8 << 20
    (tmp_path / "old.toml").write_text('[model]\nmax_memory = "8MiB"\nuser_idle = "100d"\n')
    (tmp_path / "new.toml").write_text(
        f'[model]\nmax_memory = {memory}\nuser_idle = "200d"\nweights = {{ wish = 2 }}\n'
    )
    first = start(topic, redis.url, "--config", tmp_path / "old.toml").wait_for_log("leading")
    send(topic, [click("ann", "tent")])
    first.wait_for_events(1)

    older = start(topic, redis.url, "--config", tmp_path / "old.toml").wait_for_log("standing by").wait_for_events(1)
    newer = start(topic, redis.url, "--config", tmp_path / "new.toml").wait_for_log("standing by").wait_for_events(1)
    newer.wait_for_metric("recsys_max_memory_bytes", 8 << 20)

    older.process.send_signal(signal.SIGSTOP)  # so that the newer one gets the lease
    first.stop()
    newer.wait_for_log("leading")
    older.process.send_signal(signal.SIGCONT)
    log = shop_log(150_000 if raises_the_cap else 1000, 10**6, 100, days=1)  # more than the old cap holds
    send_in_arrays(topic, log, 1000)
    send(topic, [click("ann", "stove") | {"type": "wish"}])
    older.wait_for_events(len(log) + 2)
    assert json.loads(older.get("/v1/user?user=ann")[1])["history"][0]["type"] == "wish"

    newer.stop()
    send(topic, [click("ann", "mug") | {"type": "wish"}])
    older.wait_for_events(len(log) + 3).stop()
    model = Recommender.load(redis.url, prefix=prefix)
    assert (model.engine.settings.user_idle, model.status()["max_memory"]) == ("200d", memory)
    assert (model.status()["events_rejected"], model.status()["evicted_visitors"]) == (0, 0)


def test_the_instance_that_founded_the_model_does_not_undo_a_change(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    founder = start(topic, redis.url, "--max-memory", "8MiB").wait_for_log("leading")
    newer = start(topic, redis.url, "--max-memory", "64MiB").wait_for_log("standing by")
    founder.process.send_signal(signal.SIGSTOP)
    send(topic, [click("ann", "tent")])
    newer.wait_for(lambda: checkpointed(redis.url, prefix)["events_learned"] == 1)
    founder.process.send_signal(signal.SIGCONT)
    founder.wait_for_log("standing by")
    newer.stop()
    send(topic, [click("ann", "stove")])
    founder.wait_for_events(2).stop()
    assert checkpointed(redis.url, prefix)["max_memory"] == 64 << 20


def test_the_log_the_metrics_and_status_say_what_the_cap_evicts(kafka, redis, prefix, start):
    topic, log = kafka.create_topic(), shop_log(150_000, 10**7, 100, days=1)
    send_in_arrays(topic, log, 1000)
    daemon = start(topic, redis.url, "--max-memory", "8MiB").wait_for_events(len(log))
    daemon.wait_for_log("is at its max_memory of 8MiB, and has evicted")
    metrics, status = daemon.metrics(), json.loads(daemon.get("/v1/status")[1])
    daemon.wait_for(lambda: redis_matches(redis.client, prefix, learned(log, max_memory="8MiB")), "the vectors")
    daemon.stop()
    stored = command_json("status", "--store", redis.url, "--prefix", prefix)
    assert metrics["recsys_evicted_total:visitors"] == status["evicted_visitors"] == stored["evicted_visitors"] > 0
    assert metrics["recsys_evicted_total:customers"] == 0
    assert 0.9 < metrics["recsys_memory_used_bytes"] / metrics["recsys_max_memory_bytes"] < 1
