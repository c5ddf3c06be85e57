"""Answers by dot product: the vectors that readers see, and the best items for one of them."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.batch import Rows
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.schema import CART, CLICK, PURCHASE
from recsys_stream.jit import brief_kernel, by_layout, kernel, routine, step
from recsys_stream.model.entities import fields, history, lifecycle
from recsys_stream.model.entities.activity import TREND_PER_SECOND, trend
from recsys_stream.model.learning import features, objective, textbook
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.simd import dot, filled, inverse_length, largest, load, store, unit
from recsys_stream.model.numeric.top_k import keep_best
from recsys_stream.model.ranker import neighbours
from recsys_stream.model.serving import filters, sketch
from recsys_stream.model.serving.reasons import LIKE, TRENDING, own_reason
from recsys_stream.model.storage.layout import BLOCK_ITEMS, HAS_FEATURES, SOFTMAX, Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import Table, at, prefetch

Floats = NDArray[np.float32]
LARGE_CATALOGUE = 4  # times the head
WALKED_EVENTS = 32
LEAST_LIKENESS = 0.25  # twice what two random vectors of 64 factors have


@routine
def _read_user(model: Model, user: int, most: int) -> None:
    """Add to the trail, and gather the user's features."""
    account = at(model.users.rows, lifecycle.account_of(model, user))
    history.read_history(model, account, most)
    features.gather_user_parts(model, int(account.taste))


@kernel
def user_vectors(model: Model, users: RowNumbers, vectors: Floats) -> None:
    """Row 0 gives the guest's vector."""
    query, factors = model.scratch.query, model.settings.factors
    model.scratch.context_parts.length = 0
    for number in range(len(users)):
        history.begin_trail(model)
        _read_user(model, users[number], WIDE_EVENTS)
        objective.write_query(model, 0)
        for factor in range(factors):
            vectors[number, factor] = query.vector[factor]
        vectors[number, factors] = query.popularity_weight
        if model.settings.objective != SOFTMAX:
            vectors[number, factors + 1], vectors[number, factors + 2] = query.bias_weight, query.constant


@brief_kernel
def open_request(
    model: Model, user: int, recent: RowNumbers, cart: RowNumbers, context: Rows, text: Bytes, now: int, most: int
) -> int:
    """Read up to `most` events into the trail, and write the query. Returns how many are the request's own."""
    filters.begin_request(model)
    trail, parts = history.begin_trail(model), model.scratch.context_parts
    for rows, kind in ((cart, CART), (recent, CLICK)):
        for place in range(len(rows) - 1, -1, -1):
            if rows[place]:
                history.extend_trail(trail, rows[place], now, kind, 0)
    trail.events = unlearned = trail.length
    _read_user(model, user, most)
    parts.length = 0
    for fact in context:
        parts.row[parts.length] = at(model.contexts.tokens.rows, fields.find_token(model.contexts, fact, text)).part
        parts.length += parts.row[parts.length] > 0
    objective.write_query(model, 0)
    return int(unlearned)


@brief_kernel
def is_guest(model: Model) -> bool:
    """Whether nothing is known of whom the open request is for."""
    scratch = model.scratch
    return not (scratch.trail.length or scratch.user_parts.length or scratch.context_parts.length)


@brief_kernel
def ask_for_popular(model: Model) -> None:
    query = model.scratch.query
    store(query.vector, filled(query.vector, 0))
    query.bias_weight, query.popularity_weight, query.trend_weight = 0, 0, 1
    query.constant = -model.clock.now * TREND_PER_SECOND


@brief_kernel
def ask_for_similar(model: Model, row: int) -> None:
    store(model.scratch.query.vector, unit(load(at(model.items.rows, row).vector)))


@brief_kernel
def bar_items(model: Model, rows: RowNumbers, seen_since: NDArray[np.int64]) -> None:
    """Bar these rows, and the trail's items whose event is no older than `seen_since[kind]`."""
    for row in rows:
        filters.bar(model, row)
    trail = model.scratch.trail
    for place in range(trail.length if len(seen_since) else 0):
        if trail.time[place] >= seen_since[trail.kind[place]]:
            filters.bar(model, trail.item[place])


@step
def score_of(model: Model, row: int) -> float:
    query, item = model.scratch.query, at(model.items.rows, row)
    columns = query.bias_weight * item.bias + query.popularity_weight * np.float32(item.popularity) + query.constant
    if query.trend_weight:
        columns += np.float32(trend(at(model.activity, row)))
    return dot(load(query.vector), load(item.vector)) + columns  # type: ignore[no-any-return]


@kernel
def best_items(model: Model, cosine: bool, rows: RowNumbers, scores: Floats) -> int:
    return scan(model, cosine, rows, scores)


@routine
def scan(model: Model, cosine: bool, rows: RowNumbers, scores: Floats) -> int:
    """The allowed items that score highest with the query, in no order. Returns how many there are."""
    sketch.update(model, 0, sketch.blocks_for(model.items.rows.extent.used))
    quantize.encode(model.scratch.query.coded, load(model.scratch.query.vector))
    is_large = model.items.rows.extent.live > LARGE_CATALOGUE * model.head.most
    if is_large and not cosine and not model.request.clauses and model.settings.objective == SOFTMAX:
        sketch.settle_head(model)
        count = _scan_blocks(model, model.head.blocks, int(model.head.size), False, rows, scores)
        if count == len(rows):
            _walk(model, rows, scores)
            return count
    return _scan_blocks(model, model.sketch, int(model.items.rows.extent.used), cosine, rows, scores)


