"""Frees the rows of ids that are idle, or the longest idle when a table is full."""

from typing import Any

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields
from recsys_stream.model.entities.clock import date_of, draw_below
from recsys_stream.model.entities.lifecycle import remove_item, remove_user
from recsys_stream.model.storage.layout import Model, Sweep
from recsys_stream.model.storage.registry import MOST_SPILLS, Registry
from recsys_stream.model.storage.rows import DESCRIBED, REGULAR
from recsys_stream.model.storage.table import at, prefetch, spare

LAPS_PER_LIMIT = 32  # so an id outstays its idle limit by a 32nd at most
MOST_ROWS_PER_EVENT = 512
DESCRIBED_SAMPLE = 16


@step
def make_room(model: Model) -> None:
    """Leave room for all that one event can add, facts apart. A link can add two users."""
    while not (_has_room(model.users, 2) and spare(model.history) and spare(model.tastes)):
        evict_user(model)
    while not _has_room(model.items, 1):
        evict_item(model)


@step
def make_room_for_context(model: Model, count: int) -> None:
    store = model.contexts
    while min(spare(store.tokens.rows), spare(store.parts)) < count:
        fields.let_go(store, _long_idle(model, store.tokens, model.context_sweep))


@step
def _has_room(ids: Registry[Any], count: int) -> bool:
    return spare(ids.rows) >= count and spare(ids.spills) >= count * MOST_SPILLS


@routine
def evict_user(model: Model) -> None:
    remove_user(model, _long_idle(model, model.users, model.user_sweep))


@routine
def evict_item(model: Model) -> None:
    remove_item(model, _long_idle(model, model.items, model.item_sweep))


@routine
def evict_described_user(model: Model) -> None:
    remove_user(model, _idle_holder_of_facts(model, True))


@routine
def evict_described_item(model: Model) -> None:
    remove_item(model, _idle_holder_of_facts(model, False))


@step
def _idle_holder_of_facts(model: Model, of_users: bool) -> int:
    """The longest idle of a few that hold facts, since only those make room for more."""
    users, items = model.users.rows, model.items.rows
    victim, oldest, found = 0, 0, 0
    while found < DESCRIBED_SAMPLE:
        row = 1 + draw_below(model, (users.extent.used if of_users else items.extent.used) - 1)
        if of_users:
            user = at(users, row)
            holds, touched = user.name.size and at(model.tastes, user.taste).facts, user.touched
        else:
            item = at(items, row)
            holds, touched = item.name.size and item.flags & DESCRIBED and at(model.folds, row).facts, item.touched
        if holds:
            if not found or touched <= oldest:
                victim, oldest = row, touched
            found += 1
    return victim


@step
def retire_idle(model: Model) -> None:
    """Move a hand over each table at the pace of the clock, retiring the idle ids that it passes.

    Today's catalogue and customer table must outlast years of history that are learned after them.
    """
    settings, now, today = model.settings, model.clock.now, date_of(model.clock.latest)
    for _ in range(_rows_due(model, model.users, model.user_sweep, min(settings.user_idle, settings.visitor_idle))):
        row = _turn(model.users, model.user_sweep)
        user = at(model.users.rows, row)
        limit = settings.user_idle if user.flags & REGULAR else min(settings.user_idle, settings.visitor_idle)
        if (user.name.size > 0) & (now - user.seen > limit):
            taste = at(model.tastes, user.taste)
            if not taste.facts or today - taste.described_at > limit:
                remove_user(model, row)
    for _ in range(_rows_due(model, model.items, model.item_sweep, settings.item_idle)):
        row = _turn(model.items, model.item_sweep)
        item = at(model.items.rows, row)
        is_idle = item.name.size and now - item.seen > settings.item_idle
        if is_idle and (not item.flags & DESCRIBED or today - at(model.folds, row).described_at > settings.item_idle):
            remove_item(model, row)


@step
def _rows_due(model: Model, ids: Registry[Any], sweep: Sweep, limit: int) -> int:
    rows, lap = ids.rows.extent.used - 1, limit * 1000 / LAPS_PER_LIMIT
    waited = min(model.clock.elapsed - sweep.swept_at, lap)
    if waited * rows < lap * min(rows, 32):  # some rows at a time are read faster than one
        return 0
    due = min(int(waited * rows / lap + 0.5), MOST_ROWS_PER_EVENT)
    sweep.swept_at = int(model.clock.elapsed - waited + due * lap / max(rows, 1))
    return due


@step
def _turn(ids: Registry[Any], sweep: Sweep) -> int:
    sweep.hand = sweep.hand + 1 if sweep.hand + 1 < ids.rows.extent.used else 1
    prefetch(ids.rows, sweep.hand + 32)
    return int(sweep.hand)


@routine
def _long_idle(model: Model, ids: Registry[Any], sweep: Sweep) -> int:
    """A row among the 3% or so that are idle the longest.

    An exact order would cost every event a few cache misses and changed rows.
    """
    while True:
        sweep.victim += 1
        if sweep.victim >= ids.rows.extent.used or not sweep.threshold:
            sweep.victim, sweep.threshold = 1, _idle_threshold(model, ids)
        row = at(ids.rows, sweep.victim)
        if row.name.size and row.touched <= sweep.threshold:
            return int(sweep.victim)


@step
def _idle_threshold(model: Model, ids: Registry[Any]) -> int:
    """The mean, over 8 samples of 32 rows, of the longest idle in each."""
    total, rows = 0, ids.rows.extent.used - 1
    for _sample in range(8):
        oldest = model.counts.touches
        for _ in range(32):
            row = 1 + draw_below(model, rows)
            while not at(ids.rows, row).name.size:
                row = row % rows + 1
            oldest = min(oldest, at(ids.rows, row).touched)
        total += oldest
    return total // 8
