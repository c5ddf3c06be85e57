"""The model as Python sees it."""

import secrets
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.omissions import FIRST_OMISSION, OMISSIONS
from recsys_stream.events.row_keys import Keys, LearnedRows
from recsys_stream.events.schema import CLICK, DISLIKE, LOW_RATING
from recsys_stream.events.times import NO_TIME, parse_seconds
from recsys_stream.model.entities.activity import FADING, NEWCOMERS
from recsys_stream.model.fair_lock import FairLock
from recsys_stream.model.learning import ingest
from recsys_stream.model.learning.profile import FIRST_BLEND
from recsys_stream.model.learning.workspace import Workspace, workspace_caps
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker.signals import CART_PRIOR, CART_TAUGHT, PRIOR
from recsys_stream.model.records import Variant
from recsys_stream.model.serving import sketch
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.settings import Settings
from recsys_stream.model.storage import budget, compaction, file_rows, outbox
from recsys_stream.model.storage.capacity import BOUNDED, ERASURES, row_caps
from recsys_stream.model.storage.layout import HEAD_ITEMS, LOGISTIC, RATED, SOFTMAX, SQUARED
from recsys_stream.model.storage.memory import Memory
from recsys_stream.model.storage.names import NO_ROWS, PublishedNames
from recsys_stream.model.storage.ranker_records import LOGGED
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.rows import ALIAS, UNAVAILABLE
from recsys_stream.model.storage.state import State

OBJECTIVES = {"softmax": SOFTMAX, "logistic": LOGISTIC, "squared": SQUARED, "ratings": RATED}
EVICTED = ("visitors", "passing_items", "history_events", "descriptions", "customers", "items")
_BLOCKS_PER_TURN = 256


