"""Making one id another name for an account."""

from recsys_stream.events.batch import Row
from recsys_stream.events.hashing import Bytes
from recsys_stream.events.omissions import ERASED_USER, OUTDATED, TWO_ACCOUNTS
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import former_aliases, history, lifecycle
from recsys_stream.model.entities.clock import date_of, time_stated
from recsys_stream.model.learning import erasure, replay
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import ACCOUNT, ALIAS, REGULAR, UNSURE_TIMES
from recsys_stream.model.storage.table import at, edit

MOST_ALIASES = 32


@routine
def link(model: Model, work: Workspace, row: Row, text: Bytes) -> None:
    named = lifecycle.find_user(model, row, text)
    number = registry.find(model.users, row.item_hash, text, row.item_at, int(row.item_size))
    known, date = at(model.users.rows, number), date_of(time_stated(model.clock, row))
    is_account_erased = lifecycle.is_erased(model, named, row.user_hash, row)
    is_alias_erased = lifecycle.is_erased(model, number, row.item_hash, row)
    if is_account_erased or is_alias_erased:
        lifecycle.ignore(model, ERASED_USER)
        if is_account_erased:
            erasure.carry_to_alias(model, work, row, number)
        if is_alias_erased:
            erasure.carry_to_account(model, work, row)
    elif known.flags & ALIAS and known.stamp > date:
        lifecycle.ignore(model, OUTDATED)
    else:
        account = lifecycle.touch_known_user(model, row, text)
        if known.flags & ACCOUNT or account == number or row.item_hash == row.user_hash:
            lifecycle.ignore(model, TWO_ACCOUNTS)
            return
        number = number or lifecycle.add_user(model, row.item_hash, text, row.item_at, int(row.item_size))
        _join(model, work, account, number)
        alias = edit(model.users.rows, number)
        alias.stamp = date
        alias.flags = alias.flags & ~UNSURE_TIMES | (UNSURE_TIMES if row.is_undated or row.time == NO_TIME else 0)
        former_aliases.forget(model, row.item_hash)
        _limit_aliases(model, account)


@step
def _join(model: Model, work: Workspace, account: int, number: int) -> None:
    user, alias = edit(model.users.rows, account), edit(model.users.rows, number)
    if alias.flags & ALIAS:
        lifecycle.unlink(model, number)
    else:
        if alias.events:
            history.merge(model, user, alias, work.subject.timeline, history.NEVER)
            for place in range(work.subject.timeline.length):
                history.join_audience(model, account, work.subject.timeline.item[place])
            user.flags |= alias.flags & UNSURE_TIMES
        replay.hand_over(model, number, account)
        if not user.taste:
            user.taste, alias.taste = alias.taste, 0
        if alias.description and not user.description:
            user.description, alias.description = alias.description, 0
            edit(model.user_facts.descriptions, user.description).owner = account
        lifecycle.drop_profile(model, alias)
    alias.linked, user.linked = user.linked or account, number
    alias.flags |= ALIAS | REGULAR
    user.flags |= ACCOUNT
    lifecycle.touch_user(model, number)


@step
def _limit_aliases(model: Model, account: int) -> None:
    member = idlest = int(at(model.users.rows, account).linked)
    count = 0
    while member != account:
        idlest = member if at(model.users.rows, member).touched < at(model.users.rows, idlest).touched else idlest
        count, member = count + 1, at(model.users.rows, member).linked
    if count > MOST_ALIASES:
        lifecycle.retire_user(model, idlest)
