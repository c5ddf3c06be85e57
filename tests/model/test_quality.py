"""The ranker's training and replay each earn their place, on generated logs of the kind that they are there for."""

import numpy as np
import pyarrow as pa
import pytest

from devtools.streams import GROUP_ITEMS, START_MS
from recsys_daemon.cli import journey
from tests.harness import DAY, items_of, learned

SEEDS = range(3)
GROUPS, YEAR_ROUND_ITEMS, VISIT_CLICKS = 100, 5, 4


def grocery_baskets(random, households=300, days=240, products=1000, staples=25):
    """A household shops every few days, for the staples that have run out and one product on impulse."""
    popularity = 1 / np.arange(10, products + 10)
    popularity /= popularity.sum()
    baskets = []
    for household in range(households):
        own = random.choice(products, staples, replace=False, p=popularity)
        lasts = random.uniform(7, 42, staples)
        runs_out, day = lasts * random.random(staples), random.uniform(0, 4)
        while day < days:
            is_out = runs_out <= day
            runs_out[is_out] = day + lasts[is_out] * random.uniform(0.8, 1.2, is_out.sum())
            items = [f"i{product}" for product in (*own[is_out], random.choice(products, p=popularity))]
            time = START_MS + int(day * DAY)
            baskets.append({"type": "purchase", "user": f"u{household}", "items": items, "timestamp": time})
            day += random.uniform(2, 6)
    return sorted(baskets, key=lambda basket: basket["timestamp"])


def basket_hit_rate(model, baskets):
    hits = []
    for basket in baskets:
        top = items_of(model.recommend(basket["user"], 10, at=basket["timestamp"]))
        hits += [item in top for item in basket["items"]]
    return np.mean(hits)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_trained_ranker_beats_its_prior_where_staples_run_out(seed):
    """The prior knows what a household buys, but not when it is due."""
    baskets, today = grocery_baskets(np.random.default_rng(seed)), START_MS + 230 * DAY
    model = learned([basket for basket in baskets if basket["timestamp"] < today], seed=seed)
    next_baskets = {basket["user"]: basket for basket in reversed(baskets) if basket["timestamp"] >= today}.values()

    trained = basket_hit_rate(model, next_baskets)
    network = model.engine.model.ranker.averaged
    network.matrix[:] = network.linear[:] = 0
    prior = basket_hit_rate(model, next_baskets)
    assert trained > 1.5 * prior > 0.5


def season_groups(random, season):
    """Items that go together, a group in each row. A quarter sell all year, in other company each season."""
    year_round = random.permutation([f"always-{number}" for number in range(GROUPS * YEAR_ROUND_ITEMS)])
    seasonal = np.array([f"{season}-{number}" for number in range(GROUPS * (GROUP_ITEMS - YEAR_ROUND_ITEMS))])
    return random.permuted(np.hstack([year_round.reshape(GROUPS, -1), seasonal.reshape(GROUPS, -1)]), axis=1)


def visits(random, groups, count):
    """A visitor's clicks in each row, with the skew of `shop_log`: mostly in one group, and some anywhere."""
    shape = (count, VISIT_CLICKS)
    group = (GROUPS * random.random((count, 1)) ** 2).astype(int)
    in_group = groups[group, (GROUP_ITEMS * random.random(shape) ** 1.5).astype(int)]
    return np.where(random.random(shape) < 0.85, in_group, random.choice(groups.ravel(), shape))


def click_log(visits, days):
    clicks = np.arange(visits.size)
    times = START_MS + clicks * days * DAY // visits.size
    return pa.table(
        {"timestamp": times, "user": clicks // VISIT_CLICKS, "item": visits.ravel(), "type": ["click"] * visits.size}
    )


def visit_hit_rate(model, visits, method):
    return np.mean(
        [third in items_of(model.recommend(recent=recent, method=method)) for *recent, third in visits[:, :3].tolist()]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_replay_keeps_a_season_whose_items_partly_sell_on_in_the_next(seed):
    """Winter pulls the year-round items away from their summer company, which no new event speaks for."""
    random = np.random.default_rng(seed)
    summer, winter = season_groups(random, "summer"), season_groups(random, "winter")
    year = click_log(np.vstack([visits(random, summer, 15_000), visits(random, winter, 45_000)]), days=360)
    model, forgetful = learned(year, seed=seed), learned(year, seed=seed, replay=0)

    def gain(asked, method):
        return visit_hit_rate(model, asked, method) - visit_hit_rate(forgetful, asked, method)

    next_summer, this_winter = visits(random, summer, 4000), visits(random, winter, 4000)
    assert gain(next_summer, "factors") > 0.04
    assert gain(next_summer, "ranker") > 0.02
    assert gain(this_winter, "ranker") > -0.02


def test_features_of_regulars_do_not_draw_every_item_one_way():
    model = learned(journey.households())
    model.learn(journey.purchases()[:500_000])
    vectors = model.item_vectors()[1]
    assert np.linalg.norm(vectors[np.argsort(vectors[:, -1])[-1000:], :-1].mean(axis=0)) < 0.5
