"""`recommend` with all its arguments, and `similar_items`."""

import collections

import numpy as np
import pytest

from devtools.streams import GROUP_ITEMS, START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.errors import InputError
from recsys_stream.model.serving import ranked
from recsys_stream.questions import METHODS
from tests.harness import DAY, catalogue, click, items_of, learned

LOG = shop_log(40_000, 1000, 1000)


@pytest.fixture(scope="module")
def model():
    return learned([*catalogue(1000), *LOG.to_pylist()])


def numbers(found):
    return [int(item[1:]) for item in items_of(found)]


def test_factors_is_the_exact_dot_product(model):
    ids, matrix = model.item_vectors()
    for user in (f"u{number}" for number in range(200)):
        scores = matrix @ model.user_vector(user)
        found = model.recommend(user, 30, method="factors")
        np.testing.assert_allclose([score for _, score in found], np.sort(scores)[::-1][:30], atol=1e-4)
        np.testing.assert_allclose(
            [score for _, score in found], [scores[ids.index(item)] for item, _ in found], atol=1e-4
        )


def test_a_large_catalogue_is_searched_through_its_head_and_stays_current():
    log = shop_log(120_000, 6000, 20_000)
    asked_often, asked_once = Recommender(), Recommender()
    for model in (asked_often, asked_once):
        model.engine.model.head.most = 1000
        for chunk in log.to_batches(5000):
            model.learn(chunk)
            if model is asked_often:
                model.recommend("u1", method="factors")
        model.learn([{"type": "delete_item", "item": "i0"}, {"type": "item", "item": "i1", "available": False}])

    ids, matrix = asked_often.item_vectors()
    shares = []
    for user in log["user"][-200:].to_pylist():
        found = asked_often.recommend(user, method="factors")
        assert found == asked_once.recommend(user, method="factors")
        assert len(set(items_of(found)) - {"i0", "i1"}) == 20
        exact = [ids[row] for row in np.argsort(-(matrix @ asked_often.user_vector(user))) if ids[row] != "i1"][:20]
        shares.append(len(set(exact).intersection(items_of(found))) / 20)
    assert 0 < asked_once.engine.model.head.size <= 1000
    assert np.mean(shares) >= 0.95
    assert len(asked_often.recommend("u1", 5000, method="factors")) == 5000


