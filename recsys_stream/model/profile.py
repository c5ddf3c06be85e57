"""A user's vector, made from their trail."""

from recsys_stream.events.schema import DISLIKE
from recsys_stream.jit import step
from recsys_stream.model.layout import Model
from recsys_stream.model.simd import filled, inverse_length, load, store
from recsys_stream.model.table import at

PROFILE_EVENTS = 64


@step
def write_profile(model: Model) -> float:
    trail = model.scratch.trail
    near = far = filled(model.scratch.query, 0)
    a = b = 1.0
    for place in range(min(trail.length, PROFILE_EVENTS)):
        vector = load(at(model.items.rows, trail.item[place]).vector)
        if trail.kind[place] != DISLIKE:
            near += vector * a
            far += vector * b
            a *= 0.75
            b *= 0.97
    store(
        model.scratch.query,
        near * (3 * inverse_length(near))
        + far * (3 * inverse_length(far))
        + load(at(model.tastes, trail.taste).vector) * 2,
    )
    return 0.7
