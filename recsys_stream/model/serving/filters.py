"""Bars the items that a request excludes."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel
from recsys_stream.model.entities.eligibility import Eligibility
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.registry import RowNumbers


@brief_kernel
def bar_items(rules: Eligibility, rows: RowNumbers, timeline: Timeline, seen_since: NDArray[np.int64]) -> None:
    """Bar these rows, and the timeline's items whose event is no older than `seen_since[kind]`."""
    for row in rows:
        row_sets.add(rules.barred, row)
    for place in range(timeline.length if len(seen_since) else 0):
        if timeline.time[place] >= seen_since[timeline.kind[place]]:
            row_sets.add(rules.barred, timeline.item[place])
