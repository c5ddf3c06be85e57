"""Tallies what the trail says of each item, and chooses the candidates."""

import numpy as np

from recsys_stream.events.schema import PURCHASE
from recsys_stream.jit import routine, step
from recsys_stream.model.entities.activity import DAYS_7, counts_at
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.numeric.quantize import LANES
from recsys_stream.model.numeric.simd import filled, load, store, store_row, unit
from recsys_stream.model.numeric.top_k import keep_best
from recsys_stream.model.ranker import neighbours, recent_items, traits
from recsys_stream.model.ranker import records as signal
from recsys_stream.model.ranker.records import (
    MOST_NEIGHBOURS,
    MOST_OWN,
    MOST_SHELVED,
    READ_EVENTS,
    SECOND_SOURCES,
    SHELF_BLOCKS,
    SOURCES,
)
from recsys_stream.model.serving import filters
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import Record, at, clear, prefetch

NEAR_SOURCES = 10  # the user's newest items, whose neighbours are candidates
LAST, SECOND, HISTORY, TASTE = range(4)
SHARE, COUNT, WIDE, TWICE_REMOVED, OF_LAST = range(5)
SMOOTHING = 3  # events, added to an item's own when its neighbours' weights become shares


@step
def tally_of(model: Model, item: int) -> Record:
    """The blank row 0, if there is none."""
    mark = at(model.request.marks, item)
    return at(model.survey.tallies, mark.place if mark.visited == model.request.visit else 0)


@step
def _open_tally(model: Model, item: int, generation: int) -> Record:
    mark, tallies = at(model.request.marks, item), model.survey.tallies
    if mark.visited != model.request.visit:
        mark.visited, mark.place = model.request.visit, tallies.extent.used
        tallies.extent.used += 1
    elif at(tallies, mark.place).generation == generation or at(model.items.rows, item).generation != generation:
        return at(tallies, mark.place)
    tally = at(tallies, mark.place)  # new, or opened for a former item of this row
    clear(tally)
    tally.item, tally.generation = item, generation
    return tally


@routine
def take(model: Model, date: int, now: int) -> None:
    """Of the trail and the query, at a time given both as a date and by the model's clock."""
    survey = model.survey
    filters.begin_visit(model)
    survey.tallies.extent.used, survey.now = 1, now
    _tally_history(model, date)
    _tally_neighbours(model)
    recent_items.score(model)
    if model.ranker.trait_fields[0]:
        traits.tally(model)
    store(model.scratch.fresh, counts_at(model, at(model.activity, 0), now))
    survey.shop_pace = 1 / (1 + model.scratch.fresh[DAYS_7])
    last = at(model.activity, at(survey.tallies, 1).item)
    store(model.scratch.fresh, counts_at(model, last, now))
    survey.shared[signal.LAST_ITEM_7_DAYS] = model.scratch.fresh[DAYS_7] if survey.own_items else 0
    survey.shared[signal.LAST_ITEM_EVER] = last.total if survey.own_items else 0


@step
def _tally_history(model: Model, date: int) -> None:
    survey, trail = model.survey, model.scratch.trail
    events = baskets = purchases_of_items = 0
    by_100_events = by_5_events = by_10_baskets = 1.0
    hours = by_90_days = by_14_days = away = 0.0
    opens_basket = True
    for place in range(min(trail.length, READ_EVENTS)):
        item, weight = trail.item[place], model.settings.weights[trail.kind[place]]
        opens_basket |= place > 0 and not trail.in_basket[place - 1]
        if weight < 0 and not tally_of(model, item).item:
            _open_tally(model, item, at(model.items.rows, item).generation).is_disliked = True
        if weight <= 0 or tally_of(model, item).is_disliked:
            continue
        if opens_basket:
            seconds = max(date - trail.time[place], 0)
            by_10_baskets *= 0.9 if baskets else 1
            away, hours, baskets, opens_basket = away if baskets else seconds, seconds / 3600, baskets + 1, False
            by_90_days, by_14_days = (
                np.exp2(np.float32(-seconds / (90 * DAY))),
                np.exp2(np.float32(-seconds / (14 * DAY))),
            )
        tally = _open_tally(model, item, at(model.items.rows, item).generation)
        own = tally.own
        if not tally.basket:
            own[signal.HOURS_SINCE], own[signal.ITEMS_SINCE] = hours, survey.tallies.extent.used - 2
            prefetch(model.items.rows, item)
        own[signal.EVENTS] += 1
        own[signal.PURCHASES] += trail.kind[place] == PURCHASE
        own[signal.LAST_100_EVENTS] += 4 * by_100_events
        own[signal.LAST_5_EVENTS] += 10 * by_5_events
        if tally.basket != baskets:
            tally.basket, tally.oldest, purchases_of_items = baskets, hours, purchases_of_items + 1
            own[signal.BASKETS] += 1
            own[signal.LAST_90_DAYS] += 2 * by_90_days
            own[signal.LAST_14_DAYS] += 4 * by_14_days
            own[signal.LAST_10_BASKETS] += 4 * max(by_10_baskets, 1e-9)
        events, by_100_events, by_5_events = events + 1, by_100_events * 0.99, max(by_5_events * 0.8, 1e-9)

    survey.own_items = survey.tallies.extent.used - 1
    history = last = second = filled(survey.directions, 0)
    for number in range(min(survey.own_items, MOST_OWN), 0, -1):
        tally = at(survey.tallies, number)
        if tally.basket:
            second, last = last, load(at(model.items.rows, tally.item).vector)
            history += last * np.sqrt(tally.own[signal.LAST_10_BASKETS])
    store_row(survey.directions, LAST, last)
    store_row(survey.directions, SECOND, second)
    store_row(survey.directions, HISTORY, unit(history))
    store_row(survey.directions, TASTE, load(at(model.tastes, trail.taste).vector))
    shared = survey.shared
    shared[signal.HISTORY_EVENTS], shared[signal.HISTORY_BASKETS], shared[signal.MINUTES_AWAY] = (
        events,
        baskets,
        away / 60,
    )
    shared[signal.USER_REPEAT_RATE] = max(2 - 2 * survey.own_items / max(purchases_of_items, 1), 0) if events else 0


