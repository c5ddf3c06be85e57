"""The events that are not interactions. Of two statements about one thing, the newer holds."""

from typing import TypeVar

from recsys_stream.events.batch import UNAVAILABLE as SAYS_UNAVAILABLE
from recsys_stream.events.batch import UNSTATED, Row, Rows
from recsys_stream.events.facts import CLEARED, EMBEDDING, TITLE
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.omissions import ERASED_USER, OUTDATED
from recsys_stream.events.schema import DELETE_ITEM, DELETE_USER, ITEM, LINK
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import activity, eviction, fields, lifecycle
from recsys_stream.model.entities.clock import date_of, time_stated
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.learning import content, erasure, features, links
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.ranker import traits
from recsys_stream.model.storage import bloom, budget, recent_keys
from recsys_stream.model.storage.layout import FactStore, Model, by_objective
from recsys_stream.model.storage.rows import (
    DESCRIBED,
    DESCRIPTION_LOST,
    HAS_FEATURES,
    UNAVAILABLE,
    Description,
    Item,
    User,
)
from recsys_stream.model.storage.table import allocate, at, edit, edit_beside

Described = TypeVar("Described", bound=Description)


@step
def _assign_traits(model: Model, number: int, parts: Parts) -> None:
    traits.assign(model, number)


@step
def _place_by_content(model: Model, work: Workspace, number: int, is_first: bool) -> None:
    content.after_description(model, work.fitting, number, is_first)


_take_features, _place = by_objective(_assign_traits, features.refold), by_objective(_place_by_content)


