"""A copy of the item vectors in bytes, a fifth the size, that a search reads to rule most items out.

A large catalogue also has a head: a second copy of its most popular items alone. Both are derived,
and brought up to date from the rows' marks before a search. What they hold follows from the model
alone, whenever that happens.
"""

import numpy as np

from recsys_stream.jit import kernel, routine, step
from recsys_stream.model.entities.activity import trend
from recsys_stream.model.entities.subject import Query
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.quantize import Coded
from recsys_stream.model.numeric.simd import Vector, dot, f32, load, maximum
from recsys_stream.model.storage.layout import BLOCK_ITEMS, POPULARITY_LEVELS, SOFTMAX, Model, SketchBlock
from recsys_stream.model.storage.rows import UNAVAILABLE
from recsys_stream.model.storage.table import UNSKETCHED, at, prefetch, take_marks

# Rounding adds noise with a deviation of 0.29 codes to each factor. Six deviations are allowed for.
ROUNDING_NOISE = f32(6 * 0.29)
ABSENT = f32(-1e30)
LEVELS_PER_LOG, LOWEST_LOG = 8, -64
LARGE_CATALOGUE = 4  # times the head


@step
def blocks_for(rows: int) -> int:
    return (rows + BLOCK_ITEMS - 1) // BLOCK_ITEMS


@routine
def _write(model: Model, coded: Coded, block: SketchBlock, lane: int, row: int) -> None:
    item = at(model.items.rows, row)
    vector = load(item.vector)
    quantize.put(block, lane, vector, coded)
    block.length[lane], block.bias[lane], block.popularity[lane] = (
        np.sqrt(dot(vector, vector)),
        item.bias,
        item.popularity,
    )
    block.trend[lane], block.row[lane] = trend(at(model.activity, row)), row
    block.presence[lane] = 0 if item.name.size and not item.flags & UNAVAILABLE else ABSENT


@kernel
def catch_up(model: Model, coded: Coded, start: int, most: int) -> int:
    """Update `most` blocks from `start` on. Returns where to go on, or 0 at the end. `coded` is overwritten."""
    blocks = blocks_for(model.items.rows.extent.used)
    _update(model, coded, start, min(start + most, blocks))
    if start + most < blocks:
        return start + most
    if has_head(model):
        _settle_head(model, coded)
    return 0


@step
def has_head(model: Model) -> bool:
    return model.items.rows.extent.live > LARGE_CATALOGUE * model.head.most and model.settings.objective == SOFTMAX


@step
def _update(model: Model, coded: Coded, first: int, end: int) -> None:
    head = model.head
    for number in range(first, end):
        marked = take_marks(model.items.rows, number * BLOCK_ITEMS, UNSKETCHED)
        for lane in range(BLOCK_ITEMS if marked else 0):
            row = (number * BLOCK_ITEMS + lane) * (marked >> lane & 1)
            prefetch(model.items.rows, row)
            prefetch(model.activity, row)
        for lane in range(BLOCK_ITEMS if marked else 0):
            if marked >> lane & 1:
                row, block = number * BLOCK_ITEMS + lane, at(model.sketch, number)
                _write(model, coded, block, lane, row)
                place = at(head.places, row)
                level = min(max(int((block.popularity[lane] - LOWEST_LOG) * LEVELS_PER_LOG), 1), POPULARITY_LEVELS - 1)
                head.census[place.level] -= 1
                place.level = level if block.presence[lane] == 0 else 0
                head.census[place.level] += 1
                if head.level:
                    _update_head(model, coded, row)


@step
def in_head(model: Model, row: int) -> bool:
    return bool(at(model.head.places, row).level >= model.head.level)


@step
def _update_head(model: Model, coded: Coded, row: int) -> None:
    head, place = model.head, at(model.head.places, row)
    if not place.slot and in_head(model, row):
        if head.size == head.blocks.capacity * BLOCK_ITEMS:
            head.level = 0  # full of items that have left it, so it is built anew
            return
        head.size += 1
        place.slot = head.size
    if place.slot:
        block, lane = at(head.blocks, (place.slot - 1) // BLOCK_ITEMS), (place.slot - 1) % BLOCK_ITEMS
        _write(model, coded, block, lane, row)
        block.presence[lane] = 0 if in_head(model, row) else ABSENT


@routine
def _settle_head(model: Model, coded: Coded) -> None:
    """Make it the most levels of popularity that fit."""
    head, level, count = model.head, POPULARITY_LEVELS, 0
    while level > 1 and count + model.head.census[level - 1] <= head.most:
        level -= 1
        count += head.census[level]
    if level != head.level:
        head.level, head.size = level, 0
        for row in range(model.items.rows.extent.used):
            at(head.places, row).slot = 0
            _update_head(model, coded, row)


@step
def upper_bounds(block: SketchBlock, query: Query, coded: Coded, query_length: float, cosine: bool) -> Vector:
    """For a block of items, scores that their true ones all but surely do not exceed."""
    bounds = load(block.presence)
    if query_length:
        noise = (load(block.unit) * query_length + load(block.length) * coded.unit) * ROUNDING_NOISE
        dots = quantize.dots(block, coded) + noise
        bounds += dots / maximum(load(block.length), 1e-6) if cosine else dots
    if cosine:
        return bounds
    if query.trend_weight:
        bounds += load(block.trend)
    columns = load(block.bias) * query.bias_weight + load(block.popularity) * query.popularity_weight
    return bounds + columns + (query.constant + f32(1e-4))
