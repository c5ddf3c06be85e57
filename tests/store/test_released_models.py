"""The models in `tests/stored_models/`, which each format's own code wrote, lose nothing in this version."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from devtools import stored_model
from devtools.releases import RELEASED_FORMATS
from devtools.stored_answers import VECTOR_DECIMALS, answers, filtered
from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from tests.harness import DAY, ORIGINS, catalogue, click, command, command_json, drain, fingerprint

LATER = START_MS + 20 * DAY  # than every stored event
TOLERANCE = 5 * 10**-VECTOR_DECIMALS  # CPUs round differently


class Stored(NamedTuple):
    folder: Path
    prefix: str
    expected: dict

    def load(self):
        return Recommender.load(self.folder, prefix=self.prefix)


@pytest.fixture(params=RELEASED_FORMATS, ids="format-{}".format)
def folder(request, tmp_path):
    shutil.unpack_archive(stored_model.FOLDER / f"format-{request.param}.zip", tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture(params=stored_model.MODELS)
def stored(request, folder):
    return Stored(folder, request.param, json.loads((folder / f"{request.param}.json").read_text()))


def positions(store, prefix):
    return command_json("status", "--store", store, "--prefix", prefix)["positions"]


def assert_whole(store, prefix, expected):
    found = answers(Recommender.load(store, prefix=prefix), expected["users"])
    assert {name: found["status"][name] for name in expected["status"]} == expected["status"]
    assert positions(store, prefix) == expected["positions"]
    assert found["replay_examples"] == expected["replay_examples"]
    assert found["filtered"] == expected["filtered"]
    for side in ("users", "items"):
        assert found[side].keys() == expected[side].keys()
        assert [name for name, (digest, *_) in expected[side].items() if found[side][name][0] != digest] == []
        vectors = [[each[side][name][1:] for name in expected[side]] for each in (found, expected)]
        np.testing.assert_allclose(*vectors, rtol=1e-5, atol=TOLERANCE)


def test_it_opens_whole(stored):
    assert_whole(*stored)


def test_it_keeps_its_resends_tombstones_and_settings(stored):
    model, status, stale_events = stored.load(), stored.expected["status"], stored.expected["stale_events"]
    history = model.inspect("u0")["history"]
    model.learn([*stale_events, click("u0", "i1", LATER) | {"type": "wish"}])
    assert model.status()["events_ignored"] == status["events_ignored"] + len(stale_events)
    assert model.status()["events_learned"] == status["events_learned"] + 1
    assert model.inspect("u0")["history"] == [{"type": "wish", "item": "i1", "timestamp": LATER}, *history]
    assert filtered(model, "u0") == stored.expected["filtered"]


def test_it_goes_on_learning_as_its_saved_copy_does(stored, tmp_path):
    model, log = stored.load(), shop_log(20_000, 2000, 400, days=5, start=LATER, label="new-")
    model.save(tmp_path / "copy")
    copy = Recommender.load(tmp_path / "copy")
    for each in (model, copy):  # the full one has to evict for all of these
        each.learn([item | {"item": f"new-{item['item']}"} for item in catalogue(400)])
        each.learn([{"type": "user", "user": f"new-u{number}", "features": {"own": number}} for number in range(50)])
        each.learn(log)
    assert fingerprint(copy) == fingerprint(model)
    assert model.status()["events_learned"] == stored.expected["status"]["events_learned"] + len(log)
    last = log[-1:].to_pylist()[0]
    assert model.inspect(last["user"])["history"][0]["item"] == last["item"]
    assert len(model.recommend(last["user"], 10)) == 10
    assert np.isfinite(model.item_vectors()[1]).all()


def test_every_user_and_item_can_be_deleted(stored):
    model = stored.load()
    model.learn([{"type": "delete_user", "user": user} for user in stored.expected["users"]])
    model.learn([{"type": "delete_item", "item": item} for item in stored.expected["items"]])
    assert (model.status()["users"], model.status()["items"]) == (0, 0)


def test_it_is_whole_after_it_is_saved_over_itself(stored):
    model = stored.load()
    model.save(stored.folder, prefix=stored.prefix)
    assert_whole(*stored)
    assert fingerprint(stored.load()) == fingerprint(model)


def test_it_is_whole_after_a_backup_is_restored_into_redis(stored, redis, prefix, tmp_path):
    command("backup", "--store", stored.folder, "--prefix", stored.prefix, "--to", tmp_path / "backup")
    command("restore", "--from", tmp_path / "backup", "--store", redis.url, "--prefix", prefix)
    assert_whole(redis.url, prefix, stored.expected)


def test_the_daemon_goes_on_from_the_files_that_it_had_learned(folder):
    """Its checkpoint follows several generations, and a rolling copy that is part of the way round."""
    expected, before = Recommender.load(folder, prefix="softmax"), positions(folder, "softmax")
    event = click("u0", "i1", LATER)
    expected.learn([event])
    (folder / "softmax-new.jsonl").write_text(json.dumps(event))

    after = drain(folder / "softmax-*.jsonl", folder, "softmax")["positions"]
    assert len(after) == len(before) + 1 > 2
    assert {source: after[source] for source in before} == before
    assert fingerprint(Recommender.load(folder, prefix="softmax"), ORIGINS) == fingerprint(expected, ORIGINS)
