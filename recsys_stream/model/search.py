"""Answers: the vectors that readers see, and the best items for one of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.schema import CLICK
from recsys_stream.jit import kernel, routine, step
from recsys_stream.model import history
from recsys_stream.model.layout import UNAVAILABLE, Model
from recsys_stream.model.profile import PROFILE_EVENTS, write_profile
from recsys_stream.model.registry import RowNumbers
from recsys_stream.model.simd import dot, load
from recsys_stream.model.table import at

Floats = NDArray[np.float32]


@routine
def _read_trail(model: Model, user: int, recent: RowNumbers, most: int) -> None:
    trail = history.begin_trail(model)
    for place in range(len(recent) - 1, -1, -1):
        history.extend_trail(trail, recent[place], model.clock.now, CLICK, False)
    trail.events = len(recent)
    history.read_history(model, at(model.users.rows, user), most)


@kernel
def user_vectors(model: Model, users: RowNumbers, vectors: Floats) -> None:
    """Row 0 gives the guest's vector."""
    factors = len(model.scratch.query)
    for number in range(len(users)):
        _read_trail(model, users[number], users[:0], PROFILE_EVENTS)
        vectors[number, factors] = write_profile(model)
        for factor in range(factors):
            vectors[number, factor] = model.scratch.query[factor]


@step
def _offer(rows: RowNumbers, scores: Floats, count: int, row: int, score: float) -> int:
    """Keep the best in a heap with the worst on top. Returns its new size."""
    if count < len(rows):
        place = count
        while place and scores[(place - 1) >> 1] > score:
            rows[place], scores[place] = rows[(place - 1) >> 1], scores[(place - 1) >> 1]
            place = (place - 1) >> 1
        count += 1
    else:
        place = 0
        while 2 * place + 1 < count:
            child = 2 * place + 1
            child += child + 1 < count and scores[child + 1] < scores[child]
            if scores[child] >= score:
                break
            rows[place], scores[place] = rows[child], scores[child]
            place = child
    rows[place], scores[place] = row, score
    return count


@kernel
def best_items(
    model: Model, user: int, recent: RowNumbers, excluded: RowNumbers, rows: RowNumbers, scores: Floats
) -> int:
    scratch = model.scratch
    scratch.request += 1
    for row in excluded:
        at(scratch.marked, row).request = scratch.request
    _read_trail(model, user, recent, PROFILE_EVENTS)
    popularity_weight = np.float32(write_profile(model))
    query, count = load(scratch.query), 0
    for row in range(1, model.items.rows.extent.used):
        item = at(model.items.rows, row)
        score: Any = dot(query, load(item.vector)) + popularity_weight * np.float32(item.popularity)
        if count == len(rows) and score <= scores[0]:
            continue
        if item.name.size and not item.flags & UNAVAILABLE and at(scratch.marked, row).request != scratch.request:
            count = _offer(rows, scores, count, row, score)
    return count
