"""The events that are not interactions: descriptions, links and deletions."""

from typing import TypeVar

from recsys_stream.events.batch import UNAVAILABLE as SAYS_UNAVAILABLE
from recsys_stream.events.batch import UNSTATED, Row, Rows
from recsys_stream.events.facts import TITLE
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.schema import DELETE_ITEM, DELETE_USER, ITEM, USER
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import eviction, fields, history, lifecycle
from recsys_stream.model.entities.clock import date_of
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.learning import features, replay
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.numeric.simd import load, store
from recsys_stream.model.ranker import traits
from recsys_stream.model.storage import bloom, budget, recent_keys, registry
from recsys_stream.model.storage.layout import SOFTMAX, FactStore, Model, by_objective
from recsys_stream.model.storage.rows import (
    ACCOUNT,
    ALIAS,
    DESCRIPTION_LOST,
    HAS_FEATURES,
    REGULAR,
    UNAVAILABLE,
    Description,
    Item,
    User,
)
from recsys_stream.model.storage.table import allocate, at, edit

Described = TypeVar("Described", bound=Description)

MOST_ALIASES = 32
UNTRAINED_SHARE = 0.1  # of a new item's random vector, beside its features


_assign_traits = by_objective(traits.assign)


@step
def apply(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> bool:
    """Returns whether the tables must be compacted before the next event."""
    held = budget.held(model)
    if row.kind == ITEM:
        return eviction.after_description(model, 0, _describe_item(model, work, row, stated, text), held)
    if row.kind == DELETE_ITEM:
        _delete_item(model, row, text)
    elif row.kind == DELETE_USER:
        _delete_user(model, row, text)
    elif lifecycle.is_erased(model, lifecycle.find_user(model, row, text), row.user_hash, row.time):
        model.counts.ignored += 1
    elif row.kind == USER:
        return eviction.after_description(model, _describe_user(model, work, row, stated, text), 0, held)
    else:
        _link(model, work, row, text)
    return eviction.after_interaction(model)


@routine
def _describe_item(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> int:
    """Returns the item's row if it has a description."""
    number = lifecycle.find_item(model, row, text)
    if not number and not eviction.has_room_to_describe(model):
        _turn_away(model, row, len(stated) > 0)
        return 0
    number = number or lifecycle.add_item(model, row, text)
    item = lifecycle.touch_item(model, number)
    if row.available != UNSTATED:
        item.flags = item.flags & ~UNAVAILABLE | (UNAVAILABLE if row.available == SAYS_UNAVAILABLE else 0)
    for fact in stated:
        if fact.size and not fact.role & TITLE:
            item.flags &= ~DESCRIPTION_LOST
    if len(stated):
        description = _description(model.item_facts, item, number)
        fields.describe(model, model.item_facts, int(item.description), stated, text, work.merge)
        _take_up_features(model, number, work.item_parts)
        for place in range(work.merge.sharers):
            _take_up_features(model, int(work.merge.sharer[place]), work.item_parts)
        if not description.facts:
            lifecycle.drop_item_description(model, item)
    return number if item.description else 0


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
    if has_features and not had_features and not item.squares and model.settings.objective == SOFTMAX:
        store(item.vector, load(item.vector) * UNTRAINED_SHARE)
    if has_features or had_features:
        features.refold(model, number, parts)
        _assign_traits(model, number)
    item.flags = item.flags & ~HAS_FEATURES | (HAS_FEATURES if has_features else 0)


@routine
def _turn_away(model: Model, row: Row, is_described: bool) -> None:
    """A new item for which there is no room. Should an interaction bring it, it comes as this event left it."""
    eviction.note_refusal(model)
    if is_described:
        bloom.add(model.lost_descriptions, row.item_hash)
    if row.available == SAYS_UNAVAILABLE:
        recent_keys.remember(model.absent_items, row.item_hash, lifecycle.RETIRED_UNAVAILABLE)
    elif row.available != UNSTATED or recent_keys.recall(model.absent_items, row.item_hash) == lifecycle.DELETED:
        recent_keys.forget(model.absent_items, row.item_hash)


@step
def _named_user(model: Model, row: Row, text: Bytes) -> int:
    named = lifecycle.find_user(model, row, text)
    account = lifecycle.touch_user(
        model, named or lifecycle.add_user(model, row.user_hash, text, row.user_at, int(row.user_size))
    )
    edit(model.users.rows, account).flags |= REGULAR  # somebody whom the shop knows is no passing visitor
    return account


@routine
def _describe_user(model: Model, work: Workspace, row: Row, stated: Rows, text: Bytes) -> int:
    """Returns the account's row if it has a description."""
    if not lifecycle.find_user(model, row, text) and not eviction.has_room_to_describe(model):
        eviction.note_refusal(model)
        return 0
    number = _named_user(model, row, text)
    user = edit(model.users.rows, number)
    if len(stated):
        description = _description(model.user_facts, user, number)
        fields.describe(model, model.user_facts, int(user.description), stated, text, work.merge)
        description.described_at = _date_described(model, row)
        if not description.facts:
            fields.drop_description(model.user_facts, user)
    return number if user.description else 0


@step
def _date_described(model: Model, row: Row) -> int:
    """An undated table that is loaded before any history is newer than all of it."""
    time = max(row.time, model.clock.latest)
    return date_of(2**62 if time == NO_TIME else time)


@routine
def _link(model: Model, work: Workspace, row: Row, text: Bytes) -> None:
    account = _named_user(model, row, text)
    number = registry.find(model.users, row.item_hash, text, row.item_at, int(row.item_size))
    is_account = at(model.users.rows, number).flags & ACCOUNT or number == account
    if is_account or lifecycle.is_erased(model, number, row.item_hash, row.time):
        model.counts.ignored += 1
        return
    number = number or lifecycle.add_user(model, row.item_hash, text, row.item_at, int(row.item_size))
    user, alias = edit(model.users.rows, account), edit(model.users.rows, number)
    if alias.flags & ALIAS:
        lifecycle.unlink(model, number)
    else:
        if alias.events:
            history.merge(model, user, alias, work.subject.timeline)
            for place in range(work.subject.timeline.length):
                history.join_audience(model, account, work.subject.timeline.item[place])
        replay.hand_over(model, number, account)
        if not user.taste:
            user.taste, alias.taste = alias.taste, 0
        if alias.description and not user.description:
            user.description, alias.description = alias.description, 0
            _description(model.user_facts, user, account)
        lifecycle.drop_profile(model, alias)
    alias.linked, user.linked = user.linked or account, number
    alias.flags |= ALIAS | REGULAR
    user.flags |= ACCOUNT
    lifecycle.touch_user(model, number)

    count, member, idlest = 0, number, number
    while member != account:
        idlest = member if at(model.users.rows, member).touched < at(model.users.rows, idlest).touched else idlest
        count, member = count + 1, at(model.users.rows, member).linked
    if count > MOST_ALIASES:
        lifecycle.remove_user(model, idlest)


@routine
def _delete_item(model: Model, row: Row, text: Bytes) -> None:
    number = lifecycle.find_item(model, row, text)
    if number:
        lifecycle.remove_item(model, number)
    recent_keys.remember(model.absent_items, row.item_hash, lifecycle.DELETED)


@routine
def _delete_user(model: Model, row: Row, text: Bytes) -> None:
    until = 1 + max(model.clock.latest if row.time == NO_TIME else row.time, 0)
    _bury(model, row.user_hash, until)
    account = lifecycle.account_of(model, lifecycle.find_user(model, row, text))
    member = account
    while member:
        _bury(model, registry.hash_of(model.users, member), until)
        member = at(model.users.rows, member).linked
        member = 0 if member == account else member
    if account:
        replay.hand_over(model, account, 0)
        lifecycle.remove_user(model, account)


@routine
def _bury(model: Model, hashed: int, until: int) -> None:
    if until > recent_keys.recall(model.deleted_users, hashed):
        recent_keys.remember(model.deleted_users, hashed, until)