@step
def _tally_neighbours(model: Model) -> None:
    survey = model.survey
    for number in range(1, min(survey.own_items, SOURCES) + 1):
        neighbours.start_loading(model, at(survey.tallies, number).item)
    for number in range(1, min(survey.own_items, SOURCES) + 1):
        source = at(survey.tallies, number)
        others, weights, generations = neighbours.slots_of(model, source.item)
        per_event = 1 / (at(model.activity, source.item).total + SMOOTHING)
        near = np.float32(1 / (0.5 + 0.5 * number) if number <= NEAR_SOURCES else 0)
        share, wide = (
            np.float32(50 * near * per_event),
            np.float32(15 * np.sqrt(source.own[signal.LAST_10_BASKETS]) * per_event),
        )
        for slot in range(len(others) if source.basket else 0):
            if not others[slot]:
                break
            tally = _open_tally(model, others[slot], generations[slot])
            weight = weights[slot] if tally.generation == generations[slot] else np.float32(0)
            tally.co[SHARE] += weight * share
            tally.co[COUNT] += weight * near
            tally.co[WIDE] += weight * wide
            tally.co[OF_LAST] += weight * share * (number == 1)
            if weight * share > tally.from_source:
                tally.source, tally.from_source = source.item, weight * share

    rows, scores, count = survey.rows[:SECOND_SOURCES], survey.scores[:SECOND_SOURCES], 0
    for number in range(survey.own_items + 1, survey.tallies.extent.used):
        count = keep_best(rows, scores, count, number, at(survey.tallies, number).co[SHARE])
    for place in range(count):
        neighbours.start_loading(model, at(survey.tallies, rows[place]).item)
    for place in range(count):
        source = at(survey.tallies, rows[place])
        others, weights, generations = neighbours.slots_of(model, source.item)
        share = 10 * scores[place] / (at(model.activity, source.item).total + SMOOTHING)
        for slot in range(len(others) if _is_current(model, source) else 0):
            if not others[slot]:
                break
            tally = _open_tally(model, others[slot], generations[slot])
            tally.co[TWICE_REMOVED] += weights[slot] * share * (tally.generation == generations[slot])


@step
def _is_current(model: Model, tally: Record) -> bool:
    return bool(at(model.items.rows, tally.item).generation == tally.generation)


@routine
def choose(model: Model, is_request: bool) -> int:
    """Put the candidates' rows in `survey.rows`, and return how many there are. A request's filters apply."""
    survey = model.survey
    count = _choose_best(model, 0, MOST_OWN, 1, survey.own_items + 1, is_request)
    count = _choose_best(model, count, MOST_NEIGHBOURS, survey.own_items + 1, survey.tallies.extent.used, is_request)
    end = count + MOST_SHELVED
    for number in range(SHELF_BLOCKS):
        for lane in range(LANES):
            if survey.shelf_scores[number, lane] >= survey.usual_score and count < end:
                row = registry.resolve(model.items, at(model.shelf, number + 1).item[lane])
                if row and not tally_of(model, row).is_chosen and (not is_request or filters.allows(model, row)):
                    _open_tally(model, row, at(model.items.rows, row).generation).is_chosen = True
                    survey.rows[count] = row
                    count += 1
    return count


@step
def _choose_best(model: Model, start: int, most: int, first: int, end: int, is_request: bool) -> int:
    """Of a run of tallies, the user's own items by their recent count, and the others by their share."""
    survey, count = model.survey, 0
    rows, scores = survey.rows[start : start + most], survey.scores[start : start + most]
    for number in range(first, end):
        tally = at(survey.tallies, number)
        merit = tally.own[signal.LAST_90_DAYS] + np.float32(1e-6) if tally.basket else tally.co[SHARE]
        is_wanted = merit > (scores[0] if count == most else 0) and not tally.is_disliked
        if is_wanted and (not is_request or filters.allows(model, tally.item)):
            if end - first > most:
                count = keep_best(rows, scores, count, number, merit)
            else:
                rows[count], count = number, count + 1
    chosen = start
    for place in range(count):
        prefetch(model.items.rows, at(survey.tallies, rows[place]).item)
    for place in range(count):
        tally = at(survey.tallies, rows[place])
        if _is_current(model, tally):
            tally.is_chosen, survey.rows[chosen] = True, tally.item
            prefetch(model.activity, tally.item)
            chosen += 1
    return chosen
