"""Places items by what they are, until their events say more.

A ridge regression goes from an item's terms to its vector and popularity. It is fitted to the items that have
events, as they are, so it does not matter whether the catalogue or the history came first. One hand goes round
the described items: it fits the terms to each that has events, and places each that has few.
"""

from typing import Annotated

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import terms
from recsys_stream.model.entities.fields import start_vector
from recsys_stream.model.entities.popularity import one_event_now
from recsys_stream.model.entities.terms import MOST_TERMS, Terms
from recsys_stream.model.numeric.sgd import Trained, fill_at_random
from recsys_stream.model.numeric.simd import Vector, dot, f32, filled, inverse_length, load, store, unit
from recsys_stream.model.records import I4s, Record
from recsys_stream.model.storage import recent_keys, registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at, edit, next_in_ring, prefetch

# A term starts with a random vector, so that items which share terms are alike before any has sold.
FIRST_LENGTH, FIRST_EMBEDDING_LENGTH = 0.04, 0.2
OWN_START = 0.3  # the length of the random part of an item's vector at its first event
GUIDED_EVENTS = 64  # of an item, after which its terms have no say
PRIOR_EVENTS = 12  # what terms that agree fully are worth
BIAS_WEIGHT, BIASED_EVENTS = 0.25, 8
STEP, RIDGE = 0.6, 0.5
LEAST_FREEDOM, EMBEDDING_FREEDOM = 0.05, 0.15  # a term's share of a step, where that of one item's own is 0.7
HALF_TRUSTED_EVENTS = 16  # of an item that terms are fitted to
# A lap is due whenever what the terms are fitted to has grown by this share.
GROWTH_PER_LAP = 0.5
LEAST_PER_EVENT, LEAST_PER_DESCRIPTION, MOST_VISITS = 1 / 8, 16.0, 256
UNMOVED = 1e-3  # a squared distance that is not worth saving and publishing


class Fitting(Record):
    terms: Terms
    rows: Annotated[I4s, MOST_TERMS]  # in the model's terms, or 0
    unknown: Trained


@step
def after_event(model: Model, fitting: Fitting) -> None:
    if model.item_facts.descriptions.extent.live:
        _go_on(model, fitting, model.counts.learned, LEAST_PER_EVENT)


@routine
def after_description(model: Model, fitting: Fitting, row: int, is_first: bool) -> None:
    has_events = at(model.activity, row).total > 0
    _visit(model, fitting, row, False)
    if not has_events and not fitting.terms.length and not at(model.items.rows, row).squares:
        item = edit(model.items.rows, row)  # as it began, since terms that it had before may have placed it
        start_vector(model, item, registry.hash_of(model.items, row), 1.0)
        item.bias = 0
        if item.description:
            edit(model.item_facts.descriptions, item.description).bias = 0
    if has_events:
        model.content.described += is_first
        _go_on(model, fitting, model.content.described if is_first else 2**62, LEAST_PER_DESCRIPTION)


@step
def _go_on(model: Model, fitting: Fitting, evidence: int, least: float) -> None:
    state, descriptions = model.content, model.item_facts.descriptions
    state.owed += min(max(descriptions.extent.used / (GROWTH_PER_LAP * evidence), least), MOST_VISITS)
    while state.owed >= 1:
        state.owed -= 1
        state.hand += 1
        if state.hand >= descriptions.extent.used:
            state.hand, state.lap = 1, state.lap + 1
            state.active_items[0], state.active_items[1] = model.counts.active_items, state.active_items[0]
        coming = at(descriptions, min(state.hand + 2, descriptions.extent.used - 1))
        prefetch(model.items.rows, coming.owner)
        prefetch(model.activity, coming.owner)
        prefetch(model.item_facts.lists, coming.facts)
        if at(descriptions, state.hand).owner:
            _visit(model, fitting, int(at(descriptions, state.hand).owner), True)


@routine
def _visit(model: Model, fitting: Fitting, row: int, counts: bool) -> None:
    events = at(model.activity, row).total
    vector, appeal = _predict(model, fitting, row, events > 0)
    if events and fitting.terms.length:
        _fit(model, fitting, row, vector, appeal, counts)
    if fitting.terms.length and (events < GUIDED_EVENTS or at(model.items.rows, row).bias):
        _place(model, row, vector, appeal, events or f32(at(model.items.rows, row).squares > 0))


@routine
def guide(model: Model, fitting: Fitting, row: int) -> None:
    """Before a step on an item."""
    events = at(model.activity, row).total
    if events >= GUIDED_EVENTS:
        return
    vector, appeal = _predict(model, fitting, row, False)
    if fitting.terms.length:
        if not events and not at(model.items.rows, row).squares:  # or items whose terms say little would start as one
            start_vector(model, fitting.unknown, registry.hash_of(model.items, row), OWN_START)
            store(edit(model.items.rows, row).vector, unit(vector + load(fitting.unknown.vector)))
        _place(model, row, vector, appeal, events + 1)


