"""Keeps a list to `max_per` and `max_seen`, by passing over each item that would break one.

An item goes by its first value for a field, and is free of that quota if it has none.
"""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import kernel, step
from recsys_stream.model.entities import fields
from recsys_stream.model.serving.filters import seen_items
from recsys_stream.model.serving.ordering import TIER_GROWTH, Method, Ranked, best_first, first, followed_by
from recsys_stream.model.serving.request import Filters
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at

Integers = NDArray[np.int64]

SAMPLE = 2000
DEEPEST = 1250  # a method's own list is read so far, and then the whole catalogue
FIRST_SHORTLIST, SHORTLIST_WIDENING = 50, 6


def within_quotas(
    reader: ModelReader, method: Method, filters: Filters, n: int, candidates: RowNumbers | None, rough: Method | None
) -> Ranked:
    """The first `n`. A method that is too slow for the whole catalogue has a `rough` one to make its shortlists."""

    def keep(found: Ranked) -> Ranked:
        kept = Quotas(reader, filters, found[0]).pick(np.arange(len(found[0])), n)
        return found[0][kept], found[1][kept]

    if candidates is not None:
        return keep(first(method, len(candidates), candidates))
    depth = min(n * TIER_GROWTH // 2, DEEPEST)
    while True:
        kept = keep(found := first(method, depth))
        if len(kept[0]) == n or len(found[0]) < depth:
            return kept
        if depth == DEEPEST:
            break
        depth = min(depth * TIER_GROWTH, DEEPEST)

    everything = np.setdiff1d(np.arange(1, reader.items.extent()), kept[0], assume_unique=True)
    others, scores = (rough or method)(len(everything), everything)
    # The items that are kept go first, to use up their part of the quotas.
    rows, taken = np.concatenate([kept[0], others]), np.arange(len(kept[0]))
    among, order, size = Quotas(reader, filters, rows), best_first(others, scores) + len(taken), FIRST_SHORTLIST
    if rough is None:
        more = among.pick(np.concatenate([taken, order]), n)[len(taken) :]
        return followed_by(kept, (rows[more], scores[more - len(taken)]))
    while len(kept[0]) < n:
        places, count = np.concatenate([taken, order]), len(taken)
        fitting = among.pick(places, count + size)[count:]
        if not len(fitting):
            break
        wider = among.pick(places, count + SHORTLIST_WIDENING * size, SHORTLIST_WIDENING)[count:]
        shortlist = np.union1d(fitting, wider)
        kept = keep(followed_by(kept, first(method, len(shortlist), rows[shortlist])))
        taken = np.concatenate([taken, shortlist[np.isin(rows[shortlist], kept[0])]])
        order, size = order[~np.isin(order, shortlist)], size * TIER_GROWTH
    return kept


class Quotas:
    def __init__(self, reader: ModelReader, filters: Filters, rows: RowNumbers) -> None:
        """Rows are read fastest in the table's order."""
        self._model, self._rows, most_per_field = reader.model, rows, filters.most_per_field
        # The tightest goes first, since the others are looked up only for the rows that it lets through.
        limited, sample = list(most_per_field), rows[:: len(rows) // SAMPLE + 1].copy()
        if len(limited) > 1 and len(rows) > SAMPLE:
            limited.sort(key=lambda field: len(np.unique(self._keys(sample, field))) * most_per_field[field])
        self._fields = np.array(limited, np.int64)
        self._most = np.array([min(most_per_field[field], len(rows)) for field in limited], np.int64)
        self._leading = self._keys(rows, limited[0]) if limited else self._fields
        self._is_seen = np.isin(rows, seen_items(reader)) if filters.most_seen else np.zeros(len(rows), np.bool_)
        self._most_seen = min(filters.most_seen or 0, len(rows))

    def _keys(self, rows: RowNumbers, field: int) -> Integers:
        keys = np.empty(len(rows), np.int64)
        _read_keys(self._model, rows, field, keys)
        return keys

    def pick(self, order: RowNumbers, n: int, times: int = 1) -> RowNumbers:
        """The first `n` of these places among the rows that keep to so many `times` the quotas."""
        picked = np.empty(min(n, len(order)), np.intp)
        used = np.zeros((2 << (len(picked) * len(self._fields)).bit_length(), 2), np.int64)
        by_field = self._leading, self._fields, self._most * times, used
        return picked[
            : _pick(self._model, self._rows, order, *by_field, self._is_seen, self._most_seen * times, picked)
        ]


@kernel
def _read_keys(model: Model, rows: RowNumbers, field: int, keys: Integers) -> None:
    for place in range(len(rows)):
        keys[place] = _key_of(model, rows[place], field)


@kernel
def _pick(
    model: Model,
    rows: RowNumbers,
    order: RowNumbers,
    leading: Integers,
    limited: Integers,
    most: Integers,
    used: Integers,
    is_seen: NDArray[np.bool_],
    most_seen: int,
    picked: RowNumbers,
) -> int:
    count = seen = 0
    for place in order:
        if count == len(picked):
            break
        has_room = not is_seen[place] or seen < most_seen
        for number in range(len(limited)):
            if has_room:
                key = _key_of(model, rows[place], limited[number]) if number else leading[place]
                has_room = used[_slot(used, key), 1] < most[number]
        if has_room:
            picked[count], count, seen = place, count + 1, seen + is_seen[place]
            for field in limited:
                key = _key_of(model, rows[place], field)
                if key:
                    slot = _slot(used, key)
                    used[slot, 0], used[slot, 1] = key, used[slot, 1] + 1
    return count


@step
def _slot(used: Integers, key: int) -> int:
    slot = key & (len(used) - 1)
    while used[slot, 0] and used[slot, 0] != key:
        slot = (slot + 1) & (len(used) - 1)
    return slot


@step
def _key_of(model: Model, row: int, field: int) -> int:
    """Stands for the field with the item's value, or is 0."""
    store, number = model.item_facts, fields.first_list(model, row)
    while number:
        for token in at(store.lists, number).token:
            if token and fields.is_of(at(store.tokens.rows, token), field):
                return at(store.tokens.rows, token).value ^ field
        number = at(store.lists, number).next
    return 0
