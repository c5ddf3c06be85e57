"""One budget: all that fits is kept, and at the cap what matters least goes first."""

import logging

import numpy as np
import pyarrow as pa
import pytest

from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.errors import SettingsError
from recsys_stream.model.records import Variant
from recsys_stream.model.storage import capacity, compaction
from recsys_stream.model.storage.table import Pool
from tests.harness import DAY, catalogue, click, fingerprint, items_of, learned
from tests.model.churn import assert_sound

CAP = 16 << 20


def products(count, first=0):
    return [
        {
            "type": "item",
            "item": f"p{number}",
            "title": f"Product {number}",
            "features": {
                "kind": f"k{number % 30}",
                "ean": 4000000000000 + number,
                "url": f"https://shop.test/{number}",
            },
            "attributes": {"image": f"https://shop.test/images/{number}.jpg", "adult": number % 2 == 0},
        }
        for number in range(first, first + count)
    ]


def members(count):
    return [
        {"type": "user", "user": f"c{number}", "features": {"signed_up": f"at {number}"}} for number in range(count)
    ]


def events(kind, label, users, each=1, items=100, first=0):
    """The users come one after another."""
    numbers = np.arange(first * each, (first + users) * each)
    ids = [f"{label}{number}" for number in numbers // each]
    return pa.table({"user": ids, "item": [f"p{number * 7 % items}" for number in numbers], "type": [kind] * len(ids)})


def evicted(model):
    return {name[8:]: count for name, count in model.status().items() if name.startswith("evicted_") and count}


def history_lengths(model, users):
    return [len((model.inspect(f"c{number}") or {"history": ()})["history"]) for number in range(users)]


def array_bytes(model):
    return sum(rows.nbytes for rows in model.engine.state.arrays().values())


def test_a_catalogue_with_unique_columns_costs_no_bestseller_and_no_history():
    model = learned(events("purchase", "c", 200, each=10), max_memory="2GiB")
    model.learn(products(60_000))
    assert (model.status()["items"], evicted(model)) == (60_000, {})
    assert history_lengths(model, 200) == [10] * 200


def test_a_customer_table_with_a_unique_column_costs_no_buyer():
    model = learned(events("purchase", "c", 60_000), max_memory="1GiB")
    model.learn(members(60_000))
    assert (model.status()["users"], evicted(model)) == (60_000, {})
    assert model.inspect("c0")["features"] == {"signed_up": "at 0"}


def test_long_ids_draw_on_the_same_memory():
    model = learned([click("a", f"{number:076}") for number in range(50_000)], max_memory="256MiB")
    assert (model.status()["items"], evicted(model)) == (50_000, {})


@pytest.mark.parametrize(
    ("side", "vectors"), [("item", ["item_facts.parts", "feature_sums"]), ("user", ["user_facts.parts"])]
)
def test_a_value_gets_a_vector_from_its_second_holder_on(side, vectors):
    def vector_counts():
        return [len(model.engine.state.rows(table)) - 1 for table in (*vectors, "tastes")]

    own = [
        {"type": side, side: number, "features": {"code": f"c{number}", "tags": [f"t{number}"] * 2}}
        for number in range(50)
    ]
    model = learned(own * 2, objective="logistic" if side == "item" else "softmax")
    assert not any(vector_counts())
    model.learn([{"type": side, side: "second", "features": {"code": "c7"}}])
    assert vector_counts() == ([1, 2, 0] if side == "item" else [1, 0])


def test_the_first_holder_of_a_value_learns_with_it_as_the_others_do():
    described = [{"type": "item", "item": item, "features": {"brand": "b"}} for item in ("i1", "new")]
    model = learned([*described, *shop_log(20_000, 500, 200).to_pylist()])
    assert "i1" in items_of(model.similar_items("new", 5))


@pytest.mark.parametrize(
    "fill", [lambda turn: events("click", "v", 1000, first=turn * 1000), lambda turn: products(100, turn * 100)]
)
def test_nothing_is_evicted_until_the_memory_is_used(fill):
    model, turn = Recommender(max_memory=CAP), 0
    while not evicted(model):
        model.learn(fill(turn))
        turn += 1
    assert 0.93 * CAP < model.status()["memory_used"] < CAP
    assert 0.75 * CAP < array_bytes(model) < CAP  # the rest is indexes


@pytest.mark.parametrize("table", [products(30_000), members(100_000)], ids=["catalogue", "customers"])
def test_descriptions_that_do_not_fit_remove_no_user_and_no_item(table):
    model = learned(events("click", "v", 50), max_memory=CAP)
    model.learn(events("purchase", "c", 2000, each=10))
    model.learn(table[::-1])  # those that have events come last
    assert evicted(model).keys() == {"descriptions"}
    model.learn(events("purchase", "c", 2000))
    assert evicted(model).keys() <= {"descriptions", "passing_items"}  # events may displace bare ids that never sold
    assert history_lengths(model, 2000) == [11] * 2000
    assert all(model.inspect(f"v{number}") for number in range(50))
    described = [
        model.describe_item(f"p{number}")["title"] or model.inspect(f"c{number}")["features"] for number in range(100)
    ]
    assert all(described)
    assert array_bytes(model) < CAP


def test_passing_visitors_go_before_anything_else():
    model = learned(products(3000), max_memory=CAP)
    model.learn(events("purchase", "c", 2000, each=10))
    model.learn(events("click", "v", 300_000))
    assert evicted(model).keys() == {"visitors"}
    assert history_lengths(model, 2000) == [10] * 2000
    assert len(model.recommend(n=5000, where={"adult": True})) == 1500
    assert [model.knows(f"v{number}") for number in (0, 150_000, 290_000, 299_999)] == [False, False, True, True]


def test_stray_item_ids_go_before_customers_and_what_they_bought():
    model = learned(events("purchase", "c", 2000, each=10), max_memory=CAP)
    model.learn([click(f"crawler{number // 100}", f"stray{number}") for number in range(60_000)])
    assert evicted(model).keys() <= {"passing_items", "visitors"}
    assert history_lengths(model, 2000) == [10] * 2000


def test_customers_lose_their_oldest_events_before_any_of_them_goes():
    log = events("purchase", "c", 1500, each=400, items=101)
    model = learned(log, max_memory="8MiB")
    assert evicted(model).keys() == {"history_events"}
    assert sum(history_lengths(model, 1500)) + evicted(model)["history_events"] == len(log)
    kept = [event["item"] for event in reversed(model.inspect("c0")["history"])]
    assert 0 < len(kept) < 400
    assert kept == log["item"][400 - len(kept) : 400].to_pylist()


def test_when_customers_alone_fill_it_the_longest_idle_go_and_the_catalogue_stays():
    model = learned(products(500), max_memory=CAP)
    model.learn(events("purchase", "c", 300_000))
    assert evicted(model).keys() == {"customers"}
    assert [model.knows(f"c{number}") for number in (0, 290_000)] == [False, True]
    assert len(model.recommend(n=5000, where={"adult": True})) == 250


def described(model, count):
    return sum(bool((model.describe_item(f"p{number}") or {}).get("title")) for number in range(count))


def test_stock_updates_at_the_cap_cost_no_description():
    model = learned(products(1000), max_memory=CAP)
    for first in range(0, 200_000, 200):
        model.learn(events("purchase", "c", 200, first=first))
        model.learn({"type": "item", "item": "p1", "available": True})
    assert evicted(model).keys() == {"customers"}
    assert described(model, 1000) == 1000


def test_a_model_full_of_customers_keeps_the_few_descriptions_that_come_later():
    model = learned(events("purchase", "c", 200_000), max_memory=CAP)
    model.learn(products(100))
    model.learn(events("purchase", "c", 50_000, first=200_000))
    assert described(model, 100) == 100


def test_a_catalogue_that_is_too_large_does_no_more_harm_each_time_it_comes():
    model, kept = learned([], max_memory=CAP), []
    for night in range(4):
        model.learn(products(40_000))
        model.learn(events("purchase", "c", 500, first=500 * night))
        kept.append(described(model, 40_000))
    assert kept[-1] > 0.85 * kept[0] > 0.7 * model.status()["items"]


def test_a_model_full_of_visitors_still_takes_new_products_and_gives_them_the_memory():
    model = learned(events("click", "v", 150_000), max_memory=CAP)
    before = model.status()["users"]
    for turn in range(20):
        users = model.status()["users"]
        model.learn(products(200, 100 + turn * 200))
        assert model.status()["users"] == users
        model.learn(events("click", f"w{turn}-", 2000))
        assert array_bytes(model) < CAP
    assert evicted(model).keys() == {"visitors"}
    assert model.status()["users"] < 0.7 * before
    assert len(model.recommend(n=5000, where={"adult": True})) == 2000


def references_by_name(engine):
    """The items that the neighbour lists, the reservoir and the rings point to, leaving out those that have gone."""
    rows, items = engine.state.rows, engine.items

    def named(packed):
        return sorted(items.texts(items.live(items.resolve(packed.ravel()))))

    def neighbours(held):
        slots = rows("neighbours")[held] if held >= 0 else rows("long_neighbours")[-held]
        return named(slots["generation"].astype(np.int64) << 32 | slots["item"])

    live = items.live(np.arange(items.extent()))
    lists = dict(zip(items.texts(live), map(neighbours, rows("items.rows")["neighbours"][live]), strict=True))
    rings = [named(rows(table)["item"]) for table in ("pool", "shelf", "recent_targets")]
    return lists, rings, [named(rows("reservoir")[field]) for field in ("target", "context")]


def test_compaction_changes_no_answer():
    log = shop_log(30_000, 3000, 2000).to_pylist()
    links = [{"type": "link", "user": f"u{number}", "alias": f"u{number + 1500}"} for number in range(1, 1500, 7)]
    described = [
        {"type": "user", "user": f"u{n}", "features": {"group": n % 9, "own": f"{n:040}"}} for n in range(3000)
    ]
    model = learned([*catalogue(2000), *described, *log, *links])
    model.learn(
        [{"type": f"delete_{side}", side: f"{side[0]}{n}"} for n in range(0, 2000, 2) for side in ("user", "item")]
    )

    def answers():
        users, items = [f"u{number}" for number in range(1, 3000, 26)], sorted(model.item_vectors()[0])
        return (
            [model.inspect(user) for user in users],
            [model.recommend(user, 10, method="factors", exclude_seen=True, where={"markets": "de"}) for user in users],
            [(model.describe_item(item), model.similar_items(item, 3)) for item in items],
            references_by_name(model.engine),
        )

    before, size, engine = answers(), array_bytes(model), model.engine
    for pool in compaction.REFERRERS:
        compaction.compact(engine.state, pool)
    engine.sketch_is_current = False
    assert array_bytes(model) < size - 2_000_000
    assert_sound(engine.state)
    assert answers() == before


@pytest.mark.parametrize("softmax", [True, False])
def test_every_pool_that_can_grow_can_be_compacted(softmax):
    assert (
        set(capacity.saved_tables(Variant(64, softmax), Pool)) - capacity.BOUNDED.keys() <= compaction.REFERRERS.keys()
    )


def passes_filter(model, item):
    return bool(model.recommend(candidates=[item], where={"adult": {"not": True}}))


def test_a_described_item_keeps_its_description_however_long_it_is_idle():
    staples = [click("regular", "staple", START_MS + day * DAY) for day in range(40)]
    model = learned([products(1)[0] | {"timestamp": START_MS}, *staples, click("a", "p0")], item_idle="5d")
    assert model.describe_item("p0")["attributes"]["adult"] == "true"
    assert (passes_filter(model, "p0"), passes_filter(model, "staple")) == (False, True)


def test_an_item_that_lost_its_description_passes_no_filter_until_it_is_described_again():
    table = products(30_000)
    model = learned([*table, table[-1] | {"item": "sold out", "available": False}], max_memory=CAP)
    model.learn([click("a", "sold out"), click("a", "never described")])
    assert (model.describe_item("sold out")["available"], passes_filter(model, "never described")) == (False, True)
    for _ in range(2):  # refused or stripped at first, and by the second time also evicted and back
        model.learn(events("click", "v", 3000, each=10, items=30_000))
        assert all(
            int(item[1:]) % 2
            for item in items_of(model.recommend(n=30_000, where={"adult": {"not": True}}))
            if item[0] == "p"
        )
    lost = next(item for item in model.item_vectors()[0] if model.describe_item(item).get("description_lost"))
    model.learn([{"type": "item", "item": lost, "available": True, "title": "Back"}])
    assert model.recommend(candidates=[lost])
    assert not passes_filter(model, lost)
    model.learn(
        [*[click(number, lost) for number in range(50)], {"type": "item", "item": lost, "attributes": {"adult": False}}]
    )
    assert passes_filter(model, lost)


def test_a_deleted_item_that_comes_back_undescribed_passes_no_filter():
    model = learned(
        [*products(1), {"type": "delete_item", "item": "p0"}, {"type": "item", "item": "p0", "available": True}]
    )
    assert model.recommend()
    assert not passes_filter(model, "p0")
    model.learn({"type": "item", "item": "p0", "features": {"kind": None}, "attributes": None})
    assert not passes_filter(model, "p0")


def test_the_lowest_cap_that_a_model_fits_leaves_room_to_learn(tmp_path):
    learned(events("click", "v", 100_000), max_memory="64MiB").save(tmp_path)
    low, high = 8 << 20, 64 << 20
    while high - low > 1:
        try:
            model, high = Recommender.load(tmp_path, max_memory=(low + high) // 2), (low + high) // 2
        except SettingsError:
            low = (low + high) // 2
    assert model.status()["users"] == 100_000
    for more in (events("click", "w", 100_000), products(5000), events("purchase", "c", 1000, each=20)):
        model.learn(more)
        state = model.engine.state
        assert all(len(state.room_for(name)) >= state.memory.part(name).extent.used for name in state.caps)
    assert_sound(state)
    assert model.status()["memory_used"] < high


@pytest.mark.parametrize("cap", ["16MB", "8MiB"])
def test_the_widest_descriptions_do_not_stall_a_small_model(cap):
    def widest(item):
        features = {f"f{field}": item // 2 + field + 0.5 for field in range(85)} | {"cleared": None}
        return {"type": "item", "item": item, "features": features, "attributes": None}

    model = learned([widest(0)], max_memory=cap)
    assert len(model.describe_item(0)["features"]) == 85
    model.learn([*map(widest, range(4500)), click("a", 1)])
    assert (model.status()["events_learned"], evicted(model).keys()) == (1, {"descriptions"})
    assert_sound(model.engine.state)


def test_the_cap_gives_the_same_model_whatever_the_batches():
    log = [
        *events("click", "v", 60_000).to_pylist(),
        *products(400),
        *events("purchase", "c", 300, each=200).to_pylist(),
    ]
    model, whole = Recommender(max_memory="8MiB"), learned(log, max_memory="8MiB")
    for start in range(0, len(log), 777):
        model.learn(log[start : start + 777])
    assert whole.engine.state.truncations
    assert fingerprint(model) == fingerprint(whole)


def test_the_log_says_what_the_cap_evicts(caplog):
    model = learned(events("click", "v", 20_000), max_memory="8MiB")
    assert not caplog.records
    model.learn(events("click", "w", 60_000))
    ((_, level, line),) = caplog.record_tuples
    assert level == logging.WARNING
    assert f"max_memory of 8MiB, and has evicted {evicted(model)['visitors']:,} visitors" in line
