"""Adding, touching and removing users and items, with all that hangs on them."""

from recsys_stream.events.batch import Row
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.omissions import FIRST_OMISSION
from recsys_stream.events.schema import CLICK
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields, former_aliases
from recsys_stream.model.entities.clock import time_of
from recsys_stream.model.entities.popularity import GROWTH_PER_SECOND, UNSEEN
from recsys_stream.model.storage import bloom, outbox, recent_keys, registry
from recsys_stream.model.storage.layout import SOFTMAX, Model, by_objective
from recsys_stream.model.storage.rows import (
    ALIAS,
    AUDIENCE_BITS,
    DESCRIBED,
    DESCRIPTION_LOST,
    HAS_FEATURES,
    REGULAR,
    UNAVAILABLE,
    WAS_DELETED,
    Item,
    User,
)
from recsys_stream.model.storage.table import at, clear, edit, edit_beside, release, release_chain

# Why an item with no row may not simply come back.
DELETED, RETIRED_UNAVAILABLE = 1, 2
FIRST_LENGTH = 0.1  # of a vector under a textbook objective


@step
def find_user(model: Model, row: Row, text: Bytes) -> int:
    return registry.find(model.users, row.user_hash, text, row.user_at, int(row.user_size))


@step
def find_item(model: Model, row: Row, text: Bytes) -> int:
    return registry.find(model.items, row.item_hash, text, row.item_at, int(row.item_size))


@step
def account_of(model: Model, user: int) -> int:
    while at(model.users.rows, user).flags & ALIAS:
        user = at(model.users.rows, user).linked
    return user


@step
def is_erased(model: Model, user: int, hashed: int, row: Row) -> bool:
    """Whether an event about this id may be from before its deletion."""
    if user and not at(model.users.rows, user).flags & WAS_DELETED:
        return False
    until = recent_keys.recall(model.deleted_users, hashed)
    if row.time == NO_TIME and not row.is_undated:  # handed to `learn` as it happens
        return until > 0 and row.kind < CLICK and not user
    return until > 0 and (row.is_undated or row.time < until)


@step
def absence_of(model: Model, hashed: int) -> tuple[int, int]:
    """Why an item has no row, if that is known, and the time of the statement that says so."""
    value = recent_keys.recall(model.absent_items, hashed)
    return value & 3, value >> 2


@step
def note_absence(model: Model, hashed: int, reason: int, time: int) -> None:
    recent_keys.remember(model.absent_items, hashed, time << 2 | reason)


@step
def ignore(model: Model, reason: int) -> None:
    model.counts.ignored += 1
    model.counts.omitted[reason - FIRST_OMISSION] += 1


@routine
def add_user(model: Model, hashed: int, text: Bytes, start: int, size: int) -> int:
    number = registry.add(model.users, hashed, text, start, size)
    user = edit(model.users.rows, number)
    user.first_seen, user.flags = model.clock.now, WAS_DELETED if recent_keys.recall(model.deleted_users, hashed) else 0
    user.audience_bit = number % AUDIENCE_BITS
    outbox.note_arrival(model.user_outbox, number)
    return number


@routine
def add_item(model: Model, row: Row, text: Bytes) -> int:
    number = registry.add(model.items, row.item_hash, text, row.item_at, int(row.item_size))
    item = edit(model.items.rows, number)
    fields.start_vector(model, item, row.item_hash, 1.0 if model.settings.objective == SOFTMAX else FIRST_LENGTH)
    item.popularity = time_of(model.clock, row.time if row.kind >= CLICK else NO_TIME) * GROWTH_PER_SECOND + UNSEEN
    absence, since = absence_of(model, row.item_hash)
    if absence:
        times = edit_beside(model.item_times, number)
        times.stated_at = times.stock_at = since
        item.flags, times.deleted_at = (0, since) if absence == DELETED else (UNAVAILABLE, 0)
        recent_keys.forget(model.absent_items, row.item_hash)
    if bloom.may_hold(model.lost_descriptions, row.item_hash):
        item.flags |= DESCRIPTION_LOST
    outbox.note_arrival(model.item_outbox, number)
    return number


@step
def _touch(model: Model, entry: User | Item) -> None:
    model.counts.touches += 1
    entry.touched, entry.seen = model.counts.touches, model.clock.now


@step
def touch_item(model: Model, number: int) -> Item:
    item = edit(model.items.rows, number)
    outbox.enqueue(model.item_outbox, number)
    _touch(model, item)
    return item


