"""Keeps the vectors in Redis in step with an engine.

One event moves many rows, far more than Redis takes. So only its own user and item go out at once,
and a sweep republishes the rest: idle users too, since the items under them keep moving.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recsys_stream.model.engine import Engine
from recsys_stream.model.serving import lists
from recsys_stream.model.storage.names import PublishedNames
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import UNPUBLISHED
from recsys_stream.store.vectors import KEYS_PER_WRITE, Page, VectorWriter

TRENDING_ITEMS = 200
UNBROKEN_ROWS = 100 * KEYS_PER_WRITE  # when nothing else waits its turn


class VectorSync:
    """Used by one thread. If a call fails, what it took is lost: write everything with a new one."""

    def __init__(self, engine: Engine, writer: VectorWriter) -> None:
        self._engine, self._writer = engine, writer
        self._misses, self._misses_made_good = 1, 0  # at the start, Redis may hold any key
        self.vectors_written = 0
        writer.begin(engine.id, engine.dim)

    @property
    def may_have_strangers(self) -> bool:
        return self._misses > self._misses_made_good

    def everything(self, step: int = KEYS_PER_WRITE) -> Iterator[None]:
        """Make Redis hold exactly the engine's ids and vectors. Yields after each `step` rows."""
        yield from self.remove_strangers()
        yield from self.sweep_items(changed_only=False, step=step)
        yield from self.sweep_users(step)

    def finish(self, positions: Mapping[str, Any]) -> None:
        """Publish everything, for an engine that has stopped learning."""
        self._writer.write_positions(positions)
        self.remove_departed()
        for _ in self.everything(UNBROKEN_ROWS):
            pass
        self.send_fallbacks()
        self._writer.write_progress(self._engine.summary()["events_learned"])

    def remove_departed(self) -> None:
        for names in (self._engine.users, self._engine.items):
            with self._engine.lock:
                departed = names.take_departed()
            self._misses += departed is None
            self._remove_unknown(names, departed or [])

    def send_fresh(self) -> bool:
        """Remove what has left, and write some of what events have touched. Returns whether that was all."""
        self.remove_departed()
        was_all = True
        for names in (self._engine.items, self._engine.users):
            with self._engine.lock:
                touched = names.take_touched(KEYS_PER_WRITE)
            self._write(names, touched)
            was_all &= len(touched) < KEYS_PER_WRITE
        return was_all

    def send_fallbacks(self) -> None:
        with self._engine.lock:
            self._engine.update_sketch()
            guest, trending = (
                self._engine.user_vectors(np.zeros(1, np.intp)),
                lists.trending(self._engine.reader, TRENDING_ITEMS),
            )
        self._writer.write_fallbacks(guest, trending)

    def sweep_items(self, changed_only: bool, step: int = KEYS_PER_WRITE) -> Iterator[None]:
        engine = self._engine
        with engine.lock:
            changed = engine.state.take_marked(engine.items.table, UNPUBLISHED)
        rows = changed if changed_only else np.arange(engine.items.extent())
        for start in range(0, len(rows), step):
            self._write(engine.items, rows[start : start + step])
            yield

    def sweep_users(self, step: int = KEYS_PER_WRITE) -> Iterator[None]:
        end = self._engine.users.extent()
        for start in range(0, end, step):
            self._write(self._engine.users, np.arange(start, min(start + step, end)))
            yield

    def remove_strangers(self) -> Iterator[None]:
        """Remove the keys that the engine does not know."""
        if not self.may_have_strangers:
            return
        engine, writer, misses = self._engine, self._writer, self._misses
        for names, pages in ((engine.items, writer.published_items()), (engine.users, writer.published_users())):
            for ids in pages:
                self._remove_unknown(names, ids)
                yield
        self._misses_made_good = misses

    def _remove_unknown(self, names: PublishedNames, ids: list[bytes]) -> None:
        if not ids:
            return
        with self._engine.lock:
            rows = names.find(ids)
            names.note_published(rows)
        gone = [ids[place] for place in np.flatnonzero(rows == 0).tolist()]
        remove = self._writer.remove_users if names is self._engine.users else self._writer.remove_items
        for start in range(0, len(gone), KEYS_PER_WRITE):
            remove(gone[start : start + KEYS_PER_WRITE])

    def _write(self, names: PublishedNames, rows: RowNumbers) -> None:
        if len(rows):
            write = self._writer.write_users if names is self._engine.users else self._writer.write_items
            starts = range(0, len(rows), KEYS_PER_WRITE)
            pages = (self._page(names, rows[start : start + KEYS_PER_WRITE]) for start in starts)
            write(page for page in pages if page.ids)

    def _page(self, names: PublishedNames, rows: RowNumbers) -> Page:
        engine = self._engine
        with engine.lock:
            rows = names.live(rows)
            names.note_published(rows)
            ids = names.spell(rows)
            self.vectors_written += len(ids)
            if names is engine.users:
                return Page(ids, engine.user_vectors(rows))
            return Page(
                ids, engine.item_vectors(rows), [ids[place] for place in np.flatnonzero(engine.unavailable(rows))]
            )
