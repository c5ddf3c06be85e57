"""A map of the most recently added hashes, bounded in number: for resends and tombstones."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import kernel, routine
from recsys_stream.model.records import I8, Record
from recsys_stream.model.storage import index
from recsys_stream.model.storage.table import SavedTable, at, edit, next_in_ring


class Entry(Record):
    key: I8
    value: I8


class RecentKeys(Record):
    rows: SavedTable[Entry]
    index: index.Index


@routine
def _find(keys: RecentKeys, key: int) -> int:
    row = index.next_match(keys.index, key, 0)
    while row and at(keys.rows, row).key != key:
        row = index.next_match(keys.index, key, row)
    return row


@routine
def recall(keys: RecentKeys, key: int) -> int:
    """The value under `key`, or 0."""
    return int(at(keys.rows, _find(keys, key)).value) if keys.rows.extent.used > 1 else 0


@routine
def forget(keys: RecentKeys, key: int) -> None:
    row = _find(keys, key)
    if row:
        index.remove(keys.index, row)
        entry = edit(keys.rows, row)
        entry.key = entry.value = 0


@routine
def remember(keys: RecentKeys, key: int, value: int) -> None:
    """`value` is not 0."""
    forget(keys, key)
    row = next_in_ring(keys.rows)
    index.remove(keys.index, row)
    entry = edit(keys.rows, row)
    entry.key, entry.value = key, value
    index.insert(keys.index, key, row)


@kernel
def reindex(keys: RecentKeys, rows: NDArray[np.intp]) -> None:
    """Bring the index up to date with rows that a checkpoint has replaced."""
    for row in rows:
        index.remove(keys.index, row)
        if at(keys.rows, row).value:
            index.insert(keys.index, at(keys.rows, row).key, row)
