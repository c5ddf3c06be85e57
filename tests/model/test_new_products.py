"""Products with few or no events, audiences, and a visitor in a shop that has only sent orders."""

import warnings

import numpy as np
import pytest

from devtools.streams import START_MS, shop_log
from recsys_stream.errors import InputError, RejectedEventsWarning
from recsys_stream.events.content import words_of
from tests.harness import click, fingerprint, learned

GROUPS, SOLD, NEW, USERS, MINUTE = 6, 30, 3, 240, 60_000
ENGLISH = ["wine", "hammer", "puzzle", "shampoo", "candle", "helmet"]
CHINESE = ["葡萄酒", "铁锤", "拼图", "洗发水", "蜡烛", "头盔"]
CENTRES = np.random.default_rng(1).normal(size=(GROUPS, 384))


def description(kind, group, number):
    noise = np.random.default_rng([group, number]).normal(size=384)
    return {
        "words": {"title": f"{['Large', 'small', 'BLUE'][number % 3]} {ENGLISH[group]}, no. {group}{number:03}"},
        "unspaced": {"title": f"{'大小蓝'[number % 3]}号{CHINESE[group]}新款"},
        "features": {"features": {"category": ENGLISH[group], "size": "SML"[number % 3]}},
        "embedding": {"embedding": (CENTRES[group] + noise + 1).tolist()},
    }[kind]


def catalogue(kind):
    """The new ones come first, before anything that they could be learned from."""
    return [
        {"type": "item", "item": f"{group}-{number}", **description(kind, group, number)}
        for number in reversed(range(SOLD + NEW))
        for group in range(GROUPS)
    ]


def orders():
    """User n buys of group n % GROUPS, and everybody buys fuel."""
    random = np.random.default_rng(0)
    return [
        {
            "type": "purchase",
            "user": f"u{user}",
            "items": [f"{user % GROUPS}-{number}" for number in random.choice(SOLD, 2, False)]
            if turn % 3
            else ["fuel"],
            "timestamp": START_MS + turn * 10 * MINUTE,
        }
        for turn, user in enumerate(random.integers(USERS, size=6000).tolist())
    ]


NEW_ITEMS = [f"{group}-{number}" for group in range(GROUPS) for number in range(SOLD, SOLD + NEW)]
END = START_MS + 60_000 * MINUTE


def groups(found):
    return {item.partition("-")[0] for item, _ in found}


@pytest.fixture(scope="module")
def model():
    return learned(orders() + catalogue("words"))


@pytest.mark.parametrize("order", [1, -1], ids=["catalogue first", "catalogue last"])
@pytest.mark.parametrize("kind", ["words", "unspaced", "features", "embedding"])
def test_a_product_that_never_sold_finds_its_customers_and_its_neighbours(kind, order):
    model = learned([event for part in (catalogue(kind), orders())[::order] for event in part])
    published = dict(zip(*model.item_vectors(), strict=True))
    for group in range(GROUPS):
        user, item = f"u{group}", f"{group}-{SOLD}"
        assert groups(model.recommend(user, NEW, candidates=NEW_ITEMS)) == {str(group)}
        assert max(NEW_ITEMS, key=lambda new: published[new] @ model.user_vector(user)).startswith(f"{group}-")
        assert groups(model.similar_items(item, 10)) == {str(group)}
        assert {int(user[1:]) % GROUPS for user, _ in model.audience(item, 20)} == {group}


@pytest.mark.parametrize("kind", ["words", "features", "embedding"])
def test_products_are_alike_before_any_has_sold(kind):
    model = learned(catalogue(kind))
    assert all(groups(model.similar_items(f"{group}-1", 3)) == {str(group)} for group in range(GROUPS))


def test_a_large_catalogue_that_came_first_is_placed_by_a_short_history():
    unsold = [{"type": "item", "item": f"x{number}", "title": f"thing {number % 500}"} for number in range(60_000)]
    model = learned(unsold[:30_000] + catalogue("words") + unsold[30_000:] + orders())
    model.engine.model.head.most = 64  # as in a catalogue of millions
    for group in range(GROUPS):
        assert groups(model.recommend(f"u{group}", NEW, candidates=NEW_ITEMS, method="factors")) == {str(group)}
        assert f"{group}-{SOLD + 1}" in dict(model.recommend(recent=[f"{group}-{SOLD}"], n=SOLD + NEW + 5))


def test_events_take_over_from_a_misleading_title_step_by_step():
    model, item, cosines = learned(orders() + catalogue("words")), f"0-{SOLD}", []
    for turn in range(80):
        cosines.append(dict(model.similar_items(item, 1000)))
        user, time = f"u{1 + GROUPS * (turn % 40)}", END + turn * MINUTE
        model.learn([{"type": "purchase", "user": user, "items": [f"1-{turn % SOLD}", item], "timestamp": time}])
    leaning = [np.mean([each[f"1-{number}"] - each[f"0-{number}"] for number in range(SOLD)]) for each in cosines]
    assert leaning[0] < leaning[2] < 0 < leaning[-1]
    assert groups(model.similar_items(item, 5, exclude=NEW_ITEMS)) == {"1"}


def test_words_that_every_title_has_do_not_draw_items_together():
    def mean_cosine(events):
        vectors = learned(events).item_vectors()[1][:, :-1]
        return np.sum((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).mean(0) ** 2)

    log = shop_log(10_000, 1000, 2000).to_pylist()
    titled = [
        {"type": "item", "item": item, "title": "Acme Gifts, free delivery"}
        for item in dict.fromkeys(event["item"] for event in log)
    ]
    assert mean_cosine(titled + log) < mean_cosine(log) + 0.1


