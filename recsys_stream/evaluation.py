"""Test-then-train on a shop's own log: each sampled event is asked about before its basket is learned."""

import collections
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.events.batch import Batch
from recsys_stream.events.schema import DELETE_USER, DISLIKE, LINK, PURCHASE, RATING
from recsys_stream.events.times import NO_TIME
from recsys_stream.model.entities.ratings import high_rating
from recsys_stream.recommender import Recommender

TOP = 20
CURVE_POINTS = 12
TASKS = {"next": "The next event", "discovery": "Items new to the user", "purchase": "Purchases"}
METHODS = {
    "ranker": "recsys-stream",
    "factors": "its vectors alone",
    "popular": "popularity",
    "recent": "recently viewed",
    "favourites": "own favourites",
}
Numbers = NDArray[np.intp]


@dataclass
class _Answers:
    """Of one method on one task."""

    rows: list[int] = field(default_factory=list)
    ranks: list[float] = field(default_factory=list)  # infinite for a miss
    shown: set[str] = field(default_factory=set)

    def add(self, row: int, target: str, answer: list[str]) -> None:
        self.rows.append(row)
        self.ranks.append(answer.index(target) + 1 if target in answer else math.inf)
        self.shown.update(answer)


class _Log:
    """All rows, with each basket's together, and which of them show interest."""

    def __init__(self, batch: Batch, weights: dict[int, float]) -> None:
        self.batch = replace(batch, rows=batch.rows[np.argsort(_basket_starts(batch), kind="stable")])
        rows, self._text = self.batch.rows, batch.text.tobytes()
        wanted = [kind for kind, weight in weights.items() if weight > 0 and kind != DISLIKE]
        is_sound, is_rating = rows["problem"] == 0, (rows["kind"] == RATING) & (rows["problem"] == 0)
        high = high_rating(float(rows["value"][is_rating].mean()) if is_rating.any() else 0.0)
        is_interest = np.isin(rows["kind"], wanted) & is_sound & (~is_rating | (rows["value"] >= high))
        self.interest = np.flatnonzero(is_interest)
        self.personal = np.flatnonzero(is_interest | (is_sound & np.isin(rows["kind"], [LINK, DELETE_USER])))
        self.starts = _basket_starts(self.batch)
        self.users = np.unique(rows["user_hash"], return_inverse=True)[1]

    def questions(self, count: int) -> tuple[Numbers, Numbers]:
        """Evenly spread events of returning users in the second half: any, and purchases."""
        _, firsts, user_places = np.unique(self.users[self.interest], return_index=True, return_inverse=True)
        is_returning = self.starts[self.interest] > self.interest[firsts[user_places]]
        half = (len(self.interest) + 1) // 2
        eligible = self.interest[half:][is_returning[half:]]
        return _spread(eligible, count), _spread(eligible[self.batch.rows["kind"][eligible] == PURCHASE], count)

    def ids(self, rows: Numbers, side: str) -> list[str]:
        spans = zip(
            self.batch.rows[f"{side}_at"][rows].tolist(), self.batch.rows[f"{side}_size"][rows].tolist(), strict=True
        )
        return [self._text[start : start + size].decode() for start, size in spans]


class _Histories:
    """Each person's items with their counts, the latest last. Links work as they do in the model."""

    def __init__(self) -> None:
        self._items: dict[str, dict[str, int]] = collections.defaultdict(dict)
        self._account_of: dict[str, str] = {}

    def __getitem__(self, user: str) -> dict[str, int]:
        return self._items[self._account_of.get(user, user)]

    def note(self, kind: int, user: str, other: str) -> None:
        items = self[user]
        if kind == DELETE_USER:
            items.clear()
        elif kind != LINK:
            items[other] = items.pop(other, 0) + 1
        elif self._account_of.get(other) != other and other != (account := self._account_of.get(user, user)):
            for item, count in self._items.pop(other, {}).items():
                items[item] = items.pop(item, 0) + count
            self._account_of[other] = self._account_of[account] = account


