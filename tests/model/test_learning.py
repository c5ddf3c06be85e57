"""Learning, through `Recommender`."""

import collections
import itertools
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devtools.streams import GROUP_ITEMS, START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.errors import SettingsError
from tests.harness import DAY, click, fingerprint, items_of, learned

LOG = shop_log(30_000, 1500, 400)


def event(kind, user, item, timestamp=None, **fields):
    return click(user, item, timestamp, **fields) | {"type": kind}


def hit_rate(model, log, n=20, **ask):
    pairs = zip(log["user"].to_pylist(), log["item"].to_pylist(), strict=True)
    return np.mean([item in items_of(model.recommend(user, n, **ask)) for user, item in pairs])


@pytest.mark.parametrize(
    ("objective", "method"),
    [("softmax", "ranker"), ("softmax", "factors"), ("logistic", "factors"), ("squared", "factors")],
)
def test_every_objective_beats_popularity(objective, method):
    model = Recommender(objective=objective)
    model.learn(LOG[:29_000], passes=1 if objective == "softmax" else 5)
    assert hit_rate(model, LOG[29_000:], method=method) > 1.8 * hit_rate(model, LOG[29_000:], method="popular")


@settings(max_examples=8)
@given(st.lists(st.integers(0, 4000), max_size=6))
def test_batch_sizes_and_questions_change_nothing(cuts):
    model = Recommender()
    for start, end in itertools.pairwise([0, *sorted(cuts), 4000]):
        model.learn(LOG[start:end])
        model.recommend("u1", recent=["i1"], exclude_seen=True, at=START_MS + 400 * DAY)
        model.similar_items("i1")
    assert fingerprint(model) == fingerprint(learned(LOG[:4000]))


def test_the_seed_decides_the_model():
    assert fingerprint(learned(LOG[:500], seed=1)) == fingerprint(learned(LOG[:500], seed=1))
    assert not np.array_equal(learned(LOG[:500], seed=1).item_vectors()[1], learned(LOG[:500]).item_vectors()[1])


def test_further_passes_train_and_count_nothing_twice():
    once, thrice = learned(LOG[:5000]), Recommender()
    thrice.learn(LOG[:5000], passes=3)
    assert thrice.status() == once.status()
    assert thrice.recommend(method="popular") == once.recommend(method="popular")
    assert thrice.inspect("u1")["history"] == once.inspect("u1")["history"]
    assert hit_rate(thrice, LOG[4000:5000], method="factors") > hit_rate(once, LOG[4000:5000], method="factors")


def test_a_purchase_after_a_click_of_the_same_item_trains_and_more_than_a_click():
    def movement(*kinds):
        model = learned(LOG[:3000])
        model.learn([click("buyer", "i1"), click("buyer", "i300")])
        before = model.item_vectors()[1][:, :-1]
        model.learn([event(kind, "buyer", "i300") for kind in kinds])
        return np.linalg.norm(model.item_vectors()[1][:, :-1] - before)

    assert 0 < movement("click") < movement("cart") < movement("purchase")


def test_further_types_are_added_under_weights():
    model = learned([event("wish", "a", "x"), event("glance", "a", "y")], weights={"wish": 2, "glance": 0})
    assert model.status()["events_learned"] == 2
    assert items_of(model.recommend(method="popular")) == ["x", "y"]
    assert items_of(model.recommend("a", exclude_seen={"wish": True})) == ["y"]


@pytest.mark.parametrize("method", ["ranker", "factors"])
@pytest.mark.parametrize("verdict", [{"type": "dislike"}, {"type": "rating", "value": 1}])
def test_a_dislike_or_a_low_rating_pushes_an_item_away_until_it_is_bought(method, verdict):
    model = learned(LOG)
    best = model.recommend("u1", 1, method=method)[0].item
    model.learn([click("u1", best) | verdict])
    assert best not in items_of(model.recommend("u1", 50, method=method))
    assert len(model.recommend("u1", 1000, method=method)) == model.status()["items"]
    model.learn([event("purchase", "u1", best)])
    assert best in items_of(model.recommend("u1", 20, method=method))


@pytest.mark.parametrize(("scale", "high", "middle"), [(5, 4, 3), (10, 8, 5), (100, 85, 50)])
def test_only_a_high_rating_counts_as_interest(scale, high, middle):
    others = [
        event("rating", f"other{number}", "filler", value=scale * (0.6 + 0.1 * (number % 4))) for number in range(20)
    ]
    model = learned([*others, event("rating", "fan", "x", value=high), event("rating", "shrug", "x", value=middle)])
    assert model.user_vector("fan")[:-1].any()
    assert not model.user_vector("shrug")[:-1].any()


