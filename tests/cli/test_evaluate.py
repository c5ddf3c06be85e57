"""What `evaluate` says of carts, of items bought together and of new products."""

import collections

import numpy as np
import pytest

from devtools.streams import START_MS
from recsys_stream import Recommender, evaluation
from recsys_stream.events.messages import from_dicts
from tests.harness import click, command, command_json, saved_as

THEMES, OLD, NEW = 20, 5, 20


def purchase(user, items, minute):
    return {"type": "purchase", "user": user, "items": items, "timestamp": START_MS + 60_000 * minute}


class KnowsKits(Recommender):
    """Right whenever it is told a part of the basket, so that a miss would be the evaluation's."""

    def bought_together(self, items, n):
        parts = [f"{items[0].partition('-')[0]}-{part}" for part in range(4)]
        return super().recommend(n=n, candidates=parts, exclude=items)

    def recommend(self, user=None, n=20, *, cart=(), **ask):
        return self.bought_together(cart, n) if cart else super().recommend(user, n, **ask)


def evaluated(events, kind=Recommender):
    model = kind()
    return evaluation.evaluate([from_dicts(events, model.engine.codes)], model, 20_000), model


def hit_rates(result, task):
    return {method: figures["hit_rate"] for method, figures in result["tasks"][task].items()}


@pytest.fixture(scope="module")
def kits():
    """A basket is one kit of four parts, whoever buys it."""
    random = np.random.default_rng(0)
    return evaluated(
        [
            purchase(f"u{random.integers(200)}", [f"{kit}-{part}" for part in range(4)], minute)
            for minute, kit in enumerate(random.integers(0, 60, 1200))
        ],
        KnowsKits,
    )[0]


def test_the_rest_of_a_basket_is_found_by_what_looks_at_its_start(kits):
    carts, together = hit_rates(kits, "cart"), hit_rates(kits, "together")
    assert kits["tasks"]["together"]["ranker"]["questions"] == 600 > kits["tasks"]["cart"]["ranker"]["questions"] > 500
    assert min(carts["shared_baskets"], together["shared_baskets"], carts["ranker"], together["ranker"]) > 0.99
    assert max(carts["without_cart"], carts["popular"], together["popular"]) < 0.2
    assert kits["left_out"] == {"new": "no item is described; give a catalogue"}


def test_no_method_sees_the_basket_that_it_is_asked_about():
    result, _ = evaluated([purchase(f"u{n % 7}", [f"a{n}", f"b{n}", f"c{n}"], n) for n in range(200)])
    assert set(hit_rates(result, "cart").values()) == set(hit_rates(result, "together").values()) == {0}


def test_finding_a_bestseller_earns_little():
    result, _ = evaluated([purchase(f"u{n}", ["milk", f"a{n}", f"b{n}"], n) for n in range(1000)])
    # Milk is a third of what is looked for, and popularity always finds it.
    assert hit_rates(result, "cart")["popular"] == pytest.approx(1 / 3, abs=0.04)
    assert 0.04 < hit_rates(result, "together")["popular"] < 0.07
    assert set(result["left_out"]) == {"next", "discovery", "purchase", "new"}


def test_variety_and_popularity_are_those_of_the_lists():
    random = np.random.default_rng(0)
    events = [click(f"u{n % 9}", f"i{int(12 * random.random() ** 2)}", START_MS + 1000 * n) for n in range(400)]
    result, model = evaluated(events)
    # Every list holds all twelve items.
    vectors = model.item_vectors()[1][:, :-1]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    counts = np.array(list(collections.Counter(event["item"] for event in events).values()))
    shares = [(counts[counts < own].sum() + counts[counts == own].sum() / 2) / 400 for own in counts]
    for figures in result["tasks"]["next"].values():
        assert figures["variety"] == pytest.approx(1 - (vectors @ vectors.T)[np.triu_indices(12, 1)].mean(), abs=1e-3)
        assert figures["popularity"] == pytest.approx(np.mean(shares), abs=1e-3)


def test_lists_of_bestsellers_show_as_popular(kits):
    figures = kits["tasks"]["next"]
    assert figures["popular"]["popularity"] > 0.8 > figures["recent"]["popularity"]


def test_new_products_are_asked_about_with_a_catalogue_in_a_file_of_its_own(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"{theme}-{n},Theme{theme} model {n},no,9" for theme in range(THEMES) for n in range(OLD + NEW)]
    products = saved_as(tmp_path / "products.csv", ["code,name,in_stock,cost", *rows])
    # Each user keeps to one theme. Half of the products that have not sold then do, once each.
    bought = [(user, random.integers(OLD)) for user in random.integers(0, 100, 1500)]
    bought += [(theme, n) for n in range(OLD, OLD + NEW // 2) for theme in range(THEMES)]
    events = [purchase(f"u{user}", [f"{user % THEMES}-{n}"], minute) for minute, (user, n) in enumerate(bought)]
    files = [saved_as(tmp_path / "late.jsonl", events[900:]), saved_as(tmp_path / "early.jsonl", events[:900])]
    ask = ["evaluate", *files, "--catalogue", products, "--catalogue-columns", "item=code,ignore=cost"]

    result = command_json(*ask, "--html", tmp_path / "report.html")
    rates = hit_rates(result, "new")
    assert result["tasks"]["new"]["ranker"]["questions"] == THEMES * NEW // 2
    assert rates["words"] > 0.95
    assert rates["chance"] == pytest.approx(20 / 200, abs=0.05)
    assert set(result["left_out"]) == {"cart", "together"}
    for report in (command(*ask).stdout, (tmp_path / "report.html").read_text()):
        for text in ("New products, 200 questions", "word overlap", "variety", "Carts: left out, since"):
            assert text in report


def test_too_few_new_products_are_no_test():
    described = [{"type": "item", "item": f"i{n}", "title": f"Product {n}"} for n in range(30)]
    result, _ = evaluated([*described, *(purchase("u1", [f"i{n}"], n) for n in range(30))])
    assert "never 40 described items" in result["left_out"]["new"]
