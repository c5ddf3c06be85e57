"""A candidate's score in a request: the network's, and what is set by hand where no lesson can teach it."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.popularity import APPEAL_WEIGHT, appeal
from recsys_stream.model.numeric.simd import dot, f32, load
from recsys_stream.model.ranker import candidates, carts, network, new_items, signals
from recsys_stream.model.ranker.tallies import tally_of
from recsys_stream.model.serving.workspace import Request
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at

DISLIKED = f32(-1000)
# Of a new item, beside the log of the user's taste for its terms.
VECTOR_WEIGHT, NEW_ITEM_OFFSET, FEW_EVENTS = 0.22, -1.0, 8
BROWSED_VECTOR_WEIGHT = 0.5
# Lessons on carts are few, and lack the signals that their own basket has moved.
TAUGHT_SHARE = 0.5
# Powers of an item's popularity that its chance is divided by.
TOGETHER_DAMPING, OWN_DAMPING = 0.6, 0.35
STAPLE_SHARE = 1 / 2000  # of the shop's events


@step
def gather(model: Model, request: Request, row: int) -> None:
    """Leaves the signals in `request.candidate`."""
    found, candidate = request.candidates, request.candidate
    signals.gather(model, request.subject.query, found, row, candidate, request.scorer.for_cart)
    if request.is_together:
        carts.remove_trend(found, candidate.signals)
    signals.settle(model, candidate)


@step
def prepare(model: Model, request: Request) -> None:
    request.term_tastes.is_tallied = False
    gather(model, request, 0)
    request.candidate.signals[signal.FACTOR_SCORE] = -request.candidates.usual_score / signals.FACTOR_SCALE
    request.candidate.signals[signal.MISSED_EVENTS] = model.ranker.mean[signal.MISSED_EVENTS]
    request.unknown_score = network.score(model, request.scorer, request.candidate)


@step
def score_of(model: Model, request: Request, row: int) -> float:
    gather(model, request, row)
    score = network.score(model, request.scorer, request.candidate)
    if request.candidates.cart.size:
        score = _for_cart(model, request, row, score)
    if at(model.activity, row).total < FEW_EVENTS and at(model.items.rows, row).description:
        score = _for_new_item(model, request, row, score)
    if request.subject.browsing:
        score += (_for_browsing(model, request, row) - score) * request.subject.browsing
    return score + DISLIKED * tally_of(request.candidates, row).is_disliked


@routine
def _for_cart(model: Model, request: Request, row: int, score: float) -> float:
    found, scorer = request.candidates, request.scorer
    if not scorer.for_cart:
        score += np.log1p(carts.companion_of(model, found.cart, row).weights[carts.OF_SMALL])
    elif not request.is_together:
        score += (dot(load(request.candidate.signals), load(scorer.prior)) - score) * (1 - TAUGHT_SHARE)
    if request.is_together:
        return float(score - TOGETHER_DAMPING * np.log(carts.popularity(model, found, row) + carts.FEW_EVENTS))
    if tally_of(found, row).basket:  # a regular's staples are like all of their history, and in no lesson
        share = carts.popularity(model, found, row) / (at(model.activity, 0).total + 1)
        return float(score - OWN_DAMPING * np.log1p(share / STAPLE_SHARE))
    return score


@routine
def _for_new_item(model: Model, request: Request, row: int, score: float) -> float:
    """Its terms decide at first, and give way with each event, or at once if one ties it to this user."""
    found, item, events = request.candidates, at(model.items.rows, row), at(model.activity, row).total
    tally = tally_of(found, row)
    is_companion = found.cart.size and carts.companion_of(model, found.cart, row).item
    if tally.basket or tally.co[candidates.SHARE] or is_companion:
        return score
    liking = dot(load(request.subject.query.vector), load(item.vector)) + APPEAL_WEIGHT * item.bias
    by_terms = new_items.taste_for(model, found, request.term_tastes, row) + VECTOR_WEIGHT * liking
    by_terms += (
        request.unknown_score + NEW_ITEM_OFFSET - request.is_together * TOGETHER_DAMPING * np.log(carts.FEW_EVENTS)
    )
    return float(score + (by_terms - score) * (1 - events / FEW_EVENTS) / (1 + events))


@routine
def _for_browsing(model: Model, request: Request, row: int) -> float:
    item = at(model.items.rows, row)
    liking = dot(load(request.subject.query.vector), load(item.vector)) + APPEAL_WEIGHT * appeal(model, item)
    return BROWSED_VECTOR_WEIGHT * liking + new_items.taste_for(model, request.candidates, request.term_tastes, row)
