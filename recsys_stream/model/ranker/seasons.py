"""Lessons in which some items are made to look as if they had stopped selling.

Live events teach the network to bury such items, and it would then have nothing for the first
visitors of a season that comes back.
"""

import math

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.activity import DAYS_7
from recsys_stream.model.entities.clock import DAY, draw_share
from recsys_stream.model.numeric.simd import f32, load, load_row, store, store_row
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import Lesson

LONGEST_PAUSE_DAYS = 150.0
PAUSED_SHARE = 0.5  # of the candidates, besides the visitor's own items
VISIT_EVENTS = 16  # a longer history spans seasons by itself


@step
def is_visit(lesson: Lesson) -> bool:
    return bool(lesson.signals[0, signal.HISTORY_EVENTS] < math.log(VISIT_EVENTS + 0.5))


@routine
def out_of_season(model: Model, lesson: Lesson, copy: Lesson) -> Lesson:
    days = LONGEST_PAUSE_DAYS * draw_share(model)
    copy.size = lesson.size
    store(copy.label, load(lesson.label))
    store(copy.stands_for, load(lesson.stands_for))
    left = (_left(model, 0, days), _left(model, 1, days), _left(model, 2, days), _left(model, 3, days))
    for number in range(lesson.size):
        store_row(copy.signals, number, load_row(lesson.signals, number))
        signals = copy.signals[number]
        signals[signal.LAST_ITEM_7_DAYS] = _faded(signals[signal.LAST_ITEM_7_DAYS], left[DAYS_7], 1)
        own_events = np.expm1(signals[signal.EVENTS])
        if own_events or draw_share(model) < PAUSED_SHARE:
            for place in range(len(left)):
                count = signal.COUNT_12_HOURS + place
                signals[count] = _faded(signals[count], left[place], own_events)
            if not own_events:
                signals[signal.MISSED_EVENTS] = np.log1p(days / 10 * (np.expm1(signals[signal.COUNT_7_DAYS]) + 0.1))
            signals[signal.AGE_DAYS] = np.log(np.exp(signals[signal.AGE_DAYS]) + days)
    return copy


@step
def _left(model: Model, count: int, days: float) -> float:
    """The share of a count that outlasts the pause."""
    return f32(np.exp(model.settings.fading[count] * days * DAY))


@step
def _faded(logged: float, left: float, kept: float) -> float:
    return np.log1p(max(np.expm1(logged) - kept, 0) * left + kept)  # type: ignore[no-any-return]
