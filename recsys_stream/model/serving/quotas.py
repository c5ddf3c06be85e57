"""Keeps a list to `max_per`. An item goes by its first value for a field, and is free of the quota if it has none."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import kernel, step
from recsys_stream.model.entities import fields
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at

Integers = NDArray[np.int64]

SAMPLE = 2000


class Quotas:
    def __init__(self, model: Model, most_per_field: dict[int, int], rows: RowNumbers) -> None:
        """Rows are read fastest in the table's order."""
        self._model, self._rows = model, rows
        # The tightest goes first, since the others are looked up only for the rows that it lets through.
        limited, sample = list(most_per_field), rows[:: len(rows) // SAMPLE + 1].copy()
        if len(limited) > 1 and len(rows) > SAMPLE:
            limited.sort(key=lambda field: len(np.unique(self._keys(sample, field))) * most_per_field[field])
        self._fields = np.array(limited, np.int64)
        self._most = np.array([min(most_per_field[field], len(rows)) for field in limited], np.int64)
        self._leading = self._keys(rows, limited[0])

    def _keys(self, rows: RowNumbers, field: int) -> Integers:
        keys = np.empty(len(rows), np.int64)
        _read_keys(self._model, rows, field, keys)
        return keys

    def pick(self, order: RowNumbers, n: int, times: int = 1) -> RowNumbers:
        """The first `n` of these places among the rows that keep to so many `times` the quotas."""
        picked = np.empty(min(n, len(order)), np.intp)
        used = np.zeros((2 << (len(picked) * len(self._fields)).bit_length(), 2), np.int64)
        return picked[
            : _pick(self._model, self._rows, self._leading, order, self._fields, self._most * times, used, picked)
        ]


@kernel
def _read_keys(model: Model, rows: RowNumbers, field: int, keys: Integers) -> None:
    for place in range(len(rows)):
        keys[place] = _key_of(model, rows[place], field)


@kernel
def _pick(
    model: Model,
    rows: RowNumbers,
    leading: Integers,
    order: RowNumbers,
    limited: Integers,
    most: Integers,
    used: Integers,
    picked: RowNumbers,
) -> int:
    count = 0
    for place in order:
        if count == len(picked):
            break
        has_room = True
        for number in range(len(limited)):
            if has_room:
                key = _key_of(model, rows[place], limited[number]) if number else leading[place]
                has_room = used[_slot(used, key), 1] < most[number]
        if has_room:
            picked[count], count = place, count + 1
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
