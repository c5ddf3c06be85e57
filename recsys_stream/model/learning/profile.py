"""A user's vector under the softmax objective: a learned blend of their latest, recent and long-term tastes.

Click logs lean on the last few items and groceries on the long term. Learning the blend, for each
length of history, is what lets one default suit both.
"""

import numpy as np

from recsys_stream.events.schema import CLICK, FIRST_CUSTOM
from recsys_stream.jit import routine, step
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.entities.popularity import APPEAL_WEIGHT
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.learning import features, negatives
from recsys_stream.model.learning.negatives import DRAWN_NEGATIVES, Sampler
from recsys_stream.model.numeric.simd import dot, filled, load, load_row, store, store_row, unit
from recsys_stream.model.storage.layout import LENGTH_BUCKETS, LONG, SHORT, WIDE, Model
from recsys_stream.model.storage.rows import CONTEXT_ITEMS
from recsys_stream.model.storage.table import at

WIDE_EVENTS = 128
SHORT_DECAY, WIDE_DECAY = 0.5, 0.99
FIRST_BLEND, BLEND_STEP = 3.0, 0.3
DISLIKE_SCORE = -3.0
TAUGHT_BROWSING = 0.1  # of a shop's events
BROWSING_BLEND = 9.0


@step
def length_bucket(events: int) -> int:
    bucket = 0
    while events >> (bucket + 1) and bucket < LENGTH_BUCKETS - 1:
        bucket += 1
    return bucket


@routine
def write_query(model: Model, subject: Subject) -> None:
    """From the subject's timeline and features."""
    weights, timeline = model.settings.weights, subject.timeline
    short = wide = filled(subject.query.vector, 0)
    short_weight, wide_weight, counted, end = 1.0, 1.0, 0, min(timeline.length, WIDE_EVENTS)
    for place in range(end):
        if weights[timeline.kind[place]] > 0:
            vector = load(at(model.items.rows, timeline.item[place]).vector)
            if counted < CONTEXT_ITEMS:
                short += vector * short_weight
            wide += vector * wide_weight
            short_weight, wide_weight, counted = short_weight * SHORT_DECAY, wide_weight * WIDE_DECAY, counted + 1
    store_row(subject.blend_parts, SHORT, unit(short))
    store_row(subject.blend_parts, WIDE, unit(wide))
    store_row(subject.blend_parts, LONG, load(at(model.tastes, timeline.taste).vector))

    bucket = length_bucket(timeline.events)
    query = features.user_side(model, subject)[0]
    for part in range(LONG + 1):
        query += load_row(subject.blend_parts, part) * model.blend.weight[bucket, part]
    subject.browsing = _untaught_browsing(model, timeline)
    query += (unit(short) + unit(wide)) * (subject.browsing * BROWSING_BLEND)
    for place in range(end - 1, -1, -1):
        if weights[timeline.kind[place]] < 0 and not _is_overruled(model, timeline, place):
            disliked = load(at(model.items.rows, timeline.item[place]).vector)
            query -= disliked * max(dot(query, disliked) + DISLIKE_SCORE * max(weights[timeline.kind[place]], -2), 0)
    store(subject.query.vector, query)
    subject.query.popularity_weight = subject.query.bias_weight = APPEAL_WEIGHT
    subject.query.constant = subject.query.trend_weight = 0


@step
def is_browsing(kind: int) -> bool:
    return kind == CLICK or kind >= FIRST_CUSTOM


@step
def _untaught_browsing(model: Model, timeline: Timeline) -> float:
    """Orders teach that staples follow anything, which is wrong for a visitor who looks around.

    So in a shop that has sent few clicks, this is near 1 for a history of nothing but clicks.
    """
    untaught, clicks = 1 - model.counts.browsed / (TAUGHT_BROWSING * max(model.counts.learned, 1)), 0
    while untaught > 0 and clicks < timeline.length and is_browsing(int(timeline.kind[clicks])):
        clicks += 1
    return untaught * (clicks / timeline.events) ** 2 if clicks else 0.0


@step
def _is_overruled(model: Model, timeline: Timeline, place: int) -> bool:
    """Whether the user has shown interest in a disliked item since."""
    overruled = False
    for later in range(place):
        overruled |= timeline.item[later] == timeline.item[place] and model.settings.weights[timeline.kind[later]] > 0
    return overruled


@routine
def learn_blend(model: Model, subject: Subject, sampler: Sampler, target: int, weight: float) -> None:
    """One step on the weights that a request would have used just before this event."""
    blend, item = model.blend, at(model.items.rows, target)
    write_query(model, subject)
    query, error = load(subject.query.vector), load(item.vector)
    miss = negatives.draw(model, sampler, query, target, dot(query, error) + negatives.offset(model, item))
    for row in sampler.drawn:
        error -= load(at(model.items.rows, row).vector) * (1 / DRAWN_NEGATIVES)
    bucket = length_bucket(subject.timeline.events)
    for part in range(LONG + 1):
        gradient = weight * miss * dot(error, load_row(subject.blend_parts, part))
        blend.squares[bucket, part] += gradient * gradient
        blend.weight[bucket, part] += BLEND_STEP * gradient / np.sqrt(1 + blend.squares[bucket, part])
    blend.steps[bucket] += 1
