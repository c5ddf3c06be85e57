"""How busy each item is now: counts of its events that fade at several rates."""

import math

import numpy as np

from recsys_stream.events.times import DAY_MS
from recsys_stream.jit import step
from recsys_stream.model.numeric.simd import Vector, exact_exp, f32, filled, load, store
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import Activity
from recsys_stream.model.storage.table import edit_beside

HOURS_12, DAYS_7, DAYS_60, NEWCOMERS = range(4)  # the last counts users who had not had the item, over 7 days
FADING = [-math.log(2) / (days * DAY_MS / 1000) for days in (0.5, 7, 60, 7)]
TREND_PER_SECOND = -FADING[DAYS_7]


@step
def counts_at(model: Model, activity: Activity, now: int) -> Vector:
    return load(activity.counts) * exact_exp(load(model.settings.fading) * max(now - activity.counted_at, 0))


@step
def count(model: Model, activity: Activity, time: int, is_repeat: bool) -> None:
    """`time` may be before the clock's now."""
    now = model.clock.now
    fresh = filled(activity.counts, 1) if time == now else exact_exp(load(model.settings.fading) * (now - time))
    fresh *= 1 - load(model.settings.skips_repeats) * f32(is_repeat)
    store(activity.counts, counts_at(model, activity, now) + fresh)
    activity.first_at = min(activity.first_at, time) if activity.total else time
    activity.counted_at, activity.last_event = now, model.counts.learned
    activity.total += 1
    activity.repeats += is_repeat


@step
def note_date(model: Model, row: int, date: int) -> None:
    """Of an event on the item, or of a description."""
    activity = edit_beside(model.activity, row)
    activity.first_date = min(activity.first_date or date, date) or -1


@step
def trend(activity: Activity) -> float:
    """The log of the 7-day count, plus a term that grows with the clock, so that it changes only on an event."""
    return np.log(max(activity.counts[DAYS_7], 1e-9)) + activity.counted_at * TREND_PER_SECOND  # type: ignore[no-any-return]
