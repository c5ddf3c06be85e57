"""What earlier baskets say of the items that go with a cart. The cart is the start of the timeline."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import baskets
from recsys_stream.model.entities.activity import DAYS_60, counts_at
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.numeric.simd import f32, filled, lane_of, load, load_row, store, store_row, unit
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker.tallies import (
    CART_ITEMS,
    COMPANION_SLOTS,
    LAST,
    MATCHED_BASKETS,
    MOST_COMPANIONS,
    Candidates,
    Cart,
    Companion,
)
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.row_sets import next_serial
from recsys_stream.model.storage.table import at, clear, prefetch

# What a basket adds to each of its items. The first three are shares of a cart item's baskets.
SHARE, OF_SMALL, OF_RECENT, COSINE, COUNT = range(5)
READ_LINES = 20_000  # for a whole cart
LONGEST_READ = 300  # lines of one basket
SMOOTHING = 3  # baskets
RECENT_DAYS = 20
FEW_EVENTS = 10  # added to an item's popularity
NO_LIFT = 10  # as a signal


@routine
def tally(model: Model, found: Candidates, timeline: Timeline, size: int, date: int, own_basket: int) -> None:
    """Over the baskets of the timeline's first `size` items, but for `own_basket`."""
    cart = found.cart
    cart.serial, cart.size, cart.matches, cart.companions = next_serial(cart.serial), min(size, CART_ITEMS), 0, 0
    direction, cart.lines = filled(found.directions, 0), 0
    shop = counts_at(model, at(model.activity, 0), found.now)
    store(cart.per_60_days, shop / (lane_of(shop, DAYS_60) + 1))
    cart.ever_per_60_days = at(model.activity, 0).total / (lane_of(shop, DAYS_60) + 1)
    for place in range(cart.size):
        direction += unit(load(at(model.items.rows, timeline.item[place]).vector))
        _match(model, cart, int(timeline.item[place]), date, own_basket)
    store_row(found.directions, LAST, unit(direction))
    for number in range(cart.matches):
        prefetch(model.basket_lines, at(model.baskets, cart.matched[min(number + 4, cart.matches - 1)]).last)
        _spread(model, cart, number)


@step
def _match(model: Model, cart: Cart, row: int, date: int, own_basket: int) -> None:
    """Weigh the item's newest baskets."""
    line, count, lines = baskets.newest_line(model, row), 0, 0
    small = recent = f32(0)
    while line and count < MATCHED_BASKETS // cart.size and lines < READ_LINES // cart.size:
        number = baskets.basket_of(model, line)
        if number and number != own_basket:
            basket = at(model.baskets, number)
            smallness = 4 / np.sqrt(f32(basket.size + 4))
            recency = smallness * np.exp2(f32(min(basket.date - date, 0) / (RECENT_DAYS * DAY)))
            cart.of_item[count], cart.smallness[count], cart.recency[count] = number, smallness, recency
            small, recent, count, lines = (
                small + smallness,
                recent + recency,
                count + 1,
                lines + min(basket.size, LONGEST_READ),
            )
        line, lines = baskets.earlier_of_item(model, line, row), lines + 1
    each = f32(100 / cart.size)
    for place in range(count):
        match = _place_of(cart, cart.of_item[place])
        weights, cart.source[match] = cart.weights[match], row
        weights[SHARE] += each / (count + SMOOTHING)
        weights[OF_SMALL] += each * cart.smallness[place] / (small + SMOOTHING)
        weights[OF_RECENT] += each * cart.recency[place] / (recent + 1)
        weights[COSINE] += each * cart.smallness[place] / (count + SMOOTHING) * np.sqrt(count / (count + 50))
        weights[COUNT] += 1


