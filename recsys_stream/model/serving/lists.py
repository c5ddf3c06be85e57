"""Makes lists of items: opens a request, applies its filters, and has a method score what is left.

Nothing may change the model meanwhile, and for a list from the whole catalogue its sketch must be current.
"""

import numpy as np

from recsys_stream.events.facts import context_facts, pack
from recsys_stream.model.entities.clock import date_of
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving import queries, ranked, search
from recsys_stream.model.serving.diversity import WINDOW, diversified
from recsys_stream.model.serving.filters import candidates_of, set_rules
from recsys_stream.model.serving.ordering import (
    NOTHING,
    Method,
    Ordered,
    Ranked,
    best_first,
    first,
    followed_by,
    in_tiers,
)
from recsys_stream.model.serving.quotas import within_quotas
from recsys_stream.model.serving.request import NO_FILTERS, Asker, Filters
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.ranker_records import MOST_CANDIDATES
from recsys_stream.model.storage.registry import RowNumbers

FIRST_TIER_OF_HEAD = 20
LEANING_LENGTH = 12  # against a popularity weight of 1


def open_request(
    reader: ModelReader, asker: Asker, filters: Filters | None, history: int = WIDE_EVENTS
) -> tuple[int, int]:
    """Read the asker's timeline, write their query, and bar what they may not get.

    Returns the request's date, and how many of the timeline's items came with it.
    """
    model, items, subject, rules = reader.model, reader.items, reader.request.subject, reader.request.rules
    now = date_of(model.clock.latest if asker.at is None else asker.at)
    filters, unlearned = filters or NO_FILTERS, 0
    if has_brought := bool(asker.recent or asker.cart or asker.context):
        facts, text = pack(context_facts(asker.context))
        cart, recent = items.find(asker.cart), items.find(asker.recent)
        unlearned = queries.bring(model, subject, recent, cart, facts, np.frombuffer(text, np.uint8), now)
    has_filters = filters is not NO_FILTERS
    most = TIMELINE_EVENTS if has_filters and filters.reads_history else history
    queries.open_request(model, subject, rules, asker.user or b"", most, has_brought)
    if has_filters or asker.cart:
        set_rules(reader, filters, asker.cart, now)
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

    is_exact = cosine or not reader.model.head.level or reader.request.rules.count
    return best if is_exact else in_tiers(best, FIRST_TIER_OF_HEAD, reader.items)


def by_ranker(reader: ModelReader, date: int, unlearned: int, together: bool = False) -> Method:
    ranked.prepare(reader.model, reader.request, date, unlearned, together)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        if candidates is not None:
            scores = np.empty(len(candidates), np.float32)
            ranked.score_items(reader.model, reader.request, candidates, scores)
            return candidates, scores
        room = MOST_CANDIDATES + max(n, ranked.LEAST_SEARCHED)
        rows, scores = np.empty(room, np.intp), np.empty(room, np.float32)
        count = ranked.best_items(reader.model, reader.request, n, rows, scores)
        return rows[:count], scores[:count]

    return in_tiers(best, ranked.LEAST_SEARCHED, reader.items)


def by_popularity(reader: ModelReader) -> Method:
    """Scores are decayed counts of events."""
    queries.ask_for_popular(reader.model, reader.request.subject.query)
    by_logs = by_query(reader)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        if candidates is None:
            rows, logs = first(by_logs, n)
            return Ordered(rows, np.exp(logs))
        rows, logs = by_logs(n, candidates)
        return rows[~np.isnan(logs)], np.exp(logs[~np.isnan(logs)])

    return best


def by_scores(reader: ModelReader, scores: Floats, fill: bool = True) -> Method:
    """Scores by row. To `fill` the list, items with NaN come last, the most popular first."""
    popular = by_popularity(reader)

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        scored = np.flatnonzero(~np.isnan(scores))
        rows, _ = popular(n, scored if candidates is None else np.intersect1d(candidates, scored))
        if not fill or len(rows) >= n:
            return rows, scores[rows]
        rows = rows[best_first(rows, scores[rows])]
        fillers, counts = first(popular, n, candidates)
        return followed_by((rows, scores[rows]), (fillers, scores[rows].min(initial=0) - 1 / (1 + counts)))

    return best


def top(reader: ModelReader, method: Method, filters: Filters, n: int, is_ranker: bool = False) -> Ranked:
    """`n` items of the method's list under these filters, from their offset on. The order depends on neither.

    A method that `is_ranker` is never given the whole catalogue, but shortlists by the open request's query.
    """
    end = min(filters.offset + n, len(reader.items))
    if end <= filters.offset:
        return NOTHING
    if filters is NO_FILTERS:
        return first(method, end)
    candidates, wanted = candidates_of(reader, filters), end + WINDOW if filters.diversity else end
    if filters.most_per_field or filters.most_seen:
        found = within_quotas(reader, method, filters, wanted, candidates, by_query(reader) if is_ranker else None)
    else:
        found = first(method, wanted, candidates)
    rows, scores = diversified(reader.model, found, end, filters.diversity) if filters.diversity else found
    return rows[filters.offset :], scores[filters.offset :]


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
