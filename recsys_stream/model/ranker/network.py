"""score = prior · signals + linear · x + output · softplus(matrix x + bias), with x the standardised signals."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.clock import draw_share
from recsys_stream.model.numeric.simd import Vector, dot, filled, load, load_row, root, store, store_row, total
from recsys_stream.model.ranker.records import BIAS_ROW, HIDDEN, OUTPUT_ROW, PLAIN_SIGNALS, SIGNALS
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import Record, clear

FIRST_WEIGHT = 0.3
STEP, SQUARES_MEMORY, AVERAGING = 0.003, 0.999, 0.002
LEAST_DEVIATION = 0.1
BASKET_DAMPING = 0.25  # a basket of n items weighs n^0.75


@routine
def start(model: Model) -> None:
    """Hidden units come in pairs that cancel, so that the network adds nothing until it has learned."""
    for unit in range(0, HIDDEN, 2):
        for network in (model.ranker.weights, model.ranker.averaged):
            network.matrix[OUTPUT_ROW, unit], network.matrix[OUTPUT_ROW, unit + 1] = FIRST_WEIGHT, -FIRST_WEIGHT
        for row in range(PLAIN_SIGNALS):
            weight = FIRST_WEIGHT * (2 * draw_share(model) - 1)
            for network in (model.ranker.weights, model.ranker.averaged):
                network.matrix[row, unit] = network.matrix[row, unit + 1] = weight


@step
def prepare(model: Model) -> None:
    """Before scoring."""
    store(model.survey.scale, 1 / (root(load(model.ranker.variance)) + LEAST_DEVIATION))
    for place in range(PLAIN_SIGNALS, SIGNALS):  # features may come at any time, and must not come as a shock
        model.survey.scale[place] = 1


@step
def _signals_in_use(model: Model) -> int:
    return SIGNALS if model.ranker.trait_fields[0] else PLAIN_SIGNALS


@step
def _standardised(model: Model, signals: Vector) -> Vector:
    """They are also left in `survey.inputs`."""
    inputs = (signals - load(model.ranker.mean)) * load(model.survey.scale)
    store(model.survey.inputs, inputs)
    return inputs


@step
def _forward(model: Model, network: Record, signals: Vector) -> tuple[float, Vector]:
    """The score, and the hidden units before their softplus."""
    inputs, spread = _standardised(model, signals), model.survey.inputs
    hidden, odd = load_row(network.matrix, BIAS_ROW), filled(network.matrix, 0)  # two sums, so that neither waits
    for row in range(0, _signals_in_use(model), 2):
        hidden += load_row(network.matrix, row) * spread[row]
        odd += load_row(network.matrix, row + 1) * spread[row + 1]
    hidden += odd
    straight = total(signals * load(model.settings.prior) + inputs * load(network.linear))
    return straight + dot(_softplus(hidden), load_row(network.matrix, OUTPUT_ROW)), hidden


@step
def _softplus(hidden: Vector) -> Vector:
    return (hidden + root(hidden * hidden + 1)) * 0.5


@step
def score(model: Model, candidate: Record) -> float:
    return _forward(model, model.ranker.averaged, load(candidate.signals))[0]


@routine
def learn(model: Model, lesson: Record) -> None:
    """One RMSProp step on the softmax loss over the lesson's candidates."""
    survey, weights, gradient = model.survey, model.ranker.weights, model.survey.gradient
    top, mass, labels = np.float32(-1e30), 0.0, 0.0
    for number in range(lesson.size):
        survey.scores[number], hidden = _forward(model, weights, load_row(lesson.signals, number))
        store_row(survey.hidden, number, hidden)
        top = max(top, survey.scores[number])
    for number in range(lesson.size):
        survey.scores[number] = np.exp(max(survey.scores[number] - top, np.float32(-30))) * lesson.stands_for[number]
        mass, labels = mass + survey.scores[number], labels + lesson.label[number]

    clear(gradient)
    damping = labels**-BASKET_DAMPING
    for number in range(lesson.size):
        slope = (lesson.label[number] - labels * survey.scores[number] / mass) * damping
        inputs, hidden = _standardised(model, load_row(lesson.signals, number)), load_row(survey.hidden, number)
        inward = (hidden / root(hidden * hidden + 1) + 1) * load_row(weights.matrix, OUTPUT_ROW) * (slope / 2)
        for row in range(_signals_in_use(model)):
            store_row(gradient.matrix, row, load_row(gradient.matrix, row) + inward * survey.inputs[row])
        store_row(gradient.matrix, BIAS_ROW, load_row(gradient.matrix, BIAS_ROW) + inward)
        store_row(gradient.matrix, OUTPUT_ROW, load_row(gradient.matrix, OUTPUT_ROW) + _softplus(hidden) * slope)
        store(gradient.linear, load(gradient.linear) + inputs * slope)
    _step(model)


@step
def _step(model: Model) -> None:
    ranker, gradient = model.ranker, model.survey.gradient
    ranker.steps += 1
    unbias, averaging = 1 / (1 - SQUARES_MEMORY ** min(ranker.steps, 20_000)), max(AVERAGING, 4 / (ranker.steps + 4))
    for row in range(OUTPUT_ROW + 1):
        if _signals_in_use(model) <= row < SIGNALS:
            continue
        state = (
            load_row(ranker.weights.matrix, row),
            load_row(ranker.squares.matrix, row),
            load_row(ranker.averaged.matrix, row),
        )
        weights, squares, averaged = _moved(state, load_row(gradient.matrix, row), unbias, averaging)
        store_row(ranker.weights.matrix, row, weights)
        store_row(ranker.squares.matrix, row, squares)
        store_row(ranker.averaged.matrix, row, averaged)
    linear = load(ranker.weights.linear), load(ranker.squares.linear), load(ranker.averaged.linear)
    linear = _moved(linear, load(gradient.linear), unbias, averaging)
    store(ranker.weights.linear, linear[0])
    store(ranker.squares.linear, linear[1])
    store(ranker.averaged.linear, linear[2])


@step
def _moved(
    state: tuple[Vector, Vector, Vector], gradient: Vector, unbias: float, averaging: float
) -> tuple[Vector, Vector, Vector]:
    weights, squares, averaged = state
    squares = squares * SQUARES_MEMORY + (gradient * gradient + 1e-12) * (1 - SQUARES_MEMORY)
    weights += gradient * STEP / root(squares * unbias + 1e-8)
    return weights, squares, averaged + (weights - averaged) * averaging
