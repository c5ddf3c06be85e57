"""Each step that a kernel takes, against finite differences of its loss written in plain numpy."""

import copy
import itertools

import numpy as np
import pytest

from devtools.streams import shop_log
from recsys_stream import Recommender
from recsys_stream.jit import kernel
from recsys_stream.model.learning import softmax, textbook
from recsys_stream.model.numeric import sgd
from recsys_stream.model.ranker import network
from recsys_stream.model.ranker.tallies import candidate_caps
from recsys_stream.model.ranker.training import Trainer
from recsys_stream.model.storage.memory import Memory
from recsys_stream.model.storage.ranker_records import FEATURED_SIGNALS, PLAIN_SIGNALS, SIGNALS
from tests.harness import click, learned

ITEM, USER = 1, 1


def shared(side, name, features):
    """A value has a vector once two have held it."""
    first, second = ({"type": side, side: each, "features": features} for each in (name, "second"))
    return [first, second, {"type": f"delete_{side}", side: "second"}]


DESCRIPTIONS = [*shared("item", "x", {"colour": "red", "maker": "m"}), *shared("user", "a", {"region": "north"})]
CONTEXT = {"device": "phone"}


def slope(loss, parameters, name):
    """Of `loss` by one parameter, numerically."""
    found = np.zeros_like(parameters[name])
    for place, sign in itertools.product(range(len(found)), (1, -1)):
        nudged = copy.deepcopy(parameters)
        nudged[name][place] += sign * 1e-5
        found[place] += sign * loss(nudged) / 2e-5
    return found


def adagrad_step(gradient, rate, squares=0):
    return -rate * gradient / np.sqrt(sgd.FIRST_SQUARES + squares + gradient @ gradient)


def folded_in(model, item):
    """What the item's features have added to it, as arrays that can be written."""
    rows = model.engine.state.rows
    description = rows("item_facts.descriptions")[rows("items.rows")["description"][item] :][:1]
    vector = rows("feature_sums")["vector"][description["feature_sum"][0]]
    return {"vector": vector, "bias": description["bias"]}


def machine_rows(model):
    rows = model.engine.state.rows
    tables = {"user": ("tastes", 1), "region": ("user_facts.parts", 1), "device": ("contexts.parts", 1)}
    tables |= {"item": ("items.rows", ITEM), "colour": ("item_facts.parts", 1), "maker": ("item_facts.parts", 2)}
    return {name: rows(table)[number] for name, (table, number) in tables.items()}, folded_in(model, ITEM)


def read_machine(model):
    """Every vector and bias, with the item's own apart from what its features added."""
    rows, fold = machine_rows(model)
    vectors = {
        name: row["vector"].astype(float) - (fold["vector"] if name == "item" else 0) for name, row in rows.items()
    }
    return vectors | {
        f"{name} bias": np.array([float(row["bias"]) - float(fold["bias"][0] if name == "item" else 0)])
        for name, row in rows.items()
    }


def scrambled_machine(objective):
    model = Recommender(objective=objective, replay=0, user_l2=0.07, item_l2=0.2)
    model.learn([*DESCRIPTIONS, click("a", "x", context=CONTEXT) | {"type": "rating", "value": 5}])
    dice, (rows, fold) = np.random.default_rng(0), machine_rows(model)
    for name, row in rows.items():
        row["vector"], row["squares"], row["bias_squares"] = dice.normal(0, 0.1, 64), 1, 0
        row["bias"] = dice.normal(0, 0.2) if objective == "ratings" or name in ("colour", "maker") else 0
    fold["vector"][:] = fold["bias"][:] = 0
    return model


def score(parameters, mean=None):
    """The sum over all pairs: of everything for ratings, and otherwise of a user's part and an item's."""
    user_side, item_side = ("user", "region", "device"), ("item", "colour", "maker")
    pairs = (
        itertools.product(user_side, item_side) if mean is None else itertools.combinations(user_side + item_side, 2)
    )
    biases = sum(parameters[f"{name} bias"][0] for name in user_side + item_side)
    return (mean or 0) + biases + sum(parameters[one] @ parameters[other] for one, other in pairs)


