"""What a batch of events does to the model."""

import numpy as np

from recsys_stream.events.batch import Row, Rows
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.omissions import DELETED_ITEM, ERASED_USER, FIRST_OMISSION, RESEND
from recsys_stream.events.schema import CLICK, PURCHASE, RATING
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import kernel, step
from recsys_stream.model.entities import (
    activity,
    context_counts,
    contexts,
    eviction,
    history,
    lifecycle,
    ratings,
    retirement,
)
from recsys_stream.model.entities.clock import DAY, advance, date_of, note_arrival, time_of
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.entities.popularity import GROWTH_PER_SECOND, add_logs
from recsys_stream.model.learning import catalogue, objective, prefetch, replay
from recsys_stream.model.learning.profile import is_browsing
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.storage import recent_keys, registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import ESTABLISHED, REGULAR, UNSURE_TIMES, Example
from recsys_stream.model.storage.table import at, clear, edit, edit_beside, is_raised

REPEAT_EVENTS = 256  # how far back an event is looked for, to count as a repeat

# Each kernel works from `start` until the rows end, `pause` is raised, the tables must be compacted, or a row
# needs another kernel, and returns where it stopped. They are apart so that a program compiles only those it uses.


@kernel
def learn_interactions(
    model: Model, work: Workspace, rows: Rows, stated: Rows, text: Bytes, start: int, pause: Bytes
) -> int:
    for number in range(start, len(rows)):
        row = rows[number]
        if row.kind < CLICK and not row.problem:
            return number
        prefetch.look_ahead(model, work.guesses, rows, number)
        if _is_news(model, row):
            _interaction(model, work, row, stated, text)
        if is_raised(pause) or work.must_compact:
            return number + 1
    return len(rows)


@kernel
def learn_catalogue(
    model: Model, work: Workspace, rows: Rows, stated: Rows, text: Bytes, start: int, pause: Bytes
) -> int:
    for number in range(start, len(rows)):
        row = rows[number]
        if row.kind >= CLICK:
            return number
        if _is_news(model, row):
            work.must_compact = catalogue.apply(
                model, work, row, stated[row.facts_at : row.facts_at + row.facts_size], text
            )
        if is_raised(pause) or work.must_compact:
            return number + 1
    return len(rows)


@kernel
def rehearse(model: Model, work: Workspace, rows: Rows, stated: Rows, text: Bytes, start: int, pause: Bytes) -> int:
    for number in range(start, len(rows)):
        row = rows[number]
        prefetch.look_ahead(model, work.guesses, rows, number)
        if row.kind >= CLICK and not row.problem:
            user, item = (
                lifecycle.account_of(model, lifecycle.find_user(model, row, text)),
                lifecycle.find_item(model, row, text),
            )
            if user and item and not lifecycle.is_erased(model, user, row.user_hash, row):
                _gather_context(model, row, stated, text, work.subject.context_parts)
                objective.rehearse(
                    model, work, edit(model.users.rows, user), _example(model, row, user, item, work.example)
                )
                work.must_compact = eviction.after_interaction(model)
        if is_raised(pause) or work.must_compact:
            return number + 1
    return len(rows)


@step
def _is_news(model: Model, row: Row) -> bool:
    """Counts the row if it is not."""
    if row.problem >= FIRST_OMISSION:
        lifecycle.ignore(model, int(row.problem))
    elif row.problem:
        model.counts.rejected += 1
    elif row.resend_key and recent_keys.recall(model.resends, row.resend_key):
        lifecycle.ignore(model, RESEND)
    else:
        if row.resend_key:
            recent_keys.remember(model.resends, row.resend_key, 1)
        return True
    return False


@step
def _interaction(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> None:
    named, item_row = lifecycle.find_user(model, row, text), lifecycle.find_item(model, row, text)
    is_deleted = not item_row and lifecycle.absence_of(model, row.item_hash)[0] == lifecycle.DELETED
    if is_deleted or lifecycle.is_erased(model, named, row.user_hash, row):
        lifecycle.ignore(model, DELETED_ITEM if is_deleted else ERASED_USER)
        return

    advance(model.clock, row.time)
    note_arrival(model, row)
    user_row = lifecycle.touch_user(
        model, named or lifecycle.add_user(model, row.user_hash, text, row.user_at, int(row.user_size))
    )
    item_row = item_row or lifecycle.add_item(model, row, text)
    user = at(model.users.rows, user_row)
    item = lifecycle.touch_item(model, item_row)
    date, stamp = date_of(model.clock.latest if row.time == NO_TIME else row.time), int(np.int32(row.time))
    in_basket = user.events > 0 and (row.follows if row.time == NO_TIME else stamp == user.stamp)
    rating = ratings.note(model.ratings, row.value) if row.kind == RATING else 0
    example = _example(model, row, user_row, item_row, work.example)

    _gather_context(model, row, stated, text, work.subject.context_parts)
    if objective.observe(model, work, user, example, date, in_basket):
        replay.offer(model, user, example)
        if model.settings.weights[example.kind] > 0:
            _count(model, user_row, item_row, time_of(model.clock, row.time), date, in_basket)
            if row.facts_size:
                context = stated[row.facts_at : row.facts_at + row.facts_size]
                context_counts.count(model, context, row.item_hash, item_row, time_of(model.clock, row.time))
    history.append(model, user, item_row, date, int(example.kind), in_basket, rating, work.subject.timeline)
    history.join_audience(model, user_row, item_row)
    activity.note_date(model, item_row, date)
    user.stamp = stamp
    if row.time == NO_TIME or row.is_ahead or row.is_undated:
        user.flags |= UNSURE_TIMES
    if row.kind in (PURCHASE, RATING) or user.seen - user.first_seen >= DAY:
        user.flags |= REGULAR
    counted = at(model.activity, item_row)
    if row.kind in (PURCHASE, RATING) or (counted.total and counted.counted_at - counted.first_at >= DAY):
        item.flags |= ESTABLISHED
    model.counts.learned += 1
    model.counts.browsed += is_browsing(int(row.kind))

    replay.replay_due(model, work)
    objective.after_event(model, work)
    retirement.retire_idle(model)
    work.must_compact = eviction.after_interaction(model)


@step
def _count(model: Model, user: int, row: int, time: int, date: int, in_basket: bool) -> None:
    item = edit(model.items.rows, row)
    item.popularity = add_logs(item.popularity, time * GROWTH_PER_SECOND)
    last_had = history.last_date_of(model, user, row, REPEAT_EVENTS)
    if not in_basket or last_had != date:
        model.counts.active_items += not at(model.activity, row).total
        for counted in (row, 0):
            activity.count(model, edit_beside(model.activity, counted), time, last_had != history.NEVER)


@step
def _example(model: Model, row: Row, user: int, item: int, example: Example) -> Example:
    clear(example)
    example.user, example.target = registry.reference(model.users, user), registry.reference(model.items, item)
    example.kind = row.kind
    if row.kind == RATING:
        example.kind, example.rating = ratings.verdict(model.ratings, row.value), row.value
    return example


@step
def _gather_context(model: Model, row: Row, stated: Rows, text: Bytes, parts: Parts) -> None:
    parts.length = 0
    if row.facts_size:
        contexts.gather(model, stated[row.facts_at : row.facts_at + row.facts_size], text, parts)