@step
def touch_user(model: Model, named: int) -> int:
    """Returns the account, whose vector now changes under all of its ids."""
    account = member = account_of(model, named)
    if account != named:
        _touch(model, edit(model.users.rows, named))
    _touch(model, edit(model.users.rows, account))
    while member:
        outbox.enqueue(model.user_outbox, member)
        member = at(model.users.rows, member).linked
        member = 0 if member == account else member
    return account


@step
def touch_known_user(model: Model, row: Row, text: Bytes) -> int:
    """As `touch_user`, for one whom the shop describes or links, and who is no passing visitor."""
    named = find_user(model, row, text) or add_user(model, row.user_hash, text, row.user_at, int(row.user_size))
    account = touch_user(model, named)
    edit(model.users.rows, account).flags |= REGULAR
    return account


@routine
def unlink(model: Model, alias: int) -> None:
    before = alias
    while at(model.users.rows, before).linked != alias:
        before = at(model.users.rows, before).linked
    after = at(model.users.rows, alias).linked
    edit(model.users.rows, before).linked = 0 if after == before else after
    user = edit(model.users.rows, alias)
    user.linked, user.flags = 0, user.flags & ~ALIAS


@routine
def drop_profile(model: Model, user: User) -> None:
    """Their description and their own vector."""
    fields.drop_description(model.user_facts, user)
    if user.taste:
        release(model.tastes, user.taste)
        user.taste = 0


@routine
def lose_user_description(model: Model, number: int) -> None:
    user = edit(model.users.rows, number)
    fields.drop_description(model.user_facts, user)
    if not user.events and not user.linked:
        user.flags &= ~REGULAR  # nothing is known of them now


@routine
def retire_user(model: Model, number: int) -> None:
    """As `remove_user`, for one who is not erased, and may yet be."""
    account, member = account_of(model, number), number
    while at(model.users.rows, number).linked:
        if member != account:
            former_aliases.add(model, registry.hash_of(model.users, member), registry.hash_of(model.users, account))
        member = at(model.users.rows, member).linked
        if number != account or member == account:
            break
    remove_user(model, number)


@routine
def remove_user(model: Model, number: int) -> None:
    """An account takes its aliases with it."""
    user, leaving = edit(model.users.rows, number), 0
    release_chain(model.history, user.history)
    drop_profile(model, user)
    while leaving != number:
        leaving = number if user.flags & ALIAS or not user.linked else user.linked
        if user.linked:
            unlink(model, leaving)
        outbox.note_departure(model.user_outbox, model.users, leaving)
        registry.remove(model.users, leaving)


@routine
def drop_item_description(model: Model, item: Item) -> None:
    """Its vector stays where its features have put it."""
    description = at(model.item_facts.descriptions, item.description)
    if description.feature_sum:
        release(model.feature_sums, description.feature_sum)
    item.bias, item.flags = item.bias - description.bias, item.flags & ~(HAS_FEATURES | DESCRIBED)
    fields.drop_description(model.item_facts, item)


@step
def lose_item_description(model: Model, number: int) -> None:
    item = edit(model.items.rows, number)
    item.flags |= DESCRIPTION_LOST if item.flags & DESCRIBED else 0
    drop_item_description(model, item)


@step
def _release_neighbours(model: Model, item: Item) -> None:
    if item.neighbours > 0:
        release(model.neighbours, item.neighbours)
    elif item.neighbours:
        release(model.long_neighbours, -item.neighbours)


_drop_neighbours = by_objective(_release_neighbours)


@routine
def remove_item(model: Model, number: int) -> None:
    item = edit(model.items.rows, number)
    if item.flags & UNAVAILABLE:
        since = at(model.item_times, number).stock_at
        note_absence(model, registry.hash_of(model.items, number), RETIRED_UNAVAILABLE, since)
    if item.description:
        lose_item_description(model, number)
    if item.flags & DESCRIPTION_LOST:
        bloom.add(model.lost_descriptions, registry.hash_of(model.items, number))
    if number < model.activity.extent.used:
        model.counts.active_items -= at(model.activity, number).total > 0
        clear(edit(model.activity, number))
    if number < model.item_times.extent.used:
        clear(edit(model.item_times, number))
    _drop_neighbours(model, item)
    outbox.note_departure(model.item_outbox, model.items, number)
    registry.remove(model.items, number)
