"""The rows of files that have been learned, so that an export which overlaps them adds only its new ones.

The newest are listed by their keys, which `events.row_keys` makes. Those that make room are summed up by group.
"""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.row_keys import group_of, summand_of
from recsys_stream.jit import kernel
from recsys_stream.model.records import I8, Record
from recsys_stream.model.storage import recent_keys
from recsys_stream.model.storage.recent_keys import Entry, RecentKeys
from recsys_stream.model.storage.table import SavedTable, edit, next_in_ring


class RowKey(Record):
    key: I8


class FileRows(Record):
    listed: SavedTable[RowKey]
    sums: RecentKeys[Entry]  # by group


@kernel
def add(rows: FileRows, keys: NDArray[np.int64]) -> None:
    for key in keys:
        row = edit(rows.listed, next_in_ring(rows.listed))
        if row.key:
            group = group_of(row.key)
            number = recent_keys.find(rows.sums, group)
            if number:
                edit(rows.sums.rows, number).value += summand_of(row.key)
            else:
                recent_keys.remember(rows.sums, group, summand_of(row.key))
        row.key = key
