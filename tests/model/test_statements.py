"""Of two statements about one thing the newer holds, and an erasure holds, in whatever order they are read."""

import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devtools.streams import START_MS
from recsys_stream import Recommender
from tests.harness import click, history_of, learned

values = st.none() | st.sampled_from(["red", "blue", 3.5, ["de", "fr"], []])
fields = st.none() | st.dictionaries(st.sampled_from(["colour", "size", "markets"]), values)
descriptions = st.fixed_dictionaries(
    {"type": st.just("item")},
    optional={
        "available": st.booleans(),
        "title": st.sampled_from([None, "A", "B"]),
        "features": fields,
        "attributes": fields,
    },
)


def at(second, kind, user=None, **more):
    return {"type": kind, "user": user, "timestamp": START_MS + 1000 * second} | more


@given(st.lists(descriptions | st.just({"type": "delete_item"}), min_size=2, max_size=6), st.randoms())
def test_an_item_is_the_same_whatever_the_order_of_its_events(statements, dice):
    model, found = learned([], max_memory="8MiB"), []
    for item in ("in order", "shuffled"):
        events = [event | {"item": item, "timestamp": START_MS + number} for number, event in enumerate(statements)]
        model.learn(events if item == "in order" else dice.sample(events, len(events)))
        held = model.describe_item(item)
        found.append(held and [held[name] for name in ("available", "title", "features", "attributes")])
    assert found[0] == found[1]


def test_an_old_statement_changes_only_what_no_newer_one_has_said():
    model = learned([at(9, "user", "ann", features={"town": "York", "age": None})])
    model.learn([at(1, "user", "ann", features={"town": "Bath", "age": 30, "tier": "gold"})])
    assert model.inspect("ann")["features"] == {"town": "York", "tier": "gold"}


def test_an_old_link_does_not_take_an_alias_back():
    model = learned([at(9, "link", "bob", alias="tablet"), at(1, "link", "ann", alias="tablet")])
    assert model.inspect("tablet")["user"] == "bob"


def test_only_interactions_are_resends():
    stock = [{"type": "item", "item": "tent", "available": available, "id": "sync"} for available in (True, False)]
    erasure = {"type": "delete_user", "user": "ann", "id": "request"}
    model = learned([*stock, click("ann", "tent"), erasure, click("ann", "stove"), erasure])
    assert (model.describe_item("tent")["available"], model.inspect("ann")) == (False, None)


@pytest.mark.parametrize("named", ["ann", "phone"])
def test_a_deletion_reaches_every_id_in_any_order_with_links(named):
    events = [
        at(1, "click", "phone", item="tent"),
        at(2, "link", "ann", alias="phone"),
        at(3, "link", "ann", alias="laptop"),
        at(4, "user", "ann", features={"postcode": "N1"}),
        at(5, "delete_user", named),
    ]
    for order in itertools.permutations(events):
        model = learned(order, max_memory="8MiB")
        model.learn(events[:4])
        assert model.status()["users"] == 0, order


def test_an_old_deletion_leaves_what_came_after_it():
    before = [
        at(1, "purchase", "ann", item="tent"),
        at(2, "link", "ann", alias="phone"),
        at(3, "user", "ann", features={"a": 1}),
    ]
    after = [
        at(7, "purchase", "ann", item="stove"),
        at(8, "link", "ann", alias="laptop"),
        at(9, "user", "ann", features={"b": 2}),
    ]
    model = learned([*before, *after, at(5, "delete_user", "ann"), *before])
    held = model.inspect("ann")
    assert (history_of(model, "ann"), held["aliases"], held["features"]) == (["stove"], ["laptop"], {"b": "2"})
    assert model.inspect("phone") is None


def test_an_event_whose_clock_ran_ahead_is_erased_with_the_rest():
    now = int(time.time() * 1000)
    events = [click("ann", "tent", now + 600_000), {"type": "delete_user", "user": "ann", "timestamp": now}]
    assert learned([*events, *events]).inspect("ann") is None


@pytest.mark.parametrize("named", ["ann", "bob"])
def test_a_shared_device_does_not_carry_a_deletion_to_its_other_user(named):
    log = [at(1, "link", "ann", alias="tablet"), at(2, "click", "tablet", item="tent")]
    log += [at(3, "link", "bob", alias="tablet"), at(4, "click", "tablet", item="stove")]
    model = learned([*log, at(5, "delete_user", "tablet" if named == "bob" else named), log[0], log[2]])
    assert [history_of(model, user) for user in ("ann", "bob")] == (
        [None, ["stove"]] if named == "ann" else [["tent"], None]
    )


@pytest.mark.parametrize("named", ["ann", "visit0"])
def test_aliases_that_made_room_are_erased_with_their_account(named):
    clicks = [at(number, "click", f"visit{number}", item="tent") for number in range(50)]
    links = [at(number, "link", "ann", alias=f"visit{number}") for number in range(50)]
    model = learned([*clicks, *links, at(60, "delete_user", named), *clicks])
    assert model.status()["users"] == 0


def test_no_deletion_is_forgotten_for_want_of_room(tmp_path):
    model = learned([at(1, "purchase", "bob", item="tent"), at(2, "delete_user", "ann")], max_memory="8MiB")
    model.learn(at(3, "delete_user", f"other{number}") for number in range(300_000))
    model.save(tmp_path)
    model = Recommender.load(tmp_path)
    model.learn([at(1, "click", "ann", item="tent"), *(at(4, "click", "bob", item="stove") for _ in range(40))])
    assert (model.inspect("ann"), len(history_of(model, "bob"))) == (None, 41)
