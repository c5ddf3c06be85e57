"""The textbook objectives. They share one step, and differ in their loss.

    logistic   log(1 + exp(-s)) for an event, and log(1 + exp(s)) for a sampled negative
    squared    (1 - s)² / 2 for an event, and s² / 2, weighted less, for a sampled negative
    ratings    (rating - s)² / 2

s is the user's vector times the item's, each the sum of its own and its features', plus the
features' biases. For ratings it is the full second-order machine: the mean rating, a bias for
everything, and the pairs within each side too. Each parameter adds its side's l2 · value² / 2.
"""

import numpy as np

from recsys_stream.events.schema import LOW_RATING, RATING
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import history
from recsys_stream.model.entities.clock import draw_below
from recsys_stream.model.entities.fields import Parts, description_of, start_vector
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.entities.lifecycle import FIRST_LENGTH
from recsys_stream.model.entities.subject import Subject, gather_user_parts, has_features
from recsys_stream.model.learning import features
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.numeric.sgd import Biased, step_bias, stepped
from recsys_stream.model.numeric.simd import Vector, dot, f32, load, maximum, store
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import LOGISTIC, RATED, Model
from recsys_stream.model.storage.rows import Example, Part, User
from recsys_stream.model.storage.table import Pool, allocate, at, edit, prefetch, prefetch_to_edit

BIAS_STEP, BIAS_L2 = 0.3, 0.02
DRAW_ATTEMPTS = 20


@step
def observe(model: Model, work: Workspace, user: User, example: Example, date: int, in_basket: bool) -> bool:
    """Returns whether the event counts for the whole shop."""
    if model.settings.objective == RATED and not RATING <= example.kind <= LOW_RATING:
        return False
    if not user.taste:
        user.taste = allocate(model.tastes)
    if not at(model.tastes, user.taste).squares:
        start_vector(model, edit(model.tastes, user.taste), example.user, FIRST_LENGTH)
    replay(model, work, example)
    return True


@step
def rehearse(model: Model, work: Workspace, user: User, example: Example) -> None:
    observe(model, work, user, example, 0, False)


@routine
def replay(model: Model, work: Workspace, example: Example) -> None:
    settings, target = model.settings, example.target & 0xFFFFFFFF
    user, weight = registry.resolve(model.users, example.user), settings.weights[example.kind]
    taste = int(at(model.users.rows, user).taste)
    if not taste:
        return
    gather_user_parts(model, at(model.users.rows, user), work.subject.user_parts)
    if settings.objective == RATED:
        fit(model, work.subject, work.item_parts, taste, target, example.rating, f32(1))
    elif weight < 0:
        fit(model, work.subject, work.item_parts, taste, target, f32(0), -weight)
    elif weight > 0:
        fit(model, work.subject, work.item_parts, taste, target, f32(1), weight)
        for _ in range(settings.negatives):
            negative = _draw_negative(model, user, target)
            if negative:
                fit(model, work.subject, work.item_parts, taste, negative, f32(0), settings.negative_weight)


@step
def _draw_negative(model: Model, user: int, target: int) -> int:
    """Any item alike, but never one of the user's own. 0 if none was found."""
    upkeep = model.upkeep
    for _ in range(DRAW_ATTEMPTS):
        # Each is drawn some turns before it is used, so that it has been loaded by then.
        turn = upkeep.pool_turn = (upkeep.pool_turn + 1) & (len(upkeep.coming) - 1)
        row, upkeep.coming[turn] = upkeep.coming[turn], 1 + draw_below(model, model.items.rows.extent.used - 1)
        prefetch_to_edit(model.items.rows, upkeep.coming[turn])
        prefetch(model.activity, upkeep.coming[turn])
        if (
            row != target
            and at(model.items.rows, row).name.size
            and history.last_date_of(model, user, row, TIMELINE_EVENTS) == history.NEVER
        ):
            return int(row)
    return 0