@routine
def _scan_blocks(model: Model, blocks: Table, size: int, cosine: bool, rows: RowNumbers, scores: Floats) -> int:
    query, bounds = load(model.scratch.query.vector), model.scratch.block_scores
    length, count, floor = np.sqrt(dot(query, query)), 0, sketch.ABSENT / np.float32(2)
    for number in range(sketch.blocks_for(size)):
        block = at(blocks, number)
        upper = sketch.upper_bounds(model, block, length, cosine)
        if largest(upper) <= floor:
            continue
        store(bounds, upper)
        for lane in range(min(BLOCK_ITEMS, size - number * BLOCK_ITEMS)):
            row = int(block.row[lane])
            if bounds[lane] > floor and filters.allows(model, row):
                count = keep_best(rows, scores, count, row, _cosine_of(model, row) if cosine else score_of(model, row))
                floor = scores[0] if count == len(rows) else floor
    return count


@routine
def _walk_neighbours(model: Model, rows: RowNumbers, scores: Floats) -> None:
    """Improve a full heap with items outside the head.

    Such an item scores high when it was seen near the user's items, or near others that score high.
    """
    head, trail = model.head, model.scratch.trail
    head.search = np.int32(head.search + 1) or 1
    for place in range(min(trail.length, WIDE_EVENTS)):
        _offer(model, int(trail.item[place]), rows, scores)
        if place < WALKED_EVENTS:
            _follow(model, int(trail.item[place]), rows, scores)
    is_moving = not model.scratch.query.trend_weight
    while is_moving:
        is_moving = False
        for place in range(len(rows)):
            is_moving |= _follow(model, rows[place], rows, scores)


@step
def _follow(model: Model, row: int, rows: RowNumbers, scores: Floats) -> bool:
    head = model.head
    if at(head.places, row).followed == head.search:
        return False
    at(head.places, row).followed = head.search
    others = neighbours.slots_of(model, row)[0]
    for other in others:
        prefetch(head.places, other)
        prefetch(model.items.rows, other)
    for other in others:
        _offer(model, int(other), rows, scores)
    return True


@routine
def _offer(model: Model, row: int, rows: RowNumbers, scores: Floats) -> None:
    place = at(model.head.places, row)
    if place.scored != model.head.search and not sketch.in_head(model, row):
        place.scored, score = model.head.search, score_of(model, row)
        if score > scores[0] and filters.allows(model, row):
            keep_best(rows, scores, len(rows), row, score)


_walk = by_layout("neighbours", _walk_neighbours)


@step
def _cosine_of(model: Model, row: int) -> float:
    """The query has length 1."""
    vector = load(at(model.items.rows, row).vector)
    return dot(load(model.scratch.query.vector), vector) * inverse_length(vector)


@kernel
def score_items(model: Model, cosine: bool, rows: RowNumbers, scores: Floats) -> None:
    """NaN for an item that is not allowed."""
    for place in range(len(rows)):
        score = _cosine_of(model, rows[place]) if cosine else score_of(model, rows[place])
        scores[place] = score if filters.allows(model, rows[place]) else np.nan


@routine
def nearest_in_trail(model: Model, row: int) -> int:
    """The other item of the trail's newest that is most like this one, or 0 if none is at all."""
    trail, nearest, highest = model.scratch.trail, 0, LEAST_LIKENESS
    vector = unit(load(at(model.items.rows, row).vector))
    for place in range(min(trail.length, WIDE_EVENTS)):
        other = int(trail.item[place])
        cosine = dot(vector, unit(load(at(model.items.rows, other).vector)))
        if other != row and cosine > highest and model.settings.weights[trail.kind[place]] > 0:
            nearest, highest = other, cosine
    return nearest


@kernel
def explain(model: Model, rows: RowNumbers, reasons: NDArray[np.int64], causes: RowNumbers) -> None:
    """Of a score by dot product, which is made of the user's items and of popularity."""
    trail = model.scratch.trail
    for place in range(len(rows)):
        is_own = was_bought = False
        for event in range(trail.length):
            is_it = trail.item[event] == rows[place] and model.settings.weights[trail.kind[event]] > 0
            is_own, was_bought = is_own or is_it, was_bought or (is_it and trail.kind[event] == PURCHASE)
        causes[place] = 0 if is_own else nearest_in_trail(model, rows[place])
        reasons[place] = own_reason(was_bought) if is_own else LIKE if causes[place] else TRENDING


@brief_kernel
def predict(model: Model, row: int) -> float:
    """Within the ratings seen, and with the item's features as they are now, not as last folded in."""
    item, scratch = at(model.items.rows, row), model.scratch
    user, constant = textbook.user_side(model, scratch.trail.taste)
    vector, bias = load(item.vector), float(item.bias)
    if item.flags & HAS_FEATURES:
        vector, bias, _, _ = features.folded(model, row)
    return float(min(max(dot(user, vector) + bias + constant, model.ratings.lowest), model.ratings.highest))
