"""A map from hashes, in the order of their adding. When its table is full, the oldest is forgotten."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import kernel, routine
from recsys_stream.model.records import I8, Record
from recsys_stream.model.storage import index
from recsys_stream.model.storage.table import SavedTable, at, clear, edit, next_in_ring


class Entry(Record):
    key: I8
    value: I8


Keyed = TypeVar("Keyed", bound=Entry)


class RecentKeys(Record, Generic[Keyed]):
    rows: SavedTable[Keyed]
    index: index.Index


@routine
def find(keys: RecentKeys[Any], key: int) -> int:
    row = index.next_match(keys.index, key, 0)
    while row and at(keys.rows, row).key != key:
        row = index.next_match(keys.index, key, row)
    return row


@routine
def recall(keys: RecentKeys[Any], key: int) -> int:
    """The value under `key`, or 0."""
    return int(at(keys.rows, find(keys, key)).value) if keys.rows.extent.used > 1 else 0


@routine
def forget(keys: RecentKeys[Any], key: int) -> None:
    row = find(keys, key)
    if row:
        index.remove(keys.index, row)
        clear(edit(keys.rows, row))


@routine
def remember(keys: RecentKeys[Any], key: int, value: int) -> int:
    """`value` is not 0. Returns the row."""
    forget(keys, key)
    row = next_in_ring(keys.rows)
    index.remove(keys.index, row)
    entry = edit(keys.rows, row)
    entry.key, entry.value = key, value
    index.insert(keys.index, key, row)
    return row


@kernel
def reindex(keys: RecentKeys[Any], rows: NDArray[np.intp]) -> None:
    """Bring the index up to date with rows that a checkpoint has replaced."""
    for row in rows:
        index.remove(keys.index, row)
        if at(keys.rows, row).value:
            index.insert(keys.index, at(keys.rows, row).key, row)
