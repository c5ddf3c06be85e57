"""The default objective: tell the item that came next from a pool of others.

    loss = -log(exp(s(target) - margin) / (exp(s(target) - margin) + Σ exp(s(negative))))
    s(item) = query · vector + 0.6 appeal - log chance of being drawn

The query is the direction of the last few items, plus the user's long-term vector and features.
Items have length 1, and serve both as targets and as context.
"""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import baskets, history
from recsys_stream.model.entities.clock import DAY, draw_below, draw_share
from recsys_stream.model.entities.fields import Parts, description_of
from recsys_stream.model.entities.history import TIMELINE_EVENTS, Timeline
from recsys_stream.model.entities.subject import gather_user_parts, has_features
from recsys_stream.model.learning import content, features, negatives, profile
from recsys_stream.model.learning.negatives import DRAWN_NEGATIVES
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.numeric.sgd import stepped
from recsys_stream.model.numeric.simd import Vector, dot, f32, filled, inverse_length, load, store, unit
from recsys_stream.model.ranker import cart_training, neighbours, recent_items, training, traits
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import READ_EVENTS
from recsys_stream.model.storage.rows import CONTEXT_ITEMS, HAS_FEATURES, Example, Part, User
from recsys_stream.model.storage.table import Pool, allocate, at, edit, prefetch

ITEM_STEP, TASTE_STEP = 0.75, 0.6
USER_FEATURE_STEP, REGULARS_FEATURE_STEP = 0.5, 0.1  # a regular has a vector of their own to learn with
# Of their sum. Unbounded, it grows along one direction and draws every item after it.
LONGEST_FEATURES, LONGEST_REGULARS_FEATURES = 6.0, 1.5
MOVED_CONTEXT, CONTEXT_GAIN = 4, 1.2
TASTE_WEIGHT = 6.0
FIRST_CONTEXT_WEIGHT = 0.7  # a new item starts this much like what came before it
TASTE_FROM_EVENTS = 16
# The length of the recent items' part of the query, the margin, and the decay over those items.
VISITOR, CUSTOMER = (9.0, 2.0, 0.6), (3.5, 0.0, 0.85)

DENSE_BLEND_STEPS, THIN_BLEND_EVERY = 2000, 8
SMALL_BASKET, THIN_PAIRS_EVERY = 4, 4  # the pairs in a large basket say little, and cost the most
DAILY_EVENTS = 500  # past this, a user's say in what is shared fades quickly
MOST_REPEATS = 4  # of an item among a user's last 8 events, that still add to its popularity


