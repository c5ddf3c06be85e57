"""What has been found out about each item while the candidates for one list are chosen."""

from typing import Annotated

from recsys_stream.jit import step
from recsys_stream.model.numeric.quantize import LANES, Coded
from recsys_stream.model.records import F4, I4, I8, F4s, Flag, I8s, Record, width
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import (
    CO_SHARE,
    COUNT_12_HOURS,
    MOST_CANDIDATES,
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
TRAIT_TALLIES = 8192  # values beyond so many share a tally
MOST_TALLIES = READ_EVENTS + (SOURCES + SECOND_SOURCES) * NEIGHBOUR_SLOTS + MOST_RECENT_ITEMS + 1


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


class Candidates(Record):
    tallies: Table[Tally]
    places: Table[TallyPlace]  # one per item
    serial: I4
    directions: Annotated[F4s, TASTE + 1, width]
    shared: Annotated[F4s, SIGNALS]  # the signals that are the same for every item
    coded: Coded
    recent_scores: Annotated[F4s, RECENT_BLOCKS, LANES]
    tastes: TraitTastes
    rows: Annotated[I8s, MOST_CANDIDATES]
    scores: Annotated[F4s, MOST_CANDIDATES]
    own_items: I8
    now: I8  # by the model's clock
    usual_score: F4
    shop_pace: F4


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