@step
def user_side(model: Model, subject: Subject, taste: int) -> tuple[Vector, float]:
    """The user's vector with their gathered features, and all of the score that is not the item's."""
    vectors, biases, squares = features.user_side(model, subject)
    own = load(at(model.tastes, taste).vector)
    if model.settings.objective != RATED:
        return own + vectors, 0.0
    mean = model.ratings.sum / max(model.ratings.count, 1)
    pairs = features.pairs_within(own + vectors, squares + dot(own, own))
    return own + vectors, mean + at(model.tastes, taste).bias + biases + pairs


@routine
def write_query(model: Model, subject: Subject) -> None:
    """A visitor with no vector of their own gets the mean of their recent items, and a guest the popular."""
    query, timeline = subject.query, subject.timeline
    vector, constant = user_side(model, subject, timeline.taste)
    is_trained = at(model.tastes, timeline.taste).squares > 0
    if not is_trained:
        for place in range(timeline.length):
            vector += load(at(model.items.rows, timeline.item[place]).vector) * (1 / timeline.length)
    is_guest = (
        not (timeline.length or timeline.taste or subject.user_parts.length) and model.settings.objective != RATED
    )
    store(query.vector, vector)
    query.trend_weight = 0
    query.bias_weight, query.popularity_weight, query.constant = 1, is_guest, constant


@routine
def fit(
    model: Model, subject: Subject, item_parts: Parts, taste_row: int, item_row: int, label: float, weight: float
) -> None:
    settings, one = model.settings, f32(1)
    features.refold_if_featured(model, item_row, item_parts)
    taste, item = edit(model.tastes, taste_row), edit(model.items.rows, item_row)
    user_sum, constant = user_side(model, subject, taste_row)
    item_sum = load(item.vector)
    score = dot(user_sum, item_sum) + (item.bias + f32(constant))
    slope = weight * (label - (one / (one + np.exp(-score)) if settings.objective == LOGISTIC else score))

    # A vector's gradient is the sum of those that it is paired with.
    within = settings.objective == RATED
    for_user, for_item = (item_sum + user_sum, item_sum + user_sum) if within else (item_sum, user_sum)
    _move(model, taste, for_user, slope, settings.user_l2, within)
    if has_features(subject):
        _move_parts(model, model.user_facts.parts, subject.user_parts, for_user, slope, settings.user_l2, within)
        _move_parts(model, model.contexts.parts, subject.context_parts, for_user, slope, settings.user_l2, within)

    if item_parts.length:
        _add_fold(model, item_row, -1)
    _move(model, item, for_item, slope, settings.item_l2, within)
    if item_parts.length:
        _add_fold(model, item_row, 1)
        _move_parts(model, model.item_facts.parts, item_parts, for_item, slope, settings.item_l2, True)
        features.refold(model, item_row, item_parts)


@step
def _add_fold(model: Model, row: int, sign: int) -> None:
    item, description = edit(model.items.rows, row), description_of(model, row)
    store(item.vector, load(item.vector) + load(at(model.feature_sums, description.feature_sum).vector) * sign)
    item.bias += description.bias * sign


@step
def _move(model: Model, row: Biased, paired: Vector, slope: float, l2: float, has_bias: bool) -> None:
    own = load(row.vector)
    if model.settings.objective == RATED:
        paired -= own
    moved = stepped(row, paired * slope - own * l2, model.settings.learning_rate)
    store(row.vector, maximum(moved, 0) if model.settings.nonnegative else moved)
    if has_bias:
        step_bias(row, slope - BIAS_L2 * row.bias, BIAS_STEP)


@routine
def _move_parts(
    model: Model, table: Pool[Part], parts: Parts, paired: Vector, slope: float, l2: float, has_bias: bool
) -> None:
    for place in range(parts.length):
        _move(model, edit(table, parts.row[place]), paired, slope, l2, has_bias)
