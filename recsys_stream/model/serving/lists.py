"""Makes lists of items: opens a request, applies its filters, and has a method score what is left.

Nothing may change the model meanwhile, and for a list from the whole catalogue its sketch must be current.
"""

from collections.abc import Callable

import numpy as np

from recsys_stream.events.facts import context_facts, pack
from recsys_stream.model.entities.clock import date_of
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric.top_k import Floats, sort_best
from recsys_stream.model.serving import queries, ranked, search
from recsys_stream.model.serving.filters import bar_items
from recsys_stream.model.serving.quotas import Quotas
from recsys_stream.model.serving.request import NO_FILTERS, Asker, Filters
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.names import NO_ROWS
from recsys_stream.model.storage.ranker_records import MOST_CANDIDATES
from recsys_stream.model.storage.registry import RowNumbers

Ranked = tuple[RowNumbers, Floats]
Method = Callable[[int, RowNumbers | None], Ranked]
"""Gives the best `n` of the allowed items, or of the allowed among some candidates, in any order.
It may give more, and NaN for those that are not allowed."""

QUOTA_WIDENING = 6
LEANING_LENGTH = 12  # against a popularity weight of 1

_NO_AGES = np.zeros(0, np.int64)


def open_request(
    reader: ModelReader, asker: Asker, filters: Filters | None, history: int = WIDE_EVENTS
) -> tuple[int, int]:
    """Read the asker's timeline, write their query, and bar what they may not get.

    Returns the request's date, and how many of the timeline's items came with it.
    """
    model, items, subject, rules = reader.model, reader.items, reader.request.subject, reader.request.rules
    now = date_of(model.clock.latest if asker.at is None else asker.at)
    ages, unlearned = None if filters is None else filters.seen_within, 0
    if has_brought := bool(asker.recent or asker.cart or asker.context):
        facts, text = pack(context_facts(asker.context))
        cart, recent = items.find(asker.cart), items.find(asker.recent)
        unlearned = queries.bring(model, subject, recent, cart, facts, np.frombuffer(text, np.uint8), now)
    queries.open_request(
        model, subject, rules, asker.user or b"", history if ages is None else TIMELINE_EVENTS, has_brought
    )
    if filters and (filters.exclude or asker.cart or ages is not None):
        bar_items(
            rules,
            items.find(filters.exclude + asker.cart),
            subject.timeline,
            _NO_AGES if ages is None else now - ages,
        )
    if filters and filters.clauses:
        conditions, first = reader.memory.tables["rules.conditions"], 0
        for place, (field, negated, low, high, values) in enumerate(filters.clauses):
            conditions[place] = (field, low, high, first, len(values), negated)
            rules.values[first : first + len(values)] = values
            first += len(values)
        rules.count = len(filters.clauses)
    return now, unlearned


def by_query(reader: ModelReader, cosine: bool = False) -> Method:
    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        rows = np.empty(n, np.intp) if candidates is None else candidates
        scores = np.empty(len(rows), np.float32)
        if candidates is None:
            count = search.best_items(reader.model, reader.request, cosine, rows, scores)
            return (rows, scores) if count == n else (rows[:count], scores[:count])
        search.score_items(reader.model, reader.request, cosine, rows, scores)
        return rows, scores

    return best


def by_ranker(reader: ModelReader, date: int, unlearned: int) -> Method:
    ranked.prepare(reader.model, reader.request, date, unlearned)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        if candidates is not None:
            scores = np.empty(len(candidates), np.float32)
            ranked.score_items(reader.model, reader.request, candidates, scores)
            return candidates, scores
        room = MOST_CANDIDATES + max(n, ranked.LEAST_SEARCHED)
        rows, scores = np.empty(room, np.intp), np.empty(room, np.float32)
        count = ranked.best_items(reader.model, reader.request, n, rows, scores)
        return rows[:count], scores[:count]

    return best


def by_popularity(reader: ModelReader) -> Method:
    """Scores are decayed counts of events."""
    queries.ask_for_popular(reader.model, reader.request.subject.query)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        rows, logs = by_query(reader)(n, candidates)
        return rows[~np.isnan(logs)], np.exp(logs[~np.isnan(logs)])

    return best


def by_scores(reader: ModelReader, scores: Floats, fill: bool = True) -> Method:
    """Scores by row. To `fill` the list, items with NaN come last, the most popular first."""
    popular = by_popularity(reader)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        scored = np.flatnonzero(~np.isnan(scores))
        rows, _ = popular(n, scored if candidates is None else np.intersect1d(candidates, scored))
        fillers, counts = (
            popular(min(n + len(rows), len(reader.items)), candidates)
            if fill and len(rows) < n
            else (NO_ROWS, scores[:0])
        )
        is_new = ~np.isin(fillers, rows)
        floor = min(scores[rows].min(initial=0), 0)
        return np.concatenate([rows, fillers[is_new]]), np.concatenate([scores[rows], floor - 1 / (1 + counts[is_new])])

    return best


def top(reader: ModelReader, method: Method, filters: Filters, n: int, is_ranker: bool = False) -> Ranked:
    """Best first."""
    candidates = None if filters.candidates is None else np.unique(reader.items.find(filters.candidates))
    n, quotas = min(n, len(reader.items)), filters.most_per_field
    if not n:
        return NO_ROWS, np.zeros(0, np.float32)
    wanted = n if not quotas else min(QUOTA_WIDENING * n, len(reader.items)) if candidates is None else len(candidates)
    rows, scores = method(wanted, candidates)
    count = sort_best(rows, scores, wanted)
    if not quotas:
        return (rows, scores) if count == len(rows) else (rows[:count], scores[:count])
    kept = Quotas(reader.model, quotas, rows[:count]).pick(np.arange(count), n)
    if len(kept) == n or count < wanted or candidates is not None:
        return rows[kept], scores[kept]

    # One pass over the catalogue. That would take the ranker too long, so it gets the best by dot product.
    everything = np.arange(1, reader.items.extent())
    others, scores = (by_query(reader) if is_ranker else method)(len(everything), everything)
    among, order = Quotas(reader.model, quotas, others), _best_first(scores)
    if is_ranker:
        found = np.concatenate([among.pick(order, times * n, times) for times in (1, QUOTA_WIDENING)])
        others, scores = method(0, np.union1d(rows[:count], others[found]))
        among, order = Quotas(reader.model, quotas, others), _best_first(scores)
    kept = among.pick(order, n)
    return others[kept], scores[kept]


def _best_first(scores: Floats) -> RowNumbers:
    allowed = np.flatnonzero(~np.isnan(scores))
    return allowed[np.argsort(-scores[allowed])]


def trending(reader: ModelReader, n: int) -> dict[bytes, float]:
    open_request(reader, Asker(None, [], []), None)
    rows, counts = top(reader, by_popularity(reader), NO_FILTERS, n)
    return dict(zip(reader.items.spell(rows), counts.tolist(), strict=True))


def for_leaning(reader: ModelReader, leaning: Floats, n: int) -> RowNumbers:
    """The items that a direction in the users' space favours, among those with some following."""
    open_request(reader, Asker(None, [], []), None)
    query = reader.request.subject.query
    query.vector[:] = leaning * (LEANING_LENGTH / max(float(np.linalg.norm(leaning)), 1e-9))
    query.bias_weight, query.popularity_weight = 0, reader.state.variant.softmax
    return top(reader, by_query(reader), NO_FILTERS, n)[0]
