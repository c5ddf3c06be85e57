"""A pool of negatives, drawn from recent events and shared by all steps.

More negatives matter more than anything else. At four bits a factor, 512 of them stay in the first-level
cache and are scored in one sweep. The scores only choose the negatives; steps use the exact vectors.
"""

from typing import Annotated

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.clock import draw_below, draw_share
from recsys_stream.model.entities.popularity import APPEAL_WEIGHT, NEVER_DRAWN, appeal
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.quantize import LANES, Coded
from recsys_stream.model.numeric.simd import Vector, differs, exceeds, exp, f32, filled, load, store_row, total
from recsys_stream.model.records import F4s, I8s, Record
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import POOL_BLOCKS, POOL_SIZE, REPLACED_PER_EVENT, Model
from recsys_stream.model.storage.rows import Item
from recsys_stream.model.storage.table import at, edit, edit_beside, next_in_ring, prefetch, prefetch_to_edit

DRAWN_NEGATIVES = 4
UNSEEN_DRAWS = f32(0.3)


class Sampler(Record):
    coded: Coded
    running_shares: Annotated[F4s, POOL_BLOCKS, LANES]
    lane_ends: Annotated[F4s, LANES]
    drawn: Annotated[I8s, DRAWN_NEGATIVES]


@step
def note_target(model: Model, row: int) -> None:
    entry = edit(model.recent_targets, next_in_ring(model.recent_targets))
    leaving = registry.resolve(model.items, entry.item)
    if leaving:
        edit(model.items.rows, leaving).in_window -= 1
    entry.item = registry.reference(model.items, row)
    edit(model.items.rows, row).in_window += 1
    ring = model.recent_targets
    prefetch_to_edit(model.items.rows, at(ring, min(ring.extent.free + 1, ring.capacity - 1)).item & 0xFFFFFFFF)


@step
def offset(model: Model, item: Item) -> float:
    """What a score holds besides the dot product. Taking off the log of the chance to be drawn undoes the sampling."""
    return APPEAL_WEIGHT * appeal(model, item) - np.log(f32(item.in_window) + UNSEEN_DRAWS)  # type: ignore[no-any-return]


@routine
def refresh(model: Model, coded: Coded) -> None:
    upkeep, ring = model.upkeep, model.recent_targets
    block = edit_beside(model.pool, 1 + upkeep.pool_turn // LANES)
    for place in range(REPLACED_PER_EVENT):
        # Each is drawn two events before it enters, so that its entry and then its row have been loaded by then.
        entering, upkeep.coming[place] = upkeep.coming[place], at(ring, upkeep.drawn_places[place]).item
        upkeep.drawn_places[place] = 1 + draw_below(model, ring.extent.used - 1)
        prefetch(ring, upkeep.drawn_places[place])
        prefetch_to_edit(model.items.rows, upkeep.coming[place] & 0xFFFFFFFF)
        row, lane = registry.resolve(model.items, entering), upkeep.pool_turn % LANES + place
        item = at(model.items.rows, row)
        block.item[lane], block.row[lane], block.offset[lane] = (
            entering,
            row,
            offset(model, item) - NEVER_DRAWN if row else 0,
        )
        quantize.put(block, lane, load(item.vector), coded)
    upkeep.pool_turn = (upkeep.pool_turn + REPLACED_PER_EVENT) % POOL_SIZE


@step
def draw(model: Model, sampler: Sampler, query: Vector, target: int, target_score: float) -> float:
    """Leave in `sampler.drawn` some negatives in proportion to their softmax shares. Returns all negatives' share."""
    quantize.encode(sampler.coded, query)
    running, baseline = filled(sampler.lane_ends, 0), f32(NEVER_DRAWN - target_score)
    for number in range(POOL_BLOCKS):
        block = at(model.pool, number + 1)
        scores = quantize.dots(block, sampler.coded) + (load(block.offset) + baseline)
        running += exp(scores) * differs(load(block.row), target)
        store_row(sampler.running_shares, number, running)
    mass = f32(0)
    for lane in range(LANES):
        mass += sampler.running_shares[POOL_BLOCKS - 1, lane]
        sampler.lane_ends[lane] = mass

    # Evenly spaced points on the shares: first find a point's lane, and then its block by halving.
    first = f32(draw_share(model))
    for place in range(DRAWN_NEGATIVES):
        point = mass * (first + f32(place)) / f32(DRAWN_NEGATIVES)
        lane = min(int(total(exceeds(point, load(sampler.lane_ends)))), LANES - 1)
        point -= sampler.lane_ends[lane] - sampler.running_shares[POOL_BLOCKS - 1, lane]
        number, span = 0, POOL_BLOCKS // 2
        while span:
            number += span * (sampler.running_shares[number + span - 1, lane] < point)
            span //= 2
        sampler.drawn[place] = at(model.pool, number + 1).item[lane]
        prefetch_to_edit(model.items.rows, sampler.drawn[place] & 0xFFFFFFFF)
    for place in range(DRAWN_NEGATIVES):
        row = registry.resolve(model.items, sampler.drawn[place])
        sampler.drawn[place] = 0 if row == target else row
    return mass / (mass + f32(1))
