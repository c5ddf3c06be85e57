"""A copy of the item vectors in bytes, a fifth the size, that a search reads to rule most items out.

It is derived, and brought up to date by the search itself from the rows' marks.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.layout import BLOCK_ITEMS, UNAVAILABLE, Model
from recsys_stream.model.simd import Vector, coded_dots, dot, largest, load, maximum
from recsys_stream.model.table import UNSKETCHED, Record, at, take_marks

# Coded vectors are no longer than this, so that with rounding a dot product of two fits an int16.
LONGEST_CODE = 168
# Each side's rounding adds noise with a deviation of 0.29 codes. Six deviations of both are allowed for.
ROUNDING_NOISE = 6 * 0.29 * 2**0.5
ABSENT = np.float32(-1e30)


@step
def _codes_per_unit(vector: Vector, length: float, largest_code: float) -> float:
    """For the vector brought to length 1."""
    widest = largest(maximum(vector, vector * -1))
    return min(LONGEST_CODE, largest_code * length / max(widest, 1e-30))


@step
def code_query(query: Record) -> float:
    """Returns the query's length."""
    length = np.sqrt(dot(load(query.vector), load(query.vector)))
    for factor in range(len(query.vector)):
        query.codes[factor] = np.rint(query.vector[factor] * LONGEST_CODE / max(length, 1e-30))
    return float(length)


@routine
def _update(model: Model, number: int, marked: int) -> None:
    block = at(model.sketch, number)
    for lane in range(BLOCK_ITEMS):
        if marked >> lane & 1:
            item = at(model.items.rows, number * BLOCK_ITEMS + lane)
            vector = load(item.vector)
            length = np.sqrt(dot(vector, vector))
            per_unit = max(_codes_per_unit(vector, length, 127), 1.0)
            scale = np.float32(per_unit / max(length, 1e-30))
            for factor in range(len(item.vector)):
                block.codes[factor, lane] = np.rint(item.vector[factor] * scale)
            block.unit[lane], block.length[lane] = 1 / per_unit, length
            block.bias[lane], block.popularity[lane] = item.bias, item.popularity
            block.presence[lane] = 0 if item.name.size and not item.flags & UNAVAILABLE else ABSENT


@step
def upper_bounds(model: Model, number: int, query_length: float, cosine: bool) -> Vector:
    """For a block of items, scores that their true ones all but surely do not exceed."""
    marked = take_marks(model.items.rows, number * BLOCK_ITEMS, UNSKETCHED)
    if marked:
        _update(model, number, marked)
    block, query = at(model.sketch, number), model.scratch.query
    dots = (
        (coded_dots(block.codes, query.codes) * (1 / LONGEST_CODE) + ROUNDING_NOISE) * load(block.unit) * query_length
    )
    if cosine:
        return dots + load(block.presence)
    columns = load(block.bias) * query.bias_weight + load(block.popularity) * query.popularity_weight
    return dots * load(block.length) + columns + load(block.presence) + (query.constant + 1e-4)
