"""Sampled softmax against a shared pool of negatives, and the Adagrad steps that follow from it."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model import registry
from recsys_stream.model.clock import draw_share
from recsys_stream.model.layout import POOL_SIZE, Model
from recsys_stream.model.simd import Vector, dot, exp, filled, inverse_length, largest, load, load_row, store, total
from recsys_stream.model.table import Record, at, edit

ITEM_STEP, FIRST_SQUARES = np.float32(0.7), np.float32(10)
UPDATED_NEGATIVES = 6
NEVER = np.float32(-1e9)


@step
def move_item(model: Model, row: int, gradient: Vector) -> None:
    item = edit(model.items.rows, row)
    item.squares += dot(gradient, gradient)
    moved = load(item.vector) + gradient * (ITEM_STEP / np.sqrt(FIRST_SQUARES + item.squares))
    store(item.vector, moved * inverse_length(moved))


@routine
def add_negative(model: Model, pool: Record, reference: int) -> None:
    pool.turn = (pool.turn + 1) % POOL_SIZE
    row = registry.resolve(model.items, reference)
    item = at(model.items.rows, row)
    pool.item[pool.turn] = reference if row else 0
    for factor in range(len(item.vector)):
        pool.columns[factor, pool.turn] = item.vector[factor]


@step
def contrast(model: Model, pool: Record, query: Vector, target: int, weight: float, move: bool) -> Vector:
    """Pull the target towards `query` and push negatives away. Returns the gradient for `query`."""
    scratch, wanted = model.scratch, load(at(model.items.rows, target).vector)
    store(scratch.query, query)
    scores = filled(pool.columns, 0)
    for factor in range(len(scratch.query)):
        scores += load_row(pool.columns, factor) * scratch.query[factor]
    store(scratch.shares, scores)
    own = registry.reference(model.items, target)
    for slot in range(POOL_SIZE):
        scratch.shares[slot] = NEVER if pool.item[slot] == own or not pool.item[slot] else scratch.shares[slot]
    scores, target_score = load(scratch.shares), dot(query, wanted) - np.float32(1)
    top = max(largest(scores), target_score)
    shares = exp(scores - top)
    store(scratch.shares, shares)
    mass = total(shares)
    miss = np.float32(weight) * mass / (mass + np.exp(target_score - top))
    gradient = wanted * miss
    stride = mass / UPDATED_NEGATIVES
    slot, reached, mark = 0, scratch.shares[0], draw_share(model) * stride
    for _ in range(UPDATED_NEGATIVES):
        while reached < mark and slot < POOL_SIZE - 1:
            slot += 1
            reached += scratch.shares[slot]
        mark += stride
        row = registry.resolve(model.items, pool.item[slot])
        if row:
            gradient -= load(at(model.items.rows, row).vector) * (miss / UPDATED_NEGATIVES)
            if move:
                move_item(model, row, query * (-miss / UPDATED_NEGATIVES))
    if move:
        move_item(model, target, query * miss)
    return gradient
