"""What sells in one context, such as a market. The request is open."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from recsys_stream.events.facts import context_facts
from recsys_stream.jit import kernel
from recsys_stream.model.entities.activity import DAYS_7, TREND_PER_SECOND, counts_at
from recsys_stream.model.entities.context_counts import short_key
from recsys_stream.model.numeric.simd import lane_of
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving import lists
from recsys_stream.model.serving.ordering import Method, Ranked, first, in_tiers
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at

SMOOTHING = 5  # events like the whole shop's, added to a context's own
FIRST_TIER = 50


def by_context(reader: ModelReader, context: Mapping[str, Any] | None) -> Method:
    """Scores are decayed counts of events.

    Of several values, the narrowest that has some events leads. The others only hold down what is rare with them,
    since they often say the same, as a country and its language do.
    """
    popular = lists.by_popularity(reader)
    known = [counts for fact in context_facts(context) if (counts := _Counts(reader, fact.value)).events]
    if not known:
        return popular
    leader, *others = sorted(known, key=lambda counts: (counts.events < 4 * SMOOTHING, counts.events))

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        if candidates is None:
            rest = first(popular, n)[0]
            candidates = np.concatenate([leader.rows, rest[leader.by_row[rest] == 0]])
        rows, overall = popular(n, candidates)
        scores = leader.events * leader.shares(rows, overall)
        for counts in others:
            scores *= np.minimum(counts.shares(rows, overall) * counts.shop_events / overall, 1)
        return rows, scores

    return in_tiers(best, FIRST_TIER, reader.items)


class _Counts:
    """Of one value."""

    def __init__(self, reader: ModelReader, value: int) -> None:
        self.by_row = np.zeros(reader.items.extent(), np.float32)
        rows = np.empty(reader.model.context_counts.extent.used, np.intp)
        count, self.events, self.shop_events = _read(reader.model, value, rows, self.by_row)
        self.rows = rows[:count]

    def shares(self, rows: RowNumbers, overall: Floats) -> Floats:
        smoothed = self.by_row[rows] + overall * (SMOOTHING / self.shop_events)
        return np.asarray(smoothed / (self.events + SMOOTHING), np.float32)


@kernel
def _read(model: Model, value: int, rows: RowNumbers, by_row: Floats) -> tuple[int, float, float]:
    key, count, events = short_key(value), 0, 0.0
    for place in range(1, model.context_counts.extent.used):
        entry = at(model.context_counts, place)
        if entry.context == key and at(model.items.rows, entry.item).generation == entry.generation:
            faded = max(math.exp(entry.weight - model.clock.now * TREND_PER_SECOND), 1e-9)
            rows[count] = entry.item
            count, events = count + (not by_row[entry.item]), events + faded
            by_row[entry.item] += faded
    return count, events, max(lane_of(counts_at(model, at(model.activity, 0), model.clock.now), DAYS_7), 1e-9)
