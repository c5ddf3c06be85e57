"""A copy of the item vectors in bytes, a fifth the size, that a search reads to rule most items out.

It is derived, and brought up to date by the search itself from the rows' marks.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model import codes
from recsys_stream.model.activity import trend
from recsys_stream.model.layout import BLOCK_ITEMS, UNAVAILABLE, Model
from recsys_stream.model.simd import Vector, dot, load, maximum
from recsys_stream.model.table import UNSKETCHED, at, take_marks

# Rounding adds noise with a deviation of 0.29 codes to each factor. Six deviations are allowed for.
ROUNDING_NOISE = np.float32(6 * 0.29)
ABSENT = np.float32(-1e30)


@routine
def _update(model: Model, number: int, marked: int) -> None:
    block = at(model.sketch, number)
    for lane in range(BLOCK_ITEMS):
        if marked >> lane & 1:
            item = at(model.items.rows, number * BLOCK_ITEMS + lane)
            vector = load(item.vector)
            codes.encode(model.scratch.coded, vector)
            codes.put(block, lane, model.scratch.coded)
            block.length[lane], block.bias[lane], block.popularity[lane] = (
                np.sqrt(dot(vector, vector)),
                item.bias,
                item.popularity,
            )
            block.trend[lane] = trend(at(model.activity, number * BLOCK_ITEMS + lane))
            block.presence[lane] = 0 if item.name.size and not item.flags & UNAVAILABLE else ABSENT


@step
def upper_bounds(model: Model, number: int, query_length: float, cosine: bool) -> Vector:
    """For a block of items, scores that their true ones all but surely do not exceed. The query is coded."""
    marked = take_marks(model.items.rows, number * BLOCK_ITEMS, UNSKETCHED)
    if marked:
        _update(model, number, marked)
    block, query = at(model.sketch, number), model.scratch.query
    noise = (load(block.unit) * query_length + load(block.length) * query.coded.unit) * ROUNDING_NOISE
    dots = codes.dots(block, query.coded) + noise
    if cosine:
        return dots / maximum(load(block.length), 1e-6) + load(block.presence)
    columns = load(block.bias) * query.bias_weight + load(block.popularity) * query.popularity_weight
    columns += load(block.trend) * query.trend_weight
    return dots + columns + load(block.presence) + (query.constant + np.float32(1e-4))
