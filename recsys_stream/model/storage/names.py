"""Between ids and rows, for Python callers."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.model.storage import outbox, registry
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.state import State

NO_ROWS = np.zeros(0, np.intp)
_FEW = 200


class Names:
    """Of users, items or facts. Hold the engine's lock while calling, and while using the rows."""

    def __init__(self, state: State, which: str) -> None:
        self.table = f"{which}.rows"
        self._state, self._registry = state, state.memory.part(which)
        self.rows = state.room_for(self.table)  # all, since a caller's row numbers may outlast a compaction
        self._used = state.room_for(f"{self.table}.extent")["used"]
        self._live = state.room_for(f"{self.table}.extent")["live"]
        self._few_ids = np.empty(_FEW * (MAX_ID_BYTES + 1), np.uint8)
        self._few_ids_seen = self._few_ids.data

    def __len__(self) -> int:
        return int(self._live.item())

    def find(self, ids: Sequence[bytes]) -> RowNumbers:
        """0 for an unknown id."""
        if not ids:
            return NO_ROWS
        rows = np.empty(len(ids), np.intp)
        bounds = np.array(list(itertools.accumulate(map(len, ids), initial=0)), np.int64)
        registry.find_all(self._registry, np.frombuffer(b"".join(ids), np.uint8), bounds, rows)
        return rows

    def find_one(self, name: bytes) -> int:
        return registry.find_one(self._registry, name)

    def generations(self, rows: RowNumbers | slice) -> NDArray[np.int64]:
        """A row's generation changes when its id leaves, and so do all when the table is compacted."""
        return np.asarray(self.rows["generation"][rows] + np.int64(self._state.truncations << 16))

    def references(self, rows: RowNumbers) -> NDArray[np.int64]:
        return np.asarray(self.rows["generation"][rows].astype(np.int64) << 32 | rows)

    def resolve(self, references: NDArray[np.int64]) -> RowNumbers:
        """The rows of those whose ids are still there."""
        rows = references & 0xFFFFFFFF
        is_held = rows < self.extent()
        return np.compress(self.references(rows[is_held]) == references[is_held], rows[is_held])

    def spell(self, rows: RowNumbers) -> list[bytes]:
        text, bounds = self._spell(rows)
        if len(rows) < _FEW:
            return [text[start:end] for start, end in itertools.pairwise(bounds.tolist())]
        return list(_column(pa.large_binary(), text, bounds).to_numpy(zero_copy_only=False))

    def texts(self, rows: RowNumbers) -> list[str]:
        """As `spell`, decoded. The quickest way to a short list."""
        if not 0 < len(rows) < _FEW:
            return list(map(bytes.decode, self.spell(rows)))
        end = registry.spell_apart(self._registry, rows, self._few_ids)
        return str(self._few_ids_seen[:end], "utf-8", "surrogateescape").split("\udcff")

    def as_column(self, rows: RowNumbers) -> pa.Array:
        return _column(pa.large_string(), *self._spell(rows))

    def _spell(self, rows: RowNumbers) -> tuple[bytes, NDArray[np.int64]]:
        text, bounds = np.empty(len(rows) * MAX_ID_BYTES, np.uint8), np.empty(len(rows) + 1, np.int64)
        registry.spell_all(self._registry, rows, text, bounds)
        return text[: bounds[-1]].tobytes(), bounds

    def extent(self) -> int:
        """One more than the highest row."""
        return int(self._used.item())

    def live(self, rows: RowNumbers) -> RowNumbers:
        return rows[self.rows["name"]["size"][rows] > 0]


class PublishedNames(Names):
    """The users or the items, with what the publisher has yet to be told of them."""

    def __init__(self, state: State, which: str) -> None:
        super().__init__(state, f"{which}s")
        self._outbox_name = f"{which}_outbox"
        self._outbox = state.memory.part(self._outbox_name)

    def take_touched(self, most: int) -> RowNumbers:
        """Rows that have had an event since they were last taken, longest waiting first."""
        rows = np.empty(most, np.intp)
        return rows[: outbox.dequeue(self._outbox, rows)]

    def note_published(self, rows: RowNumbers) -> None:
        self._state.room_for(f"{self._outbox_name}.unsent")["is_new"][rows] = False

    def take_departed(self) -> list[bytes] | None:
        """Ids removed since the last call, or None if there were more than could be noted."""
        notes = self._state.rows(f"{self._outbox_name}.departed")[1:]
        ids = [text[:size].tobytes() for size, text in zip(notes["size"].tolist(), notes["text"], strict=True)]
        overflowed = self._outbox.overflowed
        notes.view(np.uint8).fill(0)
        self._outbox.overflowed, self._outbox.departed.extent.used = False, 1
        return None if overflowed else ids


def _column(kind: pa.DataType, text: bytes, bounds: NDArray[np.int64]) -> pa.Array:
    return pa.Array.from_buffers(kind, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(text)])
