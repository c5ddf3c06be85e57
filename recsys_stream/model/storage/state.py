"""The model's memory, seen by checkpoints as named arrays with a mark on each changed row."""

import ctypes
import mmap
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.model.records import CACHE_LINE, Variant
from recsys_stream.model.storage import recent_keys, registry
from recsys_stream.model.storage.capacity import derived_beside, derived_caps, row_cost
from recsys_stream.model.storage.layout import SAVED_RECORDS, Model
from recsys_stream.model.storage.memory import HUGE_PAGE, Memory, discard, field_at, reserve
from recsys_stream.model.storage.table import UNPUBLISHED, UNSAVED, UNSKETCHED

_POPULATE_WRITE = 23  # Linux's advice to back pages now; any other system refuses it, which does no harm
_MOST_CLAIMED_AHEAD = 4 * HUGE_PAGE
_madvise = ctypes.CDLL(None).madvise  # the method of mmap would hold the GIL


class State:
    def __init__(self, variant: Variant, max_memory: int, caps: dict[str, int]) -> None:
        self.variant, self.max_memory, self.caps = variant, max_memory, caps
        self.dim = variant.factors + (1 if variant.softmax else 3)  # of published vectors
        self.memory = Memory(Model, variant, caps | derived_caps(caps))
        self.model, self._rows, cell = self.memory.root, self.memory.tables, self.memory.cell
        self._marks = {
            name: reserve(rows + CACHE_LINE, np.dtype(np.uint8)) for name, rows in caps.items()
        }  # read a line at a time
        self._claimed: dict[str, int] = {}  # bytes
        self.truncations = 0
        for name, marks in self._marks.items():
            field_at(cell, name)["marks"] = marks.ctypes.data
            field_at(cell, name)["cost"] = row_cost(variant, name, max_memory)
        for name in self._rows:
            if name.endswith(".buckets"):
                field_at(cell, name.removesuffix(".buckets"))["secret"] = secrets.randbits(63) | 1
        extents = [f"{name}.extent" for name in self.caps]
        records = [name for name in SAVED_RECORDS if name in (cell.dtype.names or ())]
        self._records = {name: field_at(cell, name) for name in (*records, *extents)}
        self._used = {name: field_at(cell, f"{name}.extent.used") for name in self._rows}

    def claim_ahead(self) -> None:
        """Have the system back the memory that large tables will grow into. Any thread may, while another learns."""
        for name, rows in self._rows.items():
            used = int(self._used[name][0]) * rows.itemsize
            start = max(self._claimed.get(name, 0), used - used % mmap.PAGESIZE)
            end = min(used + min(used // 2, _MOST_CLAIMED_AHEAD), rows.nbytes)
            if end - start >= HUGE_PAGE // 2:
                _madvise(ctypes.c_void_p(rows.ctypes.data + start), ctypes.c_size_t(end - start), _POPULATE_WRITE)
                self._claimed[name] = end - end % mmap.PAGESIZE

    def rows(self, table: str) -> NDArray[Any]:
        """The rows that were ever handed out, with row 0."""
        return self._rows[table][: self._used[table][0]]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All that is saved. Together with the settings, it decides every later answer."""
        return {name: self.rows(name) for name in self.caps} | self._records

    def take_marked(self, table: str, bit: int) -> NDArray[np.intp]:
        """The rows that were changed since this bit was last taken."""
        marks = self._marks[table][: self._used[table][0]]
        numbers = np.flatnonzero((marks & bit) != 0)
        marks[numbers] &= ~np.uint8(bit)
        return numbers

    def take_unsaved(self) -> dict[str, NDArray[np.intp]]:
        whole = np.zeros(1, np.intp)
        return {name: self.take_marked(name, UNSAVED) for name in self.caps} | dict.fromkeys(self._records, whole)

    def unsaved_bytes(self) -> int:
        tables = ((self.rows(name), marks) for name, marks in self._marks.items())
        return sum(int(np.count_nonzero(marks[: len(rows)] & UNSAVED)) * rows.itemsize for rows, marks in tables)

    def mark_unsaved(self, changed: Mapping[str, NDArray[np.intp]]) -> None:
        """Undo `take_unsaved`, after a checkpoint failed."""
        for name in self.caps:
            self.mark(name, changed[name], UNSAVED)

    def mark(
        self, table: str, numbers: NDArray[np.intp] | slice, bits: int = UNSAVED | UNPUBLISHED | UNSKETCHED
    ) -> None:
        self._marks[table][numbers] |= bits

    def truncate(self, table: str, end: int) -> None:
        """Drop a table's rows from `end` on, with all that was derived from them."""
        used = int(self._used[table][0])
        discard(self._rows[table], end, used)
        self._used[table][0] = end
        self.reindex(table, np.arange(end, used))
        self.mark(table, slice(end, used), UNSAVED)  # should it grow over them again before the next checkpoint
        for derived, rows in derived_beside(table, end).items():
            if not derived.endswith(".buckets"):
                discard(self._rows[derived], 0 if derived in ("sketch", "head.places") else rows, used)
        if table == "items.rows":
            head = self.model.head
            head.census[:], head.level, head.size = 0, 0, 0
            self.mark(table, slice(end), UNSKETCHED)
        self._claimed.clear()
        self.truncations += 1

    def room_for(self, name: str) -> NDArray[Any]:
        """An array at its full capacity."""
        return self._records[name] if name in self._records else self._rows[name]

    def reindex(self, name: str, numbers: NDArray[np.intp]) -> None:
        """Call with the rows that a checkpoint replaced, once all of its arrays are in place."""
        owner, _, part = name.rpartition(".")
        if part == "rows":
            indexed = self.memory.part(owner)
            (registry if f"{owner}.spills" in self.caps else recent_keys).reindex(indexed, numbers)
        if name == "items.rows":
            self.mark(name, numbers, UNSKETCHED)
