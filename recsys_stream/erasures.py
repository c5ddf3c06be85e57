"""Keeps a prefix's erasures beside its checkpoints, and hands them to other models. They hold hashes, and no id."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.batch import ROW, Batch
from recsys_stream.events.facts import NO_FACTS
from recsys_stream.events.schema import DELETE_USER
from recsys_stream.model.engine import Engine
from recsys_stream.store.base import Store
from recsys_stream.store.format import ERASURE_BYTES

Erasures = NDArray[Any]
ERASURE = np.dtype([("key", "<i8"), ("value", "<i8"), ("named_from", "<i8")])


def read_journal(store: Store, first: int = 0) -> Erasures:
    journal = store.read_erasures(first * ERASURE_BYTES)
    return np.frombuffer(journal, ERASURE, len(journal) // ERASURE_BYTES)


def add_to_journal(store: Store, erasures: Erasures) -> int:
    """Those that it lacks. The store's lease is held. Returns how many it has then."""
    while True:
        journal = read_journal(store)
        missing = erasures[~np.isin(_digests(erasures), _digests(journal)) & (erasures["value"] != 0)]
        if store.write_erasures(missing.astype(ERASURE).tobytes(), journal.nbytes):
            return len(journal) + len(missing)


def _digests(erasures: Erasures) -> NDArray[np.int64]:
    return np.asarray(erasures["key"] + erasures["value"] * 0x1E3779B97F4A7C15 + erasures["named_from"])


def as_events(erasures: Erasures) -> Batch:
    """Deletions that name their users by hash."""
    rows = np.zeros(len(erasures), ROW)
    rows["kind"], rows["user_hash"], rows["time"] = DELETE_USER, erasures["key"], erasures["value"] - 1
    rows["item_hash"] = erasures["named_from"]
    return Batch(rows, np.frombuffer(b"", np.uint8), NO_FACTS, {})


class Journal:
    """Keeps a store's journal up with a model's checkpoints. One that ran ahead would change what a restart learns."""

    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._rows, self._length = 1, -1  # of the model's table that are written, and of the journal

    def catch_up(self, rows: int) -> None:
        """With so many rows of the model's table. A store that was emptied gets them all again."""
        fresh = self._engine.erasures(self._rows)[: rows - self._rows]
        fresh = fresh[fresh["value"] != 0].astype(ERASURE)
        if self._length >= 0 and self._store.write_erasures(fresh.tobytes(), self._length * ERASURE_BYTES):
            self._length += len(fresh)
        else:
            self._length = add_to_journal(self._store, self._engine.erasures()[: rows - 1])
        self._rows = rows
