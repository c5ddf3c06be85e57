"""Checkpoints in both stores: round trips, their bounds, fencing and damage."""

import contextlib
import json
import time

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devtools.streams import shop_log
from recsys_stream import Recommender
from recsys_stream.errors import CheckpointError, SettingsError
from recsys_stream.persistence import PersistentModel
from recsys_stream.store import snapshot, transactions
from recsys_stream.store.base import FencedError
from recsys_stream.store.checkpoints import require_manifest
from recsys_stream.store.format import decode_piece
from recsys_stream.store.open import leased, open_store
from tests.harness import catalogue, checkpointer_of, click, command, fingerprint, learned

LOG = shop_log(40_000, 8000, 2000)


@contextlib.contextmanager
def writing(store, prefix, **model_settings):
    """A model, and what checkpoints it as the daemon does."""
    persistent = PersistentModel.new(model_settings)
    with leased(store, prefix) as opened:
        yield Recommender.over(persistent), checkpointer_of(persistent, opened), opened


def stored_bytes(opened):
    return b"".join([opened.read_manifest(), *map(opened.read_piece, opened.piece_names())])


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 30), st.lists(st.integers(0, 999), max_size=4), st.booleans()), max_size=40))
def test_any_growth_and_changes_come_back_from_the_generations_that_are_kept(turns):
    arrays, pieces, manifest = {"wide": np.zeros(20, "V24"), "narrow": np.zeros(1, np.int32)}, {}, None
    for number, (growth, edits, is_wide) in enumerate([(0, [], True), *turns], 1):
        name = "wide" if is_wide else "narrow"
        old = len(arrays[name])
        arrays[name] = np.concatenate([arrays[name], np.zeros(growth, arrays[name].dtype)])
        changed = np.unique(np.array([edit % old for edit in edits] + list(range(old, old + growth)), np.intp))
        arrays[name].view(np.uint8).reshape(len(arrays[name]), -1)[changed] = number
        contents = snapshot.Contents(
            "model", arrays, {each: changed[: len(changed) * (each == name)] for each in arrays}, {}, {}, {}
        )
        taken = snapshot.Snapshot(contents, manifest, number)
        manifest, pieces = taken.manifest, pieces | dict(taken.pieces())

        restored = {each: np.full(rows.nbytes, 255, np.uint8).view(rows.dtype) for each, rows in arrays.items()}
        for piece in (piece for generation in manifest.generations for piece in generation.piece_names()):
            for segment in decode_piece(piece, pieces[piece], "memory"):
                snapshot.apply(segment, restored[segment.array])
        assert all(restored[each].tobytes() == arrays[each].tobytes() for each in arrays)


def test_a_loaded_model_learns_on_exactly_as_the_saved_one(store, prefix):
    events = [
        *catalogue(2000),
        *LOG[:9000].to_pylist(),
        {"type": "link", "user": "u1", "alias": "u2"},
        click("u1", "i1", id=1),
    ]
    model = learned(events, weights={"wish": 3}, max_memory="16MB")
    model.save(store, prefix=prefix)
    loaded = Recommender.load(store, prefix=prefix)
    assert loaded.recommend("u2", where={"group": "g1"}) == model.recommend("u1", where={"group": "g1"})
    for each in (model, loaded):
        each.learn([click("u1", "i1", id=1), click("u1", "i2") | {"type": "wish"}, *LOG[9000:].to_pylist()])
    assert fingerprint(loaded) == fingerprint(model)


def test_small_changes_make_small_checkpoints_whose_total_stays_bounded(store, prefix):
    with writing(store, prefix) as (model, checkpointer, opened):
        model.learn(LOG[:37_000])
        checkpointer.write()
        whole, follower, sizes = len(stored_bytes(opened)), PersistentModel.load(opened, {}), []
        for start in range(37_000, 40_000, 20):
            model.learn(LOG[start : start + 20])
            checkpointer.write()
            manifest = require_manifest(opened)
            sizes.append(sum(len(opened.read_piece(name)) for name in manifest.generations[-1].piece_names()))
            assert follower.follow(opened, manifest)
        assert max(sizes) < whole / 8
        assert sum(sizes) > 2.2 * whole
        assert len(stored_bytes(opened)) < 2.2 * whole
    assert (
        fingerprint(Recommender.load(store, prefix=prefix))
        == fingerprint(Recommender.over(follower))
        == fingerprint(model)
    )
    assert Recommender.over(follower).recommend("u5", method="factors") == model.recommend("u5", method="factors")


