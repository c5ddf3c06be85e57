"""One step of learning."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model import history, registry
from recsys_stream.model.clock import draw_below
from recsys_stream.model.layout import CONTEXT_ITEMS, Model
from recsys_stream.model.sgd import add_negative, contrast, move_item
from recsys_stream.model.simd import dot, filled, inverse_length, load, store
from recsys_stream.model.table import allocate, at, edit


@routine
def learn_event(model: Model, user_row: int, target: int, kind: int, in_basket: bool) -> None:
    ring, user = model.recent_targets, edit(model.users.rows, user_row)
    slot = ring.extent.free = ring.extent.free % (ring.capacity - 1) + 1
    ring.extent.used = max(ring.extent.used, slot + 1)
    edit(ring, slot).item = registry.reference(model.items, target)
    for _ in range(2):
        add_negative(model, model.pool, at(ring, 1 + draw_below(model, ring.extent.used - 1)).item)
    trail = history.begin_trail(model)
    history.read_history(model, user, CONTEXT_ITEMS)
    if not trail.length or trail.item[0] == target:
        return
    recent, weight = filled(model.scratch.query, 0), 1.0
    for place in range(trail.length):
        if trail.item[place] != target:
            recent += load(at(model.items.rows, trail.item[place]).vector) * weight
            weight *= 0.75
    scale = inverse_length(recent)
    if not user.taste and user.events >= 8:
        user.taste = allocate(model.tastes)
    query = recent * (8 * scale) + load(at(model.tastes, user.taste).vector) * 4
    gradient = contrast(model, model.pool, query, target, model.settings.weights[kind], True)
    weight = 8 * scale
    for place in range(trail.length):
        if trail.item[place] != target:
            move_item(model, trail.item[place], gradient * weight)
            weight *= 0.75
    if user.taste:
        taste = edit(model.tastes, user.taste)
        taste.squares += dot(gradient, gradient)
        moved = load(taste.vector) + gradient * (0.5 / np.sqrt(10 + taste.squares))
        store(taste.vector, moved * min(1, inverse_length(moved)))


@step
def rehearse(model: Model, user: int, target: int, kind: int) -> None:
    pass
