"""The ranker's part in a request."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.schema import CART
from recsys_stream.jit import brief_kernel, kernel, routine, step
from recsys_stream.model.entities import eligibility
from recsys_stream.model.entities.clock import DAY, date_of
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker import candidates, carts, network
from recsys_stream.model.ranker.tallies import tally_of
from recsys_stream.model.serving import scoring, search
from recsys_stream.model.serving.reasons import GOES_WITH, LIKE, TRENDING, own_reason
from recsys_stream.model.serving.workspace import Request
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at, prefetch

LEAST_SEARCHED = 50  # candidates from the whole catalogue, by dot product
LEAST_CART_LESSONS = 30  # until then, the main ranker scores a cart's list too


@brief_kernel
def prepare(model: Model, request: Request, date: int, unlearned: int, together: bool) -> None:
    """The first `unlearned` items of the timeline have no times, and are taken to come at the shop's usual pace.

    They start with the cart, if there is one. What goes `together` with it is damped by its popularity.
    """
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
        candidates.pair_unlearned(model, found, timeline, unlearned)
        found.shared[signal.LAST_ITEM_7_DAYS] += 1
    timeline.length = length
    if cart:
        carts.tally(model, found, timeline, cart, date, 0)
    network.prepare(model, request.scorer, cart > 0 and model.cart_ranker.examples >= LEAST_CART_LESSONS)
    request.is_together = together
    scoring.prepare(model, request)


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


@routine
def _score(model: Model, request: Request, rows: RowNumbers, scores: Floats) -> None:
    for place in range(len(rows)):
        prefetch(model.activity, rows[min(place + 4, len(rows) - 1)])
        scores[place] = scoring.score_of(model, request, rows[place])


@kernel
def explain(model: Model, request: Request, rows: RowNumbers, reasons: NDArray[np.int64], causes: RowNumbers) -> None:
    """An item's reason is the group of signals without which its score would fall furthest."""
    for place in range(len(rows)):
        row, tally = rows[place], tally_of(request.candidates, rows[place])
        nearest = search.nearest_in_timeline(model, request.subject.timeline, row)
        lowest = _score_without(model, request, row, signal.COUNT_12_HOURS, signal.LAST_ITEM_7_DAYS, True)
        unlike = _score_without(model, request, row, signal.FACTOR_SCORE, signal.LIKE_NEAREST + 1, True)
        unpaired = _score_without(model, request, row, signal.CO_SHARE, signal.COUNT_12_HOURS, False)
        reasons[place], causes[place] = TRENDING, 0
        if nearest and unlike < lowest:
            lowest, reasons[place], causes[place] = unlike, LIKE, nearest
        if tally.source and tally.generation == at(model.items.rows, row).generation and unpaired < lowest:
            lowest, reasons[place], causes[place] = unpaired, GOES_WITH, tally.source
        if tally.basket and _score_without(model, request, row, 0, signal.CO_SHARE, False) < lowest:
            reasons[place], causes[place] = own_reason(tally.own[signal.PURCHASES] > 0), 0
        if request.candidates.cart.size and carts.companion_of(model, request.candidates.cart, row).item:
            reasons[place], causes[place] = GOES_WITH, carts.companion_of(model, request.candidates.cart, row).source


@step
def _score_without(model: Model, request: Request, row: int, first: int, end: int, to_mean: bool) -> float:
    """With some signals made zero, or ordinary."""
    candidate = request.candidate
    scoring.gather(model, request, row)
    candidate.signals[signal.CO_COSINE] *= first != signal.CO_SHARE
    for place in range(first, end):
        candidate.signals[place] = network.ranker_for(model, request.scorer.for_cart).mean[place] if to_mean else 0
    candidate.signals[signal.IS_OWN] *= first > 0
    return network.score(model, request.scorer, candidate)
