"""The model as Python sees it."""

import secrets
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.batch import Batch
from recsys_stream.events.schema import CLICK, DISLIKE, LOW_RATING
from recsys_stream.events.times import NO_TIME, parse_seconds
from recsys_stream.model.entities.activity import FADING, NEWCOMERS
from recsys_stream.model.fair_lock import FairLock
from recsys_stream.model.learning import ingest
from recsys_stream.model.learning.profile import FIRST_BLEND
from recsys_stream.model.ranker.records import LOGGED
from recsys_stream.model.ranker.signals import PRIOR
from recsys_stream.model.serving import search, sketch
from recsys_stream.model.serving.search import Floats
from recsys_stream.model.settings import Settings
from recsys_stream.model.storage.capacity import row_caps
from recsys_stream.model.storage.layout import (
    ALIAS,
    BLOCK_ITEMS,
    HEAD_ITEMS,
    LOGISTIC,
    RATED,
    SOFTMAX,
    SQUARED,
    UNAVAILABLE,
    model_layout,
)
from recsys_stream.model.storage.names import Names, PublishedNames
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.state import State

OBJECTIVES = {"softmax": SOFTMAX, "logistic": LOGISTIC, "squared": SQUARED, "ratings": RATED}
_BLOCKS_PER_TURN = 256


class Engine:
    """One thread learns. Others read inside `with engine.lock:`, as must all who call a method but `learn`."""

    def __init__(self, settings: Settings, stored_caps: dict[str, int] | None = None) -> None:
        """`settings.max_memory` is a number of bytes by now."""
        self.settings, self.codes = settings, settings.type_codes()
        self.id = secrets.token_hex(8)
        is_softmax = settings.objective == "softmax"
        self.dim = settings.factors + (1 if is_softmax else 3)
        layout = model_layout(settings.factors, is_softmax)
        self.state = State(layout, row_caps(layout, int(settings.max_memory or 0), stored_caps))
        self.users, self.items = PublishedNames(self.state, "user"), PublishedNames(self.state, "item")
        self.user_tokens, self.item_tokens = (
            Names(self.state, "user_facts.tokens"),
            Names(self.state, "item_facts.tokens"),
        )
        self.lock = FairLock()
        self.notes: dict[str, Any] = {}  # saved with checkpoints, and never read by learning; replaced whole
        self.model = self.state.model
        self._latest = self.state.room_for("clock")["latest"]
        self._latest[0], self.model["head"]["most"] = NO_TIME, HEAD_ITEMS
        if is_softmax:
            self.model["blend"]["weight"] = FIRST_BLEND
        self._pass_on_settings()

    def _pass_on_settings(self) -> None:
        settings, compiled = self.settings, self.model["settings"]
        for name, weight in settings.weights.items():
            compiled["weights"][self.codes[name]] = weight
        compiled["weights"][[DISLIKE, LOW_RATING]] = -settings.weights["dislike"]
        compiled["fading"], compiled["skips_repeats"][NEWCOMERS], compiled["is_logged"][LOGGED] = FADING, 1, 1
        compiled["prior"][list(PRIOR)] = list(PRIOR.values())
        compiled["objective"] = OBJECTIVES[settings.objective]
        for name in ("user_idle", "item_idle", "visitor_idle"):
            compiled[name] = parse_seconds(getattr(settings, name), name)
        for name in ("factors", "replay", "seed", "negatives", "nonnegative"):
            compiled[name] = getattr(settings, name)
        for name, value in settings.tuning().items():
            compiled[name] = value

    def learn(self, batch: Batch, rehearsal: bool = False) -> None:
        """A rehearsal trains on events that were learned before, and counts nothing."""
        rows, done = batch.rows, 0
        while done < len(rows):
            is_catalogue = rows["kind"][done] < CLICK and not rows["problem"][done]
            kernel = (
                ingest.rehearse if rehearsal else ingest.learn_catalogue if is_catalogue else ingest.learn_interactions
            )
            with self.lock:
                done = kernel(self.model, rows, batch.facts, batch.text, done, self.lock.pause)

    def prepare_for_search(self) -> None:
        """Do now, a little at a time, what the next search would do at once. It holds the model still itself."""
        blocks = -(-self.items.extent() // BLOCK_ITEMS)
        for first in range(0, blocks, _BLOCKS_PER_TURN):
            with self.lock:
                sketch.catch_up(self.model, first, min(first + _BLOCKS_PER_TURN, blocks))

    @property
    def learned_until(self) -> int:
        return int(self._latest.item())

    def summary(self) -> dict[str, int]:
        """May be called at any time."""
        counts = self.model["counts"]
        totals = {f"events_{name}": int(counts[name]) for name in ("learned", "rejected", "ignored")}
        return totals | {"users": len(self.users), "items": len(self.items)}

    def description(self) -> dict[str, Any]:
        """What it takes to make an engine that a checkpoint of this one fits."""
        return {"model": msgspec.to_builtins(self.settings), "caps": self.state.caps, "notes": self.notes}

    def user_vectors(self, rows: RowNumbers) -> Floats:
        """Row 0 gives the guest's vector."""
        vectors = np.empty((len(rows), self.dim), np.float32)
        search.user_vectors(self.model, rows, vectors)
        return vectors

    def item_vectors(self, rows: RowNumbers) -> Floats:
        items, vectors = self.state.rows(self.items.table), np.empty((len(rows), self.dim), np.float32)
        factors = self.settings.factors
        vectors[:, :factors] = items["vector"][rows, :factors]
        popularity, bias = items["popularity"][rows].astype(np.float32), items["bias"][rows]
        vectors[:, factors:].T[:] = (
            [popularity + bias] if self.dim == factors + 1 else [popularity, bias, np.ones_like(bias)]
        )
        return vectors

    def unavailable(self, rows: RowNumbers) -> NDArray[np.bool_]:
        return np.asarray(self.state.rows(self.items.table)["flags"][rows] & UNAVAILABLE != 0)

    def accounts(self, users: RowNumbers) -> RowNumbers:
        """Those of the rows that are live and no alias."""
        users = self.users.live(users)
        return np.compress(self.state.rows(self.users.table)["flags"][users] & ALIAS == 0, users)