@routine
def observe(model: Model, work: Workspace, user: User, example: Example, date: int, in_basket: bool) -> bool:
    """Train on a new event, before it joins the history. Returns whether it counts for the whole shop."""
    target, weight = example.target & 0xFFFFFFFF, model.settings.weights[example.kind]
    if not user.taste and user.events >= TASTE_FROM_EVENTS:
        user.taste = allocate(model.tastes)
    if weight < 0 and user.taste and not history.is_late(model, user, date):
        _move_taste(model, int(user.taste), load(at(model.items.rows, target).vector) * weight)
    if weight <= 0 or (user.taste and _is_flooding(model, edit(model.tastes, user.taste))):
        return False

    negatives.refresh(model, work.sampler.coded)
    if history.is_late(model, user, date):
        _train_late(model, work, user, example, date)
        return True
    subject = work.subject
    if not in_basket and training.note_basket(model, user, example.user, date, subject.context_parts.length > 0):
        _open_example(model, work, user, example.user, date)
    if not in_basket and cart_training.is_due(model):
        cart_training.teach(model, work.trainer, subject)
    training.label_example(model, example)
    timeline = history.begin(subject.timeline)
    steps = model.blend.steps[profile.length_bucket(user.events)]
    trains_blend = not in_basket and (steps < DENSE_BLEND_STEPS or not draw_below(model, THIN_BLEND_EVERY))
    # A request comes before its basket, so most of a basket's items are learned from what came before it.
    skips_basket = in_basket and draw_below(model, 4)
    history.read_history(model, user, timeline, profile.WIDE_EVENTS if trains_blend else CONTEXT_ITEMS)
    if in_basket:
        baskets.extend(model, example.user, timeline, target, date)
    paired = work.paired
    repeats = paired.length = 0
    for place in range(min(timeline.length, CONTEXT_ITEMS)):
        repeats += timeline.item[place] == target and timeline.time[place] > date - DAY
        paired.row[paired.length] = timeline.item[place]
        paired.length += model.settings.weights[timeline.kind[place]] > 0
    is_large_basket = in_basket and timeline.length > SMALL_BASKET
    for place in range(SMALL_BASKET):
        is_large_basket &= timeline.in_basket[place] != 0
    pairs = not is_large_basket or not draw_below(model, THIN_PAIRS_EVERY)
    if pairs:
        neighbours.start_loading(model, target)
        for place in range(min(paired.length, neighbours.PAIRED_ITEMS)):
            neighbours.start_loading(model, paired.row[place])
    is_featured = at(model.items.rows, target).flags & HAS_FEATURES
    if is_featured:
        prefetch(model.families, traits.family_row(model, description_of(model, target).family))
    if trains_blend and timeline.length and at(model.items.rows, target).in_window:
        gather_user_parts(model, user, subject.user_parts)
        profile.learn_blend(model, subject, work.sampler, target, weight)
    if skips_basket:
        history.read_before_basket(model, user, timeline, CONTEXT_ITEMS)
    _take_context(model, example, timeline, 0)
    train(model, work, example, True)
    negatives.note_target(model, target)
    if pairs:
        neighbours.pair(model, target, paired)
    if not draw_below(model, recent_items.STOCK_EVERY):
        recent_items.stock(model, target, work.sampler.coded)
    if is_featured and repeats < MOST_REPEATS:
        traits.count(model, target)
    return repeats < MOST_REPEATS


@routine
def _open_example(model: Model, work: Workspace, user: User, reference: int, date: int) -> None:
    """Show the ranker what a request would have seen just before this basket."""
    subject = work.subject
    training.close_example(model, work.trainer, False)
    history.read_history(model, user, history.begin(subject.timeline), READ_EVENTS)
    gather_user_parts(model, user, subject.user_parts)
    profile.write_query(model, subject)
    training.open_example(model, work.trainer.candidates, subject, reference, date)


@routine
def _train_late(model: Model, work: Workspace, user: User, example: Example, date: int) -> None:
    """From what came before it at the time. It says nothing of the user's taste now."""
    timeline, start = history.begin(work.subject.timeline), 0
    history.read_history(model, user, timeline, TIMELINE_EVENTS)
    while start < timeline.length and timeline.time[start] > date:
        start += 1
    _take_context(model, example, timeline, start)
    owner, example.user = example.user, 0
    train(model, work, example, False)
    example.user, example.context[0] = owner, 0  # with no context, it is not replayed


@routine
def rehearse(model: Model, work: Workspace, user: User, example: Example) -> None:
    """Train again on an event that the history holds, from what came before one of its occurrences."""
    timeline, target, start, found = history.begin(work.subject.timeline), example.target & 0xFFFFFFFF, 0, 0
    history.read_history(model, user, timeline, TIMELINE_EVENTS)
    for place in range(timeline.length):
        if timeline.item[place] == target:
            found += 1
            start = start if draw_below(model, found) else place + 1
    if found and model.settings.weights[example.kind] > 0:
        negatives.refresh(model, work.sampler.coded)
        _take_context(model, example, timeline, start)
        train(model, work, example, True)


@step
def replay(model: Model, work: Workspace, example: Example) -> None:
    train(model, work, example, False)


@step
def _is_flooding(model: Model, taste: Part) -> bool:
    if model.clock.latest < 0:
        return False  # events with no times have no rate
    taste.burst = 1 + taste.burst * max(1 - (model.clock.now - taste.burst_at) / DAY, 0)
    taste.burst_at = model.clock.now
    return bool(taste.burst > DAILY_EVENTS and draw_share(model) * taste.burst**2 > DAILY_EVENTS**2)


