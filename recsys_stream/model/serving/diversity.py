"""Spreads a list out: each position goes to a good item that is unlike those just before it."""

import numpy as np

from recsys_stream.jit import kernel
from recsys_stream.model.numeric.simd import dot, inverse_length, load
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving.ordering import Ranked, count_wanted
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at

WINDOW = 150  # a position goes to one of so many of the best that are left
MEMORY = 20  # items before it that it is compared with
# At a diversity of 1, the twin of one of those falls by so many ranks. Ranks, since each method has its own scale.
TWIN_RANKS = 300


def diversified(model: Model, found: Ranked, n: int, diversity: float) -> Ranked:
    """The first `n`, of a list that has `n + WINDOW` items or is whole. Each keeps its score."""
    rows, scores = found
    order, wanted = np.arange(len(rows)), count_wanted(scores)
    twin_ranks = TWIN_RANKS * diversity**1.5  # the first few ranks change a list the most
    _spread(model, rows, order[:wanted], min(n, wanted), twin_ranks, np.empty(len(rows), np.float32))
    return rows[order[:n]], scores[order[:n]]


@kernel
def _spread(model: Model, rows: RowNumbers, order: RowNumbers, n: int, twin_ranks: float, scales: Floats) -> None:
    """`order` holds ranks. Its first `n` are chosen one by one, and the rest stay sorted. `scales` is overwritten."""
    for rank in order:
        scales[rank] = inverse_length(load(at(model.items.rows, rows[rank]).vector))
    for position in range(1, n):
        chosen, lowest = position, np.inf
        for place in range(position, min(position + WINDOW, len(order))):
            rank = order[place]
            vector, cost = load(at(model.items.rows, rows[rank]).vector), float(rank)
            for earlier in order[max(position - MEMORY, 0) : position]:
                if cost >= lowest:
                    break
                cosine = dot(vector, load(at(model.items.rows, rows[earlier]).vector)) * scales[rank] * scales[earlier]
                cost = max(cost, rank + twin_ranks * cosine)
            if cost < lowest:
                chosen, lowest = place, cost
        for place in range(chosen, position, -1):
            order[place], order[place - 1] = order[place - 1], order[place]
