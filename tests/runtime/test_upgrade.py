"""The released daemon and this one, side by side on one store. It has to be compiled too, so this takes minutes."""

import subprocess

import pytest

from devtools.daemon import program
from devtools.releases import RELEASED_FORMATS
from devtools.streams import shop_log
from recsys_stream import Recommender
from recsys_stream.store.format import FORMAT
from tests.harness import checkpointed, command, command_json, learned, redis_matches, send_in_arrays

LOG = shop_log(15_000, 400, 200)


@pytest.mark.long_only
@pytest.mark.parametrize("release", RELEASED_FORMATS.values())
def test_a_rolling_upgrade_and_the_way_back_lose_nothing(kafka, redis, prefix, start, release, tmp_path):
    topic, place = kafka.create_topic(), ["--store", redis.url, "--prefix", prefix]

    def learn_until(end, *daemons):
        send_in_arrays(topic, LOG[end - 3000 : end])
        for daemon in daemons:
            daemon.wait_for_events(end)
        daemons[0].wait_for(lambda: checkpointed(redis.url, prefix)["events_learned"] == end)

    def assert_holds(end):
        model, expected = Recommender.load(redis.url, prefix=prefix), learned(LOG[:end])
        assert model.status() == expected.status()
        for user in set(LOG[:end]["user"].to_pylist()):
            assert model.inspect(user)["history"] == expected.inspect(user)["history"]
        return model

    old_leader = start(topic, redis.url, release=release).wait_for_log("leading")
    old_standby = start(topic, redis.url, release=release).wait_for_log("standing by")
    learn_until(3000, old_leader, old_standby)
    command("backup", *place, "--to", tmp_path / "before")

    new = start(topic, redis.url).wait_for_log("standing by")
    learn_until(6000, old_leader, old_standby, new)
    assert new.get("/v1/user?user=u1")[1] == old_leader.get("/v1/user?user=u1")[1]

    old_standby.stop()
    send_in_arrays(topic, LOG[6000:9000])
    old_leader.kill()
    learn_until(12_000, new)
    assert command_json("status", *place)["format"] == FORMAT
    latecomer = start(topic, redis.url, release=release)
    assert latecomer.ended() == 1
    assert f"has format {FORMAT}" in latecomer.log
    model = assert_holds(12_000)
    new.wait_for(lambda: redis_matches(redis.client, prefix, model), "the vectors").stop()

    old_command, environment = program(release)
    subprocess.run([*old_command, "restore", "--from", tmp_path / "before", *place], env=environment, check=True)
    back = start(topic, redis.url, release=release)
    learn_until(15_000, back)
    back.stop()
    assert command_json("status", *place)["format"] < FORMAT
    assert_holds(15_000)
