"""score = prior · signals + linear · x + output · softplus(matrix x + bias), with x the standardised signals."""

from typing import Annotated

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.clock import draw_share
from recsys_stream.model.numeric.simd import Vector, dot, f32, filled, load, load_row, root, store, store_row, total
from recsys_stream.model.records import F4s, Flag, Record
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import (
    BIAS_ROW,
    CART_SIGNALS,
    FEATURED_SIGNALS,
    HIDDEN,
    LEAST_DEVIATION,
    LESSON_CANDIDATES,
    OUTPUT_ROW,
    PLAIN_SIGNALS,
    SIGNALS,
    Candidate,
    Lesson,
    Network,
    Ranker,
)
from recsys_stream.model.storage.table import clear

FIRST_WEIGHT = 0.3
STEP, CART_STEP, SQUARES_MEMORY, AVERAGING = 0.003, 0.002, 0.999, 0.002
BASKET_DAMPING = 0.25  # a basket of n items weighs n^0.75


class Scorer(Record):
    for_cart: Flag
    prior: Annotated[F4s, SIGNALS]
    scale: Annotated[F4s, SIGNALS]
    inputs: Annotated[F4s, SIGNALS]


class Backward(Record):
    """What a pass over a lesson leaves."""

    scores: Annotated[F4s, LESSON_CANDIDATES]
    hidden: Annotated[F4s, LESSON_CANDIDATES, HIDDEN]
    gradient: Network


@step
def ranker_for(model: Model, for_cart: bool) -> Ranker:
    return model.cart_ranker if for_cart else model.ranker


@routine
def start(model: Model, ranker: Ranker) -> None:
    """Hidden units come in pairs that cancel, so that the network adds nothing until it has learned."""
    for unit in range(0, HIDDEN, 2):
        for network in (ranker.weights, ranker.averaged):
            network.matrix[OUTPUT_ROW, unit], network.matrix[OUTPUT_ROW, unit + 1] = FIRST_WEIGHT, -FIRST_WEIGHT
        for row in range(PLAIN_SIGNALS):
            weight = FIRST_WEIGHT * (2 * draw_share(model) - 1)
            for network in (ranker.weights, ranker.averaged):
                network.matrix[row, unit] = network.matrix[row, unit + 1] = weight


@step
def prepare(model: Model, scorer: Scorer, for_cart: bool) -> None:
    """Before scoring."""
    scorer.for_cart = for_cart
    store(scorer.prior, load(model.settings.cart_prior if for_cart else model.settings.prior))
    store(scorer.scale, 1 / (root(load(ranker_for(model, scorer.for_cart).variance)) + LEAST_DEVIATION))
    for place in range(PLAIN_SIGNALS, SIGNALS):  # features may come at any time, and must not come as a shock
        scorer.scale[place] = 1
    if for_cart:
        store(scorer.scale, load(scorer.scale) * load(model.settings.cart_taught))


@step
def _signals_in_use(model: Model, scorer: Scorer) -> int:
    return CART_SIGNALS if scorer.for_cart else FEATURED_SIGNALS if model.ranker.trait_fields[0] else PLAIN_SIGNALS


@step
def _standardised(model: Model, scorer: Scorer, signals: Vector) -> Vector:
    """They are also left in `scorer.inputs`."""
    inputs = (signals - load(ranker_for(model, scorer.for_cart).mean)) * load(scorer.scale)
    store(scorer.inputs, inputs)
    return inputs


@step
def _forward(model: Model, scorer: Scorer, network: Network, signals: Vector) -> tuple[float, Vector]:
    """The score, and the hidden units before their softplus."""
    inputs, spread = _standardised(model, scorer, signals), scorer.inputs
    hidden, odd = load_row(network.matrix, BIAS_ROW), filled(network.matrix, 0)  # two sums, so that neither waits
    for row in range(0, _signals_in_use(model, scorer), 2):
        hidden += load_row(network.matrix, row) * spread[row]
        odd += load_row(network.matrix, row + 1) * spread[row + 1]
    hidden += odd
    straight = total(signals * load(scorer.prior) + inputs * load(network.linear))
    return straight + dot(_softplus(hidden), load_row(network.matrix, OUTPUT_ROW)), hidden


