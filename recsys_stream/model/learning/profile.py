"""A user's vector under the softmax objective: a learned blend of their latest, recent and long-term tastes.

Click logs lean on the last few items and groceries on the long term. Learning the blend, for each
length of history, is what lets one default suit both.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.learning import features, negatives
from recsys_stream.model.numeric.simd import dot, filled, load, load_row, store, store_row, unit
from recsys_stream.model.storage.layout import CONTEXT_ITEMS, DRAWN_NEGATIVES, LENGTH_BUCKETS, LONG, SHORT, WIDE, Model
from recsys_stream.model.storage.table import at

WIDE_EVENTS = 128
SHORT_DECAY, WIDE_DECAY = 0.5, 0.99
FIRST_BLEND, BLEND_STEP = 3.0, 0.3
DISLIKE_SCORE = -3.0


@step
def length_bucket(events: int) -> int:
    bucket = 0
    while events >> (bucket + 1) and bucket < LENGTH_BUCKETS - 1:
        bucket += 1
    return bucket


@routine
def write_query(model: Model, start: int) -> None:
    """From the trail's events from `start` on, and the gathered features of the user and the context."""
    scratch, weights, trail = model.scratch, model.settings.weights, model.scratch.trail
    short = wide = filled(scratch.spare, 0)
    short_weight, wide_weight, counted, end = 1.0, 1.0, 0, min(trail.length, start + WIDE_EVENTS)
    for place in range(start, end):
        if weights[trail.kind[place]] > 0:
            vector = load(at(model.items.rows, trail.item[place]).vector)
            if counted < CONTEXT_ITEMS:
                short += vector * short_weight
            wide += vector * wide_weight
            short_weight, wide_weight, counted = short_weight * SHORT_DECAY, wide_weight * WIDE_DECAY, counted + 1
    store_row(scratch.blend_parts, SHORT, unit(short))
    store_row(scratch.blend_parts, WIDE, unit(wide))
    store_row(scratch.blend_parts, LONG, load(at(model.tastes, trail.taste).vector))

    bucket = length_bucket(trail.events - start)
    query = features.user_side(model)[0]
    for part in range(LONG + 1):
        query += load_row(scratch.blend_parts, part) * model.blend.weight[bucket, part]
    for place in range(end - 1, start - 1, -1):
        if weights[trail.kind[place]] < 0 and not _is_overruled(model, start, place):
            disliked = load(at(model.items.rows, trail.item[place]).vector)
            query -= disliked * max(dot(query, disliked) + DISLIKE_SCORE * max(weights[trail.kind[place]], -2), 0)
    store(scratch.query.vector, query)
    scratch.query.popularity_weight = scratch.query.bias_weight = negatives.APPEAL_WEIGHT
    scratch.query.constant = scratch.query.trend_weight = 0


@step
def _is_overruled(model: Model, start: int, place: int) -> bool:
    """Whether the user has shown interest in a disliked item since."""
    trail, overruled = model.scratch.trail, False
    for later in range(start, place):
        overruled |= trail.item[later] == trail.item[place] and model.settings.weights[trail.kind[later]] > 0
    return overruled


@routine
def learn_blend(model: Model, target: int, weight: float) -> None:
    """One step on the weights that a request would have used just before this event."""
    scratch, blend, item = model.scratch, model.blend, at(model.items.rows, target)
    write_query(model, 0)
    query, error = load(scratch.query.vector), load(item.vector)
    miss = negatives.draw(model, query, target, dot(query, error) + negatives.offset(model, item))
    for row in scratch.drawn:
        error -= load(at(model.items.rows, row).vector) * (1 / DRAWN_NEGATIVES)
    bucket = length_bucket(scratch.trail.events)
    for part in range(LONG + 1):
        gradient = weight * miss * dot(error, load_row(scratch.blend_parts, part))
        blend.squares[bucket, part] += gradient * gradient
        blend.weight[bucket, part] += BLEND_STEP * gradient / np.sqrt(1 + blend.squares[bucket, part])
    blend.steps[bucket] += 1
