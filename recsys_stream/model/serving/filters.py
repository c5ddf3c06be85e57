"""Applies a request's filters: bars items, and reads the values that quotas go by."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel
from recsys_stream.model.entities import fields
from recsys_stream.model.entities.eligibility import Eligibility
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at


@brief_kernel
def bar_items(rules: Eligibility, rows: RowNumbers, timeline: Timeline, seen_since: NDArray[np.int64]) -> None:
    """Bar these rows, and the timeline's items whose event is no older than `seen_since[kind]`."""
    for row in rows:
        row_sets.add(rules.barred, row)
    for place in range(timeline.length if len(seen_since) else 0):
        if timeline.time[place] >= seen_since[timeline.kind[place]]:
            row_sets.add(rules.barred, timeline.item[place])


@brief_kernel
def first_values(model: Model, rows: RowNumbers, field: int, values: NDArray[np.int64]) -> None:
    """Each item's first value for a field, or 0."""
    store = model.item_facts
    for place in range(len(rows)):
        values[place], number = 0, fields.first_list(model, rows[place])
        while number and not values[place]:
            for token in at(store.lists, number).token:
                if not values[place] and fields.is_of(at(store.tokens.rows, token), field):
                    values[place] = at(store.tokens.rows, token).value
            number = at(store.lists, number).next