@routine
def _predict(model: Model, fitting: Fitting, row: int, adds_terms: bool) -> tuple[Vector, float]:
    """The item's vector, and by how much its log popularity exceeds the usual."""
    found, settings = fitting.terms, model.settings
    terms.gather(model, row, found, True)
    for place in range(found.length):
        fitting.rows[place] = recent_keys.find(model.terms, found.key[place])
        prefetch(model.terms.rows, fitting.rows[place])
    vector, appeal = filled(fitting.unknown.vector, 0), 0.0
    for place in range(found.length):
        term = at(model.terms.rows, fitting.rows[place])
        if term.key == found.key[place]:
            if place < found.named:  # what all items have, such as the shop's name, would only draw them together
                found.value[place] = max(1 - terms.holders_of(model, term) / (model.content.active_items[1] + 1), 0)
            vector += load(term.vector) * (found.value[place] - term.mean)
            appeal += term.bias * (found.value[place] - term.mean)
            continue
        length = FIRST_LENGTH if place < found.named else FIRST_EMBEDDING_LENGTH
        fill_at_random(fitting.unknown, settings.factors, settings.seed, found.key[place], False, length)
        vector += load(fitting.unknown.vector) * found.value[place]
        fitting.rows[place] = _admit(model, found.key[place], fitting.unknown) if adds_terms else 0
    return vector, appeal


@step
def _admit(model: Model, key: int, first: Trained) -> int:
    """In a full table, only in place of a term that no two items share."""
    ring = model.terms.rows
    if terms.holders_of(model, at(ring, ring.extent.free % (ring.capacity - 1) + 1)) > 1:
        next_in_ring(ring)
        return 0
    row = recent_keys.remember(model.terms, key, 1)
    term = edit(ring, row)
    store(term.vector, load(first.vector))
    term.bias = term.mean = term.squares = term.holders = term.counted = 0
    term.lap = model.content.lap
    return row


@step
def _fit(model: Model, fitting: Fitting, row: int, vector: Vector, appeal: float, counts: bool) -> None:
    """A normalised least-squares step, in which a rare term moves furthest."""
    state, found, item, events = model.content, fitting.terms, at(model.items.rows, row), at(model.activity, row).total
    popularity = item.popularity - one_event_now(model)
    state.fitted += 1
    state.usual_popularity += (popularity - state.usual_popularity) / min(state.fitted, 2000)
    error, surplus = load(item.vector) - vector, popularity - state.usual_popularity - appeal
    norm = 1.0
    for place in range(found.length):
        if at(model.terms.rows, fitting.rows[place]).key != found.key[place]:
            fitting.rows[place] = 0
            continue
        term = edit(model.terms.rows, fitting.rows[place])
        if term.lap != state.lap:
            term.holders, term.counted, term.lap = terms.holders_of(model, term), 0, state.lap
        term.counted += counts
        term.squares += 1
        norm += _freedom(model, found, place, fitting.rows[place]) * (found.value[place] - term.mean) ** 2
    trust = events / (events + HALF_TRUSTED_EVENTS)
    for place in range(found.length):
        if fitting.rows[place]:
            term = edit(model.terms.rows, fitting.rows[place])
            rate, value = (
                STEP * _freedom(model, found, place, fitting.rows[place]) / norm,
                found.value[place] - term.mean,
            )
            shrink = 1 - min(rate * RIDGE / max(terms.holders_of(model, term), 1), 0.5) * (place < found.named)
            store(term.vector, load(term.vector) * shrink + error * (rate * trust * value))
            term.bias = term.bias * shrink + surplus * rate * value / 2
            if place >= found.named:  # embeddings tend to share a direction, which says nothing
                term.mean += value / min(term.squares + 10, 1000)


@step
def _freedom(model: Model, found: Terms, place: int, row: int) -> float:
    if place >= found.named:
        return EMBEDDING_FREEDOM
    return float(max(1 / np.sqrt(f32(1 + terms.holders_of(model, at(model.terms.rows, row)))), LEAST_FREEDOM))


@step
def _place(model: Model, row: int, vector: Vector, appeal: float, events: float) -> None:
    """With no events an item is where its terms say, and shorter the less they agree.

    Later it stays within an angle of that, which widens with each event.
    """
    held = at(model.items.rows, row)
    own, length = load(held.vector), 1 / inverse_length(vector)
    if events:
        direction, own = unit(vector), unit(own)
        sure = min(length, 1) ** 2 * PRIOR_EVENTS * max(1 - events / GUIDED_EVENTS, 0)
        least, cosine = np.sqrt(sure / (sure + events)), dot(own, direction)
        vector = (
            own if cosine >= least else unit(direction * least + unit(own - direction * cosine) * np.sqrt(1 - least**2))
        )
    elif length > 1:
        vector = unit(vector)
    bias = BIAS_WEIGHT * min(max(appeal, -3), 3) * max(1 - events / BIASED_EVENTS, 0)
    moved = vector - load(held.vector)
    if dot(moved, moved) + (bias - held.bias) ** 2 > UNMOVED * dot(vector, vector):
        item = edit(model.items.rows, row)
        store(item.vector, vector)
        item.bias = edit(model.item_facts.descriptions, item.description).bias = bias
