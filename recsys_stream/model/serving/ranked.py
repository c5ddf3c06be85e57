"""The ranker's part in a request."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel, kernel, routine, step
from recsys_stream.model.entities import eligibility
from recsys_stream.model.entities.clock import DAY, date_of
from recsys_stream.model.numeric.simd import dot, f32, load
from recsys_stream.events.schema import CART
from recsys_stream.model.entities.popularity import APPEAL_WEIGHT, one_event_now
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker import candidates, carts, network, new_items, signals
from recsys_stream.model.ranker.tallies import tally_of
from recsys_stream.model.serving import search
from recsys_stream.model.serving.reasons import GOES_WITH, LIKE, TRENDING, own_reason
from recsys_stream.model.serving.workspace import Request
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at, prefetch

LEAST_SEARCHED = 50  # candidates from the whole catalogue, by dot product
DISLIKED = f32(-1000)
LEAST_CART_LESSONS = 30


@brief_kernel
def prepare(model: Model, request: Request, date: int, unlearned: int, together: bool) -> None:
    """The first `unlearned` items of the timeline have no times, and are taken to come at the shop's usual pace."""
    timeline, found, gap = request.subject.timeline, request.candidates, np.exp(model.ranker.log_gap)
    cart, length = 0, timeline.length
    if together:  # the rest of the timeline is only there for the filters
        timeline.length = unlearned
    while cart < unlearned and timeline.kind[cart] == CART:
        cart += 1
    for place in range(cart, unlearned):
        timeline.time[place] = date - int(gap * (place - cart + 1))
    candidates.tally_all(
        model, request.subject, found, date, model.clock.now + min(max(date - date_of(model.clock.latest), 0), DAY)
    )
    # Lessons only ever show a user's items with those events counted, so a request must too.
    for place in range(unlearned):
        if tally_of(found, timeline.item[place]).item:
            tally_of(found, timeline.item[place]).unlearned += 1
    if unlearned:
        if model.settings.tune[40]:
            candidates.pair_unlearned(model, found, timeline, unlearned)
        found.shared[signal.LAST_ITEM_7_DAYS] += 1
    timeline.length = length
    if cart:
        carts.tally(model, found, timeline, cart, date, 0)
    network.prepare(model, request.scorer, cart > 0 and model.cart_ranker.examples >= LEAST_CART_LESSONS)
    request.term_tastes.is_tallied, request.damping = False, model.settings.tune[28] * together


@kernel
def best_items(model: Model, request: Request, wanted: int, rows: RowNumbers, scores: Floats) -> int:
    """At least `wanted` allowed items if there are so many, and their scores. There must be room for all."""
    found, barred = request.candidates, request.rules.barred
    for number in range(1, found.tallies.extent.used):
        at(found.tallies, number).is_chosen = False
    count = candidates.choose(model, found, request.rules)
    for place in range(count):
        rows[place] = found.rows[place]
        row_sets.add(barred, rows[place])
    searched = max(wanted, LEAST_SEARCHED)
    more = search.scan(model, request, False, rows[count : count + searched], scores[count : count + searched])
    for place in range(count):
        row_sets.discard(barred, rows[place])
    _score(model, request, rows[: count + more], scores)
    return count + more


@kernel
def score_items(model: Model, request: Request, rows: RowNumbers, scores: Floats) -> None:
    """NaN for an item that is not allowed."""
    _score(model, request, rows, scores)
    for place in range(len(rows)):
        scores[place] = scores[place] if eligibility.allows(model, request.rules, rows[place]) else np.nan


@step
def _score(model: Model, request: Request, rows: RowNumbers, scores: Floats) -> None:
    found = request.candidates
    for place in range(len(rows)):
        prefetch(model.activity, rows[min(place + 4, len(rows) - 1)])
        row = rows[place]
        _gather(model, request, row)
        score, events = network.score(model, request.scorer, request.candidate), at(model.activity, row).total
        if request.scorer.for_cart and not request.damping:
            score += (dot(load(request.candidate.signals), load(request.scorer.prior)) - score) * model.settings.tune[57]
        if events < new_items.FEW_EVENTS and at(model.items.rows, row).description:
            score = _with_content(model, request, row, score)
        if request.subject.browsing:
            score += (_as_browsed(model, request, row) - score) * request.subject.browsing
        if found.cart.size:
            if not request.scorer.for_cart:
                score += np.log1p(carts.companion_of(model, found.cart, row).weights[carts.OF_SMALL])
            if request.damping:
                score -= request.damping * np.log(request.popularity + model.settings.tune[27])
            elif tally_of(found, row).basket:
                score -= model.settings.tune[54] * np.log1p(request.popularity * 2000 / at(model.activity, 0).total)
        scores[place] = score + DISLIKED * tally_of(found, row).is_disliked


