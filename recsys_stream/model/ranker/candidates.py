"""Tallies what the timeline says of each item, and chooses the candidates."""

import numpy as np

from recsys_stream.events.schema import PURCHASE
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import eligibility
from recsys_stream.model.entities.activity import DAYS_7, counts_at
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.entities.eligibility import Eligibility
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.numeric.quantize import LANES
from recsys_stream.model.numeric.simd import f32, filled, lane_of, load, store_row, unit
from recsys_stream.model.numeric.top_k import keep_best
from recsys_stream.model.ranker import carts, neighbours, recent_items, traits
from recsys_stream.model.ranker.tallies import (
    HISTORY,
    LAST,
    NEAREST_OF,
    SECOND,
    TASTE,
    Candidates,
    Tally,
    open_tally,
    tally_of,
)
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import (
    MOST_FROM_BASKETS,
    MOST_NEIGHBOURS,
    MOST_OWN,
    MOST_RECENT_ITEMS,
    READ_EVENTS,
    RECENT_BLOCKS,
    SECOND_SOURCES,
    SOURCES,
)
from recsys_stream.model.storage.row_sets import next_serial
from recsys_stream.model.storage.table import at, prefetch

NEAR_SOURCES = 10  # the user's newest items, whose neighbours are candidates
SHARE, COUNT, WIDE, TWICE_REMOVED, OF_LAST = range(5)
SMOOTHING = 3  # events, added to an item's own when its neighbours' weights become shares


@routine
def tally_all(model: Model, subject: Subject, found: Candidates, date: int, now: int) -> None:
    """At a time given both as a date and by the model's clock."""
    tally_own(model, found, subject.timeline, date, now)
    _tally_neighbours(model, found)
    recent_items.score(model, subject.query, found)


@routine
def tally_own(model: Model, found: Candidates, timeline: Timeline, date: int, now: int) -> None:
    found.serial, found.tallies.extent.used, found.now = next_serial(found.serial), 1, now
    found.cart.size = 0
    _tally_history(model, found, timeline, date)
    if model.ranker.trait_fields[0]:
        traits.tally(model, found)
    found.shop_pace = 1 / (1 + lane_of(counts_at(model, at(model.activity, 0), now), DAYS_7))
    last = at(model.activity, at(found.tallies, 1).item)
    found.shared[signal.LAST_ITEM_7_DAYS] = lane_of(counts_at(model, last, now), DAYS_7) if found.own_items else 0
    found.shared[signal.LAST_ITEM_EVER] = last.total if found.own_items else 0


@step
def _tally_history(model: Model, found: Candidates, timeline: Timeline, date: int) -> None:
    events = baskets = purchases_of_items = 0
    by_100_events = by_5_events = by_10_baskets = 1.0
    hours = by_90_days = by_14_days = away = 0.0
    opens_basket = True
    for place in range(min(timeline.length, READ_EVENTS)):
        item, weight = timeline.item[place], model.settings.weights[timeline.kind[place]]
        opens_basket |= place > 0 and not timeline.in_basket[place - 1]
        if weight < 0 and not tally_of(found, item).item:
            open_tally(model, found, item, at(model.items.rows, item).generation).is_disliked = True
        if weight <= 0 or tally_of(found, item).is_disliked:
            continue
        if opens_basket:
            seconds = max(date - timeline.time[place], 0)
            by_10_baskets *= 0.9 if baskets else 1
            away, hours, baskets, opens_basket = away if baskets else seconds, seconds / 3600, baskets + 1, False
            by_90_days, by_14_days = (
                np.exp2(f32(-seconds / (90 * DAY))),
                np.exp2(f32(-seconds / (14 * DAY))),
            )
        tally = open_tally(model, found, item, at(model.items.rows, item).generation)
        own = tally.own
        if not tally.basket:
            own[signal.HOURS_SINCE], own[signal.ITEMS_SINCE] = hours, found.tallies.extent.used - 2
            prefetch(model.items.rows, item)
        own[signal.EVENTS] += 1
        own[signal.PURCHASES] += timeline.kind[place] == PURCHASE
        own[signal.LAST_100_EVENTS] += 4 * by_100_events
        own[signal.LAST_5_EVENTS] += 10 * by_5_events
        if tally.basket != baskets:
            tally.basket, tally.oldest, purchases_of_items = baskets, hours, purchases_of_items + 1
            own[signal.BASKETS] += 1
            own[signal.LAST_90_DAYS] += 2 * by_90_days
            own[signal.LAST_14_DAYS] += 4 * by_14_days
            own[signal.LAST_10_BASKETS] += 4 * max(by_10_baskets, 1e-9)
        events, by_100_events, by_5_events = events + 1, by_100_events * 0.99, max(by_5_events * 0.8, 1e-9)

    found.own_items = found.tallies.extent.used - 1
    history = last = second = filled(found.directions, 0)
    for number in range(min(found.own_items, MOST_OWN), 0, -1):
        tally = at(found.tallies, number)
        if tally.basket:
            second, last = last, load(at(model.items.rows, tally.item).vector)
            history += last * np.sqrt(tally.own[signal.LAST_10_BASKETS])
    for number in range(NEAREST_OF):
        tally = at(found.tallies, number + 1 if number < found.own_items else 0)
        store_row(found.newest, number, load(at(model.items.rows, tally.item if tally.basket else 0).vector))
        found.newest_row[number] = tally.item
    store_row(found.directions, LAST, last)
    store_row(found.directions, SECOND, second)
    store_row(found.directions, HISTORY, unit(history))
    store_row(found.directions, TASTE, load(at(model.tastes, timeline.taste).vector))
    shared = found.shared
    shared[signal.HISTORY_EVENTS], shared[signal.HISTORY_BASKETS], shared[signal.MINUTES_AWAY] = (
        events,
        baskets,
        away / 60,
    )
    shared[signal.USER_REPEAT_RATE] = max(2 - 2 * found.own_items / max(purchases_of_items, 1), 0) if events else 0