@step
def _softplus(hidden: Vector) -> Vector:
    return (hidden + root(hidden * hidden + 1)) * 0.5


@step
def score(model: Model, scorer: Scorer, candidate: Candidate) -> float:
    return _forward(model, scorer, ranker_for(model, scorer.for_cart).averaged, load(candidate.signals))[0]


@routine
def learn(model: Model, scorer: Scorer, lesson: Lesson, backward: Backward) -> None:
    """One RMSProp step."""
    differentiate(model, scorer, lesson, backward)
    _step(
        ranker_for(model, scorer.for_cart),
        _signals_in_use(model, scorer),
        backward.gradient,
        CART_STEP if scorer.for_cart else STEP,
    )


@step
def differentiate(model: Model, scorer: Scorer, lesson: Lesson, backward: Backward) -> None:
    """Find the gradient of the labels' log likelihood, under a softmax over the lesson's candidates."""
    weights, gradient = ranker_for(model, scorer.for_cart).weights, backward.gradient
    top, mass, labels = f32(-1e30), 0.0, 0.0
    for number in range(lesson.size):
        backward.scores[number], hidden = _forward(model, scorer, weights, load_row(lesson.signals, number))
        store_row(backward.hidden, number, hidden)
        top = max(top, backward.scores[number])
    for number in range(lesson.size):
        backward.scores[number] = np.exp(max(backward.scores[number] - top, f32(-30))) * lesson.stands_for[number]
        mass, labels = mass + backward.scores[number], labels + lesson.label[number]

    clear(gradient)
    damping = labels**-BASKET_DAMPING
    for number in range(lesson.size):
        slope = (lesson.label[number] - labels * backward.scores[number] / mass) * damping
        inputs, hidden = (
            _standardised(model, scorer, load_row(lesson.signals, number)),
            load_row(backward.hidden, number),
        )
        inward = (hidden / root(hidden * hidden + 1) + 1) * load_row(weights.matrix, OUTPUT_ROW) * (slope / 2)
        for row in range(_signals_in_use(model, scorer)):
            store_row(gradient.matrix, row, load_row(gradient.matrix, row) + inward * scorer.inputs[row])
        store_row(gradient.matrix, BIAS_ROW, load_row(gradient.matrix, BIAS_ROW) + inward)
        store_row(gradient.matrix, OUTPUT_ROW, load_row(gradient.matrix, OUTPUT_ROW) + _softplus(hidden) * slope)
        store(gradient.linear, load(gradient.linear) + inputs * slope)


@step
def _step(ranker: Ranker, in_use: int, gradient: Network, rate: float) -> None:
    ranker.steps += 1
    unbias, averaging = 1 / (1 - SQUARES_MEMORY ** min(ranker.steps, 20_000)), max(AVERAGING, 4 / (ranker.steps + 4))
    for row in range(OUTPUT_ROW + 1):
        if in_use <= row < SIGNALS:
            continue
        state = (
            load_row(ranker.weights.matrix, row),
            load_row(ranker.squares.matrix, row),
            load_row(ranker.averaged.matrix, row),
        )
        weights, squares, averaged = _moved(state, load_row(gradient.matrix, row), rate, unbias, averaging)
        store_row(ranker.weights.matrix, row, weights)
        store_row(ranker.squares.matrix, row, squares)
        store_row(ranker.averaged.matrix, row, averaged)
    linear = load(ranker.weights.linear), load(ranker.squares.linear), load(ranker.averaged.linear)
    linear = _moved(linear, load(gradient.linear), rate, unbias, averaging)
    store(ranker.weights.linear, linear[0])
    store(ranker.squares.linear, linear[1])
    store(ranker.averaged.linear, linear[2])


@step
def _moved(
    state: tuple[Vector, Vector, Vector], gradient: Vector, rate: float, unbias: float, averaging: float
) -> tuple[Vector, Vector, Vector]:
    weights, squares, averaged = state
    squares = squares * SQUARES_MEMORY + (gradient * gradient + 1e-12) * (1 - SQUARES_MEMORY)
    weights += gradient * rate / root(squares * unbias + 1e-8)
    return weights, squares, averaged + (weights - averaged) * averaging
