"""The model as Python sees it."""

import secrets
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.batch import Batch
from recsys_stream.events.times import NO_TIME, parse_seconds
from recsys_stream.model import events, search
from recsys_stream.model.capacity import row_caps
from recsys_stream.model.layout import UNAVAILABLE, model_layout
from recsys_stream.model.names import Names
from recsys_stream.model.popularity import GROWTH_PER_MS
from recsys_stream.model.registry import RowNumbers
from recsys_stream.model.search import Floats
from recsys_stream.model.settings import Settings
from recsys_stream.model.state import State
from recsys_stream.model.turnstile import Turnstile


class Engine:
    """One thread learns. Others read inside `with engine.still:`, as must all who call a method but `learn`."""

    def __init__(self, settings: Settings, stored_caps: dict[str, int] | None = None) -> None:
        """`settings.max_memory` is a number of bytes by now."""
        self.settings, self.codes = settings, settings.type_codes()
        self.id = secrets.token_hex(8)
        self.dim = settings.factors + 1
        layout = model_layout(settings.factors)
        self.state = State(layout, row_caps(layout, int(settings.max_memory or 0), stored_caps))
        self.users, self.items = Names(self.state, "users"), Names(self.state, "items")
        self.still = Turnstile()
        self.model = self.state.model
        self.model["clock"]["latest"] = NO_TIME
        compiled = self.model["settings"]
        for name, weight in settings.weights.items():
            compiled["weights"][self.codes[name]] = weight
        for name in ("user_idle", "item_idle", "visitor_idle"):
            compiled[name] = parse_seconds(getattr(settings, name), name)
        compiled["replay"], compiled["seed"] = settings.replay, settings.seed

    def learn(self, batch: Batch, rehearsal: bool = False) -> None:
        """A rehearsal trains on events that were learned before, and counts nothing."""
        done = 0
        while True:
            with self.still:
                done = events.learn_rows(self.model, batch.rows, batch.text, done, rehearsal, self.still.pause)
            if done == len(batch.rows):
                return

    @property
    def learned_until(self) -> int:
        return int(self.model["clock"]["latest"])

    def summary(self) -> dict[str, int]:
        """May be called at any time."""
        counts = self.model["counts"]
        totals = {f"events_{name}": int(counts[name]) for name in ("learned", "rejected", "ignored")}
        return totals | {"users": len(self.users), "items": len(self.items)}

    def description(self) -> dict[str, Any]:
        """What it takes to make an engine that a checkpoint of this one fits."""
        return {"model": msgspec.to_builtins(self.settings), "caps": self.state.caps}

    def user_vectors(self, rows: RowNumbers) -> Floats:
        """Row 0 gives the guest's vector."""
        vectors = np.empty((len(rows), self.dim), np.float32)
        search.user_vectors(self.model, rows, vectors)
        return vectors

    def item_vectors(self, rows: RowNumbers) -> Floats:
        items, vectors = self.state.rows(self.items.table), np.empty((len(rows), self.dim), np.float32)
        vectors[:, :-1], vectors[:, -1] = items["vector"][rows], items["popularity"][rows]
        return vectors

    def unavailable(self, rows: RowNumbers) -> NDArray[np.bool_]:
        return np.asarray(self.state.rows(self.items.table)["flags"][rows] & UNAVAILABLE != 0)

    def best_items(self, user: int, recent: RowNumbers, excluded: RowNumbers, n: int) -> tuple[RowNumbers, Floats]:
        size = max(min(n, len(self.items)), 1)
        rows, scores = np.empty(size, np.intp), np.empty(size, np.float32)
        count = min(search.best_items(self.model, user, recent, excluded, rows, scores), n)
        order = np.lexsort((rows[:count], -scores[:count]))
        return rows[order], scores[order]

    def trending(self, n: int) -> dict[bytes, float]:
        """The most popular available items, with their decayed counts of events."""
        rows, _ = self.best_items(0, np.zeros(0, np.intp), np.zeros(0, np.intp), n)
        now = int(self.model["clock"]["elapsed"]) * GROWTH_PER_MS
        counts = np.exp(self.state.rows(self.items.table)["popularity"][rows] - now)
        return dict(zip(self.items.spell(rows), counts.tolist(), strict=True))
