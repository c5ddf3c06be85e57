"""One candidate's signals."""

import numpy as np

from recsys_stream.jit import step
from recsys_stream.model.entities.activity import DAYS_7, counts_at
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.entities.popularity import appeal
from recsys_stream.model.entities.subject import Query
from recsys_stream.model.numeric.simd import dot, f32, lane_of, load, load_row, log, maximum, store
from recsys_stream.model.ranker import carts, traits
from recsys_stream.model.ranker.tallies import HISTORY, LAST, NEAREST_OF, SECOND, TASTE, Candidates, tally_of
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import Candidate
from recsys_stream.model.storage.rows import HAS_FEATURES
from recsys_stream.model.storage.table import at

# Until the network has learned, these weights alone make the order. It learns what to add to them.
PRIOR = {
    signal.FACTOR_SCORE: 2.0,
    signal.LIKE_NEAREST: 1.0,
    signal.LIKE_LAST: -0.3,
    signal.CO_COSINE: 0.5,
    signal.LAST_90_DAYS: 0.5,
    signal.IS_OWN: 1.0,
}
CART_PRIOR = {
    signal.BASKET_COSINE: 1.0,
    signal.BASKET_LIFT: 0.2,
    signal.SHARED_BASKETS: 0.15,
    signal.RECENT_BASKET_SHARE: 0.05,
    signal.CO_COUNT: 0.15,
    signal.CO_WIDE: 0.05,
    signal.COUNT_12_HOURS: 0.25,
    signal.COUNT_60_DAYS: -0.4,
    signal.COUNT_EVER: 0.25,
    signal.NEWCOMERS_7_DAYS: 0.15,
    signal.ITEM_REPEAT_RATE: -0.2,
    signal.LIKE_LAST: 0.35,
    signal.LIKE_NEAREST: 0.5,
    signal.LIKE_HISTORY: 0.55,
    signal.LIKE_TASTE: 0.3,
}
# The signals that a cart's lesson can have as they were before its basket.
CART_TAUGHT = [
    *range(signal.COUNT_12_HOURS, signal.COUNT_EVER + 1),
    signal.HISTORY_EVENTS,
    signal.ITEM_REPEAT_RATE,
    signal.FAMILY_90_DAYS,
    signal.FAMILY_14_DAYS,
    *range(signal.TRAIT_TASTE, signal.CART_SIGNALS),
]
FACTOR_SCALE = f32(4)


@step
def gather(model: Model, query: Query, found: Candidates, row: int, out: Candidate, for_cart: bool) -> None:
    """As they are, before `settle`."""
    signals = out.signals
    item, activity, tally = at(model.items.rows, row), at(model.activity, row), tally_of(found, row)
    tally = tally if tally.generation == item.generation else at(found.tallies, 0)
    store(signals, load(found.shared))
    for place in range(len(tally.own)):
        signals[place] = tally.own[place]
    for place in range(len(tally.co)):
        signals[signal.CO_SHARE + place] = tally.co[place]
    baskets, hours = tally.own[signal.BASKETS], tally.own[signal.HOURS_SINCE]
    signals[signal.OVERDUE] = hours / ((tally.oldest - hours) / (baskets - 1) + f32(1e-3)) if baskets > 1 else 0
    signals[signal.IS_OWN] = baskets > 0

    counts = counts_at(model, activity, found.now) + tally.unlearned
    for place in range(len(activity.counts)):
        signals[signal.COUNT_12_HOURS + place] = lane_of(counts, place)
    expected_share = (lane_of(counts, DAYS_7) + f32(0.1)) * found.shop_pace
    missed = 0 if tally.unlearned else (model.counts.learned - activity.last_event) & 0xFFFFFFFF
    signals[signal.MISSED_EVENTS] = f32(missed) * expected_share
    signals[signal.COUNT_EVER] = activity.total + tally.unlearned
    signals[signal.AGE_DAYS] = f32(found.now - activity.first_at) / f32(DAY) if activity.total else 0
    signals[signal.ITEM_REPEAT_RATE] = f32(3) * activity.repeats / (activity.total + f32(2))

    vector = load(item.vector)
    score = dot(load(query.vector), vector) + query.popularity_weight * appeal(model, item)
    signals[signal.FACTOR_SCORE] = (score - found.usual_score) / FACTOR_SCALE
    signals[signal.LIKE_LAST] = 2 * dot(load_row(found.directions, LAST), vector)
    signals[signal.LIKE_SECOND] = 2 * dot(load_row(found.directions, SECOND), vector)
    signals[signal.LIKE_HISTORY] = 2 * dot(load_row(found.directions, HISTORY), vector)
    signals[signal.LIKE_TASTE] = 2 * dot(load_row(found.directions, TASTE), vector)
    nearest = f32(0)
    for place in range(NEAREST_OF):
        nearest = max(nearest, dot(load_row(found.newest, place), vector) * f32(found.newest_row[place] != row))
    signals[signal.LIKE_NEAREST] = 2 * nearest
    signals[signal.CO_COSINE] = 4 * signals[signal.CO_SHARE] / np.sqrt(signals[signal.COUNT_EVER] + 2)
    if item.flags & HAS_FEATURES:
        traits.gather(model, found, row, tally, signals)
    if for_cart:
        carts.gather(model, found, row, signals)


@step
def settle(model: Model, out: Candidate) -> None:
    """Take the log of those that need it."""
    raw = load(out.signals)
    store(out.signals, raw + (log(maximum(raw, 0) + 1) - raw) * load(model.settings.is_logged))
