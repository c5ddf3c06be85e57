"""What each event does to the model."""

import math

import numpy as np

from recsys_stream.events.batch import SKIPPED, UNSTATED, Row, Rows
from recsys_stream.events.batch import UNAVAILABLE as SAYS_UNAVAILABLE
from recsys_stream.events.hashing import Bytes, scramble
from recsys_stream.events.schema import CLICK, DELETE_ITEM, DELETE_USER, PURCHASE
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import kernel, routine, step
from recsys_stream.model import history, index, recent_keys, registry, replay, retirement, training
from recsys_stream.model.clock import DAY, advance
from recsys_stream.model.layout import REGULAR, UNAVAILABLE, WAS_DELETED, Model
from recsys_stream.model.popularity import count_event, unseen_popularity
from recsys_stream.model.simd import inverse_length, load, store
from recsys_stream.model.table import Record, at, edit, is_raised, prefetch


@kernel
def learn_rows(model: Model, rows: Rows, text: Bytes, start: int, rehearsal: bool, pause: Bytes) -> int:
    """Learn from `start` on, until the end or until `pause` is raised. Returns where it stopped."""
    for number in range(start, len(rows)):
        _look_ahead(model, rows, number)
        row = rows[number]
        if rehearsal:
            if not row.problem and row.kind >= CLICK:
                training.rehearse(model, _find_user(model, row, text), _find_item(model, row, text), row.kind)
        elif row.problem and row.problem != SKIPPED:
            model.counts.rejected += 1
        elif row.problem or _is_resend(model, row):
            model.counts.ignored += 1
        elif row.kind >= CLICK:
            _interaction(model, row, text)
        elif row.kind == DELETE_USER:
            _delete_user(model, row, text)
        elif row.kind == DELETE_ITEM:
            _delete_item(model, row, text)
        else:
            _describe_item(model, row, text)
        if is_raised(pause):
            return number + 1
    return len(rows)


@step
def _look_ahead(model: Model, rows: Rows, number: int) -> None:
    """Each step of finding a user is a cache miss, so start them some events early, one after another."""
    if number + 3 < len(rows):
        users, items, far, near, coming = model.users, model.items, rows[number + 3], rows[number + 2], rows[number + 1]
        index.prefetch_bucket(users.index, far.user_hash)
        index.prefetch_bucket(items.index, far.item_hash)
        user, item = index.bucket_head(users.index, near.user_hash), index.bucket_head(items.index, near.item_hash)
        prefetch(users.index.links, user)
        prefetch(users.rows, user)
        prefetch(items.index.links, item)
        prefetch(items.rows, item)
        likely = at(users.rows, index.next_match(users.index, coming.user_hash, 0))
        prefetch(model.history, likely.history)
        prefetch(model.tastes, likely.taste)


@step
def _find_user(model: Model, row: Row, text: Bytes) -> int:
    return registry.find(model.users, row.user_hash, text, row.user_at, row.user_size)


@step
def _find_item(model: Model, row: Row, text: Bytes) -> int:
    return registry.find(model.items, row.item_hash, text, row.item_at, row.item_size)


@step
def _is_resend(model: Model, row: Row) -> bool:
    if not row.resend_key:
        return False
    if recent_keys.recall(model.resends, row.resend_key):
        return True
    recent_keys.remember(model.resends, row.resend_key, 1)
    return False


@step
def _interaction(model: Model, row: Row, text: Bytes) -> None:
    user_row, item_row = _find_user(model, row, text), _find_item(model, row, text)
    deleted_until = 0
    if not user_row or at(model.users.rows, user_row).flags & WAS_DELETED:
        deleted_until = recent_keys.recall(model.deleted_users, row.user_hash)
    absence = 0 if item_row else recent_keys.recall(model.absent_items, row.item_hash)
    if NO_TIME < row.time < deleted_until or absence == retirement.DELETED:
        model.counts.ignored += 1
        return

    advance(model.clock, row.time)
    user_row = user_row or _add_user(model, row, text, deleted_until > 0)
    item_row = item_row or _add_item(model, row, text, absence)
    user, item = _touch(model, model.users, user_row), _touch(model, model.items, item_row)
    stamp = np.int32(row.time)
    in_basket = user.events > 0 and (row.follows if row.time == NO_TIME else stamp == user.stamp)
    training.learn_event(model, user_row, item_row, row.kind, in_basket)
    count_event(model, item, row)
    history.append(model, user, item_row, row.kind, in_basket)
    user.stamp = stamp
    if row.kind == PURCHASE or user.seen - user.first_seen >= DAY:
        user.flags |= REGULAR
    model.counts.learned += 1

    replay.replay_due(model)
    retirement.retire_idle(model)
    retirement.make_room(model)


@step
def _touch(model: Model, ids: registry.Registry, number: int) -> Record:
    entry = edit(ids.rows, number)
    model.counts.touches += 1
    entry.touched, entry.seen = model.counts.touches, model.clock.now
    registry.enqueue(ids.outbox, number)
    return entry


@routine
def _add_user(model: Model, row: Row, text: Bytes, was_deleted: bool) -> int:
    number = registry.add(model.users, row.user_hash, text, row.user_at, row.user_size)
    user = edit(model.users.rows, number)
    user.first_seen, user.flags = model.clock.now, WAS_DELETED if was_deleted else 0
    return number


@routine
def _add_item(model: Model, row: Row, text: Bytes, absence: int) -> int:
    number = registry.add(model.items, row.item_hash, text, row.item_at, row.item_size)
    item = edit(model.items.rows, number)
    for factor in range(len(item.vector)):
        item.vector[factor] = math.ldexp(scramble(row.item_hash + scramble(model.settings.seed * 512 + factor)), -63)
    store(item.vector, load(item.vector) * inverse_length(load(item.vector)))
    item.popularity = unseen_popularity(model)
    if absence:
        item.flags = UNAVAILABLE if absence == retirement.RETIRED_UNAVAILABLE else 0
        recent_keys.forget(model.absent_items, row.item_hash)
    return number


@routine
def _describe_item(model: Model, row: Row, text: Bytes) -> None:
    number = _find_item(model, row, text)
    number = number or _add_item(model, row, text, recent_keys.recall(model.absent_items, row.item_hash))
    item = _touch(model, model.items, number)
    if row.available != UNSTATED:
        item.flags = item.flags & ~UNAVAILABLE | (UNAVAILABLE if row.available == SAYS_UNAVAILABLE else 0)
    retirement.make_room(model)


@routine
def _delete_item(model: Model, row: Row, text: Bytes) -> None:
    number = _find_item(model, row, text)
    if number:
        retirement.remove_item(model, number)
    recent_keys.remember(model.absent_items, row.item_hash, retirement.DELETED)


@routine
def _delete_user(model: Model, row: Row, text: Bytes) -> None:
    number = _find_user(model, row, text)
    if number:
        replay.forget_user(model, number)
        retirement.remove_user(model, number)
    until = 1 + max(model.clock.latest if row.time == NO_TIME else row.time, 0)
    recent_keys.remember(
        model.deleted_users, row.user_hash, max(until, recent_keys.recall(model.deleted_users, row.user_hash))
    )
