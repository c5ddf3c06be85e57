"""Asks about a sample of events just before they are learned, for a rolling hit rate. It changes no state."""

import collections
import random
import time
from dataclasses import replace

from recsys_stream import Recommender
from recsys_stream.events.batch import Batch
from recsys_stream.events.schema import CLICK, DISLIKE

TOP = 20
WINDOW, LEAST_QUESTIONS = 1000, 20
MOST_PER_SECOND, TIME_SHARE = 50, 0.02
METHODS = ("ranker", "popular")
_LONGEST_BASKET = 500


class LiveQuality:
    def __init__(self) -> None:
        self._hits = {method: collections.deque[bool](maxlen=WINDOW) for method in METHODS}
        self.recent_users = collections.deque[str](maxlen=20)
        self._due = 0.0
        self._last_basket = (0, 0)

    def hit_rate(self, method: str) -> float | None:
        hits = self._hits[method].copy()
        return sum(hits) / len(hits) if len(hits) >= LEAST_QUESTIONS else None

    def learn(self, model: Recommender, batch: Batch) -> None:
        """Learn the batch, stopping on the way for a question if one is due."""
        rows, start = batch.rows, 0
        if len(rows) and time.monotonic() >= self._due:
            start = chosen = random.randrange(len(rows))
            basket = _basket_of(batch, chosen)
            while start > max(chosen - _LONGEST_BASKET, 0) and _basket_of(batch, start - 1) == basket:
                start -= 1
            model.engine.learn(replace(batch, rows=rows[:start]))
            is_interest = (
                rows["kind"][chosen] >= CLICK and rows["kind"][chosen] != DISLIKE and not rows["problem"][chosen]
            )
            if is_interest and (start or basket != self._last_basket):
                self._ask(model, batch, chosen)
        model.engine.learn(replace(batch, rows=rows[start:]) if start else batch)
        self._last_basket = _basket_of(batch, -1) if len(rows) else self._last_basket

    def _ask(self, model: Recommender, batch: Batch, chosen: int) -> None:
        row, started = batch.rows[chosen], time.monotonic()
        user, item = (
            batch.text[row[f"{side}_at"] :][: row[f"{side}_size"]].tobytes().decode() for side in ("user", "item")
        )
        if model.user_vector(user) is None:
            return
        for method in METHODS:
            answer = model.recommend(user, TOP, at=int(row["time"]) if row["time"] >= 0 else None, method=method)
            self._hits[method].append(any(found == item for found, _ in answer))
        self.recent_users.append(user)
        self._due = started + max((time.monotonic() - started) / TIME_SHARE, 1 / MOST_PER_SECOND)


def _basket_of(batch: Batch, row: int) -> tuple[int, int]:
    return int(batch.rows["user_hash"][row]), int(batch.rows["time"][row])
