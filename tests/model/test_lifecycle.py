"""Ids come, are linked, retire and are deleted, and their rows are reused."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from tests.harness import DAY, click, items_of, learned

SMALL = {"max_memory": "8MiB"}
names = st.sampled_from(["a", "é" * 7, "a" * 14, "a" * 15, "b" * 42, "b" * 43, "c" * 256, "x\0y"]) | st.text(
    min_size=1, max_size=60
)


def days(first, last, user="regular", item="staple"):
    return [click(user, item, START_MS + day * DAY) for day in range(first, last)]


def history(model, user):
    return [event["item"] for event in reversed(model.inspect(user)["history"])]


def link(user, alias, timestamp=None):
    return {"type": "link", "user": user, "alias": alias, "timestamp": timestamp}


def holds_bytes(model, text):
    return any(text.encode() in rows.tobytes() for rows in model.engine.state.arrays().values())


@given(st.lists(st.tuples(st.booleans(), names), max_size=60))
def test_the_id_table_agrees_with_a_set(steps):
    model, expected = Recommender(**SMALL), set()
    for is_added, name in steps:
        model.learn([{"type": "item" if is_added else "delete_item", "item": name}])
        expected = expected | {name} if is_added else expected - {name}
    assert sorted(model.item_vectors()[0]) == sorted(expected)
    assert all((model.describe_item(name) is not None) == (name in expected) for _, name in steps)


def test_visitors_buyers_and_items_retire_each_after_their_own_time():
    first = [click("visitor", "fad", START_MS), click("buyer", "fad", START_MS) | {"type": "purchase"}]
    model = learned([*first, *days(0, 29)], user_idle="100d", item_idle="60d")

    def known():
        return [
            model.user_vector("visitor") is not None,
            model.describe_item("fad") is not None,
            model.user_vector("buyer") is not None,
        ]

    assert known() == [True, True, True]
    for start, end, expected in [(29, 34, [False, True, True]), (34, 65, [False, False, True]), (65, 105, [False] * 3)]:
        model.learn(days(start, end))
        assert known() == expected
    assert (model.status()["users"], model.status()["items"]) == (1, 1)


@pytest.mark.parametrize(("dated", "kept"), [(None, True), (START_MS + 30 * DAY, True), (START_MS, False)])
def test_tables_outlast_the_history_that_came_before_them(dated, kept):
    tables = [
        {"type": "item", "item": "new", "features": {"brand": "a"}, "timestamp": dated},
        {"type": "user", "user": "member", "features": {"tier": "gold"}, "timestamp": dated},
    ]
    model = learned([*tables, *days(0, 30)], user_idle="10d", item_idle="10d")
    assert (model.describe_item("new") is not None, model.knows("member")) == (True, kept)


def test_years_between_a_history_file_and_live_events_retire_nobody():
    model = learned([click("old", "x", START_MS - 3000 * DAY), *days(0, 3)])
    assert history(model, "old") == ["x"]


def test_at_the_cap_the_longest_idle_go_first_and_memory_stays_level():
    model, sizes, bought = Recommender(**SMALL), [], set()
    for turn in range(8):
        for part in range(5):
            model.learn([click("loyal", "staple")])
            model.learn(log := shop_log(1500, 10**6, 2000, days=0.01, seed=part, label=f"{turn}.{part}-"))
            bought |= {event["item"] for event in log.to_pylist() if event["type"] == "purchase"}
        sizes.append(model.status()["memory_used"])
        assert sum(rows.nbytes for rows in model.engine.state.arrays().values()) < 8 << 20
    assert sizes[-1] < min(1.01 * sizes[-3], 8 << 20)
    assert history(model, "loyal") == ["staple"] * 40
    assert bought <= set(model.item_vectors()[0])
    turns = {item[0] for item in set(model.item_vectors()[0]) - bought}
    assert "7" in turns
    assert turns.isdisjoint("012")


def test_a_reused_row_inherits_nothing():
    model = learned(
        [click("a", "gone"), click("a", "kept"), {"type": "item", "item": "gone", "features": {"colour": "red"}}]
    )
    rows = model.engine.items.extent()
    model.learn([{"type": "delete_item", "item": "gone"}, click("b", "new")])
    assert model.engine.items.extent() == rows
    assert history(model, "a") == ["kept"]
    assert model.describe_item("new")["features"] == {}
    assert items_of(model.recommend("a", exclude_seen=True)) == ["new"]


def test_a_long_history_keeps_its_newest_events():
    model = learned([click("a", number) for number in range(5000)])
    assert history(model, "a")[-2000:] == [str(number) for number in range(3000, 5000)]
    assert len(history(model, "a")) <= 2200


def test_a_deleted_user_leaves_no_trace_and_late_events_do_not_bring_them_back():
    user, alias = "erase-me-" + "x" * 40, "their-cookie"
    facts = {"type": "user", "user": user, "features": {"town": "Elmira"}}
    model = learned([*days(0, 3, alias), link(user, alias), facts, *days(3, 30, user), *days(30, 31, "bystander")])
    assert model.inspect(alias)["replay_examples"] > 0
    assert all(holds_bytes(model, text) for text in ("erase-me", alias, "Elmira"))

    model.learn([{"type": "delete_user", "user": user, "timestamp": START_MS + 31 * DAY}])
    model.learn([*days(5, 6, user), *days(5, 6, alias), link(user, "other", START_MS), facts | {"timestamp": START_MS}])
    assert model.inspect(user) is model.inspect(alias) is None
    assert not any(holds_bytes(model, text) for text in ("erase-me", "x" * 14, alias, "Elmira"))
    assert (
        np.count_nonzero(model.engine.state.rows("reservoir")["user"]) == model.inspect("bystander")["replay_examples"]
    )

    model.learn([*days(32, 33, user, "fresh"), *days(6, 7, user)])
    assert history(model, user) == ["fresh"]


def test_only_an_item_event_brings_back_a_deleted_or_unavailable_item():
    out, gone = {"type": "item", "item": "out", "available": False}, {"type": "delete_item", "item": "gone"}
    model = learned([click("a", "out", START_MS), click("a", "gone", START_MS), out, gone], item_idle="5d")
    assert model.similar_items("out") == []
    assert "out" in model.item_vectors()[0]
    model.learn(days(0, 10))
    assert "out" not in model.item_vectors()[0]

    model.learn([click("a", "out"), click("a", "gone"), {"type": "item", "item": "out", "title": "Still out"}])
    assert items_of(model.recommend("a")) == ["staple"]
    model.learn([out | {"available": True}, {"type": "item", "item": "gone"}])
    assert sorted(items_of(model.recommend("a"))) == ["gone", "out", "staple"]


def test_a_link_merges_a_visitors_history_and_either_id_then_answers_alike():
    model = learned([*days(0, 1, "ann", "first"), *days(1, 2, "cookie", "second"), *days(2, 3, "ann", "third")])
    model.learn([link("ann", "cookie"), *days(3, 4, "cookie", "fourth")])
    assert history(model, "ann") == ["first", "second", "third", "fourth"]
    assert model.inspect("cookie") == model.inspect("ann")
    assert model.recommend("cookie") == model.recommend("ann")


def test_a_link_never_merges_two_accounts():
    model = learned(
        [click("cookie", "x"), link("ann", "cookie"), link("bob", "cookie"), click("cookie", "y"), link("bob", "ann")]
    )
    assert (history(model, "ann"), model.inspect("ann")["aliases"]) == (["x"], [])
    assert (history(model, "bob"), model.inspect("bob")["aliases"]) == (["y"], ["cookie"])


def test_an_account_keeps_its_newest_aliases():
    model = learned([link("ann", f"cookie{number}") for number in range(50)])
    assert sorted(model.inspect("ann")["aliases"]) == [f"cookie{number}" for number in range(18, 50)]


@pytest.mark.scales
@pytest.mark.timeout(0)  # it compiles every objective anew, with bounds checks
def test_no_mix_of_events_reaches_out_of_bounds_or_leaks_a_row_through_a_load_and_a_standby(long, tmp_path):
    objectives, count = ("softmax", "logistic", "squared", "ratings"), 2_000_000 if long else 60_000
    script = f"from tests.model.churn import churn\nfor objective in {objectives}: churn(objective, {count})"
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=checked, check=True)


def test_no_answer_holds_a_wrong_deleted_or_unavailable_id_while_another_thread_learns():
    model, gone, done = Recommender(**SMALL), set(), threading.Event()

    def learn():
        for turn in range(60):
            log = shop_log(4000, 2000, 600, days=0.1, seed=turn, start=START_MS + turn * DAY, label=f"{turn}-")
            items = sorted(set(log["item"].to_pylist()))
            model.learn(
                [
                    {"type": "item", "item": item, "title": item, "attributes": {"odd": int(item[-1]) % 2}}
                    for item in items
                ]
            )
            model.learn(log)
            model.learn([{"type": "delete_item", "item": item} for item in items[::4]])
            model.learn([{"type": "item", "item": item, "available": False} for item in items[1::4]])
            gone.update(items[::4], items[1::4])
        done.set()

    learner, answers = threading.Thread(target=learn), 0
    learner.start()
    while learner.is_alive():
        gone_before = gone.copy()
        turn = max((int(item.partition("-")[0]) for item in gone_before), default=0)
        for found in (
            model.recommend(f"{turn}-u1", where={"odd": 1}),
            model.similar_items(f"{turn}-i3", where={"odd": 1}),
        ):
            assert all(int(item[-1]) % 2 and item not in gone_before for item in items_of(found))
            answers += bool(found)
    assert done.is_set()
    assert answers > 20
