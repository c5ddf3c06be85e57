"""The default objective: tell the item that came next from a pool of others.

    loss = -log(exp(s(target) - margin) / (exp(s(target) - margin) + Σ exp(s(negative))))
    s(item) = query · vector + 0.6 appeal - log chance of being drawn

The query is the direction of the last few items, plus the user's long-term vector and features.
Items have length 1, and serve both as targets and as context.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import history
from recsys_stream.model.entities.clock import DAY, draw_below, draw_share
from recsys_stream.model.entities.fields import gather_parts
from recsys_stream.model.learning import features, negatives, profile
from recsys_stream.model.numeric.sgd import step_bias, stepped
from recsys_stream.model.numeric.simd import Vector, dot, filled, inverse_length, load, store, unit
from recsys_stream.model.ranker import neighbours, recent_items, traits
from recsys_stream.model.ranker import training as ranking
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import CONTEXT_ITEMS, DRAWN_NEGATIVES, HAS_FEATURES, TRAIL_LENGTH, Model
from recsys_stream.model.storage.table import Record, Table, allocate, at, edit, prefetch

ITEM_STEP, TASTE_STEP = 0.75, 0.6
FEATURE_STEP, FEATURE_BIAS_STEP, FEATURES_EVERY = 0.3, 0.05, 2
USER_FEATURE_STEP, REGULARS_FEATURE_STEP = 0.5, 0.1  # a regular has a vector of their own to learn with
MOVED_CONTEXT, CONTEXT_GAIN = 4, 1.2
TASTE_WEIGHT = 6.0
FIRST_CONTEXT_WEIGHT = 0.7  # a new item starts this much like what came before it
TASTE_FROM_EVENTS = 16
# The length of the recent items' part of the query, the margin, and the decay over those items.
VISITOR, REGULAR = (9.0, 2.0, 0.6), (3.5, 0.0, 0.85)

DENSE_BLEND_STEPS, THIN_BLEND_EVERY = 2000, 8
SMALL_BASKET, THIN_PAIRS_EVERY = 4, 4  # the pairs in a large basket say little, and cost the most
DAILY_EVENTS = 500  # past this, a user's say in what is shared fades quickly
MOST_REPEATS = 4  # of an item among a user's last 8 events, that still add to its popularity


@routine
def observe(model: Model, user: Record, example: Record, date: int, in_basket: bool) -> bool:
    """Train on a new event, before it joins the history. Returns whether it counts for the whole shop."""
    target, weight = example.target & 0xFFFFFFFF, model.settings.weights[example.kind]
    if not user.taste and user.events >= TASTE_FROM_EVENTS:
        user.taste = allocate(model.tastes)
    if weight < 0 and user.taste and not history.is_late(model, user, date):
        _move_taste(model, int(user.taste), load(at(model.items.rows, target).vector) * weight)
    if weight <= 0 or (user.taste and _is_flooding(model, edit(model.tastes, user.taste))):
        return False

    negatives.refresh(model)
    if history.is_late(model, user, date):
        _train_late(model, user, example, date)
        return True
    ranking.observe(model, user, example, date, in_basket)
    trail = history.begin_trail(model)
    steps = model.blend.steps[profile.length_bucket(user.events)]
    trains_blend = not in_basket and (steps < DENSE_BLEND_STEPS or not draw_below(model, THIN_BLEND_EVERY))
    # A request comes before its basket, so most of a basket's items are learned from what came before it.
    skips_basket = in_basket and draw_below(model, 4)
    history.read_history(model, user, profile.WIDE_EVENTS if trains_blend else CONTEXT_ITEMS)
    paired = model.scratch.paired
    repeats = paired.length = 0
    for place in range(min(trail.length, CONTEXT_ITEMS)):
        repeats += trail.item[place] == target and trail.time[place] > date - DAY
        paired.row[paired.length] = trail.item[place]
        paired.length += model.settings.weights[trail.kind[place]] > 0
    is_large_basket = in_basket and trail.length > SMALL_BASKET
    for place in range(SMALL_BASKET):
        is_large_basket &= trail.in_basket[place] != 0
    pairs = not is_large_basket or not draw_below(model, THIN_PAIRS_EVERY)
    if pairs:
        neighbours.start_loading(model, target)
        for place in range(min(paired.length, neighbours.PAIRED_ITEMS)):
            neighbours.start_loading(model, paired.row[place])
    has_features = at(model.items.rows, target).flags & HAS_FEATURES
    if has_features:
        prefetch(model.folds, target)
        prefetch(model.families, traits.family_row(model, at(model.traits, target).family))
    if trains_blend and trail.length and at(model.items.rows, target).in_window:
        features.gather_user_parts(model, int(user.taste))
        profile.learn_blend(model, target, weight)
    if skips_basket:
        history.read_before_basket(model, user, CONTEXT_ITEMS)
    _take_context(model, example, 0)
    train(model, example, True)
    negatives.note_target(model, target)
    if pairs:
        neighbours.pair(model, target, paired)
    if not draw_below(model, recent_items.STOCK_EVERY):
        recent_items.stock(model, target)
    if has_features and repeats < MOST_REPEATS:
        traits.count(model, target)
    return repeats < MOST_REPEATS


@routine
def _train_late(model: Model, user: Record, example: Record, date: int) -> None:
    """From what came before it at the time. It says nothing of the user's taste now."""
    trail, start = history.begin_trail(model), 0
    history.read_history(model, user, TRAIL_LENGTH)
    while start < trail.length and trail.time[start] > date:
        start += 1
    _take_context(model, example, start)
    owner, example.user = example.user, 0
    train(model, example, False)
    example.user, example.context[0] = owner, 0  # with no context, it is not replayed


