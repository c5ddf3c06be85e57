"""One candidate's signals."""

import numpy as np

from recsys_stream.jit import step
from recsys_stream.model.entities.activity import DAYS_7, counts_at
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.learning.negatives import appeal
from recsys_stream.model.numeric.simd import dot, load, load_row, log, maximum, store
from recsys_stream.model.ranker import records as signal
from recsys_stream.model.ranker import traits
from recsys_stream.model.ranker.candidates import HISTORY, LAST, SECOND, TASTE, tally_of
from recsys_stream.model.storage.layout import HAS_FEATURES, Model
from recsys_stream.model.storage.table import Record, at

# Until the network has learned, these weights alone make the order. It learns what to add to them.
PRIOR = {signal.FACTOR_SCORE: 2.0, signal.CO_SHARE: 0.3, signal.LAST_90_DAYS: 0.5, signal.IS_OWN: 1.0}


@step
def gather(model: Model, row: int, out: Record) -> None:
    """As they are, before `settle`."""
    survey, query, signals = model.survey, model.scratch.query, out.signals
    item, activity, tally = at(model.items.rows, row), at(model.activity, row), tally_of(model, row)
    tally = tally if tally.generation == item.generation else at(survey.tallies, 0)
    store(signals, load(survey.shared))
    for place in range(len(tally.own)):
        signals[place] = tally.own[place]
    for place in range(len(tally.co)):
        signals[signal.CO_SHARE + place] = tally.co[place]
    baskets, hours = tally.own[signal.BASKETS], tally.own[signal.HOURS_SINCE]
    signals[signal.OVERDUE] = hours / ((tally.oldest - hours) / (baskets - 1) + np.float32(1e-3)) if baskets > 1 else 0
    signals[signal.IS_OWN] = baskets > 0

    store(model.scratch.fresh, counts_at(model, activity, survey.now) + tally.unlearned)
    for place in range(len(activity.counts)):
        signals[signal.COUNT_12_HOURS + place] = model.scratch.fresh[place]
    expected_share = (model.scratch.fresh[DAYS_7] + np.float32(0.1)) * survey.shop_pace
    missed = 0 if tally.unlearned else model.counts.learned - activity.last_event
    signals[signal.MISSED_EVENTS] = np.float32(missed) * expected_share
    signals[signal.COUNT_EVER] = activity.total + tally.unlearned
    signals[signal.AGE_DAYS] = np.float32(survey.now - activity.first_at) / np.float32(DAY) if activity.total else 0
    signals[signal.ITEM_REPEAT_RATE] = np.float32(3) * activity.repeats / (activity.total + np.float32(2))

    vector = load(item.vector)
    score = dot(load(query.vector), vector) + query.popularity_weight * appeal(model, item)
    signals[signal.FACTOR_SCORE] = (score - survey.usual_score) / np.float32(4)
    signals[signal.LIKE_LAST] = 2 * dot(load_row(survey.directions, LAST), vector)
    signals[signal.LIKE_SECOND] = 2 * dot(load_row(survey.directions, SECOND), vector)
    signals[signal.LIKE_HISTORY] = 2 * dot(load_row(survey.directions, HISTORY), vector)
    signals[signal.LIKE_TASTE] = 2 * dot(load_row(survey.directions, TASTE), vector)
    if item.flags & HAS_FEATURES:
        traits.gather(model, row, tally, signals)


@step
def settle(model: Model, out: Record) -> None:
    """Take the log of those that need it."""
    raw = load(out.signals)
    store(out.signals, raw + (log(maximum(raw, 0) + 1) - raw) * load(model.settings.is_logged))
