"""What sells in one context."""

import numpy as np
import pytest

from devtools.streams import START_MS
from tests.harness import DAY, click, learned


def sales(market, count, start=START_MS, prefix=""):
    """Each market has its own bestsellers, and devices do not differ."""
    random = np.random.default_rng(count)
    return [
        click(
            f"{market}{number}",
            f"{prefix}{market}-{rank}",
            start + number,
            context={"market": market, "device": "ab"[number % 2]},
        )
        for number, rank in enumerate(random.geometric(0.3, count).tolist())
    ]


def trending(model, n=2, **ask):
    return [item for item, _ in model.recommend(n=n, method="popular", **ask)]


@pytest.fixture(scope="module")
def model():
    return learned(sales("de", 5000) + sales("is", 300))


def test_markets_differ(model):
    assert trending(model) == trending(model, context={"market": "de"}) == ["de-1", "de-2"]
    assert trending(model, context={"market": "is"}) == ["is-1", "is-2"]
    assert trending(model, context={"device": "a", "market": "is", "unknown": 1}) == ["is-1", "is-2"]
    assert trending(model, context={"market": "nowhere"}) == ["de-1", "de-2"]


def test_a_score_is_about_the_count_in_the_context(model):
    count = sum(event["item"] == "is-1" for event in sales("is", 300))
    assert model.recommend(n=1, method="popular", context={"market": "is"})[0].score == pytest.approx(count, rel=0.03)


def test_the_list_is_full_and_takes_filters_and_pages(model):
    context, items = {"market": "is"}, model.status()["items"]
    whole = trending(model, 100, context=context)
    assert len(set(whole)) == items
    assert [item for start in range(0, items, 7) for item in trending(model, 7, context=context, offset=start)] == whole
    assert trending(model, context=context, exclude=["is-1"]) == whole[1:3]


def test_old_sales_fade_and_a_deleted_item_leaves_no_count():
    model = learned(sales("is", 600) + [click("u", "x", START_MS + day * DAY) for day in range(1, 30)])
    model.learn(sales("is", 200, START_MS + 30 * DAY, "new-"))
    assert trending(model, 1, context={"market": "is"}) == ["new-is-1"]
    model.learn([{"type": "delete_item", "item": "new-is-1"}, click("u", "heir")])
    assert trending(model, 1, context={"market": "is"}) == ["new-is-2"]
