"""The ranker's part in a request."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel, kernel, step
from recsys_stream.model.entities.clock import DAY, date_of
from recsys_stream.model.ranker import candidates, network, signals
from recsys_stream.model.ranker import records as signal
from recsys_stream.model.serving import filters, search
from recsys_stream.model.serving.reasons import GOES_WITH, LIKE, TRENDING, own_reason
from recsys_stream.model.serving.search import Floats
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at, prefetch

LEAST_SEARCHED = 50  # candidates from the whole catalogue, by dot product
DISLIKED = np.float32(-1000)


@brief_kernel
def prepare(model: Model, date: int, unlearned: int) -> None:
    """The first `unlearned` items of the trail have no times, and are taken to have come at the shop's usual pace."""
    trail, gap = model.scratch.trail, np.exp(model.ranker.log_gap)
    for place in range(unlearned):
        trail.time[place] = date - int(gap * (place + 1))
    candidates.take(model, date, model.clock.now + min(max(date - date_of(model.clock.latest), 0), DAY))
    # Lessons only ever show a user's items with those events counted, so a request must too.
    for place in range(unlearned):
        if candidates.tally_of(model, trail.item[place]).item:
            candidates.tally_of(model, trail.item[place]).unlearned += 1
    if unlearned:
        model.survey.shared[signal.LAST_ITEM_7_DAYS] += 1
    network.prepare(model)


@kernel
def best_items(model: Model, wanted: int, rows: RowNumbers, scores: Floats) -> int:
    """At least `wanted` allowed items if there are so many, and their scores. There must be room for all."""
    for number in range(1, model.survey.tallies.extent.used):
        at(model.survey.tallies, number).is_chosen = False
    count = candidates.choose(model, True)
    for place in range(count):
        rows[place] = model.survey.rows[place]
        filters.bar(model, rows[place])
    searched = max(wanted, LEAST_SEARCHED)
    found = search.scan(model, False, rows[count : count + searched], scores[count : count + searched])
    for place in range(count):
        filters.allow(model, rows[place])
    _score(model, rows[: count + found], scores)
    return count + found


@kernel
def score_items(model: Model, rows: RowNumbers, scores: Floats) -> None:
    """NaN for an item that is not allowed."""
    _score(model, rows, scores)
    for place in range(len(rows)):
        scores[place] = scores[place] if filters.allows(model, rows[place]) else np.nan


@step
def _score(model: Model, rows: RowNumbers, scores: Floats) -> None:
    candidate = model.survey.candidate
    for place in range(len(rows)):
        prefetch(model.activity, rows[min(place + 4, len(rows) - 1)])
        signals.gather(model, rows[place], candidate)
        signals.settle(model, candidate)
        scores[place] = network.score(model, candidate) + DISLIKED * candidates.tally_of(model, rows[place]).is_disliked


@kernel
def explain(model: Model, rows: RowNumbers, reasons: NDArray[np.int64], causes: RowNumbers) -> None:
    """An item's reason is the group of signals without which its score would fall furthest."""
    for place in range(len(rows)):
        row, tally = rows[place], candidates.tally_of(model, rows[place])
        nearest = search.nearest_in_trail(model, row)
        lowest = _score_without(model, row, signal.COUNT_12_HOURS, signal.LAST_ITEM_7_DAYS, True)
        unlike = _score_without(model, row, signal.FACTOR_SCORE, signal.LIKE_TASTE + 1, True)
        unpaired = _score_without(model, row, signal.CO_SHARE, signal.COUNT_12_HOURS, False)
        reasons[place], causes[place] = TRENDING, 0
        if nearest and unlike < lowest:
            lowest, reasons[place], causes[place] = unlike, LIKE, nearest
        if tally.source and tally.generation == at(model.items.rows, row).generation and unpaired < lowest:
            lowest, reasons[place], causes[place] = unpaired, GOES_WITH, tally.source
        if tally.basket and _score_without(model, row, 0, signal.CO_SHARE, False) < lowest:
            reasons[place], causes[place] = own_reason(tally.own[signal.PURCHASES] > 0), 0


@step
def _score_without(model: Model, row: int, first: int, end: int, to_mean: bool) -> float:
    """With some signals made zero, or ordinary."""
    candidate = model.survey.candidate
    signals.gather(model, row, candidate)
    signals.settle(model, candidate)
    for place in range(first, end):
        candidate.signals[place] = model.ranker.mean[place] if to_mean else 0
    candidate.signals[signal.IS_OWN] *= first > 0
    return network.score(model, candidate)
