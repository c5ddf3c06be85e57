"""A record and the rows of its tables, in memory that is reserved once and never moves."""

import contextlib
import functools
import mmap
import sys
from collections.abc import Mapping
from typing import Any, Generic, cast

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import SettingsError
from recsys_stream.model.records import R, Record, Variant, dtype_of, fields_of, is_a, view
from recsys_stream.model.storage.table import Table

HUGE_PAGE = 2 << 20
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0)


def reserve(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeroed rows that take memory only once they are written."""
    size = count * dtype.itemsize
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"{size >> 20:,} MiB of address space cannot be reserved; lower max_memory") from error
    if size > 2 * HUGE_PAGE:
        # Rows are read at random, so huge pages save most TLB misses. A small table stays below them.
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE, HUGE_PAGE, size - HUGE_PAGE)
    return np.frombuffer(memory, dtype)


def discard(rows: NDArray[Any], first: int, end: int) -> None:
    """Zero reserved rows from `first` on, and give their memory back. Those from `end` on are zero."""
    start, memory = min(first, len(rows)) * rows.itemsize, cast(memoryview, rows.base).obj
    page = min(-(-start // mmap.PAGESIZE) * mmap.PAGESIZE, rows.nbytes)
    # Only Linux promises zeros in pages that were given back.
    rows.view(np.uint8)[start : page if sys.platform == "linux" else end * rows.itemsize] = 0
    if page < rows.nbytes:
        cast(mmap.mmap, memory).madvise(mmap.MADV_DONTNEED, page)


def field_at(parent: Any, path: str) -> Any:
    return functools.reduce(lambda field, name: field[name], path.split("."), parent)


@functools.cache
def tables_in(kind: Any, variant: Variant, path: str = "") -> dict[str, Any]:
    """Each table of a record by its dotted name, with its type."""
    if is_a(kind, Table):
        return {path.removeprefix("."): kind}
    nested = (field for field in fields_of(kind, variant) if is_a(field.kind, Record))
    return {
        name: table
        for field in nested
        for name, table in tables_in(field.kind, variant, f"{path}.{field.name}").items()
    }


class Memory(Generic[R]):
    """Keep it for as long as `root` is used."""

    def __init__(self, kind: type[R], variant: Variant, caps: Mapping[str, int]) -> None:
        declared: Any = kind
        self.cell = reserve(1, dtype_of(declared, variant))
        self.root = view(kind, self.cell)
        self.tables: dict[str, NDArray[Any]] = {}
        for name in tables_in(declared, variant):
            table = field_at(self.cell, name)
            rows = self.tables[name] = reserve(caps[name], table.dtype["row"])
            table["address"], table["capacity"], table["extent"]["used"] = rows.ctypes.data, len(rows), 1

    def part(self, path: str) -> Any:
        """The view of a nested record."""
        return functools.reduce(getattr, path.split("."), self.root)