@step
def _tally_neighbours(model: Model, found: Candidates) -> None:
    for number in range(1, min(found.own_items, SOURCES) + 1):
        neighbours.start_loading(model, at(found.tallies, number).item)
    for number in range(1, min(found.own_items, SOURCES) + 1):
        source = at(found.tallies, number)
        others, weights, generations = neighbours.slots_of(model, source.item)
        shares = _shares_of(model, found, source)
        share = shares[0]
        for slot in range(len(others) if source.basket else 0):
            if not others[slot]:
                break
            tally = open_tally(model, found, others[slot], generations[slot])
            weight = weights[slot] if tally.generation == generations[slot] else f32(0)
            _add_neighbour(tally, shares, weight)
            if weight * share > tally.from_source:
                tally.source, tally.from_source = source.item, weight * share

    rows, scores, count = found.rows[:SECOND_SOURCES], found.scores[:SECOND_SOURCES], 0
    for number in range(found.own_items + 1, found.tallies.extent.used):
        count = keep_best(rows, scores, count, number, at(found.tallies, number).co[SHARE])
    for place in range(count):
        neighbours.start_loading(model, at(found.tallies, rows[place]).item)
    for place in range(count):
        source = at(found.tallies, rows[place])
        others, weights, generations = neighbours.slots_of(model, source.item)
        share = 10 * scores[place] / (at(model.activity, source.item).total + SMOOTHING)
        for slot in range(len(others) if _is_current(model, source) else 0):
            if not others[slot]:
                break
            tally = open_tally(model, found, others[slot], generations[slot])
            tally.co[TWICE_REMOVED] += weights[slot] * share * (tally.generation == generations[slot])


@routine
def pair_unlearned(model: Model, found: Candidates, timeline: Timeline, unlearned: int) -> None:
    """Make the timeline's first items neighbours of those before them, as learning would have."""
    for place in range(unlearned):
        later, weight = tally_of(found, timeline.item[place]), 1.0
        for before in range(place + 1, min(place + 1 + neighbours.PAIRED_ITEMS, timeline.length)):
            earlier = tally_of(found, timeline.item[before])
            if earlier.item == later.item and before == place + 1:
                break
            if earlier.basket and later.basket and earlier.item != later.item:
                _add_neighbour(later, _shares_of(model, found, earlier), weight)
                _add_neighbour(earlier, _shares_of(model, found, later), weight * neighbours.BACKWARD_SHARE)
                weight *= neighbours.FADING_PER_ITEM