@step
def _gather(model: Model, request: Request, row: int) -> None:
    signals.gather(model, request.subject.query, request.candidates, row, request.candidate, request.scorer.for_cart)
    if request.candidates.cart.size:
        request.popularity = carts.popularity(model, request.candidates, request.candidate.signals)
    if request.damping:
        carts.without_trend(request.candidates, request.candidate.signals, model.settings.tune[55])
    signals.settle(model, request.candidate)


@routine
def _as_browsed(model: Model, request: Request, row: int) -> float:
    taste = new_items.taste_for(model, request.candidates, request.term_tastes, row)
    return (search.score_of(model, request.subject.query, row) - APPEAL_WEIGHT * one_event_now(model)) * 0.5 + taste * model.settings.tune[50]


@routine
def _with_content(model: Model, request: Request, row: int, score: float) -> float:
    found, item, tune = request.candidates, at(model.items.rows, row), model.settings.tune
    events, tally = at(model.activity, row).total, tally_of(found, row)
    if tally.basket or tally.co[candidates.SHARE] or (found.cart.size and carts.companion_of(model, found.cart, row).item):
        return score
    if not request.term_tastes.is_tallied:
        _gather(model, request, 0)
        request.candidate.signals[signal.FACTOR_SCORE] = -found.usual_score / 4
        request.candidate.signals[signal.MISSED_EVENTS] = model.ranker.mean[signal.MISSED_EVENTS]
        request.unknown_score = network.score(model, request.scorer, request.candidate)
    liking = dot(load(request.subject.query.vector), load(item.vector)) + APPEAL_WEIGHT * item.bias
    placed = request.unknown_score + tune[22] * new_items.taste_for(model, found, request.term_tastes, row) + tune[19] * liking + tune[23]
    return float(score + (placed - score) * (1 - events / new_items.FEW_EVENTS) / (1 + events))


@kernel
def explain(model: Model, request: Request, rows: RowNumbers, reasons: NDArray[np.int64], causes: RowNumbers) -> None:
    """An item's reason is the group of signals without which its score would fall furthest."""
    for place in range(len(rows)):
        row, tally = rows[place], tally_of(request.candidates, rows[place])
        nearest = search.nearest_in_timeline(model, request.subject.timeline, row)
        lowest = _score_without(model, request, row, signal.COUNT_12_HOURS, signal.LAST_ITEM_7_DAYS, True)
        unlike = _score_without(model, request, row, signal.FACTOR_SCORE, signal.LIKE_TASTE + 1, True)
        unpaired = _score_without(model, request, row, signal.CO_SHARE, signal.COUNT_12_HOURS, False)
        reasons[place], causes[place] = TRENDING, 0
        if nearest and unlike < lowest:
            lowest, reasons[place], causes[place] = unlike, LIKE, nearest
        if tally.source and tally.generation == at(model.items.rows, row).generation and unpaired < lowest:
            lowest, reasons[place], causes[place] = unpaired, GOES_WITH, tally.source
        if tally.basket and _score_without(model, request, row, 0, signal.CO_SHARE, False) < lowest:
            reasons[place], causes[place] = own_reason(tally.own[signal.PURCHASES] > 0), 0


@step
def _score_without(model: Model, request: Request, row: int, first: int, end: int, to_mean: bool) -> float:
    """With some signals made zero, or ordinary."""
    candidate = request.candidate
    _gather(model, request, row)
    for place in range(first, end):
        candidate.signals[place] = network.ranker_for(model, request.scorer.for_cart).mean[place] if to_mean else 0
    candidate.signals[signal.IS_OWN] *= first > 0
    return network.score(model, request.scorer, candidate)