@step
def _place_of(cart: Cart, basket: int) -> int:
    slot = basket & (len(cart.match_places) - 1)
    while cart.match_serials[slot] == cart.serial and cart.matched[cart.match_places[slot]] != basket:
        slot = (slot + 1) & (len(cart.match_places) - 1)
    if cart.match_serials[slot] != cart.serial:
        cart.match_serials[slot], cart.match_places[slot], cart.matched[cart.matches] = (
            cart.serial,
            cart.matches,
            basket,
        )
        store_row(cart.weights, cart.matches, filled(cart.weights, 0))
        cart.matches += 1
    return int(cart.match_places[slot])


@step
def _spread(model: Model, cart: Cart, place: int) -> None:
    basket = at(model.baskets, cart.matched[place])
    cart.lines += (min(basket.size, LONGEST_READ) - 1) * cart.weights[place, COUNT]
    weights, line = load_row(cart.weights, place), int(basket.last)
    for _ in range(min(basket.size, LONGEST_READ, MOST_COMPANIONS - cart.companions)):
        held = at(model.basket_lines, line)
        slot = _slot_of(cart, held.item, held.generation)
        companion = at(cart.slots, slot)
        if companion.serial != cart.serial:
            clear(companion)
            companion.serial, companion.item, companion.generation = cart.serial, held.item, held.generation
            cart.companion_slots[cart.companions] = slot
            cart.companions += 1
        if cart.weights[place, OF_SMALL] > companion.from_source:
            companion.source, companion.from_source = cart.source[place], cart.weights[place, OF_SMALL]
        store(companion.weights, load(companion.weights) + weights)
        line = baskets.earlier_in_basket(model, line)
        if not line:
            break


@step
def _slot_of(cart: Cart, row: int, generation: int) -> int:
    slot = row & (COMPANION_SLOTS - 1)
    while True:
        held = at(cart.slots, slot)
        if held.serial != cart.serial or (held.item == row and held.generation == generation):
            return int(slot)
        slot = (slot + 4099) & (COMPANION_SLOTS - 1)


@step
def companion_of(model: Model, cart: Cart, row: int) -> Companion:
    """A blank one, if it has shared no basket with the cart."""
    companion = at(cart.slots, _slot_of(cart, row, at(model.items.rows, row).generation))
    return companion if companion.serial == cart.serial else at(cart.slots, COMPANION_SLOTS)


@step
def popularity(model: Model, found: Candidates, row: int) -> float:
    """An item's events, or most of those that it would have had at its present share, if that is more."""
    activity = at(model.activity, row)
    lately = lane_of(counts_at(model, activity, found.now), DAYS_60)
    return max(activity.total, 0.7 * lately * found.cart.ever_per_60_days)


@step
def remove_trend(found: Candidates, signals: Floats) -> None:
    """A run on an item does not make it go with everything: it counts as far as the item has lift."""
    most = 3 * signals[signal.COUNT_60_DAYS] * max(signals[signal.BASKET_LIFT] / NO_LIFT, 1)
    for count in (signal.COUNT_12_HOURS, signal.COUNT_7_DAYS, signal.NEWCOMERS_7_DAYS):
        signals[count] = min(signals[count], most * found.cart.per_60_days[count - signal.COUNT_12_HOURS])


@step
def gather(model: Model, found: Candidates, row: int, signals: Floats) -> None:
    cart = found.cart
    weights = companion_of(model, cart, row).weights
    signals[signal.BASKET_SHARE], signals[signal.SMALL_BASKET_SHARE] = weights[SHARE], weights[OF_SMALL]
    signals[signal.RECENT_BASKET_SHARE] = weights[OF_RECENT]
    events = popularity(model, found, row)
    signals[signal.BASKET_COSINE] = 20 * weights[COSINE] / np.sqrt(events + FEW_EVENTS)
    by_chance = cart.lines * events / (at(model.activity, 0).total + 1)
    signals[signal.BASKET_LIFT] = NO_LIFT * (weights[COUNT] + 3) / (by_chance + 3)
    signals[signal.SHARED_BASKETS] = weights[COUNT]
    signals[signal.CART_SIZE], signals[signal.CART_BASKETS] = cart.size, cart.matches