def evaluate(
    batches: Iterable[Batch], model: Recommender, questions: int, report: Callable[[int, int], None] = lambda *_: None
) -> dict[str, Any]:
    """`model` is new, and has learned the whole log afterwards. The result is JSON."""
    engine = model.engine
    weights = {engine.codes[name]: weight for name, weight in engine.settings.weights.items()}
    log = _Log(_joined(list(batches)), weights)
    of_any, of_purchases = (set(rows.tolist()) for rows in log.questions(questions))
    if not of_any:
        raise InputError("there is nothing to ask: no user in the log's second half has an earlier event")
    answers: dict[tuple[str, str], _Answers] = collections.defaultdict(_Answers)
    histories = _Histories()
    asked, learned, lists = sorted(of_any | of_purchases), 0, {}
    for done, row in enumerate(asked):
        start = int(log.starts[row])
        (user,), (*basket, target) = log.ids(np.array([row]), "user"), log.ids(np.arange(start, row + 1), "item")
        time = int(log.batch.rows["time"][row])
        ask: dict[str, Any] = {"user": user, "n": TOP, "at": None if time == NO_TIME else time}
        if start > learned:
            engine.learn(replace(log.batch, rows=log.batch.rows[learned:start]))
            rows = log.personal[slice(*np.searchsorted(log.personal, [learned, start]))]
            kinds = log.batch.rows["kind"][rows].tolist()
            for event in zip(kinds, log.ids(rows, "user"), log.ids(rows, "item"), strict=True):
                histories.note(*event)
            learned, lists = start, _model_lists(model, ask)
            lists |= _own_lists(histories[user], lists["popular"])
        for task, is_asked in (("next", row in of_any), ("purchase", row in of_purchases)):
            for method, answer in lists.items() if is_asked else ():
                answers[task, method].add(row, target, answer)
        if row in of_any and target not in histories[user] and target not in basket:
            for method, answer in _model_lists(model, ask | {"exclude": histories[user]}).items():
                answers["discovery", method].add(row, target, answer)
        report(done + 1, len(asked))
    engine.learn(replace(log.batch, rows=log.batch.rows[learned:]))

    items = len(np.unique(log.batch.rows["item_hash"][log.interest]))
    tasks = {
        task: {method: _figures(answers[task, method], log, items) for method in METHODS if (task, method) in answers}
        for task in TASKS
    }
    counts = {name: model.status()[name] for name in ("events_learned", "events_rejected")}
    return counts | {"top": TOP, "items": items, "tasks": {task: found for task, found in tasks.items() if found}}


def _model_lists(model: Recommender, ask: dict[str, Any]) -> dict[str, list[str]]:
    return {
        method: [item for item, _ in model.recommend(**ask, method=method)]
        for method in ("ranker", "factors", "popular")
    }


def _own_lists(history: dict[str, int], popular: list[str]) -> dict[str, list[str]]:
    """Both are filled up with popular items."""
    latest = list(reversed(history))
    own = {"recent": latest, "favourites": sorted(latest, key=history.__getitem__, reverse=True)}
    return {method: list(dict.fromkeys(items[:TOP] + popular))[:TOP] for method, items in own.items()}


def _joined(batches: list[Batch]) -> Batch:
    if not batches:
        raise InputError("the log holds no events")
    text = facts = 0
    for batch in batches:
        for rows, place, shift in (
            (batch.rows, "user_at", text),
            (batch.rows, "item_at", text),
            (batch.rows, "facts_at", facts),
            (batch.facts, "at", text),
        ):
            rows[place] += shift
        text, facts = text + len(batch.text), facts + len(batch.facts)
    # Through bytes, since numpy would pack the records anew.
    rows, stated = (
        np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
        for parts in zip(*((batch.rows, batch.facts) for batch in batches), strict=True)
    )
    return Batch(rows, np.frombuffer(b"".join(batch.text.data for batch in batches), np.uint8), stated, {})


def _basket_starts(batch: Batch) -> Numbers:
    """For each row, the first with the same user and time."""
    rows = batch.rows
    starts = np.maximum.accumulate(np.where(rows["follows"], 0, np.arange(len(rows))))
    timed = np.flatnonzero(batch.timed_interactions())
    order = timed[np.lexsort((rows["user_hash"][timed], rows["time"][timed]))]
    opens = np.ones(len(order), np.bool_)
    opens[1:] = (np.diff(rows["time"][order]) != 0) | (np.diff(rows["user_hash"][order]) != 0)
    starts[order] = order[opens][np.cumsum(opens) - 1]
    return starts


def _spread(rows: Numbers, count: int) -> Numbers:
    count = min(count, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]


def _figures(answers: _Answers, log: _Log, items: int) -> dict[str, Any]:
    ranks, rows = np.array(answers.ranks), np.array(answers.rows)
    gains = {"hit_rate": np.isfinite(ranks) * 1.0, "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1)}
    figures: dict[str, Any] = {"questions": len(ranks), "coverage": round(min(len(answers.shown) / items, 1), 4)}
    users = np.unique(log.users[rows], return_inverse=True)[1]
    for name, gain in gains.items():
        # A user's questions are not independent, so errors are summed by user before they are squared.
        margin = 1.96 * np.linalg.norm(np.bincount(users, gain - gain.mean())) / len(gain)
        figures[name] = round(float(gain.mean()), 4)
        figures[f"{name}_interval"] = [round(float(np.clip(gain.mean() + sign * margin, 0, 1)), 4) for sign in (-1, 1)]
    parts = np.array_split(np.arange(len(rows)), max(min(CURVE_POINTS, len(rows) // 50), 1))
    figures["curve"] = [
        {
            "time": int(log.batch.rows["time"][rows[part[len(part) // 2]]]),
            "hit_rate": round(float(gains["hit_rate"][part].mean()), 4),
        }
        for part in parts
    ]
    return figures