def test_similar_items_is_the_exact_cosine_without_the_bias(model):
    ids, matrix = model.item_vectors()
    factors = matrix[:, :-1] / np.linalg.norm(matrix[:, :-1], axis=1, keepdims=True)
    cosines = factors @ factors[ids.index("i7")]
    found = model.similar_items("i7", 10)
    assert items_of(found) == [ids[row] for row in np.argsort(-cosines)[1:11]]
    np.testing.assert_allclose([score for _, score in found], np.sort(cosines)[::-1][1:11], atol=1e-5)
    assert model.similar_items("unknown") == model.similar_users("unknown") == []


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_lists_are_full_distinct_and_best_first(self, model, method):
        for user, n in [("u1", 20), ("u900", 700), ("stranger", 5), (None, 5000), ("u1", 0)]:
            found = model.recommend(user, n, method=method)
            assert len(set(items_of(found))) == len(found) == min(n, 1000)
            assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)

    def test_filters_apply_before_the_cut(self, model, method):
        def ask(**filters):
            return numbers(model.recommend("u1", 10, method=method, **filters))

        assert [number // GROUP_ITEMS for number in ask(where={"group": "g49"})] == [49] * 10
        assert {number // GROUP_ITEMS for number in ask(where={"group": ["g48", "g49"]}, max_per={"group": 5})} == {
            48,
            49,
        }
        assert sorted(ask(where={"price": {"min": 990.5, "max": 993.5}})) == [990, 991, 992, 993]
        assert [number % 3 for number in ask(where={"markets": {"not": ["de", "fr"]}})] == [2] * 10
        assert sorted(ask(candidates=["i5", "i900", "i5", "unknown", "i7"], exclude=["i7"])) == [5, 900]
        assert ask(candidates=[]) == ask(where={"group": "none"}) == []
        assert set(collections.Counter(number // GROUP_ITEMS for number in ask(max_per={"group": 1})).values()) == {1}
        assert len(ask(max_per={"group": 1})) == 10
        seen = {int(event["item"][1:]) for event in model.inspect("u1")["history"]}
        assert len(set(ask(exclude_seen=True)) - seen) == 10


@pytest.mark.parametrize("method", ["ranker", "factors", "item_neighbours", "user_neighbours"])
def test_recent_items_and_a_cart_are_enough_without_a_user(model, method):
    recent = numbers(model.recommend(recent=["unknown", "i61", "i62"], n=10, method=method))
    with_cart = numbers(model.recommend(cart=["i61", "i62"], n=10, method=method))
    assert np.mean(np.array(recent + with_cart) // GROUP_ITEMS == 3) >= 0.7
    assert {61, 62}.isdisjoint(with_cart)


def test_an_unknown_user_gets_trending_items(model):
    assert model.recommend("stranger") == model.recommend(method="popular")


def test_the_first_hundred_events_give_sensible_lists():
    visits = [[("tent", "stove", "lamp"), ("novel", "poems", "atlas")][number % 2] for number in range(33)]
    model = learned(
        [
            click(user, item, START_MS + 60_000 * (3 * user + step))
            for user, items in enumerate(visits)
            for step, item in enumerate(items)
        ]
    )
    assert sorted(items_of(model.recommend(recent=["tent"], n=2, exclude_seen=True))) == ["lamp", "stove"]
    assert sorted(items_of(model.recommend(cart=["novel"], n=2))) == ["atlas", "poems"]
    assert Recommender().recommend("anyone") == []


def test_exclude_seen_goes_by_type_and_real_age():
    model = learned(
        [
            click("a", "old", START_MS) | {"type": "purchase"},
            click("a", "new", START_MS + 100 * DAY) | {"type": "purchase"},
            click("a", "viewed", START_MS + 101 * DAY),
        ]
    )
    assert sorted(items_of(model.recommend("a", exclude_seen={"purchase": "90d"}))) == ["old", "viewed"]
    assert items_of(model.recommend("a", exclude_seen={"purchase": True})) == ["viewed"]
    assert len(model.recommend("a", exclude_seen={"purchase": "90d"}, at=START_MS + 200 * DAY)) == 3


def test_descriptions_merge_field_by_field_and_null_clears():
    def describe(**fields):
        model.learn([{"type": "item", "item": "x", **fields}])
        return model.describe_item("x")

    model = Recommender()
    describe(title="Shoe", features={"size": 42, "tags": ["a", "b"]}, attributes={"note": "n" * 1000})
    assert describe(features={"size": 43.0, "colour": "red"})["features"] == {
        "tags": ["a", "b"],
        "size": "43",
        "colour": "red",
    }
    assert [
        len(model.recommend(where=where))
        for where in ({"size": "43"}, {"size": 42}, {"note": "n" * 1000}, {"note": "n" * 999})
    ] == [1, 0, 1, 0]
    assert describe(features={"tags": None}, attributes=None) == {
        "item": "x",
        "available": True,
        "title": "Shoe",
        "features": {"size": "43", "colour": "red"},
        "attributes": {},
    }
    assert describe(title=None)["title"] is None


def test_each_reason_names_what_put_the_item_there(model):
    assert {each.reason for each in model.explain("stranger")} == {"trending"}
    assert [(each.item, each.score) for each in model.explain("u3")] == model.recommend("u3")
    users = [f"u{number}" for number in range(100)]
    seen = {(user, event["item"]) for user in users for event in model.inspect(user)["history"]}
    own = {(user, each.item) for user in users for each in model.explain(user, 50) if each.reason.endswith("_before")}
    assert own
    assert own <= seen
    for method in ("ranker", "factors"):
        related = model.explain(cart=["i61", "i205"], n=10, method=method)
        related = [each for each in related if each.reason in ("goes_with", "like")]
        assert len(related) >= 7
        assert all(int(each.because_of[1:]) // GROUP_ITEMS == int(each.item[1:]) // GROUP_ITEMS for each in related)


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        ({"n": -1}, "n must"),
        ({"method": "best"}, "method must"),
        ({"exclude": "i1"}, "exclude is a list"),
        ({"recent": [1.5]}, "an id is"),
        ({"exclude_seen": {"link": "1d"}}, "exclude_seen"),
        ({"where": {"price": {"above": 3}}}, "where"),
        ({"where": ["shoes"]}, "where"),
        ({"max_per": {"style": 0}}, "max_per"),
    ],
)
def test_a_wrong_argument_is_named(model, wrong, field):
    with pytest.raises(InputError, match=field):
        model.recommend("u1", **wrong)


def test_numpy_values_are_the_values_that_they_stand_for():
    model = learned([{"type": "item", "item": "x", "features": {"price": np.float32(59.9)}}, click("a", "x")])
    found = model.recommend("a", np.int64(1), exclude=None, where={"price": {"max": 59.9}}, at=np.int64(START_MS))
    assert items_of(found) == ["x"]


def test_an_alias_is_in_its_accounts_segment():
    model = learned([*LOG[:2000].to_pylist(), {"type": "link", "user": "u1", "alias": "cookie"}])
    segments = model.segments("users", 3)
    assert segments.group_of("cookie") == segments.group_of("u1") is not None


@pytest.mark.parametrize("method", ["ranker", "factors", "popular"])
def test_quotas_that_cannot_fill_a_list_score_few_items_with_the_ranker(method, monkeypatch):
    products = [{"type": "item", "item": f"i{n}", "attributes": {"dept": min(n // 1000, 9)}} for n in range(12_000)]
    model, scored = learned([*products, *shop_log(5000, 100, 400).to_pylist()]), []
    best_items, score_items = ranked.best_items, ranked.score_items
    monkeypatch.setattr(ranked, "best_items", lambda *given: scored.append(count := best_items(*given)) or count)
    monkeypatch.setattr(ranked, "score_items", lambda *given: scored.append(len(given[2])) or score_items(*given))
    found = model.recommend("u1", 20, max_per={"dept": 1}, method=method)
    assert sorted(model.describe_item(item)["attributes"]["dept"] for item, _ in found) == list("0123456789")
    assert found[0] == model.recommend("u1", 20, method=method)[0]
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)
    assert sum(scored) < 3000
