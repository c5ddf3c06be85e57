"""Adagrad steps on a vector and a bias, with one accumulator for all of a row's factors."""

import numpy as np

from recsys_stream.events.hashing import scramble
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.simd import Vector, dot, load, store, unit
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import Record

FIRST_SQUARES = np.float32(10)


@step
def stepped(row: Record, gradient: Vector, rate: float) -> Vector:
    """Where one step up `gradient` takes the row's vector. The caller constrains and stores it."""
    row.squares += dot(gradient, gradient)
    return load(row.vector) + gradient * (np.float32(rate) / np.sqrt(FIRST_SQUARES + row.squares))


@step
def step_bias(row: Record, gradient: float, rate: float) -> None:
    row.bias_squares += gradient * gradient
    row.bias += rate * gradient / np.sqrt(FIRST_SQUARES + row.bias_squares)


@routine
def fill_at_random(model: Model, row: Record, hashed: int, length: float) -> None:
    """A direction that follows from the id and the seed alone."""
    seed, nonnegative = model.settings.seed * 512, model.settings.nonnegative
    for factor in range(model.settings.factors):
        value = scramble(hashed + scramble(seed + factor)) * 2.0**-63
        row.vector[factor] = abs(value) if nonnegative else value
    store(row.vector, unit(load(row.vector)) * length)