@routine
def rehearse(model: Model, user: Record, example: Record) -> None:
    """Train again on an event that the history holds, from what came before one of its occurrences."""
    trail, target, start, found = history.begin_trail(model), example.target & 0xFFFFFFFF, 0, 0
    history.read_history(model, user, TRAIL_LENGTH)
    for place in range(trail.length):
        if trail.item[place] == target:
            found += 1
            start = start if draw_below(model, found) else place + 1
    if found and model.settings.weights[example.kind] > 0:
        negatives.refresh(model)
        _take_context(model, example, start)
        train(model, example, True)


@step
def replay(model: Model, example: Record) -> None:
    train(model, example, False)


@step
def _is_flooding(model: Model, taste: Record) -> bool:
    if model.clock.latest < 0:
        return False  # events with no times have no rate
    taste.burst = 1 + taste.burst * max(1 - (model.clock.now - taste.burst_at) / DAY, 0)
    taste.burst_at = model.clock.now
    return bool(taste.burst > DAILY_EVENTS and draw_share(model) * taste.burst**2 > DAILY_EVENTS**2)


@step
def _take_context(model: Model, example: Record, start: int) -> None:
    trail, length = model.scratch.trail, 0
    for place in range(start, min(trail.length, start + CONTEXT_ITEMS)):
        if model.settings.weights[trail.kind[place]] > 0:
            example.context[length] = registry.reference(model.items, trail.item[place])
            length += 1


