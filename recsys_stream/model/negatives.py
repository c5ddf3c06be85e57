"""A pool of negatives, drawn from recent events and shared by all steps, so that it stays in cache."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model import registry
from recsys_stream.model.clock import draw_below
from recsys_stream.model.layout import POOL_SIZE, Model
from recsys_stream.model.popularity import one_event_now
from recsys_stream.model.simd import Vector, exceeds, exp, filled, largest, load, load_row, store, total
from recsys_stream.model.table import Record, at, edit, next_in_ring, prefetch

REPLACED_PER_EVENT = 2
UNSEEN_DRAWS = np.float32(0.3)
NEVER = -1e4


@step
def appeal(model: Model, item: Record) -> float:
    """An item's last column, less the part that grows with the clock."""
    return np.float32(item.popularity - one_event_now(model)) + item.bias  # type: ignore[no-any-return]


@step
def log_chance(item: Record) -> float:
    """Of being drawn, up to a constant. Taking it off a score undoes the bias of sampling."""
    return np.log(np.float32(item.in_window) + UNSEEN_DRAWS)  # type: ignore[no-any-return]


@step
def note_target(model: Model, row: int) -> None:
    entry = edit(model.recent_targets, next_in_ring(model.recent_targets))
    leaving = registry.resolve(model.items, entry.item)
    if leaving:
        edit(model.items.rows, leaving).in_window -= 1
    entry.item = registry.reference(model.items, row)
    edit(model.items.rows, row).in_window += 1
    ring = model.recent_targets
    prefetch(model.items.rows, at(ring, min(ring.extent.free + 1, ring.capacity - 1)).item & 0xFFFFFFFF)


@routine
def refresh(model: Model) -> None:
    pool, ring = model.pool, model.recent_targets
    for place in range(REPLACED_PER_EVENT):
        # Each is drawn an event before it enters, so that it has been loaded by then.
        entering, pool.coming[place] = pool.coming[place], at(ring, 1 + draw_below(model, ring.extent.used - 1)).item
        prefetch(model.items.rows, pool.coming[place] & 0xFFFFFFFF)
        slot = pool.turn = (pool.turn + 1) % POOL_SIZE
        row = registry.resolve(model.items, entering)
        item = at(model.items.rows, row)
        pool.item[slot], pool.row[slot] = entering, row
        pool.appeal[slot], pool.log_chance[slot] = appeal(model, item) if row else 0, log_chance(item)
        for factor in range(len(item.vector)):
            pool.columns[factor, slot] = item.vector[factor]


@step
def softmax(model: Model, query: Vector, appeal_weight: float, target: int, target_score: float) -> float:
    """Leave each negative's share of the softmax in `scratch.shares`, and return their sum."""
    pool, scratch = model.pool, model.scratch
    rows = load(pool.row)
    is_other = (exceeds(rows, target) + exceeds(target, rows)) * exceeds(rows, 0)
    scores = load(pool.appeal) * appeal_weight - load(pool.log_chance) + (1 - is_other) * NEVER
    store(scratch.spare, query)
    odd = filled(pool.columns, 0)  # two sums, so that neither waits for the other
    for factor in range(0, len(scratch.spare) - 1, 2):
        scores += load_row(pool.columns, factor) * scratch.spare[factor]
        odd += load_row(pool.columns, factor + 1) * scratch.spare[factor + 1]
    if len(scratch.spare) % 2:
        odd += load_row(pool.columns, len(scratch.spare) - 1) * scratch.spare[len(scratch.spare) - 1]
    scores += odd
    top = max(largest(scores), np.float32(target_score))
    shares = exp(scores - top)
    negative_mass = total(shares)
    scale = np.float32(1) / (negative_mass + np.exp(np.float32(target_score) - top))
    store(scratch.shares, shares * scale)
    return negative_mass * scale  # type: ignore[no-any-return]
