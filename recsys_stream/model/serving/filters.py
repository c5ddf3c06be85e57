"""Puts a request's filters into the rules that searches go by. The request is open."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.hashing import hash_text
from recsys_stream.events.schema import CLICK
from recsys_stream.jit import brief_kernel
from recsys_stream.model.entities import fields, lifecycle
from recsys_stream.model.entities.eligibility import FIRST_DATE, Eligibility
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.serving.request import NEVER, Asker, Clause, Filters
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at

_NO_AGES = np.zeros(0, np.int64)


def set_rules(reader: ModelReader, filters: Filters, cart: list[bytes], now: int) -> None:
    rules, ages = reader.request.rules, filters.seen_within
    if filters.exclude or cart or ages is not None:
        barred = reader.items.find(filters.exclude + cart)
        _bar_items(rules, barred, reader.request.subject.timeline, _NO_AGES if ages is None else now - ages)
    if filters.only_within is not None:
        rules.date = now
    if filters.newer_than is not None:
        _set_conditions(reader, [Clause(FIRST_DATE, False, now - filters.newer_than, math.inf, []), *filters.clauses])
    elif filters.clauses:
        _set_conditions(reader, filters.clauses)


def _set_conditions(reader: ModelReader, clauses: list[Clause]) -> None:
    rules, conditions, first = reader.request.rules, reader.memory.tables["rules.conditions"], 0
    for place, (field, negated, low, high, values, same_as) in enumerate(clauses):
        if same_as is None:
            size = len(values)
            rules.values[first : first + size] = values
        else:
            size = _values_of(reader.model, reader.items.find_one(same_as), field, rules.values[first:])
            rules.values[first : first + size].sort()
        conditions[place] = (field, low, high, first, size, negated)
        first += size
    rules.count = len(clauses)


def candidates_of(reader: ModelReader, filters: Filters) -> RowNumbers | None:
    """The rows that the list is chosen among, in order, or None for the whole catalogue."""
    given = None if filters.candidates is None else np.unique(reader.items.find(filters.candidates))
    if filters.only_within is None:
        return given
    timeline, items = reader.request.subject.timeline, seen_items(reader)
    kinds, times = timeline.kind[: len(items)], timeline.time[: len(items)]
    weights = reader.model.settings.weights[kinds]
    is_wanted = (weights > 0) & (times >= reader.request.rules.date - filters.only_within[kinds])
    # A dislike takes back the interest that came before it.
    judged, newest = np.unique(items[weights != 0], return_index=True)
    wanted = np.intersect1d(items[is_wanted], judged[weights[weights != 0][newest] > 0])
    return wanted if given is None else np.intersect1d(wanted, given)


def seen_items(reader: ModelReader) -> RowNumbers:
    """Of each of the asker's events, newest first."""
    timeline = reader.request.subject.timeline
    return timeline.item[: timeline.length].astype(np.intp)


def allowed_unknown(reader: ModelReader, asker: Asker, filters: Filters) -> list[bytes]:
    """The candidates that the model has no word of, and that pass the filters as items without a date or fields."""
    needs_facts = filters.only_within is not None or filters.newer_than is not None
    if needs_facts or not all(clause.negated for clause in filters.clauses):
        return []
    bars_recent = filters.seen_within is not None and filters.seen_within[CLICK] != NEVER
    barred = {b"", *filters.exclude, *asker.cart, *(asker.recent if bars_recent else ())}
    given = [item for item in dict.fromkeys(filters.candidates or ()) if item not in barred]
    rows = reader.items.find(given).tolist()
    return [item for item, row in zip(given, rows, strict=True) if not row and not is_withdrawn(reader.model, item)]


@brief_kernel
def is_withdrawn(model: Model, item: Any) -> bool:
    """Whether an id that has no row is that of a deleted or unavailable item."""
    return lifecycle.absence_of(model, hash_text(item, 0, len(item)))[0] != 0


@brief_kernel
def _values_of(model: Model, row: int, field: int, values: NDArray[np.int64]) -> int:
    """Write the keys of an item's values for a field. Returns how many there are."""
    store, number, count = model.item_facts, fields.first_list(model, row), 0
    while number:
        for token in at(store.lists, number).token:
            if token and fields.is_of(at(store.tokens.rows, token), field):
                values[count], count = at(store.tokens.rows, token).value, count + 1
        number = at(store.lists, number).next
    return count


@brief_kernel
def _bar_items(rules: Eligibility, rows: RowNumbers, timeline: Timeline, seen_since: NDArray[np.int64]) -> None:
    """Bar these rows, and the timeline's items whose event is no older than `seen_since[kind]`."""
    for row in rows:
        row_sets.add(rules.barred, row)
    for place in range(timeline.length if len(seen_since) else 0):
        if timeline.time[place] >= seen_since[timeline.kind[place]]:
            row_sets.add(rules.barred, timeline.item[place])