class Engine:
    """One thread learns. Others read inside `with engine.lock:`, as must all who call a method but `learn`."""

    def __init__(self, settings: Settings, caps: Mapping[str, int] = {}, rows: Mapping[str, int] = {}) -> None:
        """`settings.max_memory` is a number of bytes by now. A stored model brings its tables' `caps` and `rows`."""
        self.id = secrets.token_hex(8)
        variant = Variant(settings.factors, settings.objective == "softmax")
        memory = int(settings.max_memory or 0)
        self.state = State(variant, memory, row_caps(variant, memory, caps, rows))
        self.model, self.dim = self.state.model, self.state.dim
        self.users, self.items = PublishedNames(self.state, "user"), PublishedNames(self.state, "item")
        self.reader = ModelReader(self.state)
        self._workspace = Memory(Workspace, variant, workspace_caps(self.state.caps["items.rows"]))
        self.lock = FairLock()
        self.notes: dict[str, Any] = {}  # saved with checkpoints, and never read by learning; replaced whole
        self.sketch_is_current = False
        self.model.clock.latest, self.model.head.most = NO_TIME, HEAD_ITEMS
        self.model.clock.settled = self.model.unlisted.last = NO_TIME
        self.model.unlisted.first = 2**62
        if variant.softmax:
            self.model.blend.weight[:] = FIRST_BLEND
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """With the same `max_memory` and fixed settings."""
        self.settings, self.codes, compiled = settings, settings.type_codes(), self.model.settings
        compiled.weights[:] = 0
        for name, weight in settings.weights.items():
            compiled.weights[self.codes[name]] = weight
        compiled.weights[[DISLIKE, LOW_RATING]] = -settings.weights["dislike"]
        compiled.fading[:], compiled.skips_repeats[NEWCOMERS], compiled.is_logged[LOGGED] = FADING, 1, 1
        compiled.prior[list(PRIOR)] = list(PRIOR.values())
        compiled.cart_prior[list(CART_PRIOR)] = list(CART_PRIOR.values())
        compiled.cart_taught[CART_TAUGHT] = 1
        compiled.objective = OBJECTIVES[settings.objective]
        for name in ("user_idle", "item_idle", "visitor_idle"):
            setattr(compiled, name, parse_seconds(getattr(settings, name), name))
        for name in ("factors", "replay", "max_memory", "seed", "negatives", "nonnegative"):
            setattr(compiled, name, getattr(settings, name))
        for name, value in settings.tuning().items():
            setattr(compiled, name, value)

    def learn(self, batch: Batch, rehearsal: bool = False) -> None:
        """A rehearsal trains on events that were learned before, and counts nothing."""
        rows, done, can_erase = batch.rows, 0, False
        while done < len(rows):
            is_catalogue = rows["kind"].item(done) < CLICK and not rows["problem"].item(done)
            kernel = (
                ingest.rehearse if rehearsal else ingest.learn_catalogue if is_catalogue else ingest.learn_interactions
            )
            if is_catalogue and not can_erase:
                self._check_room_to_erase(len(rows))
                can_erase = True
            with self.lock:
                self.sketch_is_current = False
                done = kernel(self.model, self._workspace.root, rows, batch.facts, batch.text, done, self.lock.pause)
            if self._workspace.root.must_compact:
                self._compact()

    def _check_room_to_erase(self, events: int) -> None:
        """One deletion can bury many aliases, but there are only so many."""
        model = self.model
        reach = 2 * events + model.users.rows.extent.used + model.former_aliases.rows.extent.used
        if model.deleted_users.rows.extent.used + reach > model.deleted_users.rows.capacity:
            raise SettingsError("the model can remember no more erased users; raise max_memory")

    def list_rows(self, keys: Keys) -> None:
        """Remember rows of files as learned."""
        if len(keys):
            with self.lock:
                file_rows.add(self.model.file_rows, keys)

    def learned_rows(self) -> LearnedRows:
        with self.lock:
            keys, newest = self.state.rows("file_rows.listed")["key"][1:], self.model.file_rows.listed.extent.free
            sums, unlisted = self.state.rows("file_rows.sums.rows")[1:].tolist(), self.model.unlisted
            return LearnedRows(np.roll(keys, -newest), dict(sums), (unlisted.first, unlisted.last))

    def erasures(self, first: int = 1) -> NDArray[Any]:
        """A copy of the table from a row on. It only grows, and a row that a later one replaces is zero."""
        with self.lock:
            return self.state.rows(ERASURES)[first:].copy()

    def omissions(self) -> dict[int, int]:
        """The events that were left out, by reason."""
        return {code: int(self.model.counts.omitted[code - FIRST_OMISSION]) for code in OMISSIONS}

    def _compact(self) -> None:
        self._workspace.root.must_compact = False
        for name in compaction.wasteful_pools(self.state):
            with self.lock:
                self.sketch_is_current = False
                compaction.compact(self.state, name)

    def update_sketch(self) -> None:
        """Call before a search of the whole catalogue."""
        if not self.sketch_is_current:
            self._update_sketch(0, self.items.extent())

    def prepare_for_search(self) -> None:
        """As `update_sketch`, a little at a time. It takes the lock itself."""
        done, block = False, 0
        while not done:
            with self.lock:
                block = self._update_sketch(block, _BLOCKS_PER_TURN)
            done = not block

    def _update_sketch(self, start: int, blocks: int) -> int:
        following = sketch.catch_up(self.model, self._workspace.root.sampler.coded, start, blocks)
        self.sketch_is_current |= not start and not following
        return following

    def compile(self, nothing: Batch) -> None:
        """The kernels that learn, with an empty batch."""
        for kernel in (ingest.learn_interactions, ingest.learn_catalogue):
            kernel(self.model, self._workspace.root, nothing.rows, nothing.facts, nothing.text, 0, self.lock.pause)
        compaction.free_rows(self.state, "contexts.parts")
        outbox.enqueue_all(self.model.user_outbox, NO_ROWS)
        self.summary()

    @property
    def learned_until(self) -> int:
        """The newest interaction that did not claim to be from the future."""
        return self.model.clock.settled

    def summary(self) -> dict[str, int]:
        """May be called at any time."""
        counts = self.model.counts
        totals = {f"events_{name}": getattr(counts, name) for name in ("learned", "rejected", "ignored")}
        totals |= {"users": len(self.users), "items": len(self.items)}
        totals |= {"erased_ids": self.model.deleted_users.index.buckets.extent.live}
        totals |= {"memory_used": budget.memory_used(self.model), "max_memory": self.state.max_memory}
        return totals | {f"evicted_{kind}": getattr(self.model.evicted, kind) for kind in EVICTED}

    def description(self) -> dict[str, Any]:
        """What it takes to make an engine that a checkpoint of this one fits."""
        caps = {name: rows for name, rows in self.state.caps.items() if name in BOUNDED}
        return {"model": msgspec.to_builtins(self.settings), "caps": caps, "notes": self.notes}

    def user_vectors(self, rows: RowNumbers) -> Floats:
        return self.reader.user_vectors(rows)

    def item_vectors(self, rows: RowNumbers) -> Floats:
        items, vectors = self.items.rows, np.empty((len(rows), self.dim), np.float32)
        factors = self.settings.factors
        vectors[:, :factors] = items["vector"][rows, :factors]
        popularity, bias = items["popularity"][rows].astype(np.float32), items["bias"][rows]
        vectors[:, factors:].T[:] = (
            [popularity + bias] if self.dim == factors + 1 else [popularity, bias, np.ones_like(bias)]
        )
        return vectors

    def unavailable(self, rows: RowNumbers) -> NDArray[np.bool_]:
        return np.asarray(self.items.rows["flags"][rows] & UNAVAILABLE != 0)

    def accounts(self, users: RowNumbers) -> RowNumbers:
        """Those of the rows that are live and no alias."""
        users = self.users.live(users)
        return np.compress(self.users.rows["flags"][users] & ALIAS == 0, users)
