"""Is a returning user's next event in their list: any event, one on an item that is new to them, and a purchase."""

from typing import Any

import numpy as np

from recsys_stream.evaluation.figures import TOP, Scoreboard, filled, items_of
from recsys_stream.evaluation.log import Log, spread
from recsys_stream.events.schema import PURCHASE
from recsys_stream.recommender import Recommender


class NextEventQuestions:
    def __init__(self, log: Log, count: int) -> None:
        self._log, eligible = log, log.askable
        self._of_any = set(spread(eligible, count).tolist())
        self._of_purchases = set(spread(eligible[log.batch.rows["kind"][eligible] == PURCHASE], count).tolist())
        self.due = log.by_basket(sorted(self._of_any | self._of_purchases))

    def ask(self, model: Recommender, start: int, history: dict[str, int], board: Scoreboard) -> None:
        log = self._log
        ask: dict[str, Any] = {"user": log.user_of(start), "n": TOP, "at": log.time_of(start)}
        lists = _model_lists(model, ask)
        unseen: dict[str, list[str]] = {}
        latest = list(reversed(history))
        lists["recent"] = filled(latest, lists["popular"])
        lists["favourites"] = filled(sorted(latest, key=history.__getitem__, reverse=True), lists["popular"])
        for row in self.due[start]:
            *basket, target = log.ids(np.arange(start, row + 1), "item")
            if row in self._of_purchases:
                board.add("purchase", row, {target: 1}, lists)
            if row in self._of_any:
                board.add("next", row, {target: 1}, lists)
                if target not in history and target not in basket:
                    unseen = unseen or _model_lists(model, ask | {"exclude": history})
                    board.add("discovery", row, {target: 1}, unseen)

    def reasons_for_none(self) -> dict[str, str]:
        return {
            "next": "no user in the log's second half has an earlier event",
            "discovery": "no returning user that was asked about turns to an item that is new to them",
            "purchase": "no returning user buys in the log's second half",
        }


def _model_lists(model: Recommender, ask: dict[str, Any]) -> dict[str, list[str]]:
    return {method: items_of(model.recommend(**ask, method=method)) for method in ("ranker", "factors", "popular")}
