"""A prefix's erasures outlast its checkpoints, and reach the models that learn from the same shop."""

import shutil

import pytest
from kafka import TopicPartition

from devtools.streams import START_MS
from recsys_stream import Recommender
from recsys_stream.errors import SettingsError
from recsys_stream.store.open import leased, open_store
from tests.harness import click, command, fingerprint, learned, load, saved_as, send

HISTORY = [click("ann", "tent", START_MS), click("bob", "tent", START_MS + 1000)]


def erase_and_expire(kafka, topic, store, prefix):
    send(topic, [{"type": "delete_user", "user": "ann"}])
    load(topic, store, prefix)
    with kafka.admin() as admin:
        admin.delete_records({TopicPartition(topic.rpartition("/")[2], 0): 1})


def users_of(model):
    return [user for user in ("ann", "bob") if model.inspect(user)]


def test_a_retrained_model_inherits_from_those_that_read_its_topic_and_no_other(kafka, store, prefix, tmp_path):
    topic, history = kafka.create_topic(), saved_as(tmp_path / "history.jsonl", HISTORY)
    load(history, store, prefix)
    erase_and_expire(kafka, topic, store, prefix)
    retrained = []
    for name, source in (("b", topic), ("c", topic), ("market", kafka.create_topic())):
        load(history, store, prefix + name)
        retrained.append(load(source, store, prefix + name, start="after"))
    assert list(map(users_of, retrained)) == [["bob"], ["bob"], ["ann", "bob"]]
    assert fingerprint(retrained[0]) == fingerprint(retrained[1])


def test_erasures_from_names_any_other_prefix(store, prefix, tmp_path):
    history, place = saved_as(tmp_path / "history.jsonl", HISTORY), ["--store", store, "--prefix", f"{prefix}b"]
    learned([{"type": "delete_user", "user": "ann", "timestamp": START_MS + 5}]).save(store, prefix=prefix)
    command("run", "--source", history, *place, "--erasures-from", prefix, "--until-end", "--http", "off")
    model = Recommender.load(store, prefix=f"{prefix}b")
    assert (users_of(model), model.status()["events_learned"]) == (["bob"], 1)
    with pytest.raises(SettingsError, match="holds no model to take erasures from"):
        load(history, store, f"{prefix}b", erasures_from=("mistyped",))


def test_a_running_model_hears_of_an_erasure_that_is_in_no_topic(kafka, redis, prefix, start, tmp_path):
    topic = kafka.create_topic()
    send(topic, HISTORY)
    load(topic, redis.url, f"{prefix}a")
    daemon = start(topic, redis.url).wait_for(lambda: redis.client.exists(f"{prefix}:user:ann"))
    load(saved_as(tmp_path / "list.csv", ["type,user", "delete_user,ann"]), redis.url, f"{prefix}a")
    daemon.wait_for(lambda: not redis.client.exists(f"{prefix}:user:ann"), "the erasure", 30)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_old_backup_brings_nobody_back(kafka, store, prefix, tmp_path, is_damaged):
    topic, place = kafka.create_topic(), ["--store", store, "--prefix", prefix]
    load(saved_as(tmp_path / "history.jsonl", HISTORY), store, prefix)
    command("backup", *place, "--to", tmp_path / "backup")
    erase_and_expire(kafka, topic, store, prefix)
    if is_damaged:
        with leased(store, prefix) as opened:
            opened.drop_pieces(opened.piece_names())
    command("restore", "--from", tmp_path / "backup", *place)
    assert users_of(Recommender.load(store, prefix=prefix)) == ["bob"]


def test_nor_does_a_scheduled_backup_once_the_store_is_lost(kafka, prefix, start, tmp_path):
    topic, store, kept = kafka.create_topic(), tmp_path / "store", tmp_path / "kept"
    load(saved_as(tmp_path / "history.jsonl", HISTORY), store, prefix)
    daemon = start(topic, store, "--backup-dir", kept, "--backup-every", "1s").wait_for_log("backed up to")
    send(topic, [{"type": "delete_user", "user": "ann"}])
    oldest = min(kept.glob(f"{prefix}-*"))
    daemon.wait_for(open_store(oldest).read_erasures).stop()
    shutil.rmtree(store)
    assert users_of(Recommender.load(oldest)) == ["ann", "bob"]
    command("restore", "--from", oldest, "--store", store)
    assert users_of(Recommender.load(store)) == ["bob"]


def test_nor_does_a_model_that_is_saved_over_the_prefix(store, prefix):
    learned([*HISTORY, {"type": "delete_user", "user": "ann"}]).save(store, prefix=prefix)
    learned(HISTORY).save(store, prefix=prefix, overwrite=True)
    assert users_of(Recommender.load(store, prefix=prefix)) == ["bob"]