@step
def apply(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> bool:
    """Returns whether the tables must be compacted before the next event."""
    held = budget.held(model)
    if row.kind == ITEM:
        return eviction.after_description(model, 0, _describe_item(model, work, row, stated, text), held)
    if row.kind == DELETE_ITEM:
        _delete_item(model, work, row, text)
    elif row.kind == DELETE_USER:
        if not erasure.delete_user(model, work, row):
            return False  # a deletion that is met again changes no byte
    elif row.kind == LINK:
        links.link(model, work, row, text)
    elif lifecycle.is_erased(model, lifecycle.find_user(model, row, text), row.user_hash, row):
        lifecycle.ignore(model, ERASED_USER)
    else:
        return eviction.after_description(model, _describe_user(model, work, row, stated, text), 0, held)
    return eviction.after_interaction(model)


@routine
def _describe_item(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> int:
    """Returns the item's row if it has a description."""
    number, time = lifecycle.find_item(model, row, text), time_stated(model.clock, row)
    absence, since = lifecycle.absence_of(model, row.item_hash)
    if time < (since if absence == lifecycle.DELETED else at(model.item_times, number).deleted_at):
        lifecycle.ignore(model, OUTDATED)
        return 0
    if not number and not eviction.has_room_to_describe(model):
        _turn_away(model, row, time, len(stated) > 0)
        return 0
    number = number or lifecycle.add_item(model, row, text)
    item, times = lifecycle.touch_item(model, number), edit_beside(model.item_times, number)
    if time > 0:  # or it has no time, and nothing before it had one
        activity.note_date(model, number, date_of(time))
    is_news, times.stated_at = time >= times.stated_at, max(time, times.stated_at)
    if row.available != UNSTATED and time >= times.stock_at:
        item.flags = item.flags & ~UNAVAILABLE | (UNAVAILABLE if row.available == SAYS_UNAVAILABLE else 0)
        is_news, times.stock_at = True, time
    if len(stated):
        is_first = not item.description
        _description(model.item_facts, item, number)
        stamp = fields.stamp_of(row, time)
        is_news |= fields.describe(model, model.item_facts, int(item.description), stated, text, stamp, work.merge)
        for fact in stated:
            if fact.size and not fact.role & (TITLE | EMBEDDING | CLEARED):
                item.flags &= ~DESCRIPTION_LOST
        _take_up_description(model, work, number)
        for place in range(work.merge.sharers):
            _take_up_features(model, int(work.merge.sharer[place]), work.item_parts)
            _place(model, work, int(work.merge.sharer[place]), False)
        _place(model, work, number, is_first)
    if not is_news:
        lifecycle.ignore(model, OUTDATED)
    return number if item.description else 0


@routine
def _take_up_description(model: Model, work: Workspace, number: int) -> None:
    """As `work.merge` has left it."""
    item = edit(model.items.rows, number)
    item.flags = item.flags & ~DESCRIBED | (DESCRIBED if work.merge.has_values else 0)
    _take_up_features(model, number, work.item_parts)
    if not work.merge.count:
        lifecycle.drop_item_description(model, item)


@step
def _description(store: FactStore[Described], owner: User | Item, number: int) -> Described:
    owner.description = owner.description or allocate(store.descriptions)
    description = edit(store.descriptions, owner.description)
    description.owner = number
    return description


@routine
def _take_up_features(model: Model, number: int, parts: Parts) -> None:
    item = edit(model.items.rows, number)
    fields.gather_parts(model.item_facts, int(item.description), parts)
    had_features, has_features = item.flags & HAS_FEATURES, parts.length > 0
    if has_features or had_features:
        _take_features(model, number, parts)
    item.flags = item.flags & ~HAS_FEATURES | (HAS_FEATURES if has_features else 0)


@routine
def _turn_away(model: Model, row: Row, time: int, is_described: bool) -> None:
    """A new item for which there is no room. Should an interaction bring it, it comes as this event left it."""
    eviction.note_refusal(model)
    if is_described:
        bloom.add(model.lost_descriptions, row.item_hash)
    absence, since = lifecycle.absence_of(model, row.item_hash)
    if time >= since and row.available == SAYS_UNAVAILABLE:
        lifecycle.note_absence(model, row.item_hash, lifecycle.RETIRED_UNAVAILABLE, time)
    elif time >= since and (row.available != UNSTATED or absence == lifecycle.DELETED):
        recent_keys.forget(model.absent_items, row.item_hash)


@routine
def _describe_user(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> int:
    """Returns the account's row if it has a description."""
    if not lifecycle.find_user(model, row, text) and not eviction.has_room_to_describe(model):
        eviction.note_refusal(model)
        return 0
    number = lifecycle.touch_known_user(model, row, text)
    user = edit(model.users.rows, number)
    if len(stated):
        description, stamp = (
            _description(model.user_facts, user, number),
            fields.stamp_of(row, time_stated(model.clock, row)),
        )
        if fields.describe(model, model.user_facts, int(user.description), stated, text, stamp, work.merge):
            description.described_at = _date_described(model, row)
        else:
            lifecycle.ignore(model, OUTDATED)
    return number if user.description else 0


@step
def _date_described(model: Model, row: Row) -> int:
    """An undated table that is loaded before any history is newer than all of it."""
    time = max(row.time, model.clock.latest)
    return date_of(2**62 if time == NO_TIME else time)


@routine
def _delete_item(model: Model, work: Workspace, row: Row, text: Bytes) -> None:
    number, time = lifecycle.find_item(model, row, text), time_stated(model.clock, row)
    if time < at(model.item_times, number).stated_at:  # it has come back since, so only what is older goes
        item, times = lifecycle.touch_item(model, number), edit(model.item_times, number)
        if time > times.deleted_at:
            times.deleted_at = time
            item.flags &= ~UNAVAILABLE if times.stock_at <= time else 0xFF
            if item.description:
                fields.expire(model.item_facts, int(item.description), time + 1, True, work.merge)
                _take_up_description(model, work, number)
        lifecycle.ignore(model, OUTDATED)
    elif not number and time < lifecycle.absence_of(model, row.item_hash)[1]:
        lifecycle.ignore(model, OUTDATED)
    else:
        if number:
            lifecycle.remove_item(model, number)
        lifecycle.note_absence(model, row.item_hash, lifecycle.DELETED, time)
