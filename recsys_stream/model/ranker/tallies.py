"""What has been found out about each item while the candidates for one list are chosen."""

from typing import Annotated

from recsys_stream.jit import step
from recsys_stream.model.numeric.quantize import LANES, Coded
from recsys_stream.model.records import F4, I4, I8, F4s, Flag, I4s, I8s, Record, width
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import (
    CO_SHARE,
    COUNT_12_HOURS,
    MOST_CANDIDATES,
    MOST_FROM_BASKETS,
    MOST_RECENT_ITEMS,
    NEIGHBOUR_SLOTS,
    READ_EVENTS,
    RECENT_BLOCKS,
    SECOND_SOURCES,
    SIGNALS,
    SOURCES,
)
from recsys_stream.model.storage.table import Table, at, clear

LAST, SECOND, HISTORY, TASTE = range(4)
NEAREST_OF = 6
TRAIT_TALLIES = 8192  # values beyond so many share a tally
MOST_TALLIES = READ_EVENTS + (SOURCES + SECOND_SOURCES) * NEIGHBOUR_SLOTS + MOST_RECENT_ITEMS + MOST_FROM_BASKETS + 1
CART_ITEMS, MATCHED_BASKETS, MOST_COMPANIONS, COMPANION_SLOTS = 16, 2048, 1 << 15, 1 << 16


class Tally(Record):
    """Of one item. It starts as zeros."""

    own: Annotated[F4s, CO_SHARE]
    co: Annotated[F4s, COUNT_12_HOURS - CO_SHARE]
    oldest: F4
    item: I4
    generation: I4
    basket: I4  # the latest that was counted
    source: I4  # the user's item that gave most of CO_SHARE
    from_source: F4
    unlearned: F4  # its events that came with the request
    is_disliked: Flag
    is_chosen: Flag


class TallyPlace(Record):
    serial: I4
    place: I4


class TraitTastes(Record):
    trait: Annotated[F4s, TRAIT_TALLIES]
    family: Annotated[F4s, TRAIT_TALLIES, 2]


class Companion(Record):
    """An item that has shared baskets with a cart's."""

    weights: Annotated[F4s, 8]
    item: I4
    generation: I4
    serial: I4
    source: I4  # the cart's item in the basket that weighed most
    from_source: F4


class Cart(Record):
    size: I8  # 0 if the list is not for a cart
    serial: I4
    lines: F4  # in the baskets that were read, besides those of its own items
    # The whole shop's counts over its count for 60 days.
    per_60_days: Annotated[F4s, 4]
    ever_per_60_days: F4
    # One item's baskets.
    of_item: Annotated[I4s, MATCHED_BASKETS]
    smallness: Annotated[F4s, MATCHED_BASKETS]
    recency: Annotated[F4s, MATCHED_BASKETS]
    # Those of all, and a hash table of their places.
    matches: I8
    matched: Annotated[I4s, MATCHED_BASKETS]
    source: Annotated[I4s, MATCHED_BASKETS]
    weights: Annotated[F4s, MATCHED_BASKETS, 8]
    match_places: Annotated[I4s, 4 * MATCHED_BASKETS]
    match_serials: Annotated[I4s, 4 * MATCHED_BASKETS]
    # Their items, in a hash table whose last row stays blank.
    companions: I8
    companion_slots: Annotated[I4s, MOST_COMPANIONS]
    slots: Table[Companion]


class Candidates(Record):
    tallies: Table[Tally]
    places: Table[TallyPlace]  # one per item
    serial: I4
    directions: Annotated[F4s, TASTE + 1, width]
    newest: Annotated[F4s, NEAREST_OF, width]  # the vectors of the user's newest items
    newest_row: Annotated[I4s, NEAREST_OF]
    shared: Annotated[F4s, SIGNALS]  # the signals that are the same for every item
    coded: Coded
    recent_scores: Annotated[F4s, RECENT_BLOCKS, LANES]
    tastes: TraitTastes
    cart: Cart
    rows: Annotated[I8s, MOST_CANDIDATES]
    scores: Annotated[F4s, MOST_CANDIDATES]
    own_items: I8
    now: I8  # by the model's clock
    usual_score: F4
    shop_pace: F4


def candidate_caps(path: str, items: int) -> dict[str, int]:
    return {f"{path}.tallies": MOST_TALLIES, f"{path}.places": items, f"{path}.cart.slots": COMPANION_SLOTS + 1}


@step
def tally_of(found: Candidates, item: int) -> Tally:
    """The blank row 0, if there is none."""
    mark = at(found.places, item)
    return at(found.tallies, mark.place if mark.serial == found.serial else 0)


@step
def open_tally(model: Model, found: Candidates, item: int, generation: int) -> Tally:
    mark, tallies = at(found.places, item), found.tallies
    if mark.serial != found.serial:
        mark.serial, mark.place = found.serial, tallies.extent.used
        tallies.extent.used += 1
    elif at(tallies, mark.place).generation == generation or at(model.items.rows, item).generation != generation:
        return at(tallies, mark.place)
    tally = at(tallies, mark.place)  # new, or opened for a former item of this row
    clear(tally)
    tally.item, tally.generation = item, generation
    return tally
