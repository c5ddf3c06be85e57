"""Features, the textbook objectives, ratings, memory-based methods and segments."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import KMeans

from devtools.streams import GROUP_ITEMS, shop_log
from recsys_stream import Recommender
from recsys_stream.errors import InputError, SettingsError
from recsys_stream.exports import export_vectors
from tests.harness import catalogue, click, items_of, learned

LOG = shop_log(40_000, 1000, 200)
BOOKS = {1: [1, 3, 7], 2: [2, 4, 6, 8], 3: [3, 7, 9, 10], 4: [2, 5, 6]}


def rating(user, item, value, **fields):
    return {"type": "rating", "user": user, "item": item, "value": value} | fields


def group_of(item):
    return int(item[1:]) // GROUP_ITEMS


@pytest.mark.parametrize("objective", ["softmax", "ratings"])
def test_the_cosine_of_ratings_is_over_the_entries_that_both_have(objective):
    table = {"a": (5, 3, None, 1), "b": (4, None, 4, 1)}
    events = [rating(user, item, value) for user, row in table.items() for item, value in enumerate(row) if value]
    model = learned(events, objective=objective)
    assert model.similar_users("a", method="neighbours") == [("b", pytest.approx(0.999, abs=5e-4))]
    assert dict(model.similar_items(0, method="neighbours"))["3"] == pytest.approx(9 / (41 * 2) ** 0.5)
    assert items_of(model.recommend("a", exclude_seen=True, method="user_neighbours")) == ["2"]


def test_the_cosine_of_purchases_is_over_everything():
    model = learned([{"type": "purchase", "user": user, "items": books} for user, books in BOOKS.items()])
    assert model.similar_users(1, method="neighbours") == [("3", pytest.approx(2 / 12**0.5))]
    assert dict(model.similar_items(1, method="neighbours")) == pytest.approx({"3": 0.5**0.5, "7": 0.5**0.5})
    for method in ("user_neighbours", "item_neighbours"):
        assert sorted(items_of(model.recommend(1, 2, exclude_seen=True, method=method))) == ["10", "9"]
    model.learn([{"type": "delete_user", "user": 3}])
    assert model.similar_users(1, method="neighbours") == []


@pytest.mark.parametrize("seed", range(3))
def test_four_customers_and_ten_books(seed):
    model = Recommender(objective="squared", factors=2, negative_weight=0.3, user_l2=0.01, item_l2=0.01, seed=seed)
    model.learn([{"type": "purchase", "user": user, "items": books} for user, books in BOOKS.items()], passes=400)
    assert set(items_of(model.recommend(1, 2, exclude_seen=True))) == {"9", "10"}
    assert set(items_of(model.similar_items(1, 4))) == {"3", "7", "9", "10"}
    segments = model.segments("users", 2)
    assert [segments.members(group.id) for group in segments] == [["1", "3"], ["2", "4"]]
    assert model.similar_users(1, 1)[0].item == "3"


def test_negatives_are_never_the_users_own_items():
    model = Recommender(objective="squared", negatives=5, user_l2=0, item_l2=0)
    model.learn(
        [{"type": "purchase", "user": "a", "items": list(range(9))}, {"type": "item", "item": "other"}], passes=300
    )
    scores = dict(model.recommend("a"))
    assert scores.pop("other") == pytest.approx(0, abs=0.02)
    assert list(scores.values()) == pytest.approx([1] * 9, abs=0.02)


def test_the_non_negative_option():
    model = learned(LOG, objective="squared", nonnegative=True)
    assert 0 == model.item_vectors()[1][:, :64].min() <= model.user_vector("u1")[:64].min()
    assert model.item_vectors()[1][:, :64].max() > 0.1


@pytest.mark.parametrize("objective", ["softmax", "logistic"])
def test_an_orthogonal_export_leaves_every_score_unchanged(objective, tmp_path):
    def read(name):
        table = pq.read_table(tmp_path / f"{name}.parquet")
        return table["id"].to_pylist(), np.array(table["vector"].to_pylist())

    model = learned(LOG, objective=objective)
    export_vectors(model.engine, tmp_path, orthogonal=True)
    (users, user_matrix), (items, item_matrix) = read("users"), read("items")
    gram = item_matrix[:, :64].T @ item_matrix[:, :64]
    np.testing.assert_allclose(gram, np.diag(np.sort(np.diag(gram))[::-1]), atol=1e-3)
    assert items == model.item_vectors()[0]
    np.testing.assert_allclose(
        user_matrix @ item_matrix.T, [model.item_vectors()[1] @ model.user_vector(user) for user in users], atol=1e-3
    )


@pytest.mark.parametrize("objective", ["softmax", "logistic"])
def test_a_product_with_features_and_no_events_gets_a_useful_vector_at_once(objective):
    model = Recommender(objective=objective)
    model.learn([*catalogue(200), *LOG.to_pylist()], passes=1 if objective == "softmax" else 3)
    model.learn([{"type": "item", "item": f"new{group}", "features": {"group": f"g{group}"}} for group in range(10)])
    nearest = [model.similar_items(f"new{group}", 5, where={"price": {"min": 0}}) for group in range(10)]
    assert np.mean([group_of(item) == group for group in range(10) for item in items_of(nearest[group])]) > 0.9


@pytest.mark.parametrize("method", ["ranker", "factors"])
def test_user_features_and_context_steer_the_list_of_somebody_with_no_events(method):
    dice, model = np.random.default_rng(0), Recommender()
    for user in range(4000):
        side, group = user % 2, user % 4
        told = [{"type": "user", "user": user, "features": {"region": f"r{group}"}}] if side else []
        context = {} if side else {"context": {"page": f"p{group}"}}
        model.learn(
            told
            + [click(user, f"i{group * GROUP_ITEMS + item}", **context) for item in dice.integers(0, GROUP_ITEMS, 2)]
        )
    model.learn([{"type": "user", "user": "new", "features": {"region": "r3"}}])
    assert {group_of(item) for item in items_of(model.recommend("new", 10, method=method))} == {3}
    assert {group_of(item) for item in items_of(model.recommend(n=10, context={"page": "p2"}, method=method))} == {2}


def test_the_ranker_offers_a_new_product_to_those_with_a_taste_for_its_features():
    model = learned([*catalogue(200), *LOG.to_pylist()])
    new = [f"new{group}" for group in range(10)]
    model.learn([{"type": "item", "item": item, "features": {"group": f"g{group}"}} for group, item in enumerate(new)])
    visits = [[f"i{group * GROUP_ITEMS + item}" for item in range(3)] for group in range(10)]
    assert [model.recommend(n=1, recent=visit, candidates=new)[0].item for visit in visits] == new


def test_ratings_are_completed_from_tastes_features_and_context():
    dice = np.random.default_rng(0)
    tastes, traits = dice.normal(size=(200, 2)), dice.normal(size=(60, 2))
    truth = 3 + 0.6 * tastes @ traits.T + np.where(np.arange(60) % 2, 0.5, -0.5)
    cells = dice.permutation(list(itertools.product(range(200), range(60)))).tolist()
    moods = dice.integers(0, 2, len(cells)).tolist()
    events = [
        rating(user, item, truth[user, item] + mood, context={"mood": mood})
        for (user, item), mood in zip(cells, moods, strict=True)
    ]
    model = Recommender(objective="ratings")
    model.learn(
        [{"type": "item", "item": item, "features": {"odd": bool(item % 2)}} for item in range(62)] + events[:9000],
        passes=15,
    )

    errors = [model.predict(event["user"], event["item"], event["context"]) - event["value"] for event in events[9000:]]
    assert np.sqrt(np.mean(np.square(errors))) < 0.3
    assert model.predict("stranger", 61, {"mood": 0}) > model.predict("stranger", 60, {"mood": 0}) + 0.3
    ids, matrix = model.item_vectors()
    best, score = model.recommend(7, 1)[0]
    assert score == pytest.approx(matrix[ids.index(best)] @ model.user_vector(7), abs=1e-4)
    with pytest.raises(SettingsError, match="ratings"):
        Recommender().predict(1, 1)


def test_with_no_factors_the_model_is_linear_in_the_features():
    worth = {"colour": [0, 1], "size": [0, 0.5, 2]}
    kinds = list(itertools.product(range(2), range(3)))
    described = [
        {
            "type": "item",
            "item": item,
            "features": {"colour": f"c{kinds[item % 6][0]}", "size": f"s{kinds[item % 6][1]}"},
        }
        for item in range(606)
    ]
    rated = [
        rating(item % 7, item, 1 + worth["colour"][kinds[item % 6][0]] + worth["size"][kinds[item % 6][1]])
        for item in range(600)
    ]
    model = Recommender(objective="ratings", factors=0)
    model.learn(described + rated, passes=30)
    expected = [1 + worth["colour"][colour] + worth["size"][size] for colour, size in kinds]
    assert [model.predict(1, item) for item in range(600, 606)] == pytest.approx(expected, abs=0.3)
    assert len(model.user_vector(1)) == 3


@pytest.mark.parametrize("of", ["users", "items"])
def test_segments_find_the_groups_as_well_as_scikit_learn_does(of):
    model = learned([*catalogue(200), *LOG.to_pylist()])
    segments = model.segments(of, 10)
    members = segments.table["id"].to_pylist()
    vectors = np.array([model.user_vector(user) for user in members]) if of == "users" else model.item_vectors()[1]
    assert segments.inertia <= 1.02 * KMeans(10, n_init=10, random_state=1).fit(vectors[:, :-1]).inertia_
    assert sum(group.size for group in segments) == model.status()[of]
    assert all(len({group_of(item) for item in group.typical_items}) == 1 for group in segments)
    if of == "items":
        assert all(f"group=g{group_of(group.typical_items[0])}" in group.features for group in segments)
    assert members[5] in segments.members(segments.group_of(members[5]))
    assert segments.group_of("unknown") is None


def test_group_numbers_outlast_learning_and_a_restart(tmp_path):
    model = learned(LOG[:20_000])
    before = model.segments("users", 10)
    model.learn([{"type": "delete_user", "user": user} for user in before.table["id"].to_pylist()[:40]])
    model.learn(LOG[20_000:])
    model.save(tmp_path)
    after = Recommender.load(tmp_path).segments("users", 10)
    assert (
        np.mean([before.group_of(user) == after.group_of(user) for user in before.table["id"].to_pylist()[40:]]) > 0.9
    )
    with pytest.raises(InputError, match="fewer users"):
        learned([click("a", "x")]).segments("users", 2)


def test_negatives_are_never_items_that_came_with_an_alias():
    model = Recommender(objective="squared", negatives=5, user_l2=0, item_l2=0, replay=0)
    model.learn([click("cookie", "linked"), click("other", "free"), {"type": "link", "user": "ann", "alias": "cookie"}])
    before = dict(zip(*model.item_vectors(), strict=True))
    model.learn([click("ann", "own")] * 50)
    after = dict(zip(*model.item_vectors(), strict=True))
    assert np.array_equal(after["linked"], before["linked"])
    assert not np.array_equal(after["free"], before["free"])
