"""Adagrad steps on a vector and a bias, with one accumulator for all of a row's factors."""

import numpy as np

from recsys_stream.events.hashing import scramble
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.simd import Vector, dot, f32, load, store, unit
from recsys_stream.model.records import F4, Factors, Record

FIRST_SQUARES = f32(10)


class Trained(Record):
    """A row with a vector that gradients move."""

    vector: Factors
    bias: F4
    squares: F4


class Biased(Trained):
    """One whose bias they move too."""

    bias_squares: F4


@step
def stepped(row: Trained, gradient: Vector, rate: float) -> Vector:
    """Where one step up `gradient` takes the row's vector. The caller constrains and stores it."""
    row.squares += dot(gradient, gradient)
    return load(row.vector) + gradient * (f32(rate) / np.sqrt(FIRST_SQUARES + row.squares))


@step
def step_bias(row: Biased, gradient: float, rate: float) -> None:
    row.bias_squares += gradient * gradient
    row.bias += rate * gradient / np.sqrt(FIRST_SQUARES + row.bias_squares)


@routine
def fill_at_random(row: Trained, factors: int, seed: int, hashed: int, nonnegative: bool, length: float) -> None:
    """A direction that follows from the hash and the seed alone."""
    for factor in range(factors):
        value = scramble(hashed + scramble(seed * 512 + factor)) * 2.0**-63
        row.vector[factor] = abs(value) if nonnegative else value
    store(row.vector, unit(load(row.vector)) * length)