@pytest.mark.parametrize(
    ("objective", "event", "data_loss"),
    [
        ("logistic", {"type": "purchase"}, lambda p: 2 * np.log1p(np.exp(-score(p)))),
        ("logistic", {"type": "dislike"}, lambda p: np.log1p(np.exp(score(p)))),
        ("squared", {"type": "click"}, lambda p: (1 - score(p)) ** 2 / 2),
        ("squared", {"type": "dislike"}, lambda p: score(p) ** 2 / 2),
        ("ratings", {"type": "rating", "value": 2}, lambda p: (2 - score(p, mean=3.5)) ** 2 / 2),
    ],
)
def test_a_textbook_step_follows_the_gradient_of_its_loss(objective, event, data_loss):
    def loss(parameters):
        l2 = {
            name: textbook.BIAS_L2 if "bias" in name else 0.2 if name in ("item", "colour", "maker") else 0.07
            for name in parameters
        }
        return data_loss(parameters) + sum(l2[name] * value @ value / 2 for name, value in parameters.items())

    model = scrambled_machine(objective)
    before = read_machine(model)
    model.learn([click("a", "x", context=CONTEXT) | event])
    after, rate = read_machine(model), model.engine.settings.tuning()["learning_rate"]
    for name in before:
        if "bias" not in name:
            expected = adagrad_step(slope(loss, before, name), rate, squares=1)
        else:
            is_learned = objective == "ratings" or name in ("colour bias", "maker bias")
            expected = adagrad_step(slope(loss, before, name), textbook.BIAS_STEP) * is_learned
        np.testing.assert_allclose(after[name] - before[name], expected, atol=2e-5, err_msg=name)


def test_the_machines_fast_form_is_the_sum_over_all_pairs():
    model = scrambled_machine("ratings")
    model.engine.model.ratings.lowest, model.engine.model.ratings.highest = -100, 100
    assert model.predict("a", "x", CONTEXT) == pytest.approx(score(read_machine(model), mean=5), abs=1e-5)


def test_a_softmax_step_follows_the_gradient_of_its_loss():
    """The pool holds one item throughout, so sampling from it is exact."""
    model = Recommender(replay=0)
    model.learn([click(f"other{number}", "negative") for number in range(2000)])
    model.engine.state.rows("items.rows")[1]["squares"] = 1e12  # so that it stays what the pool's copies say
    model.learn([click("a", "older"), click("a", "newer")])
    model.learn([{"type": "item", "item": "target"}, *shared("user", "a", {"region": "north"})])
    state, dice = model.engine.state, np.random.default_rng(0)
    items, pool = state.rows("items.rows"), state.rows("pool")[1:]
    assert np.all(pool["row"] == 1)
    rows = dict(zip(("negative", "older", "newer", "target"), items[1:], strict=True)) | {
        "region": state.rows("user_facts.parts")[1]
    }
    for row in rows.values():
        row["squares"] = 1e4  # small steps, so that the four on the one negative add up to one
    rows["region"]["vector"] = dice.normal(0, 0.2, 64)
    rows["target"]["popularity"] = 1
    before = {name: row["vector"].astype(float) for name, row in rows.items()}
    scale, margin, decay = softmax.VISITOR
    pool_offset, target_offset = np.log(np.exp(pool["offset"].astype(float) - 100).sum()), 0.6 - np.log(0.3)

    def loss(vectors):
        recent = vectors["newer"] + decay * vectors["older"]
        query = scale * recent / np.linalg.norm(recent) + vectors["region"]
        return np.log1p(
            np.exp(query @ vectors["negative"] + pool_offset - (query @ vectors["target"] + target_offset - margin))
        )

    model.learn([click("a", "target")])
    rates = dict.fromkeys(("older", "newer"), softmax.ITEM_STEP * softmax.CONTEXT_GAIN) | {
        "region": softmax.USER_FEATURE_STEP
    }
    for name, row in rows.items():
        expected = before[name] + adagrad_step(
            slope(loss, before, name), rates.get(name, softmax.ITEM_STEP), squares=1e4
        )
        expected = (expected if name == "region" else expected / np.linalg.norm(expected)) - before[name]
        assert np.linalg.norm(expected) > 1e-4
        # The pool's bytes and its quick exponential are worth a few percent.
        assert np.linalg.norm(row["vector"] - before[name] - expected) < 0.08 * np.linalg.norm(expected), name


