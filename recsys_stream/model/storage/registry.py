"""Users, items or facts: rows that are found by id, added on first sight, and reused once retired."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.jit import brief_kernel, kernel, routine, step
from recsys_stream.model.storage import index
from recsys_stream.model.storage.table import Field, Record, allocate, at, edit, record, release, release_chain, table

Registry = Any
RowNumbers = NDArray[np.intp]

INLINE_BYTES, SPILL_BYTES = 14, 28
MOST_SPILLS = -(-(MAX_ID_BYTES - INLINE_BYTES) // SPILL_BYTES)
NAME = record(("spill", "i4"), ("size", "i2"), ("text", "u1", INLINE_BYTES))  # size 0 is a free row
SPILL = record(("next", "i4"), ("text", "u1", SPILL_BYTES))
SPELLING = record(("size", "i2"), ("text", "u1", MAX_ID_BYTES))

# What every row of a registry has.
IDENTITY: tuple[Field, ...] = (
    ("name", NAME),
    ("seen", "i4"),  # the clock at its latest event
    ("touched", "i8"),  # the number of that event
    ("next", "i4"),
    ("generation", "u2"),  # counts the row's reuses, so that a stored reference can be told to be stale
    ("flags", "u2"),
)


def registry(row: np.dtype[Any]) -> np.dtype[Any]:
    return record(
        ("rows", table(row)),
        ("spills", table(SPILL)),
        ("index", index.INDEX),
        ("name", SPELLING),  # scratch
    )


@routine
def spell(spills: Record, name: Record, out: Record) -> None:
    out.size, spill = name.size, name.spill
    for place in range(min(name.size, INLINE_BYTES)):
        out.text[place] = name.text[place]
    for start in range(INLINE_BYTES, name.size, SPILL_BYTES):
        for place in range(min(name.size - start, SPILL_BYTES)):
            out.text[start + place] = at(spills, spill).text[place]
        spill = at(spills, spill).next


@routine
def _write_name(spills: Record, name: Record, text: Bytes, start: int, size: int) -> None:
    name.size = size
    for place in range(min(size, INLINE_BYTES)):
        name.text[place] = text[start + place]
    for number in range((size - INLINE_BYTES - 1) // SPILL_BYTES, -1, -1):
        first, following = INLINE_BYTES + number * SPILL_BYTES, name.spill
        name.spill = allocate(spills)
        spill = edit(spills, name.spill)
        spill.next = following
        for place in range(min(size - first, SPILL_BYTES)):
            spill.text[place] = text[start + first + place]


@step
def _same_bytes(stored: Bytes, text: Bytes, start: int, size: int) -> bool:
    difference = 0
    for place in range(size):
        difference |= stored[place] ^ text[start + place]
    return not difference


@step
def _is_named(registry: Registry, name: Record, text: Bytes, start: int, size: int) -> bool:
    if name.size != size:
        return False
    if size <= INLINE_BYTES:
        return _same_bytes(name.text, text, start, size)
    spell(registry.spills, name, registry.name)
    return _same_bytes(registry.name.text, text, start, size)


@routine
def find(registry: Registry, hashed: int, text: Bytes, start: int, size: int) -> int:
    row = index.next_match(registry.index, hashed, 0)
    while row and not _is_named(registry, at(registry.rows, row).name, text, start, size):
        row = index.next_match(registry.index, hashed, row)
    return row


@step
def add(registry: Registry, hashed: int, text: Bytes, start: int, size: int) -> int:
    row = allocate(registry.rows)
    _write_name(registry.spills, edit(registry.rows, row).name, text, start, size)
    index.insert(registry.index, hashed, row)
    return row


@step
def hash_of(registry: Registry, row: int) -> int:
    spell(registry.spills, at(registry.rows, row).name, registry.name)
    return hash_text(registry.name.text, 0, registry.name.size)


@step
def remove(registry: Registry, row: int) -> None:
    entry = edit(registry.rows, row)
    index.remove(registry.index, row)
    release_chain(registry.spills, entry.name.spill)
    generation = entry.generation
    release(registry.rows, row)
    entry.generation = generation + 1


@step
def reference(registry: Registry, row: int) -> int:
    """What to store in place of a row's number, which may come to mean another id."""
    return int(at(registry.rows, row).generation << 32 | row)


@step
def resolve(registry: Registry, stored: int) -> int:
    """The row that a `reference` means, or 0 if its id has gone."""
    row = stored & 0xFFFFFFFF
    return row if at(registry.rows, row).generation == stored >> 32 else 0


@brief_kernel
def find_one(registry: Registry, text: Any) -> int:
    return find(registry, hash_text(text, 0, len(text)), text, 0, len(text))


@brief_kernel
def find_all(registry: Registry, text: Bytes, bounds: NDArray[np.int64], rows: RowNumbers) -> None:
    for number in range(len(rows)):
        start, size = bounds[number], bounds[number + 1] - bounds[number]
        rows[number] = find(registry, hash_text(text, start, size), text, start, size)


@kernel
def spell_all(registry: Registry, rows: RowNumbers, text: Bytes, bounds: NDArray[np.int64]) -> None:
    bounds[0] = 0
    for number in range(len(rows)):
        spell(registry.spills, at(registry.rows, rows[number]).name, registry.name)
        for place in range(registry.name.size):
            text[bounds[number] + place] = registry.name.text[place]
        bounds[number + 1] = bounds[number] + registry.name.size


@brief_kernel
def spell_apart(registry: Registry, rows: RowNumbers, text: Bytes) -> int:
    """With 0xFF, which no UTF-8 text holds, between the ids. Returns the length."""
    end = -1
    for row in rows:
        spell(registry.spills, at(registry.rows, row).name, registry.name)
        for place in range(registry.name.size):
            text[end + 1 + place] = registry.name.text[place]
        end += registry.name.size + 1
        text[end] = 0xFF
    return end


@kernel
def reindex(registry: Registry, rows: RowNumbers) -> None:
    """Bring the index up to date with rows that a checkpoint has replaced."""
    for row in rows:
        index.remove(registry.index, row)
        if at(registry.rows, row).name.size:
            index.insert(registry.index, hash_of(registry, row), row)