@step
def _take_context(model: Model, example: Example, timeline: Timeline, start: int) -> None:
    length = 0
    for place in range(start, min(timeline.length, start + CONTEXT_ITEMS)):
        if model.settings.weights[timeline.kind[place]] > 0:
            example.context[length] = registry.reference(model.items, timeline.item[place])
            length += 1


@routine
def train(model: Model, work: Workspace, example: Example, moves_user: bool) -> None:
    subject, target = work.subject, example.target & 0xFFFFFFFF
    user = at(model.users.rows, registry.resolve(model.users, example.user))
    is_regular = user.events >= TASTE_FROM_EVENTS and user.taste
    scale, margin, decay = CUSTOMER if is_regular else VISITOR
    gather_user_parts(model, user, subject.user_parts)
    is_described = has_features(subject)
    if at(model.items.rows, target).description:
        content.guide(model, work.fitting, target)
    if not example.context[0] and not is_described:
        return

    recent, fading = filled(subject.query.vector, 0), 1.0
    for stored in example.context:
        recent += load(at(model.items.rows, registry.resolve(model.items, stored)).vector) * fading
        fading *= decay
    shrink = inverse_length(recent)
    recent *= shrink
    query = recent * scale + load(at(model.tastes, user.taste).vector) * TASTE_WEIGHT
    if is_described:
        query += features.user_side(model, subject)[0]

    item = edit(model.items.rows, target)
    if not item.squares:
        store(item.vector, unit(load(item.vector) + recent * FIRST_CONTEXT_WEIGHT))
    error = _contrast(model, work, query, target, margin, model.settings.weights[example.kind])

    gradient = (error - recent * dot(error, recent)) * (CONTEXT_GAIN * scale * shrink)
    for place in range(MOVED_CONTEXT):
        row = registry.resolve(model.items, example.context[place])
        if row:
            _move_item(model, row, gradient)
        gradient *= decay
    if moves_user and is_regular:
        _move_taste(model, int(user.taste), error)
    if moves_user and is_described:
        rate = REGULARS_FEATURE_STEP if is_regular else USER_FEATURE_STEP
        longest = LONGEST_REGULARS_FEATURES if is_regular else LONGEST_FEATURES
        kept = min(longest * inverse_length(features.user_side(model, subject)[0]), 1)
        _move_parts(model.user_facts.parts, subject.user_parts, error, rate, kept)
        _move_parts(model.contexts.parts, subject.context_parts, error, USER_FEATURE_STEP, kept)


@step
def _contrast(model: Model, work: Workspace, query: Vector, target: int, margin: float, weight: float) -> Vector:
    """Pull the target towards the query and push some negatives away. Returns the gradient for the query."""
    item = at(model.items.rows, target)
    wanted = load(item.vector)
    slope = weight * negatives.draw(
        model, work.sampler, query, target, dot(query, wanted) + negatives.offset(model, item) - margin
    )
    error, share = wanted * slope, slope / f32(DRAWN_NEGATIVES)
    for row in work.sampler.drawn:
        if row:
            error -= load(at(model.items.rows, row).vector) * share
            _move_item(model, row, query * -share)
    _move_item(model, target, query * slope)
    return error


@step
def _move_item(model: Model, row: int, gradient: Vector) -> None:
    item = edit(model.items.rows, row)
    store(item.vector, unit(stepped(item, gradient, ITEM_STEP)))


@routine
def _move_parts(table: Pool[Part], parts: Parts, gradient: Vector, rate: float, kept: float) -> None:
    for place in range(parts.length):
        part = edit(table, parts.row[place])
        store(part.vector, stepped(part, gradient, rate) * kept)


@step
def _move_taste(model: Model, row: int, gradient: Vector) -> None:
    taste = edit(model.tastes, row)
    moved = stepped(taste, gradient, TASTE_STEP)
    store(taste.vector, moved * min(inverse_length(moved), f32(1)))