def test_a_feature_is_fitted_to_the_vectors_of_the_items_that_have_it():
    model = learned(shop_log(20_000, 500, 200))
    vectors = dict(zip(*model.item_vectors(), strict=True))
    holders = [f"i{number}" for number in range(0, 200, 40)]
    model.learn([{"type": "item", "item": item, "features": {"colour": "red"}} for item in [*holders, "new"]])
    new, mean = model.item_vectors()[1][-1, :-1], np.mean([vectors[item][:-1] for item in holders], axis=0)
    assert new @ mean > 0.9 * np.linalg.norm(new) * np.linalg.norm(mean)
    assert np.linalg.norm(new) < 0.8  # they do not agree


@kernel
def learn_lesson(model, trainer, lesson):
    network.prepare(model, trainer.scorer, False)
    network.learn(model, trainer.scorer, lesson, trainer.backward)


def test_the_rankers_step_follows_the_gradient_of_its_loss():
    model, dice, size = Recommender(), np.random.default_rng(0), 9
    state, ranker = model.engine.state, model.engine.model.ranker
    workspace = Memory(Trainer, state.variant, candidate_caps("candidates", 1))
    trainer, lesson = workspace.root, workspace.root.revised
    ranker.trait_fields[0] = 1  # so that every signal is in use
    ranker.mean[:], ranker.variance[:] = dice.normal(0, 1, SIGNALS), dice.uniform(0.5, 2, SIGNALS)
    for weights in (ranker.weights.matrix, ranker.weights.linear):
        weights[:] = dice.normal(0, 0.1, weights.shape)
    lesson.size, lesson.signals[:] = size, dice.normal(0, 0.5, lesson.signals.shape)
    lesson.label[:3], lesson.stands_for[:] = [1, 2, 0.5], dice.uniform(1, 5, len(lesson.stands_for))
    signals, labels = lesson.signals[:size].astype(float), lesson.label[:size].astype(float)
    scale = np.where(np.arange(SIGNALS) < PLAIN_SIGNALS, 1 / (np.sqrt(ranker.variance) + network.LEAST_DEVIATION), 1)
    signals[:, FEATURED_SIGNALS:] = lesson.signals[:size, FEATURED_SIGNALS:] = ranker.mean[FEATURED_SIGNALS:] = (
        0  # a cart's
    )
    inputs, prior = (signals - ranker.mean) * scale, signals @ model.engine.model.settings.prior

    def loss(parameters):
        *matrix, bias, output = parameters["matrix"].reshape(SIGNALS + 2, -1)
        hidden = inputs @ np.array(matrix) + bias
        scores = prior + inputs @ parameters["linear"] + (hidden + np.sqrt(hidden**2 + 1)) / 2 @ output
        log_shares = scores - np.log(lesson.stands_for[:size] @ np.exp(scores))
        return -(labels @ log_shares) * labels.sum() ** -network.BASKET_DAMPING

    before = {name: getattr(ranker.weights, name).astype(float).ravel() for name in ("matrix", "linear")}
    learn_lesson(model.engine.model, trainer, lesson)
    for name in before:
        expected = -slope(loss, before, name)
        np.testing.assert_allclose(getattr(trainer.backward.gradient, name).ravel(), expected, rtol=1e-3, atol=1e-5)
        # RMSProp's first step is the same size for every weight.
        moved, is_clear = getattr(ranker.weights, name).ravel() - before[name], abs(expected) > 1e-2
        np.testing.assert_allclose(moved[is_clear], network.STEP * np.sign(expected[is_clear]), rtol=1e-2)