@step
def _shares_of(model: Model, found: Candidates, source: Tally) -> tuple[float, float, float, float]:
    """What a weight of 1 among the neighbours of a user's item adds to SHARE, COUNT, WIDE and OF_LAST."""
    number = at(found.places, source.item).place
    per_event = 1 / (at(model.activity, source.item).total + source.unlearned + SMOOTHING)
    near = f32(1 / (0.5 + 0.5 * number) if number <= NEAR_SOURCES else 0)
    share, wide = f32(50 * near * per_event), f32(15 * np.sqrt(source.own[signal.LAST_10_BASKETS]) * per_event)
    return share, near, wide, f32(share * (number == 1))


@step
def _add_neighbour(tally: Tally, shares: tuple[float, float, float, float], weight: float) -> None:
    tally.co[SHARE] += weight * shares[0]
    tally.co[COUNT] += weight * shares[1]
    tally.co[WIDE] += weight * shares[2]
    tally.co[OF_LAST] += weight * shares[3]


@step
def _is_current(model: Model, tally: Tally) -> bool:
    return bool(at(model.items.rows, tally.item).generation == tally.generation)


@routine
def choose(model: Model, found: Candidates, rules: Eligibility | None) -> int:
    """Put the candidates' rows in `found.rows`, and return how many there are. A lesson has no `rules`."""
    own = MOST_OWN - MOST_FROM_BASKETS * (found.cart.size > 0)
    count = _choose_best(model, found, rules, 0, own, 1, found.own_items + 1)
    count = _choose_best(model, found, rules, count, MOST_NEIGHBOURS, found.own_items + 1, found.tallies.extent.used)
    if found.cart.size:
        count = choose_companions(model, found, rules, count)
    end = count + MOST_RECENT_ITEMS
    for number in range(RECENT_BLOCKS):
        for lane in range(LANES):
            if found.recent_scores[number, lane] >= found.usual_score and count < end:
                row = registry.resolve(model.items, at(model.shelf, number + 1).item[lane])
                if row and not tally_of(found, row).is_chosen and _allows(model, rules, row):
                    open_tally(model, found, row, at(model.items.rows, row).generation).is_chosen = True
                    found.rows[count] = row
                    count += 1
    return count


@routine
def choose_companions(model: Model, found: Candidates, rules: Eligibility | None, start: int) -> int:
    cart, count = found.cart, 0
    rows, scores = found.rows[start : start + MOST_FROM_BASKETS], found.scores[start : start + MOST_FROM_BASKETS]
    for slot in cart.companion_slots[: cart.companions]:
        companion = at(cart.slots, slot)
        row, merit = companion.item, companion.weights[carts.OF_SMALL] + companion.weights[carts.OF_RECENT]
        if count < len(rows) or merit > scores[0]:
            tally = tally_of(found, row)
            is_left = not (tally.is_chosen or tally.is_disliked)
            if is_left and at(model.items.rows, row).generation == companion.generation and _allows(model, rules, row):
                count = keep_best(rows, scores, count, row, merit)
    for row in rows[:count]:
        open_tally(model, found, row, at(model.items.rows, row).generation).is_chosen = True
        prefetch(model.activity, row)
    return start + count


@step
def _allows(model: Model, rules: Eligibility | None, row: int) -> bool:
    if rules is None:
        return True
    return eligibility.allows(model, rules, row)


@step
def _choose_best(
    model: Model, found: Candidates, rules: Eligibility | None, start: int, most: int, first: int, end: int
) -> int:
    """Of a run of tallies, the user's own items by their recent count, and the others by their share."""
    count = 0
    rows, scores = found.rows[start : start + most], found.scores[start : start + most]
    for number in range(first, end):
        tally = at(found.tallies, number)
        merit = tally.own[signal.LAST_90_DAYS] + f32(1e-6) if tally.basket else tally.co[SHARE]
        is_wanted = merit > (scores[0] if count == most else 0) and not tally.is_disliked
        if is_wanted and _allows(model, rules, tally.item):
            if end - first > most:
                count = keep_best(rows, scores, count, number, merit)
            else:
                rows[count], count = number, count + 1
    chosen = start
    for place in range(count):
        prefetch(model.items.rows, at(found.tallies, rows[place]).item)
    for place in range(count):
        tally = at(found.tallies, rows[place])
        if _is_current(model, tally):
            tally.is_chosen, found.rows[chosen] = True, tally.item
            prefetch(model.activity, tally.item)
            chosen += 1
    return chosen
