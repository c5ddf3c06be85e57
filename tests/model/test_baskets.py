"""Bought together, carts, and the baskets that they are counted from."""

import collections

import numpy as np
import pytest

from devtools.streams import START_MS
from recsys_stream import Recommender
from tests.harness import click, fingerprint, learned

KITS, PARTS, MINUTE = 60, 4, 60_000


def kit(number):
    return [f"kit{number}-{part}" for part in range(PARTS)]


def order(user, items, time):
    return {"type": "purchase", "user": user, "items": items, "timestamp": time}


def orders(count=4000, seed=0):
    """Each is one kit, whoever buys it, and most have milk too."""
    random = np.random.default_rng(seed)
    return [
        order(
            f"u{random.integers(300)}",
            kit(random.integers(KITS)) + ["milk"] * (random.random() < 0.7),
            START_MS + number * MINUTE,
        )
        for number in range(count)
    ]


def ids(found):
    return [item for item, *_ in found]


def stored_baskets(model):
    lines, names = model.engine.state.rows("basket_lines")[1:], model.engine.items
    baskets = collections.defaultdict(list)
    for basket, item in zip(lines["basket"].tolist(), names.texts(lines["item"].astype(np.intp)), strict=True):
        baskets[basket].append(item)
    return [items for basket, items in baskets.items() if basket]


@pytest.fixture(scope="module")
def model():
    return learned(orders())


def test_what_goes_together_comes_before_what_is_in_every_basket(model):
    for number in range(KITS):
        given, *rest = kit(number)
        assert sorted(ids(model.bought_together([given], 3))) == rest


@pytest.mark.parametrize("user", [None, "u1", "u2"])
def test_a_cart_is_completed(model, user):
    assert model.engine.model.cart_ranker.examples > 30
    for number in range(KITS):
        assert set(kit(number)[2:]) < set(ids(model.recommend(user, 3, cart=kit(number)[:2])))


def test_a_young_shop_completes_a_cart_too():
    model = learned([order(f"u{number}", kit(number % 5), START_MS + number * MINUTE) for number in range(15)])
    assert sorted(ids(model.recommend("u1", 3, cart=["kit3-0"]))) == kit(3)[1:]
    assert sorted(ids(model.bought_together("kit3-0", 3))) == kit(3)[1:]


def test_a_reason_names_the_carts_item(model):
    reasons = {each.item: each[2:] for each in model.explain("u1", 8, cart=["kit1-0", "kit2-0"])}
    assert reasons["kit1-3"] == ("goes_with", "kit1-0")
    assert reasons["kit2-3"] == ("goes_with", "kit2-0")


def test_without_baskets_it_goes_by_visits():
    clicks = [
        click(f"v{number}", item, START_MS + number * MINUTE + second * 1000)
        for number, event in enumerate(orders(2000))
        for second, item in enumerate(event["items"])
    ]
    model = learned(clicks)
    assert not stored_baskets(model)
    assert all(sorted(ids(model.bought_together(kit(number)[0], 3))) == kit(number)[1:] for number in range(KITS))


def test_together_takes_filters_and_pages_and_is_not_personal(model):
    whole = model.bought_together(["kit5-0"], 80)
    assert model.bought_together(["kit5-0", "unknown", "kit5-0"], 80, user="u1") == whole
    assert [each for start in range(0, 80, 20) for each in model.bought_together(["kit5-0"], offset=start)] == whole
    had = {event["item"] for event in model.inspect("u1")["history"]}
    assert not had & set(ids(model.bought_together(["kit5-0"], 80, user="u1", exclude_seen=True)))
    assert set(ids(model.bought_together(["kit5-0"], 5, user="u1", only_seen=True))) < had
    assert model.bought_together(["unknown"], user="u1") == model.bought_together([]) == []


def test_interleaved_lines_make_the_same_baskets():
    lines = [(user, item) for part in range(PARTS) for user, item in (("a", kit(1)[part]), ("b", kit(2)[part]))]
    lines += [("a", "kit1-0"), ("a", "kit2-3"), ("b", "milk")]
    model = learned([order(user, [item], START_MS) for user, item in lines] + [order("a", ["tea"], START_MS + 1)])
    assert stored_baskets(model) == [[*kit(1), "kit2-3"], [*kit(2), "milk"]]


def test_an_erased_users_baskets_go_also_after_a_link():
    model = learned(
        [
            order("guest", ["a", "b"], START_MS),
            order("other", ["a", "c"], START_MS + MINUTE),
            order("account", ["a", "d"], START_MS + 2 * MINUTE),
            {"type": "link", "user": "account", "alias": "guest"},
            {"type": "delete_user", "user": "account"},
        ]
    )
    assert stored_baskets(model) == [["a", "c"]]
    assert np.count_nonzero(model.engine.state.rows("basket_lines")["item"]) == 2
    assert ids(model.bought_together("a", 1)) == ["c"]
    assert model.explain(cart=["a"])[0][2:] == ("goes_with", "a")


def test_a_deleted_items_row_inherits_no_baskets():
    model = learned(
        [*orders(1500), {"type": "delete_item", "item": "kit1-1"}, click("v", "heir", START_MS + 1500 * MINUTE)]
    )
    assert "heir" not in ids(model.bought_together("kit1-0", 4))


def test_a_model_that_is_loaded_anew_learns_the_same(tmp_path):
    events, model = orders(1200), Recommender()
    for start in range(0, len(events), 60):
        model.learn(events[start : start + 60])
        model.save(tmp_path)
        model = Recommender.load(tmp_path)
    assert fingerprint(model) == fingerprint(learned(events))


def test_a_full_ring_follows_the_newest_baskets_whatever_the_batches():
    old = orders(6000)
    new = [
        order(f"u{number % 300}", [f"kit{number % KITS}-0", f"new{number % KITS}"], START_MS + (6000 + number) * MINUTE)
        for number in range(9000)
    ]
    whole, pieces = learned(old + new, max_memory="8MiB"), Recommender(max_memory="8MiB")
    lines = whole.engine.model.basket_lines
    assert lines.extent.used == lines.capacity < 2 * len(new)
    assert all(ids(whole.bought_together(f"kit{number}-0", 1)) == [f"new{number}"] for number in range(KITS))
    for start in range(0, len(old + new), 777):
        pieces.learn((old + new)[start : start + 777])
        pieces.bought_together("kit1-0")
    assert fingerprint(pieces) == fingerprint(whole)
