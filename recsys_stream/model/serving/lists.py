"""Makes lists of items: opens a request, applies its filters, and has a method score what is left.

Every function here is called with the engine's lock held.
"""

import collections
from collections.abc import Callable

import numpy as np

from recsys_stream.events.facts import NO_FACTS, context_facts, pack
from recsys_stream.model.engine import Engine
from recsys_stream.model.entities.clock import date_of
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric.top_k import sort_best
from recsys_stream.model.ranker import answers
from recsys_stream.model.ranker.records import MOST_CANDIDATES
from recsys_stream.model.serving import filters as filtering
from recsys_stream.model.serving import search
from recsys_stream.model.serving.request import Asker, Filters
from recsys_stream.model.serving.search import Floats
from recsys_stream.model.storage.layout import TRAIL_LENGTH
from recsys_stream.model.storage.names import NO_ROWS
from recsys_stream.model.storage.registry import RowNumbers

Ranked = tuple[RowNumbers, Floats]
Method = Callable[[int, RowNumbers | None], Ranked]
"""Gives the best `n` of the allowed items, or of the allowed among some candidates, in any order.
It may give more, and NaN for those that are not allowed."""

LEANING_LENGTH = 12  # against a popularity weight of 1

_NO_TEXT = np.frombuffer(b"", np.uint8)
_NO_AGES = np.zeros(0, np.int64)


def open_request(engine: Engine, asker: Asker, filters: Filters | None, history: int = WIDE_EVENTS) -> tuple[int, int]:
    """Read the asker's trail, write their query, and bar what they may not get.

    Returns the request's date, and how many of the trail's items came with it.
    """
    model, items = engine.model, engine.items
    now = date_of(engine.learned_until if asker.at is None else asker.at)
    user = 0 if asker.user is None else engine.users.find_one(asker.user)
    facts, text = NO_FACTS, _NO_TEXT
    if asker.context:
        facts, joined = pack(context_facts(asker.context))
        text = np.frombuffer(joined, np.uint8)
    cart, ages = items.find(asker.cart), None if filters is None else filters.seen_within
    most = history if ages is None else TRAIL_LENGTH
    unlearned = search.open_request(model, user, items.find(asker.recent), cart, facts, text, now, most)
    if filters and (filters.exclude or len(cart) or ages is not None):
        search.bar_items(
            model, np.concatenate([items.find(filters.exclude), cart]), _NO_AGES if ages is None else now - ages
        )
    if filters and filters.clauses:
        request, clauses, first = model["request"], engine.state.room_for("request.clause"), 0
        for place, (field, negated, low, high, values) in enumerate(filters.clauses):
            clauses[place] = (field, low, high, first, len(values), negated)
            request["clause_values"][first : first + len(values)] = values
            first += len(values)
        request["clauses"] = len(filters.clauses)
    return now, unlearned


def by_query(engine: Engine, cosine: bool = False) -> Method:
    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        rows = np.empty(n, np.intp) if candidates is None else candidates
        scores = np.empty(len(rows), np.float32)
        if candidates is None:
            count = search.best_items(engine.model, cosine, rows, scores)
            return rows[:count], scores[:count]
        search.score_items(engine.model, cosine, rows, scores)
        return rows, scores

    return best


def by_ranker(engine: Engine, date: int, unlearned: int) -> Method:
    answers.prepare(engine.model, date, unlearned)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        if candidates is not None:
            scores = np.empty(len(candidates), np.float32)
            answers.score_items(engine.model, candidates, scores)
            return candidates, scores
        room = MOST_CANDIDATES + max(n, answers.LEAST_SEARCHED)
        rows, scores = np.empty(room, np.intp), np.empty(room, np.float32)
        count = answers.best_items(engine.model, n, rows, scores)
        return rows[:count], scores[:count]

    return best


def by_popularity(engine: Engine) -> Method:
    """Scores are decayed counts of events."""
    search.ask_for_popular(engine.model)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        rows, logs = by_query(engine)(n, candidates)
        return rows[~np.isnan(logs)], np.exp(logs[~np.isnan(logs)])

    return best


def by_scores(engine: Engine, scores: Floats, fill: bool = True) -> Method:
    """Scores by row. To `fill` the list, items with NaN come last, the most popular first."""
    popular = by_popularity(engine)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        scored = np.flatnonzero(~np.isnan(scores))
        rows, _ = popular(n, scored if candidates is None else np.intersect1d(candidates, scored))
        fillers, counts = (
            popular(min(n + len(rows), len(engine.items)), candidates)
            if fill and len(rows) < n
            else (NO_ROWS, scores[:0])
        )
        is_new = ~np.isin(fillers, rows)
        floor = min(scores[rows].min(initial=0), 0)
        return np.concatenate([rows, fillers[is_new]]), np.concatenate([scores[rows], floor - 1 / (1 + counts[is_new])])

    return best


def top(engine: Engine, method: Method, filters: Filters, n: int) -> Ranked:
    """Best first."""
    candidates = None if filters.candidates is None else np.unique(engine.items.find(filters.candidates))
    n = wanted = min(n, len(engine.items))
    if not n:
        return NO_ROWS, np.zeros(0, np.float32)
    while True:
        rows, scores = method(wanted, None if candidates is None else candidates.copy())
        count = sort_best(rows, scores, wanted)
        if not filters.most_per_field:
            return rows[:count], scores[:count]
        kept = _within_quotas(engine, rows[:count], filters.most_per_field, n)
        if len(kept) == n or count < wanted or wanted >= len(engine.items):
            return rows[kept], scores[kept]
        wanted = min(wanted * 6, len(engine.items))


def _within_quotas(engine: Engine, rows: RowNumbers, most_per_field: dict[int, int], n: int) -> list[int]:
    """The places of the first `n` rows that keep to the quotas. An item with no value for a field is free of it."""
    values = np.empty((len(most_per_field), len(rows)), np.int64)
    for field, row_values in zip(most_per_field, values, strict=True):
        filtering.first_values(engine.model, rows, field, row_values)
    used: collections.Counter[tuple[int, int]] = collections.Counter()
    kept = []
    for place, item_values in enumerate(values.T.tolist()):
        keys = [(field, value) for field, value in zip(most_per_field, item_values, strict=True) if value]
        if all(used[key] < most_per_field[key[0]] for key in keys):
            used.update(keys)
            kept.append(place)
            if len(kept) == n:
                break
    return kept


def trending(engine: Engine, n: int) -> dict[bytes, float]:
    open_request(engine, Asker(None, [], []), None)
    rows, counts = top(engine, by_popularity(engine), Filters([], None, None, [], {}), n)
    return dict(zip(engine.items.spell(rows), counts.tolist(), strict=True))


def for_leaning(engine: Engine, leaning: Floats, n: int) -> RowNumbers:
    """The items that a direction in the users' space favours, among those with some following."""
    open_request(engine, Asker(None, [], []), None)
    query = engine.model["scratch"]["query"]
    query["vector"] = leaning * (LEANING_LENGTH / max(float(np.linalg.norm(leaning)), 1e-9))
    query["bias_weight"], query["popularity_weight"] = 0, engine.settings.objective == "softmax"
    return top(engine, by_query(engine), Filters([], None, None, [], {}), n)[0]
