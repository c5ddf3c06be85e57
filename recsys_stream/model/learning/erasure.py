"""Deleting a user, with the same result whenever the deletion is read: before or after their links and events."""

from recsys_stream.events.batch import Row
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields, former_aliases, history, lifecycle
from recsys_stream.model.entities.clock import date_of, millis_of
from recsys_stream.model.learning import replay
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.storage import recent_keys, registry
from recsys_stream.model.storage.layout import Erasure, Model
from recsys_stream.model.storage.rows import ACCOUNT, ALIAS, UNSURE_TIMES, WAS_DELETED
from recsys_stream.model.storage.table import at, edit, release

EVERY_LINK = 1  # as `Erasure.named_from`
_END_OF_TIME = 2**61


@step
def delete_user(model: Model, work: Workspace, row: Row) -> bool:
    """Returns whether it was news. An inherited deletion has no id, and its `named_from` in place of an item."""
    if row.time == NO_TIME or (row.is_undated and not row.received):
        _erase(model, work, row.user_hash, 1 + max(row.time, model.clock.settled, model.clock.stated), EVERY_LINK, True)
        return True
    if row.time < _erasure_of(model, row.user_hash).value:
        return False
    _erase(model, work, row.user_hash, row.time + 1, EVERY_LINK if row.user_size else row.item_hash, False)
    return True


@routine
def carry_to_alias(model: Model, work: Workspace, link: Row, alias: int) -> None:
    """For a link from before its account's deletion."""
    until, user = _erasure_of(model, link.user_hash).value, at(model.users.rows, alias)
    had_moved_on = user.flags & ALIAS and date_of(_own_time(link)) < user.stamp <= date_of(until - 1)
    if not user.flags & ACCOUNT and not had_moved_on and _erasure_of(model, link.item_hash).value < until:
        _erase(model, work, link.item_hash, until, 0, False)


@routine
def carry_to_account(model: Model, work: Workspace, link: Row) -> None:
    """For a link from before its alias's deletion."""
    erasure, time = _erasure_of(model, link.item_hash), _own_time(link)
    until, named_from = erasure.value, erasure.named_from
    if 0 < named_from <= time + 1 and _erasure_of(model, link.user_hash).value < until:
        _erase(model, work, link.user_hash, until, EVERY_LINK, False)
        _bury(model, link.item_hash, until, time + 1)


@step
def _own_time(link: Row) -> int:
    return 0 if link.is_undated else max(link.time, 0)


@step
def _erasure_of(model: Model, hashed: int) -> Erasure:
    return at(model.deleted_users.rows, recent_keys.find(model.deleted_users, hashed))


@routine
def _bury(model: Model, hashed: int, until: int, named_from: int) -> None:
    known = _erasure_of(model, hashed)
    if until > known.value or (until == known.value and named_from > known.named_from):
        row = recent_keys.remember(model.deleted_users, hashed, until)
        edit(model.deleted_users.rows, row).named_from = named_from
    number = registry.find_by_hash(model.users, hashed)
    if number:
        edit(model.users.rows, number).flags |= WAS_DELETED


@routine
def _erase(model: Model, work: Workspace, hashed: int, until: int, named_from: int, is_total: bool) -> None:
    """An alias that is named takes its account with it. One that is only reached through a link goes alone."""
    number = registry.find_by_hash(model.users, hashed)
    user, former_account = at(model.users.rows, number), former_aliases.account_of(model, hashed)
    if user.flags & ALIAS and named_from and user.stamp >= date_of(named_from - 1):
        _bury(model, hashed, until, max(millis_of(user.stamp), 0) + 2)
        _erase_account(model, work, registry.hash_of(model.users, lifecycle.account_of(model, number)), until, is_total)
    elif user.flags & ALIAS:
        _bury(model, hashed, until, named_from)
        if _was_linked_before(model, number, until):
            lifecycle.remove_user(model, number)
    else:
        named_from = 0 if user.flags & ACCOUNT else named_from
        _bury(model, hashed, until, until if named_from and former_account else named_from)
        if named_from and former_account:
            _erase_account(model, work, former_account, until, is_total)
        _erase_account(model, work, hashed, until, is_total)


@routine
def _erase_account(model: Model, work: Workspace, hashed: int, until: int, is_total: bool) -> None:
    _erase_ring(model, work, hashed, until, is_total)
    for number in range(former_aliases.numbered(model, hashed, 0), 0, -1):
        alias = former_aliases.numbered(model, hashed, number)
        if not alias:  # nor are any older ones remembered
            break
        is_taken = at(model.users.rows, registry.find_by_hash(model.users, alias)).flags & (ALIAS | ACCOUNT)
        if former_aliases.account_of(model, alias) == hashed and not is_taken:
            former_aliases.forget(model, alias)
            _erase_ring(model, work, alias, until, is_total)


@routine
def _erase_ring(model: Model, work: Workspace, hashed: int, until: int, is_total: bool) -> None:
    """What is dated after the deletion stays, as it would have started a new user."""
    account = lifecycle.account_of(model, registry.find_by_hash(model.users, hashed))
    if not account:
        _bury(model, hashed, until, 0)
        return
    user, covered = edit(model.users.rows, account), until
    if user.flags & UNSURE_TIMES:  # so their dates cannot tell what came before it
        is_total = True
        if user.events:
            covered = max(until, millis_of(history.latest_date(model, user)) + 1000)
    kept_from, member = _END_OF_TIME if is_total else until, user.linked or account
    while member != account:
        following = at(model.users.rows, member).linked
        _bury_member(model, member, until, covered)
        if _was_linked_before(model, member, kept_from):
            lifecycle.remove_user(model, member)
        member = following
    _bury_member(model, account, until, covered)

    replay.hand_over(model, account, 0)
    history.merge(model, user, at(model.users.rows, 0), work.subject.timeline, date_of(kept_from - 1))
    if user.taste:
        release(model.tastes, user.taste)
        user.taste = 0
    if user.description:
        fields.expire(model.user_facts, int(user.description), kept_from, False, work.merge)
        if not work.merge.count:
            fields.drop_description(model.user_facts, user)
    if user.events or user.description or user.linked:
        user.flags &= ~ACCOUNT | (ACCOUNT if user.linked else 0)
        lifecycle.touch_user(model, account)
    else:
        lifecycle.remove_user(model, account)


@routine
def _bury_member(model: Model, member: int, until: int, covered: int) -> None:
    hashed = registry.hash_of(model.users, member)
    known = _erasure_of(model, hashed)
    _bury(model, hashed, covered, known.named_from if known.value == until else 0)


@step
def _was_linked_before(model: Model, alias: int, until: int) -> bool:
    user = at(model.users.rows, alias)
    return bool(user.stamp <= date_of(until - 1) or user.flags & UNSURE_TIMES)
