"""A stored model opens after the records or the sizing have changed."""

import shutil

import numpy as np
import pytest

from devtools import stored_model
from devtools.streams import shop_log
from recsys_stream import Recommender
from recsys_stream.model.records import Variant, aligned
from recsys_stream.model.storage import capacity
from recsys_stream.model.storage.migrations import format_1
from recsys_stream.model.storage.rows import ALIAS
from recsys_stream.persistence import PersistentModel
from recsys_stream.store import snapshot
from recsys_stream.store.checkpoints import read_segments, require_manifest
from recsys_stream.store.format import FORMAT
from recsys_stream.store.open import leased, open_store
from tests.harness import catalogue, command, command_json, fingerprint, learned
from tests.model.churn import assert_sound

NETWORKS, OLD_SIGNALS = ("weights", "squares", "averaged"), [*range(36), *range(38, 50)]


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(stored_model.FOLDER / "format-1.zip", tmp_path / "released")
    return tmp_path / "released"


def test_all_that_format_1_had_learned_is_carried_over(released):
    """The ranker, the neighbours and the features' vectors, which no description shows."""
    store, state = open_store(released, "full"), Recommender.load(released, prefix="full").engine.state
    manifest, layouts = require_manifest(store), format_1.layouts(Variant(64, True))
    old = {name: np.zeros(array.rows, layouts[name]) for name, array in manifest.arrays.items()}
    for segment in read_segments(store, manifest.generations):
        snapshot.apply(segment, old[segment.array])
    new = state.arrays()
    assert_sound(state)
    for name in old.keys() & new.keys() - {"deleted_users.rows.extent"}:  # which is a ring no longer
        in_use = old[name]["next"] == 0 if "next" in old[name].dtype.names else slice(None)
        if name == "users.rows":  # an alias's stamp meant nothing, and is now its link's date
            old[name]["stamp"] = np.where(old[name]["flags"] & ALIAS, new[name]["stamp"], old[name]["stamp"])
        for field in {*old[name].dtype.names} & {*new[name].dtype.names} - {"flags", *NETWORKS}:
            moved = new[name][field][..., OLD_SIGNALS] if field in ("signals", "mean", "variance") else new[name][field]
            for part in old[name][field].dtype.names or [...]:
                np.testing.assert_equal(old[name][field][part][in_use], moved[part][in_use], f"{name} {field}")
    for network in NETWORKS:
        np.testing.assert_equal(
            old["ranker"][network]["matrix"], new["ranker"][network]["matrix"][:, [*OLD_SIGNALS, -2, -1]]
        )
    # What a unit of each signal adds to a score, by the prior and the linear weights together.
    slopes = [
        ranker["averaged"]["linear"][0] / (np.sqrt(ranker["variance"][0]) + 0.1)
        for ranker in (old["ranker"], new["ranker"])
    ]
    slopes[0][[3, 11, 28, 31]] += [0.5, 0.3, 1, 2]
    np.testing.assert_allclose((slopes[1] + state.model.settings.prior)[:38], [*slopes[0][:36], 0, 0], atol=1e-5)
    descriptions = new["item_facts.descriptions"][1:]
    folds, traits = (old[name][descriptions["owner"]] for name in ("folds", "traits"))
    assert np.array_equal(descriptions["bias"], folds["bias"])
    assert np.array_equal(descriptions["traits"], traits["token"])
    assert np.array_equal(descriptions["family"], traits["family"])


def test_a_full_released_model_opens_whole_when_rows_cost_more_and_shares_have_changed(released, monkeypatch):
    before = Recommender.load(released, prefix="full")
    row_bytes = capacity._row_bytes
    monkeypatch.setattr(
        capacity, "_row_bytes", lambda variant, name: row_bytes(variant, name) + 5000 * (name == "items.rows")
    )
    monkeypatch.setattr(
        capacity, "BOUNDED", {name: bound._replace(share=bound.share / 2) for name, bound in capacity.BOUNDED.items()}
    )
    model = Recommender.load(released, prefix="full", max_memory="8MiB")
    assert fingerprint(model) == fingerprint(before)
    model.learn(shop_log(5000, 100, 100))
    assert model.status()["memory_used"] < 8 << 20
    assert_sound(model.engine.state)


def test_fields_and_tables_that_come_or_go_need_no_step_of_their_own(tmp_path):
    persistent = PersistentModel.new({})
    model = Recommender.over(persistent)
    model.learn([*catalogue(100), *shop_log(3000, 100, 100).to_pylist()])
    contents = persistent.contents()
    arrays, users = dict(contents.arrays), contents.arrays["users.rows"]
    kept = [name for name in reversed(users.dtype.names) if name != "linked"]
    arrays["users.rows"] = np.ones(
        len(users), aligned({"gone": np.dtype("i8")} | {name: users.dtype[name] for name in kept})
    )
    for name in kept:
        arrays["users.rows"][name] = users[name]
    arrays["gone"] = arrays.pop("lost_descriptions")
    del arrays["lost_descriptions.extent"]
    changed = dict.fromkeys(arrays, np.zeros(0, np.intp))
    earlier = snapshot.Snapshot(snapshot.Contents("id", arrays, changed, contents.settings, {}, {}), None, 1)
    with leased(tmp_path) as store:
        store.write_pieces(earlier.pieces())
        store.commit(earlier.manifest.encode(), earlier.manifest.head, None)
    assert fingerprint(Recommender.load(tmp_path)) == fingerprint(model)


def test_a_backup_keeps_its_format_so_that_the_older_release_can_restore_it(released, tmp_path):
    command("backup", "--store", released, "--prefix", "softmax", "--to", tmp_path / "backup")
    assert command_json("status", "--store", tmp_path / "backup")["format"] == 1
    Recommender.load(tmp_path / "backup").save(tmp_path / "backup")
    assert command_json("status", "--store", tmp_path / "backup")["format"] == FORMAT


def test_the_vectors_keep_their_format_number(redis, prefix):
    learned(shop_log(10, 2, 20)).save(redis.url, prefix=prefix)
    assert redis.client.hget(f"{prefix}:meta", "format") == b"1"
