"""Every kind of event at random, at the memory cap, with the mix changing so that tables are compacted."""

import collections
import random
import tempfile

import numpy as np

from devtools.streams import START_MS
from recsys_stream import Recommender
from recsys_stream.model.storage import compaction
from recsys_stream.model.storage.memory import field_at
from recsys_stream.persistence import PersistentModel
from recsys_stream.store.open import leased
from tests.harness import DAY, checkpointer_of, fingerprint

SETTINGS = {"max_memory": "8MiB", "visitor_idle": "2d", "user_idle": "9d", "item_idle": "9d"}
BATCH = 5000


class Shop:
    def __init__(self):
        self.dice = random.Random(0)

    def name(self, kind, many):
        number = int(many * self.dice.random() ** 3)
        return f"{kind}{number}" + "." * (number % 5 * 50)

    def event(self, number):
        dice, name = self.dice, self.name
        users, items, rare_share = [(20_000, 5000, 0.3), (10**6, 50, 0.02), (300, 10**5, 0.6)][number // 15_000 % 3]
        user, item = name("u", users), name("i", items)
        facts = {
            f"f{dice.randrange(6)}": dice.choice([None, dice.random(), name("v", 3000), [1, 2, 3]]) for _ in range(3)
        }
        kind = dice.choice(["click", "purchase", "dislike", "rating"])
        interaction = {"type": kind, "user": user, "item": item, "value": 4}
        described = {"type": "item", "item": item, "title": name("t", 9000), "features": facts}
        rare = [
            described | {"available": dice.random() < 0.9},
            described | dice.choice([{}, {}, {"title": None, "features": None}]),
            {"type": "user", "user": user, "features": facts},
            {"type": "link", "user": user, "alias": name("u", users)},
            {"type": "delete_user", "user": user},
            {"type": "delete_item", "item": name("i", 10 * items)},
            interaction | {"context": {"page": name("p", 9000)}, "id": dice.randrange(100)},
        ]
        time = START_MS + number * 20_000 - dice.choice([0] * 20 + [DAY])
        return (dice.choice(rare) if dice.random() < rare_share else interaction) | {"timestamp": time}


def assert_sound(state):
    """Each live row of a pool is pointed to as often as it should be, and no other is."""
    pools = [name for name in compaction.REFERRERS if name in state.caps]
    live = {pool: np.flatnonzero(~compaction.free_rows(state, pool))[1:] for pool in pools}

    def pointed_to(referrer):
        values = field_at(state.rows(referrer.array), referrer.field)[live[referrer.array]].ravel() * referrer.sign
        return values[values > 0].tolist()

    for pool in pools:
        assert len(live[pool]) == state.memory.part(pool).extent.live, pool
        referrers = compaction.REFERRERS[pool]
        if pool.endswith("tokens.rows"):
            holders = dict(zip(live[pool].tolist(), state.rows(pool)["holders"][live[pool]].tolist(), strict=True))
            assert collections.Counter(pointed_to(referrers[0])) == holders, pool
        elif pool.endswith("descriptions"):
            owners = state.rows(referrers[0].array)["description"][state.rows(pool)["owner"][live[pool]]]
            assert owners.tolist() == live[pool].tolist() == sorted(pointed_to(referrers[0])), pool
            assert set(pointed_to(referrers[1])) <= set(owners.tolist()), pool
        elif not pool.endswith(".rows"):
            assert sorted(row for each in referrers for row in pointed_to(each)) == live[pool].tolist(), pool


def churn(objective, count):
    """A leader that is loaded anew now and then, and its standby, stay equal to a model that is left alone."""
    shop, undisturbed = Shop(), Recommender(objective=objective, **SETTINGS)
    with tempfile.TemporaryDirectory() as folder, leased(folder) as store:
        leader = PersistentModel.new(SETTINGS | {"objective": objective})
        checkpointer_of(leader, store).write()
        standby = PersistentModel.load(store, {})
        for turn, start in enumerate(range(0, count, BATCH)):
            events = [shop.event(number) for number in range(start, start + BATCH)]
            undisturbed.learn(events)
            for part in range(0, BATCH, 1000):
                Recommender.over(leader).learn(events[part : part + 1000])
                checkpointer_of(leader, store).write()
                assert shop.dice.random() < 0.3 or standby.follow(store, leader.manifest)
            assert standby.manifest.head == leader.manifest.head or standby.follow(store, leader.manifest)
            if turn % 2:
                leader = PersistentModel.load(store, {})
            copies, user = [Recommender.over(each) for each in (leader, standby)], shop.name("u", 100)
            assert [fingerprint(each) for each in copies] == [fingerprint(undisturbed)] * 2
            for ask in ({}, {"exclude_seen": True, "where": {"f1": {"not": 1}}}):
                assert [each.recommend(user, 10, **ask) for each in copies] == [
                    undisturbed.recommend(user, 10, **ask)
                ] * 2
            assert len(undisturbed.recommend(user, 10)) == 10
            assert_sound(undisturbed.engine.state)
    assert undisturbed.engine.state.truncations > 10
    assert np.isfinite(undisturbed.item_vectors()[1]).all()
    assert_nothing_is_left_over(undisturbed)


def assert_nothing_is_left_over(model):
    users = model.engine.users
    everyone = [
        {"type": "delete_user", "user": user.decode()} for user in users.spell(users.live(np.arange(users.extent())))
    ]
    model.learn(everyone + [{"type": "delete_item", "item": item} for item in model.item_vectors()[0]])
    arrays = model.engine.state.arrays()
    assert not {name for name in arrays if name.endswith(".extent") and arrays[name]["live"] and "contexts" not in name}