def test_a_product_whose_title_is_cleared_is_no_longer_placed_by_it():
    item = f"0-{SOLD}"
    model = learned(
        [*orders(), *catalogue("words"), {"type": "item", "item": item, "title": None, "embedding": [0, 0]}]
    )
    assert 0 < model.similar_items(item, 1)[0].score < 0.5


def test_an_undated_catalogue_that_comes_first_dates_nothing():
    model = learned([*catalogue("words"), *orders(), click("u0", f"0-{SOLD}", END)])
    assert [item for item, _ in model.recommend(newer_than="7d")] == [f"0-{SOLD}"]


def test_a_new_title_moves_a_product_and_shows_no_packed_facts():
    model = learned(
        [*orders(), *catalogue("words"), {"type": "item", "item": f"0-{SOLD}", "title": "Helmet", "embedding": None}]
    )
    assert groups(model.similar_items(f"0-{SOLD}", 5)) == {"5"}
    assert model.describe_item(f"0-{SOLD}") == {
        "item": f"0-{SOLD}",
        "available": True,
        "title": "Helmet",
        "features": {},
        "attributes": {},
    }


@pytest.mark.parametrize(
    ("written", "plain"),
    [("CRÈME  Brûlée!", "creme brulee"), ("Ｔ-Shirt", "t shirt"), ("STRASSE", "Straße"), ("Чайник", "чайник")],  # noqa: RUF001
)
def test_spellings_of_a_word_are_one(written, plain):
    assert words_of(written) == words_of(plain) != []


def test_scripts_are_split_as_they_are_written():
    assert words_of("赤ワイン")[:4] == ["赤", "ワ", "イ", "ン"]
    assert "ワ イ" in words_of("赤ワイン")
    assert words_of("हिंदी किताब")[:2] == ["हिंदी", "किताब"]


@pytest.mark.parametrize(
    "embedding", [[], "0.1", [1, "2"], [True], [[1.0]], [1.0, float("nan")], [float("inf")], [0.5] * 4097]
)
def test_a_bad_embedding_costs_only_its_event(embedding):
    with pytest.warns(RejectedEventsWarning, match="embedding"):
        model = learned([{"type": "item", "item": "a", "embedding": embedding}, click("u", "b")])
    assert model.item_vectors()[0] == ["b"]


def test_odd_embeddings_leave_every_vector_finite():
    odd = [[0, 0, 0], [1e-300, 0, 0], [5], np.ones(4096, np.float32)]
    with warnings.catch_warnings(action="error"):
        described = [{"type": "item", "item": f"0-{number}", "embedding": each} for number, each in enumerate(odd)]
        assert np.isfinite(learned(described + orders()).item_vectors()[1]).all()


def test_batches_and_questions_change_nothing():
    events = catalogue("words")[:100] + orders()[:2000] + catalogue("embedding") + orders()[2000:3000]
    pieces = learned([])
    for start in range(0, len(events), 333):
        pieces.learn(events[start : start + 333])
        pieces.recommend("u1", candidates=NEW_ITEMS)
        pieces.audience("1-1")
    assert fingerprint(pieces) == fingerprint(learned(events))


@pytest.mark.parametrize("method", ["ranker", "factors"])
def test_a_visitor_who_clicks_wine_sees_wine(method):
    model, wines = learned(orders() + catalogue("words")), ["0-1", "0-2", "0-3"]
    assert groups(model.recommend(recent=wines, n=10, method=method)) == {"0"}
    model.learn([click("visitor", wine, END + number * 1000) for number, wine in enumerate(wines)])
    assert groups(model.recommend("visitor", 10, method=method)) == {"0"}


def test_an_audience_pages_and_filters_users(model):
    whole = model.audience("0-1", 1000)
    users = [user for user, _ in whole]
    assert len(users) == USERS
    assert [each for start in range(0, USERS, 50) for each in model.audience("0-1", 50, offset=start)] == whole
    had = {user for user in users if any(event["item"] == "0-1" for event in model.inspect(user)["history"])}
    assert 0 < len(had) < USERS / GROUPS
    assert model.audience("0-1", 1000, exclude_seen=True) == [each for each in whole if each[0] not in had]
    assert model.audience("0-1", 1000, only_seen={"purchase": True}) == [each for each in whole if each[0] in had]
    assert model.audience("0-1", 1000, only_seen={"click": True}) == model.audience("unknown") == []
    assert model.audience("0-1", candidates=[*users[:3], "nobody"], exclude=users[:1]) == whole[1:3]
    with pytest.raises(InputError, match="same"):
        model.audience("0-1", where={"region": {"same": "u1"}})


def test_an_audience_holds_accounts_who_are_there_and_do_not_dislike_it():
    model = learned(
        [
            *(click(user, "a") for user in ("cookie", "gone", "critic", "south")),
            *({"type": "user", "user": user, "features": {"region": user}} for user in ("north", "south")),
            {"type": "link", "user": "north", "alias": "cookie"},
            {"type": "delete_user", "user": "gone"},
            {"type": "dislike", "user": "critic", "item": "a"},
        ]
    )
    assert sorted(dict(model.audience("a"))) == ["north", "south"]
    assert list(dict(model.audience("a", exclude=["cookie"]))) == ["south"]
    assert list(dict(model.audience("a", where={"region": "north"}))) == ["north"]