def test_replay_remembers_a_season_that_went_away():
    summer = shop_log(60_000, 20_000, 2000, days=90, label="summer-")
    winter = shop_log(200_000, 40_000, 4000, days=270, seed=1, start=START_MS + 90 * DAY, label="winter-")
    by_group = collections.defaultdict(list)  # the clicks of next summer's visitors, who are never learned
    for item in shop_log(1200, 20_000, 2000, seed=2, label="summer-")["item"].to_pylist():
        by_group[int(item.removeprefix("summer-i")) // GROUP_ITEMS].append(item)
    visits = [(items[end - 2 : end], items[end]) for items in by_group.values() for end in range(2, len(items))]

    def hit_rate(model, method):
        return np.mean([then in items_of(model.recommend(recent=recent, method=method)) for recent, then in visits])

    gains = []
    for seed in range(3):
        model, forgetful = learned(summer, seed=seed), learned(summer, seed=seed, replay=0)
        early = {method: hit_rate(model, method) for method in ("ranker", "factors")}
        model.learn(winter)
        forgetful.learn(winter)
        for method, before in early.items():
            assert hit_rate(model, method) >= 0.97 * before > 0.9
        gains.append(hit_rate(model, "factors") - hit_rate(forgetful, "factors"))
    # Groups this clean are found by the ranker's neighbours with or without replay.
    assert min(gains) >= 0 < np.mean(gains)


def test_a_resent_event_is_learned_once_and_lines_of_an_order_may_share_its_id():
    order = {"type": "purchase", "user": "a", "items": ["x", "y"], "id": 512}
    model = learned([order, event("purchase", "a", "z", id="512"), event("cart", "a", "x", id=512)])
    before = fingerprint(model, but=["counts"])
    model.learn([order, event("purchase", "a", "y", id="512")])
    assert (model.status()["events_learned"], model.status()["events_ignored"]) == (4, 3)
    assert fingerprint(model, but=["counts"]) == before


def test_a_bot_takes_over_nothing():
    model, last = learned(LOG), LOG["timestamp"][-1].as_py()
    before = hit_rate(model, LOG[-500:])
    clicks = 1_000_000
    spam = pa.array([f"spam{number}" for number in range(3)]).take(np.arange(clicks) // 1000 % 3)
    model.learn(
        pa.table(
            {
                "timestamp": last + np.arange(clicks),
                "user": pa.repeat("bot", clicks),
                "item": spam,
                "type": pa.repeat("click", clicks),
            }
        )
    )
    assert model.status()["events_learned"] == len(LOG) + clicks
    assert not any(item.startswith("spam") for item in items_of(model.recommend(n=20)))
    assert hit_rate(model, LOG[-500:]) > 0.97 * before


def test_a_backfill_and_a_date_in_1970_are_not_taken_for_news():
    model = learned(LOG)
    users, latest, trending = (
        model.status()["users"],
        model.inspect("u1")["history"][:20],
        items_of(model.recommend(n=5, method="popular")),
    )
    model.learn(
        [click("u1", "ancient", 0)]
        + [click(f"u{number % 40}", f"old{number % 7}", START_MS - 900 * DAY + number) for number in range(4000)]
    )
    assert model.status()["users"] == users
    assert model.inspect("u1")["history"][:20] == latest
    assert items_of(model.recommend(n=5, method="popular")) == trending
    assert not any(item.startswith("old") for item in items_of(model.recommend("u1", 5)))
    assert np.isfinite(model.item_vectors()[1]).all()


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        ({"factor": 8}, "try factors"),
        ({"factors": -1}, "factors"),
        ({"replay": float("nan")}, "replay"),
        ({"objective": "bpr"}, "objective"),
        ({"weights": {"click": -1}}, "weight of click"),
        ({"weights": {"link": 1}}, "not an interaction"),
        ({"user_idle": "a year"}, '"90d"'),
        ({"max_memory": "1kB"}, "at least"),
        ({"negatives": 5}, "not to softmax"),
    ],
)
def test_a_wrong_setting_is_named(wrong, advice):
    with pytest.raises(SettingsError, match=advice):
        Recommender(**wrong)


def test_readers_and_publishers_do_not_import_numba():
    script = "import sys; from recsys_stream import AsyncReader, Publisher, Reader; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_weekly_rebuys_count_as_trending_and_a_burst_does_not():
    weekly = [click("regular", "milk", START_MS + week * 7 * DAY) for week in range(12)]
    end = weekly[-1]["timestamp"]
    burst = [click("fan", "poster", end + second * 1000) for second in range(50)]
    assert items_of(learned([*weekly, *burst]).recommend(n=2, method="popular")) == ["milk", "poster"]
