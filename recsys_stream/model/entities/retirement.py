"""Retires the users and the undescribed items that are idle for longer than their limit."""

from typing import Any

from recsys_stream.jit import step
from recsys_stream.model.entities import lifecycle
from recsys_stream.model.entities.clock import date_of
from recsys_stream.model.storage.layout import Model, Sweep
from recsys_stream.model.storage.registry import Registry
from recsys_stream.model.storage.rows import DESCRIBED, REGULAR
from recsys_stream.model.storage.table import at, prefetch

LAPS_PER_LIMIT = 32  # so an id outstays its idle limit by a 32nd at most
MOST_ROWS_PER_EVENT = 512


@step
def retire_idle(model: Model) -> None:
    """Move a hand over each table at the pace of the clock, retiring the idle ids that it passes.

    Today's customer table must outlast years of history that are learned after it.
    """
    settings, now, today = model.settings, model.clock.now, date_of(model.clock.latest)
    for _ in range(_rows_due(model, model.users, model.user_sweep, min(settings.user_idle, settings.visitor_idle))):
        row = _turn(model.users, model.user_sweep)
        user = at(model.users.rows, row)
        limit = settings.user_idle if user.flags & REGULAR else min(settings.user_idle, settings.visitor_idle)
        is_idle = (user.name.size > 0) & (now - user.seen > limit)
        if is_idle and (
            not user.description or today - at(model.user_facts.descriptions, user.description).described_at > limit
        ):
            lifecycle.retire_user(model, row)
    for _ in range(_rows_due(model, model.items, model.item_sweep, settings.item_idle)):
        row = _turn(model.items, model.item_sweep)
        item = at(model.items.rows, row)
        if item.name.size and now - item.seen > settings.item_idle and not item.flags & DESCRIBED:
            lifecycle.remove_item(model, row)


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