def test_rows_that_change_while_they_are_written_are_written_again(tmp_path, monkeypatch):
    monkeypatch.setattr("recsys_daemon.runtime.checkpointer.QUICKLY_COPIED_BYTES", 100_000)
    with writing(tmp_path, "recsys") as (model, checkpointer, opened):
        batches, write_pieces = iter(LOG.to_batches(300)), opened.write_pieces

        def learn_meanwhile(pieces):
            for name, piece in pieces:
                write_pieces([(name, piece)])
                if len(moments) < 2:
                    model.learn(next(batches))
                    moments.append(name)

        monkeypatch.setattr(opened, "write_pieces", learn_meanwhile)
        model.learn(shop_log(40_000, 8000, 2000, seed=1, start=10**12))
        for _ in range(20):
            moments = []
            model.learn(next(batches))
            checkpointer.write()
            assert len(moments) == 2
            assert fingerprint(Recommender.load(tmp_path)) == fingerprint(model)


def test_a_deleted_users_id_is_in_no_byte_of_the_store_after_one_lap_with_no_events(store, prefix, monkeypatch):
    with writing(store, prefix) as (model, checkpointer, opened):
        model.learn([click("erase-me", "i1"), *LOG.to_pylist(), click("erase-me", "i2")])
        checkpointer.write()
        model.learn([{"type": "delete_user", "user": "erase-me"}])
        checkpointer.write()
        assert b"erase-me" in stored_bytes(opened)
        now = time.time()
        for minute in range(1, snapshot.LAP_SECONDS // 60 + 2):
            monkeypatch.setattr(time, "time", lambda minute=minute: now + 60 * minute)
            checkpointer.write(if_due=True)
        assert b"erase-me" not in stored_bytes(opened)


def test_only_the_holder_of_the_lease_writes_and_only_on_the_expected_parent(store, prefix):
    learned(LOG[:10]).save(store, prefix=prefix)
    with leased(store, prefix) as holder, contextlib.closing(open_store(store, prefix)) as other:
        manifest = require_manifest(holder)
        assert not other.acquire()
        for write in (
            lambda: other.write_pieces([("piece", b"")]),
            lambda: other.drop_pieces(manifest.piece_names()),
            lambda: other.commit(b"", "head", manifest.head),
            lambda: holder.commit(b"", "head", "not its parent"),
        ):
            with pytest.raises(FencedError):
                write()
    assert Recommender.load(store, prefix=prefix).status()["events_learned"] == 10


def test_save_does_not_replace_other_learning_unasked(store, prefix):
    learned(LOG[:10]).save(store, prefix=prefix)
    one, other = Recommender.load(store, prefix=prefix), Recommender.load(store, prefix=prefix)
    one.learn(LOG[10:20])
    one.save(store, prefix=prefix)
    for model in (other, Recommender()):
        with pytest.raises(CheckpointError, match="overwrite=True"):
            model.save(store, prefix=prefix)
    other.save(store, prefix=prefix, overwrite=True)
    assert Recommender.load(store, prefix=prefix).status()["events_learned"] == 10


def test_a_copy_that_was_saved_more_often_elsewhere_is_still_another_copy(store, prefix, tmp_path):
    learned(LOG[:10]).save(store, prefix=prefix)
    one, other = Recommender.load(store, prefix=prefix), Recommender.load(store, prefix=prefix)
    one.learn(LOG[10:20])
    one.save(store, prefix=prefix)
    other.learn(LOG[20:25])
    for _ in range(2):
        other.save(tmp_path / "elsewhere")
    for fork in (other, Recommender.load(tmp_path / "elsewhere")):
        with pytest.raises(CheckpointError, match="overwrite=True"):
            fork.save(store, prefix=prefix)

    for _ in range(2):
        one.save(tmp_path / "onward")
    heir = Recommender.load(tmp_path / "onward")
    heir.save(tmp_path / "onward")
    heir.save(store, prefix=prefix)
    assert Recommender.load(store, prefix=prefix).status()["events_learned"] == 20


def test_settings_that_may_change_do_and_the_others_are_refused(tmp_path):
    learned(shop_log(60_000, 50_000, 20_000), replay=0.5).save(tmp_path)
    loaded = Recommender.load(tmp_path, user_idle="5d", max_memory="1GB").engine.settings
    assert (loaded.replay, loaded.user_idle, loaded.max_memory) == (0.5, "5d", 10**9)
    with pytest.raises(SettingsError, match="factors = 64, which cannot change to 32"):
        Recommender.load(tmp_path, factors=32)
    with pytest.raises(SettingsError, match="does not fit max_memory"):
        Recommender.load(tmp_path, max_memory="9MB")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda manifest, piece: flip_a_bit(piece), "is damaged; restore a backup"),
        (lambda manifest, piece: piece.unlink(), "is missing; restore a backup"),
        (lambda manifest, piece: flip_a_bit(manifest), "is damaged"),
        (lambda manifest, piece: manifest.unlink(), "manifest is gone"),
        (lambda manifest, piece: manifest.write_text(json.dumps({"format": 99})), "has format 99"),
    ],
)
def test_damage_stops_the_start_and_nothing_is_overwritten(spoil, message, tmp_path):
    learned(LOG[:100]).save(tmp_path / "store")
    folder = tmp_path / "store" / "recsys"
    spoil(folder / "manifest.json", next((folder / "pieces").iterdir()))
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    (tmp_path / "events.jsonl").write_bytes(msgspec.json.encode(click("a", "x")))

    run = command(
        "run", "--source", tmp_path / "events.jsonl", "--store", tmp_path / "store", "--http", "off", status=1
    )
    assert message in run.stderr
    assert len(run.stderr.splitlines()) == 1
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_follower_that_missed_checkpoints_takes_the_newest_form_of_each_row(store, prefix):
    def describe(available):
        model.learn([{"type": "item", "item": "i1", "available": available}])
        checkpointer.write()

    with writing(store, prefix) as (model, checkpointer, opened):
        model.learn(LOG[:37_000])
        describe(True)
        follower = PersistentModel.load(opened, {})
        for start in range(37_000, 37_100, 20):
            model.learn(LOG[start : start + 20])
            describe(False)
            describe(True)
        assert follower.follow(opened, require_manifest(opened))
        assert fingerprint(Recommender.over(follower)) == fingerprint(model)

        model.learn([{"type": "delete_user", "user": "u1"}, *shop_log(60_000, 9000, 3000, seed=1).to_pylist()])
        checkpointer.write()
        assert follower.manifest.head not in {each.id for each in require_manifest(opened).generations}
        assert follower.follow(opened, require_manifest(opened))
    assert Recommender.over(follower).recommend("u8000") == model.recommend("u8000")
    assert fingerprint(Recommender.over(follower)) == fingerprint(model)


def test_a_write_is_dropped_if_the_lease_changes_hands_after_it_was_checked(redis, prefix, monkeypatch):
    with leased(redis.url, prefix) as holder, contextlib.closing(open_store(redis.url, prefix)) as other:
        await_owner = transactions._await_owner

        def overtaken(*arguments):
            owner = await_owner(*arguments)
            while not other.acquire():
                redis.client.hset(f"{prefix}:lease", "until", 0)
            return owner

        monkeypatch.setattr(transactions, "_await_owner", overtaken)
        with pytest.raises(FencedError):
            holder.write_pieces([("piece", b"late")])
        assert holder.read_piece("piece") is None
