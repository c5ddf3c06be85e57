"""Pages, and the filters that shape a list."""

import numpy as np
import pytest

from devtools.streams import GROUP_ITEMS, START_MS, shop_log
from recsys_stream.errors import InputError
from recsys_stream.model.serving import known_fields
from recsys_stream.questions import METHODS, SIMILARITY_METHODS
from tests.harness import DAY, catalogue, click, items_of, learned

# Items 1,000 and up are only described, so they tie. One department holds all the others.
DEPARTMENTS = [{"type": "item", "item": f"i{n}", "attributes": {"dept": max(n - 1900, 0) // 4}} for n in range(2000)]
EVENTS = [*catalogue(2000), *DEPARTMENTS, *shop_log(30_000, 600, 1000).to_pylist()]
FILTERS = [
    {},
    {"exclude_seen": True, "where": {"markets": "de"}},
    {"max_per": {"group": 1}},
    {"max_per": {"dept": 25, "group": 3}},
    {"max_seen": 2},
    {"only_seen": True},
    {"diversity": 0.5},
    {"candidates": [f"i{number}" for number in range(0, 2000, 7)], "max_per": {"group": 2}},
    {"diversity": 1, "max_seen": 3, "max_per": {"dept": 30}},
]


@pytest.fixture(scope="module")
def model():
    return learned(EVENTS)


@pytest.fixture(scope="module")
def with_head():
    model = learned([])
    model.engine.model.head.most = 200
    model.learn(EVENTS)
    return model


def seen_by(model, user):
    return {event["item"] for event in model.inspect(user)["history"]}


def groups(found):
    return [int(item[1:]) // GROUP_ITEMS for item in items_of(found)]


def item(name, timestamp=None, **attributes):
    return {"type": "item", "item": name, "timestamp": timestamp, "attributes": attributes}


def check_pages(ask, filters):
    whole = ask(2000, **filters)
    assert len(set(items_of(whole))) == len(whole) > 20
    if not filters.get("diversity"):
        assert [score for _, score in whole] == sorted((score for _, score in whole), reverse=True)
    for offset, n in [(0, 1), (0, 20), (20, 20), (45, 10), (0, 70), (240, 30), (1240, 30), (1990, 30), (5000, 5)]:
        assert ask(n, offset=offset, **filters) == whole[offset : offset + n], (offset, n)


@pytest.mark.parametrize("filters", FILTERS, ids=lambda filters: "+".join(filters) or "plain")
class TestPagesAreSlicesOfOneList:
    @pytest.mark.parametrize("method", METHODS)
    def test_recommend(self, model, with_head, method, filters):
        for each in (model, with_head):
            check_pages(lambda n, each=each, **more: each.recommend("u1", n, method=method, **more), filters)
        assert with_head.engine.model.head.size

    @pytest.mark.parametrize("method", SIMILARITY_METHODS)
    def test_similar_items(self, model, method, filters):
        check_pages(lambda n, **more: model.similar_items("i0", n, method, user="u1", **more), filters)

    def test_explain(self, model, filters):
        explained = model.explain("u1", 10, offset=15, **filters)
        assert [each[:2] for each in explained] == model.recommend("u1", 25, **filters)[15:]


@pytest.mark.parametrize("method", METHODS)
def test_a_whole_list_holds_every_item_and_quotas_leave_it_as_full_as_they_can(with_head, method):
    assert len(with_head.recommend("u1", 3000, method=method)) == 2000
    assert len(with_head.recommend("u1", 3000, method=method, max_per={"dept": 3})) == 3 * 25
    assert len(with_head.recommend("u1", 3000, method=method, max_seen=4)) == 2004 - len(seen_by(with_head, "u1"))


def test_ties_go_by_the_order_in_which_items_came():
    model = learned([item(f"x{number}") for number in range(300)])
    assert items_of(model.recommend(n=30, offset=100)) == [f"x{number}" for number in range(100, 130)]


def test_a_disliked_item_is_last_however_deep_or_varied_the_list():
    model = learned([*catalogue(120), *shop_log(3000, 50, 120).to_pylist()])
    best = model.recommend("u1", 1, method="factors")[0].item
    model.learn([click("u1", best) | {"type": "dislike"}])
    for filters in ({}, {"diversity": 1}, {"exclude": seen_by(model, "u1") - {best}}):
        assert model.recommend("u1", 200, **filters)[-1].item == best


@pytest.mark.parametrize("method", METHODS)
def test_max_seen_passes_over_all_but_the_best_seen_items(model, method):
    seen, whole = seen_by(model, "u1"), model.recommend("u1", 500, method=method)
    passed_over = [each for each in whole if each.item in seen][2:]
    assert passed_over[0] in whole[:100]
    assert (
        model.recommend("u1", 100, method=method, max_seen=2)
        == [each for each in whole if each not in passed_over][:100]
    )
    assert model.recommend("u1", method=method, max_seen=0) == model.recommend("u1", method=method, exclude_seen=True)


@pytest.mark.parametrize("method", METHODS)
def test_only_seen_goes_by_type_age_and_the_users_last_word(method):
    events = [
        ("old", 0, "purchase"),
        ("returned", 99, "purchase"),
        ("forgiven", 99, "dislike"),
        ("new", 100, "purchase"),
    ]
    events += [("returned", 101, "dislike"), ("forgiven", 101, "click"), ("hated", 101, "dislike")]
    model = learned(
        [click("b", "other", START_MS)]
        + [click("a", name, START_MS + day * DAY) | {"type": kind} for name, day, kind in events]
    )

    def ask(rule, user="a", **more):
        return set(items_of(model.recommend(user, method=method, only_seen=rule, **more)))

    assert ask(True) == {"old", "new", "forgiven"}
    assert ask({"purchase": True}) == {"old", "new"}
    assert ask({"purchase": "30d"}) == {"new"}
    assert (
        ask({"purchase": True}, exclude_seen={"purchase": "30d"}) == ask(True, candidates=["old", "other"]) == {"old"}
    )
    assert ask({"purchase": "30d"}, at=START_MS + 200 * DAY) == ask({"dislike": True}, cart=["forgiven"]) == set()
    assert ask(True, "stranger") == set()
    assert ask(True, "stranger", recent=["other"]) == {"other"}


@pytest.mark.parametrize("method", METHODS)
def test_diversity_brings_in_other_groups_and_keeps_the_best_first(model, method):
    users, counts = [f"u{number}" for number in range(100, 120)], []
    plain = [model.recommend(user, 10, method=method) for user in users]
    assert [model.recommend(user, 10, method=method, diversity=0) for user in users] == plain
    for diversity in (0, 0.15, 1):
        lists = [model.recommend(user, 10, method=method, diversity=diversity) for user in users]
        assert [(len(found), found[0]) for found in lists] == [(10, found[0]) for found in plain]
        counts.append(np.mean([len(set(groups(found))) for found in lists]))
    assert counts[0] < counts[1] < counts[2]
    assert counts[2] > 6


def test_newer_than_goes_by_the_first_description_or_event():
    model = learned(
        [
            item("described long ago", START_MS),
            click("a", "seen long ago", START_MS),
            item("described lately", START_MS + 90 * DAY, kind="x"),
            item("seen long ago", START_MS + 95 * DAY, kind="x"),
            click("a", "described long ago", START_MS + 99 * DAY),
            click("a", "seen lately", START_MS + 100 * DAY),
        ]
    )
    for method in METHODS:
        assert set(items_of(model.recommend("a", method=method, newer_than="14d"))) == {
            "described lately",
            "seen lately",
        }
    assert items_of(model.recommend("a", newer_than="14d", where={"kind": "x"})) == ["described lately"]
    assert items_of(model.recommend("a", newer_than="14d", at=START_MS + 110 * DAY)) == ["seen lately"]
    assert items_of(model.similar_items("seen lately", newer_than="14d")) == ["described lately"]
    assert len(model.recommend("a")) == 4
    assert len(model.recommend("a", newer_than="14d", where={f"f{n}": {"not": 1} for n in range(32)})) == 2


def test_a_new_product_is_found_outside_the_head():
    model = learned([])
    model.engine.model.head.most = 50
    model.learn([*shop_log(3000, 50, 400).to_pylist(), item("new", START_MS + 60 * DAY)])
    assert items_of(model.recommend("u1", newer_than="1d", at=START_MS + 60 * DAY)) == ["new"]
    assert model.engine.model.head.size


def test_same_means_sharing_a_value_with_that_item():
    long = "n" * 1000
    tags = {"a": ["x", "y"], "b": "y", "c": "z", "d": None, "e": long + "1", "f": long + "1", 7: long + "2"}
    model = learned([item(name, tag=tag, size=size) for size, (name, tag) in enumerate(tags.items())])

    def ask(**where):
        return "".join(sorted(items_of(model.recommend(where=where))))

    assert [ask(tag={"same": name}) for name in ("a", "b", "e", 7)] == ["ab", "ab", "ef", "7"]
    assert ask(tag={"not": {"same": "b"}}) == "7cdef"
    assert ask(tag={"same": "d"}) == ask(tag={"same": "unknown"}) == ""
    assert ask(tag={"not": {"same": "d"}}) == ask(tag={"not": {"same": "unknown"}}) == "7abcdef"
    assert ask(tag={"same": "a", "not": "x"}) == ask(tag={"same": "a"}, size={"not": {"same": "a"}, "max": 3}) == "b"
    assert items_of(model.similar_items("a", where={"tag": {"same": "a"}})) == ["b"]


def test_a_warning_comes_and_goes_with_the_last_item_that_has_the_field():
    model = learned([item("a", colour="red"), item("b", colour="blue", size=None)])
    assert model.filter_warnings() == model.filter_warnings({"colour": "green"}, {"colour": 1}) == []
    assert model.filter_warnings({"color": "red", "colour": "red"}, {"size": 1}) == [
        "where names the field 'color', which no item has",
        "max_per names the field 'size', which no item has",
    ]
    model.learn([item("a", colour=None, size=3)])
    assert model.filter_warnings({"colour": "red", "size": 3}) == []
    model.learn([{"type": "delete_item", "item": "b"}])
    assert len(model.filter_warnings({"colour": "red", "size": 3})) == 1


def test_a_missing_field_is_looked_for_a_stretch_at_a_time(monkeypatch):
    model, read, find = learned([item(n, code=n) for n in range(1000)]), [], known_fields._find_value
    monkeypatch.setattr(known_fields, "VALUES_PER_LOOK", 100)
    assert model.filter_warnings({"size": 1})
    monkeypatch.setattr(known_fields, "_find_value", lambda *given: read.append(given[3] - given[2]) or find(*given))
    assert model.filter_warnings({"size": 1})
    assert sum(read) <= 100
    model.learn([{"type": "delete_item", "item": 700}, item(5, size=1)])  # the new value takes a freed row
    assert [model.filter_warnings({"size": 1}) for _ in range(11)][-1] == []


def test_unknown_candidates_are_those_never_met_that_no_filter_rules_out():
    model = learned([item("a"), item("gone"), {"type": "delete_item", "item": "gone"}])

    def ask(**filters):
        return model.unknown_candidates(candidates=["z", "a", "gone", "y", "z"], **filters)

    assert ask() == ask(where={"kind": {"not": "x"}}) == ask(recent=["z"]) == ["z", "y"]
    assert ask(exclude=["z"]) == ask(cart=["z"]) == ask(recent=["z"], exclude_seen=True) == ["y"]
    assert ask(where={"kind": "x"}) == ask(only_seen=True) == ask(newer_than="1d") == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"offset": -1},
        {"offset": 1.5},
        {"max_seen": -1},
        {"max_seen": True},
        {"only_seen": "yes"},
        {"only_seen": {"purchase": "soon"}},
        {"diversity": 1.1},
        {"diversity": float("nan")},
        {"diversity": "high"},
        {"newer_than": 14},
        {"where": {"group": {"same": ["i1"]}}},
        {"where": {"group": {"not": {"same": "i1", "min": 1}}}},
    ],
    ids=str,
)
def test_a_wrong_filter_is_named(model, wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        model.recommend("u1", **wrong)
