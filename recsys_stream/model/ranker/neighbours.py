"""For each item, the items that most often come near it in a user's history, in a fixed number of slots."""

from recsys_stream.jit import routine, step
from recsys_stream.model.layout import Model
from recsys_stream.model.ranker.records import NEIGHBOUR_SLOTS
from recsys_stream.model.simd import first_lane_of, largest, load
from recsys_stream.model.table import Record, at, edit_beside

PAIRED_ITEMS, FADING_PER_ITEM = 5, 0.7
BACKWARD_SHARE = 0.5  # what came before an item counts for less than what followed it
INHERITED_SHARE = 0.5  # of the evicted weight, without which no newcomer would last among the settled
INSPECT_EVERY = 8  # events, so that a removed item gives up its slot in time


@routine
def pair(model: Model, target: int, context: Record) -> None:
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
    slots, generation = edit_beside(model.neighbours, row), at(model.items.rows, other).generation
    slot = first_lane_of(slots.item, other)
    if slot == NEIGHBOUR_SLOTS:
        if model.counts.learned % INSPECT_EVERY == 0:
            inspected = model.counts.learned // INSPECT_EVERY % NEIGHBOUR_SLOTS
            slots.weight[inspected] *= (
                at(model.items.rows, slots.item[inspected]).generation == slots.generation[inspected]
            )
        slot = first_lane_of(slots.weight, -largest(load(slots.weight) * -1))
        slots.weight[slot] *= INHERITED_SHARE
    elif slots.generation[slot] != generation:
        slots.weight[slot] = 0
    slots.item[slot], slots.generation[slot] = other, generation
    slots.weight[slot] += weight
