"""Collects each method's lists, and turns them into figures."""

import collections
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.evaluation.log import Log, spread
from recsys_stream.recommender import Recommender
from recsys_stream.scored import Scored

TOP = 20
CURVE_POINTS = 12
LISTS_DESCRIBED = 2000  # of each method, for variety and popularity


def items_of(found: Iterable[Scored]) -> list[str]:
    return [item for item, _ in found]


def filled(items: list[str], popular: list[str]) -> list[str]:
    """A rival's list, made up to its length with popular items."""
    return list(dict.fromkeys(items[:TOP] + popular))[:TOP]


@dataclass
class _Answers:
    """Of one method on one task. A question has one target or several."""

    rows: list[int] = field(default_factory=list)
    lists: list[list[str]] = field(default_factory=list)
    # For each target, the question's number, the rank, which is infinite for a miss, and the weight.
    targets: list[tuple[int, float, float]] = field(default_factory=list)


class Scoreboard:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._answers: dict[str, dict[str, _Answers]] = collections.defaultdict(
            lambda: collections.defaultdict(_Answers)
        )

    def add(self, task: str, row: int, targets: Mapping[str, float], lists: Mapping[str, list[str]]) -> None:
        """Each method's list for one question, and the items that were wanted, with their weights."""
        for method, items in lists.items():
            answers = self._answers[task][method]
            for target, weight in targets.items():
                rank = items.index(target) + 1 if target in items else math.inf
                answers.targets.append((len(answers.rows), rank, weight))
            answers.rows.append(row)
            answers.lists.append(items)

    def figures(self, model: Recommender) -> dict[str, dict[str, Any]]:
        """By task and method. `model` has learned the whole log."""
        traits = _Traits(self._log, model)
        return {
            task: {method: _accuracy(each, self._log) | traits.of(each.lists) for method, each in methods.items()}
            for task, methods in self._answers.items()
        }


def _accuracy(answers: _Answers, log: Log) -> dict[str, Any]:
    rows, (numbers, ranks, weights) = np.array(answers.rows), np.array(answers.targets).T
    questions = numbers.astype(np.intp)
    gains = {"hit_rate": np.isfinite(ranks) * 1.0, "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1)}
    figures: dict[str, Any] = {"questions": len(rows)}
    users = np.unique(log.users[rows], return_inverse=True)[1][questions]
    for name, gain in gains.items():
        mean = np.average(gain, weights=weights)
        # A user's questions are not independent, so errors are summed by user before they are squared.
        margin = 1.96 * np.linalg.norm(np.bincount(users, weights * (gain - mean))) / weights.sum()
        figures[name] = round(float(mean), 4)
        figures[f"{name}_interval"] = [round(float(np.clip(mean + sign * margin, 0, 1)), 4) for sign in (-1, 1)]
    earned, possible = np.bincount(questions, weights * gains["hit_rate"]), np.bincount(questions, weights)
    figures["curve"] = [
        {
            "time": int(log.batch.rows["time"][rows[part[len(part) // 2]]]),
            "hit_rate": round(float(earned[part].sum() / possible[part].sum()), 4),
        }
        for part in np.array_split(np.arange(len(rows)), max(min(CURVE_POINTS, len(rows) // 50), 1))
    ]
    return figures


class _Traits:
    """What lists are like, whether or not they hit. Every method is judged by the same vectors and counts."""

    def __init__(self, log: Log, model: Recommender) -> None:
        self._log, (ids, self._vectors) = log, model.item_vectors()
        self._factors, self._place = model.engine.settings.factors, {item: place for place, item in enumerate(ids)}
        counts = np.bincount(log.items[log.interest], minlength=len(log.names))
        levels, level, sizes = np.unique(counts, return_inverse=True, return_counts=True)
        # The share of all events that go to less popular items, and half of those that go to equally popular ones.
        events = levels * sizes
        self._popularity = ((np.cumsum(events) - events / 2) / events.sum())[level]

    def of(self, lists: list[list[str]]) -> dict[str, float]:
        shown = {item for items in lists for item in items}
        sample = [lists[number] for number in spread(np.arange(len(lists)), LISTS_DESCRIBED)]
        popularity = self._popularity[[self._log.numbers[item] for items in sample for item in items]]
        return {
            "coverage": round(min(len(shown) / self._log.items_of_interest, 1), 4),
            "variety": _rounded_mean(self._varieties(sample)),
            "popularity": _rounded_mean(popularity),
        }

    def _varieties(self, lists: list[list[str]]) -> NDArray[Any]:
        """One less the mean cosine of two items, for each list that has two which the model still holds."""
        held = ([self._place[item] for item in items if item in self._place] for items in lists)
        places = [each for each in held if len(each) > 1]
        if not places:
            return np.zeros(0)
        sizes, vectors = (
            np.array([len(each) for each in places]),
            self._vectors[np.concatenate(places), : self._factors],
        )
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        firsts = np.cumsum(sizes) - sizes
        all_pairs = (np.add.reduceat(vectors, firsts) ** 2).sum(1) - np.add.reduceat((vectors**2).sum(1), firsts)
        return np.asarray(1 - all_pairs / (sizes * (sizes - 1)))


def _rounded_mean(values: NDArray[Any]) -> float:
    return round(float(values.mean()), 4) if len(values) else 0.0
