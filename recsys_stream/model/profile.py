"""A user's vector under the softmax objective: a learned blend of their last, recent and long-term tastes.

Click logs lean on the last few items and groceries on the long term. Learning the blend, for each
length of history, is what lets one default suit both.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model import features, negatives
from recsys_stream.model.layout import CONTEXT_ITEMS, LAST, LENGTH_BUCKETS, LONG, POPULARITY, SHORT, WIDE, Model
from recsys_stream.model.simd import dot, filled, load, load_row, store, store_row, unit
from recsys_stream.model.table import at

WIDE_EVENTS = 128
SHORT_DECAY, WIDE_DECAY = 0.75, 0.99
FIRST_BLEND = (1.0, 3.0, 3.0, 3.0, 0.6)
BLEND_STEP, POPULARITY_STEP, LEAST_POPULARITY_WEIGHT = 0.2, 0.04, 0.4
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
    last = short = wide = filled(scratch.spare, 0)
    short_weight, wide_weight, counted, end = 1.0, 1.0, 0, min(trail.length, start + WIDE_EVENTS)
    for place in range(start, end):
        if weights[trail.kind[place]] > 0:
            vector = load(at(model.items.rows, trail.item[place]).vector)
            if counted < CONTEXT_ITEMS:
                last = last if counted else vector
                short += vector * short_weight
            wide += vector * wide_weight
            short_weight, wide_weight, counted = short_weight * SHORT_DECAY, wide_weight * WIDE_DECAY, counted + 1
    store_row(scratch.blend_parts, LAST, last)
    store_row(scratch.blend_parts, SHORT, unit(short))
    store_row(scratch.blend_parts, WIDE, unit(wide))
    store_row(scratch.blend_parts, LONG, load(at(model.tastes, trail.taste).vector))

    bucket = length_bucket(trail.events - start)
    query = features.user_side(model)[0]
    for part in range(POPULARITY):
        query += load_row(scratch.blend_parts, part) * model.blend.weight[bucket, part]
    for place in range(end - 1, start - 1, -1):
        if weights[trail.kind[place]] < 0 and not _is_overruled(model, start, place):
            disliked = load(at(model.items.rows, trail.item[place]).vector)
            query -= disliked * max(dot(query, disliked) + DISLIKE_SCORE * max(weights[trail.kind[place]], -2), 0)
    store(scratch.query.vector, query)
    scratch.query.popularity_weight = model.blend.weight[bucket, POPULARITY] if counted else 1
    scratch.query.bias_weight, scratch.query.constant = scratch.query.popularity_weight, 0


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
    query, appeal_weight, appeal = (
        load(scratch.query.vector),
        scratch.query.popularity_weight,
        negatives.appeal(model, item),
    )
    score = dot(query, load(item.vector)) + appeal_weight * appeal - negatives.log_chance(item)
    miss = negatives.softmax(model, query, appeal_weight, target, score)
    shares = load(scratch.shares)
    for factor in range(len(scratch.spare)):
        scratch.spare[factor] = miss * item.vector[factor] - dot(shares, load_row(model.pool.columns, factor))

    bucket = length_bucket(scratch.trail.events)
    for part in range(POPULARITY + 1):
        if part == POPULARITY:
            gradient, rate = weight * (miss * appeal - dot(shares, load(model.pool.appeal))), POPULARITY_STEP
        else:
            gradient, rate = weight * dot(load(scratch.spare), load_row(scratch.blend_parts, part)), BLEND_STEP
        blend.squares[bucket, part] += gradient * gradient
        blend.weight[bucket, part] += rate * gradient / np.sqrt(1 + blend.squares[bucket, part])
    blend.weight[bucket, POPULARITY] = max(blend.weight[bucket, POPULARITY], LEAST_POPULARITY_WEIGHT)
    blend.steps[bucket] += 1
