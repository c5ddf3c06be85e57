"""For each item, the items that most often come near it in a user's history, in a bounded number of slots.

Most items of a large catalogue have few, so each starts with a short list and gets a long one when that is full.
An item's `neighbours` is the row of its short list, or minus the row of its long one.
"""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.numeric.simd import first_lane_of, largest, load
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import Neighbours
from recsys_stream.model.storage.rows import Item
from recsys_stream.model.storage.table import allocate, at, edit, prefetch_to_edit, release

PAIRED_ITEMS, FADING_PER_ITEM = 5, 0.7
BACKWARD_SHARE = 0.3  # what came before an item counts for less than what followed it
INHERITED_SHARE = 0.5  # of the evicted weight, without which no newcomer would last among the settled
INSPECT_EVERY = 8  # events, so that a removed item gives up its slot in time


@step
def slots_of(model: Model, row: int) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.uint16]]:
    """The neighbours' rows, which are 0 from where the list ends, their weights and their generations."""
    held = at(model.items.rows, row).neighbours
    if held < 0:
        long = at(model.long_neighbours, -held)
        return long.item[:], long.weight[:], long.generation[:]
    short = at(model.neighbours, held)
    return short.item[:], short.weight[:], short.generation[:]


@step
def start_loading(model: Model, row: int) -> None:
    held = at(model.items.rows, row).neighbours
    prefetch_to_edit(model.neighbours, max(held, 0))
    prefetch_to_edit(model.long_neighbours, max(-held, 0))


@routine
def pair(model: Model, target: int, context: Parts) -> None:
    """With the last few distinct items of `context`, which holds their rows, newest first."""
    weight, paired = 1.0, 0
    for place in range(context.length if context.row[0] != target else 0):
        other, is_new = context.row[place], True
        for earlier in range(place):
            is_new &= context.row[earlier] != other
        if is_new and other != target and paired < PAIRED_ITEMS:
            _add(model, other, target, weight)
            _add(model, target, other, weight * BACKWARD_SHARE)
            weight, paired = weight * FADING_PER_ITEM, paired + 1


@step
def _add(model: Model, row: int, other: int, weight: float) -> None:
    item = at(model.items.rows, row)
    if not item.neighbours or (item.neighbours > 0 and at(model.neighbours, item.neighbours).item[-1]):
        _make_room(model, edit(model.items.rows, row))
    if item.neighbours > 0:
        _add_to(model, edit(model.neighbours, item.neighbours), other, weight)
    else:
        _add_to(model, edit(model.long_neighbours, -item.neighbours), other, weight)


@routine
def _make_room(model: Model, item: Item) -> None:
    if not item.neighbours:
        item.neighbours = allocate(model.neighbours)
    else:
        number = allocate(model.long_neighbours)
        short, long = at(model.neighbours, item.neighbours), edit(model.long_neighbours, number)
        for slot in range(len(short.item)):
            long.item[slot], long.weight[slot] = short.item[slot], short.weight[slot]
            long.generation[slot] = short.generation[slot]
        release(model.neighbours, item.neighbours)
        item.neighbours = -number


@step
def _add_to(model: Model, slots: Neighbours, other: int, weight: float) -> None:
    slot, generation = first_lane_of(slots.item, other), at(model.items.rows, other).generation
    if slot == len(slots.item):
        if model.counts.learned % INSPECT_EVERY == 0 and slots.item[-1]:
            inspected = model.counts.learned // INSPECT_EVERY % len(slots.item)
            if at(model.items.rows, slots.item[inspected]).generation != slots.generation[inspected]:
                slots.weight[inspected] = 0
        slot = first_lane_of(slots.weight, -largest(load(slots.weight) * -1))
        slots.weight[slot] *= INHERITED_SHARE
    elif slots.generation[slot] != generation:
        slots.weight[slot] = 0
    slots.item[slot], slots.generation[slot] = other, generation
    slots.weight[slot] += weight