@routine
def train(model: Model, example: Record, moves_user: bool) -> None:
    scratch, target = model.scratch, example.target & 0xFFFFFFFF
    user = at(model.users.rows, registry.resolve(model.users, example.user))
    is_regular = user.events >= TASTE_FROM_EVENTS and user.taste
    scale, margin, decay = REGULAR if is_regular else VISITOR
    features.gather_user_parts(model, int(user.taste))
    has_features = scratch.user_parts.length or scratch.context_parts.length
    if not example.context[0] and not has_features:
        return
    features.refold_if_featured(model, target)

    recent, fading = filled(scratch.spare, 0), 1.0
    for stored in example.context:
        recent += load(at(model.items.rows, registry.resolve(model.items, stored)).vector) * fading
        fading *= decay
    shrink = inverse_length(recent)
    recent *= shrink
    query = recent * scale + load(at(model.tastes, user.taste).vector) * TASTE_WEIGHT
    if has_features:
        query += features.user_side(model)[0]

    item = edit(model.items.rows, target)
    if not item.squares and not item.flags & HAS_FEATURES:
        store(item.vector, unit(load(item.vector) + recent * FIRST_CONTEXT_WEIGHT))
    error = _contrast(model, query, target, margin, model.settings.weights[example.kind])

    gradient = (error - recent * dot(error, recent)) * (CONTEXT_GAIN * scale * shrink)
    for place in range(MOVED_CONTEXT):
        row = registry.resolve(model.items, example.context[place])
        if row:
            _move_item(model, row, gradient)
        gradient *= decay
    if moves_user and is_regular:
        _move_taste(model, int(user.taste), error)
    if moves_user and has_features:
        store(scratch.spare, error)
        rate = REGULARS_FEATURE_STEP if is_regular else USER_FEATURE_STEP
        _move_parts(model, model.user_facts.parts, scratch.user_parts, rate)
        _move_parts(model, model.contexts.parts, scratch.context_parts, USER_FEATURE_STEP)


@step
def _contrast(model: Model, query: Vector, target: int, margin: float, weight: float) -> Vector:
    """Pull the target towards the query and push some negatives away. Returns the gradient for the query."""
    item = at(model.items.rows, target)
    wanted = load(item.vector)
    slope = weight * negatives.draw(model, query, target, dot(query, wanted) + negatives.offset(model, item) - margin)
    error, share = wanted * slope, slope / np.float32(DRAWN_NEGATIVES)
    for row in model.scratch.drawn:
        if row:
            error -= load(at(model.items.rows, row).vector) * share
            _move_item(model, row, query * -share)
    _move_item(model, target, query * slope)
    if model.item_facts.parts.extent.live and not draw_below(model, FEATURES_EVERY):
        # One negative stands for all, since features are shared and so get steps enough.
        store(model.scratch.spare, query)
        _move_features(model, target, slope)
        _move_features(model, model.scratch.drawn[draw_below(model, DRAWN_NEGATIVES)], -slope)
    return error


@step
def _move_item(model: Model, row: int, gradient: Vector) -> None:
    item = edit(model.items.rows, row)
    store(item.vector, unit(stepped(item, gradient, ITEM_STEP)))


@routine
def _move_features(model: Model, row: int, slope: float) -> None:
    """`scratch.spare` holds the query."""
    item, parts = at(model.items.rows, row), model.scratch.item_parts
    if item.flags & HAS_FEATURES:
        query, vector, fold = load(model.scratch.spare), load(item.vector), at(model.folds, row)
        gather_parts(model.item_facts, int(fold.facts), parts)
        gradient = (query - vector * dot(query, vector)) * slope
        for place in range(parts.length):
            part = edit(model.item_facts.parts, parts.row[place])
            store(part.vector, stepped(part, gradient, FEATURE_STEP))
            step_bias(part, slope * float(negatives.APPEAL_WEIGHT), FEATURE_BIAS_STEP)


@routine
def _move_parts(model: Model, table: Table, parts: Record, rate: float) -> None:
    """Up the gradient in `scratch.spare`."""
    for place in range(parts.length):
        part = edit(table, parts.row[place])
        store(part.vector, stepped(part, load(model.scratch.spare), rate))


@step
def _move_taste(model: Model, row: int, gradient: Vector) -> None:
    taste = edit(model.tastes, row)
    moved = stepped(taste, gradient, TASTE_STEP)
    store(taste.vector, moved * min(inverse_length(moved), np.float32(1)))
