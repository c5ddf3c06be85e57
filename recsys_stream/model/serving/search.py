"""The best items for a query, by dot product or by cosine."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.schema import PURCHASE
from recsys_stream.jit import kernel, routine, step
from recsys_stream.model.entities import eligibility
from recsys_stream.model.entities.activity import trend
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.entities.subject import Query
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.simd import dot, f32, inverse_length, largest, load, store, unit
from recsys_stream.model.numeric.top_k import Floats, keep_first
from recsys_stream.model.ranker import neighbours
from recsys_stream.model.serving import sketch
from recsys_stream.model.serving.reasons import LIKE, TRENDING, own_reason
from recsys_stream.model.serving.workspace import Request
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import BLOCK_ITEMS, Model, SketchBlock, by_objective
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import Table, at, prefetch

WALKED_EVENTS = 32
FEW_EVENTS = 3
LEAST_LIKENESS = 0.25  # twice what two random vectors of 64 factors have


@step
def score_of(model: Model, query: Query, row: int) -> float:
    item = at(model.items.rows, row)
    columns = query.bias_weight * item.bias + query.popularity_weight * f32(item.popularity) + query.constant
    if query.trend_weight:
        columns += f32(trend(at(model.activity, row)))
    return dot(load(query.vector), load(item.vector)) + columns


@kernel
def best_items(model: Model, request: Request, cosine: bool, rows: RowNumbers, scores: Floats) -> int:
    return scan(model, request, cosine, rows, scores)


@routine
def scan(model: Model, request: Request, cosine: bool, rows: RowNumbers, scores: Floats) -> int:
    """The allowed items that score highest, in no order. Returns how many there are. The sketch must be current."""
    quantize.encode(request.scan.coded, load(request.subject.query.vector))
    if sketch.has_head(model) and not cosine and not request.rules.count and not _is_led_by_new_item(model, request):
        count = _scan_blocks(model, request, model.head.blocks, int(model.head.size), False, rows, scores)
        if count == len(rows):
            _walk(model, request, rows, scores)
            return count
    return _scan_blocks(model, request, model.sketch, int(model.items.rows.extent.used), cosine, rows, scores)


@step
def _is_led_by_new_item(model: Model, request: Request) -> bool:
    """No walk leads from such an item to those like it."""
    timeline = request.subject.timeline
    if not timeline.length or request.subject.query.trend_weight:
        return False
    return bool(
        at(model.items.rows, timeline.item[0]).description and at(model.activity, timeline.item[0]).total < FEW_EVENTS
    )


@routine
def _scan_blocks(
    model: Model,
    request: Request,
    blocks: Table[SketchBlock],
    size: int,
    cosine: bool,
    rows: RowNumbers,
    scores: Floats,
) -> int:
    query, bounds = request.subject.query, request.scan.bounds
    length, count, floor = np.sqrt(dot(load(query.vector), load(query.vector))), 0, sketch.ABSENT / f32(2)
    for number in range(sketch.blocks_for(size)):
        block = at(blocks, number)
        upper = sketch.upper_bounds(block, query, request.scan.coded, length, cosine)
        if largest(upper) <= floor:
            continue
        store(bounds, upper)
        for lane in range(min(BLOCK_ITEMS, size - number * BLOCK_ITEMS)):
            row = int(block.row[lane])
            if bounds[lane] > floor and eligibility.allows(model, request.rules, row):
                count = keep_first(
                    rows, scores, count, row, _cosine_of(model, query, row) if cosine else score_of(model, query, row)
                )
                floor = scores[0] if count == len(rows) else floor
    return count


@routine
def _walk_neighbours(model: Model, request: Request, rows: RowNumbers, scores: Floats) -> None:
    """Improve a full heap with items outside the head.

    Such an item scores high when it was seen near the user's items, or near others that score high.
    """
    timeline = request.subject.timeline
    row_sets.empty(request.scan.met)
    row_sets.empty(request.scan.followed)
    for place in range(min(timeline.length, WIDE_EVENTS)):
        _offer(model, request, int(timeline.item[place]), rows, scores)
        if place < WALKED_EVENTS:
            _follow(model, request, int(timeline.item[place]), rows, scores)
    is_moving = not request.subject.query.trend_weight
    while is_moving:
        is_moving = False
        for place in range(len(rows)):
            is_moving |= _follow(model, request, rows[place], rows, scores)


@step
def _follow(model: Model, request: Request, row: int, rows: RowNumbers, scores: Floats) -> bool:
    if row_sets.holds(request.scan.followed, row):
        return False
    row_sets.add(request.scan.followed, row)
    others = neighbours.slots_of(model, row)[0]
    for other in others:
        prefetch(request.scan.met.stamps, other)
        prefetch(model.head.places, other)
        prefetch(model.items.rows, other)
    for other in others:
        _offer(model, request, int(other), rows, scores)
    return True


@routine
def _offer(model: Model, request: Request, row: int, rows: RowNumbers, scores: Floats) -> None:
    if not row_sets.holds(request.scan.met, row) and not sketch.in_head(model, row):
        row_sets.add(request.scan.met, row)
        score = score_of(model, request.subject.query, row)
        if score > scores[0] and eligibility.allows(model, request.rules, row):
            keep_first(rows, scores, len(rows), row, score)


_walk = by_objective(_walk_neighbours)


@step
def _cosine_of(model: Model, query: Query, row: int) -> float:
    """The query has length 1."""
    vector = load(at(model.items.rows, row).vector)
    return dot(load(query.vector), vector) * inverse_length(vector)


@kernel
def score_items(model: Model, request: Request, cosine: bool, rows: RowNumbers, scores: Floats) -> None:
    """NaN for an item that is not allowed."""
    query = request.subject.query
    for place in range(len(rows)):
        score = _cosine_of(model, query, rows[place]) if cosine else score_of(model, query, rows[place])
        scores[place] = score if eligibility.allows(model, request.rules, rows[place]) else np.nan


@routine
def nearest_in_timeline(model: Model, timeline: Timeline, row: int) -> int:
    """The other item of the timeline's newest that is most like this one, or 0 if none is at all."""
    nearest, highest = 0, LEAST_LIKENESS
    vector = unit(load(at(model.items.rows, row).vector))
    for place in range(min(timeline.length, WIDE_EVENTS)):
        other = int(timeline.item[place])
        cosine = dot(vector, unit(load(at(model.items.rows, other).vector)))
        if other != row and cosine > highest and model.settings.weights[timeline.kind[place]] > 0:
            nearest, highest = other, cosine
    return nearest


@kernel
def explain(model: Model, timeline: Timeline, rows: RowNumbers, reasons: NDArray[np.int64], causes: RowNumbers) -> None:
    """Of a score by dot product, which is made of the user's items and of popularity."""
    for place in range(len(rows)):
        is_own = was_bought = False
        for event in range(timeline.length):
            is_it = timeline.item[event] == rows[place] and model.settings.weights[timeline.kind[event]] > 0
            is_own, was_bought = is_own or is_it, was_bought or (is_it and timeline.kind[event] == PURCHASE)
        causes[place] = 0 if is_own else nearest_in_timeline(model, timeline, rows[place])
        reasons[place] = own_reason(was_bought) if is_own else LIKE if causes[place] else TRENDING
