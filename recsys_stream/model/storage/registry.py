"""Users, items or values: rows that are found by id, added on first sight, and reused once retired."""

from typing import Annotated, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.hashing import NO_TEXT, Bytes, hash_on, hash_text, scramble
from recsys_stream.jit import brief_kernel, kernel, routine, step
from recsys_stream.model.records import I2, I4, U1, U2, Record, U1s
from recsys_stream.model.storage import index
from recsys_stream.model.storage.table import Pool, allocate, at, edit, release, release_chain

RowNumbers = NDArray[np.intp]

INLINE_BYTES, SPILL_BYTES = 14, 28


class Name(Record):
    spill: I4
    size: I2  # 0 in a free row
    text: Annotated[U1s, INLINE_BYTES]


class Spill(Record):
    next: I4
    text: Annotated[U1s, SPILL_BYTES]


class Identity(Record):
    """What every row of a registry has."""

    name: Name
    generation: U2  # counts the row's reuses, so that a stored reference can be told to be stale
    flags: U1


Entry = TypeVar("Entry", bound=Identity)


class Registry(Record, Generic[Entry]):
    rows: Pool[Entry]
    spills: Pool[Spill]
    index: index.Index


@step
def spills_for(size: int) -> int:
    return (size - INLINE_BYTES - 1) // SPILL_BYTES + 1


@routine
def spell(registry: Registry[Any], row: int, out: Bytes, start: int) -> int:
    """Write a row's id to `out` from `start` on. Returns its size."""
    name = at(registry.rows, row).name
    spill = name.spill
    for place in range(min(name.size, INLINE_BYTES)):
        out[start + place] = name.text[place]
    for first in range(INLINE_BYTES, name.size, SPILL_BYTES):
        for place in range(min(name.size - first, SPILL_BYTES)):
            out[start + first + place] = at(registry.spills, spill).text[place]
        spill = at(registry.spills, spill).next
    return int(name.size)


@routine
def _write_name(spills: Pool[Spill], name: Name, text: Bytes, start: int, size: int) -> None:
    name.size = size
    for place in range(min(size, INLINE_BYTES)):
        name.text[place] = text[start + place]
    for number in range(spills_for(size) - 1, -1, -1):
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
def _is_named(spills: Pool[Spill], name: Name, text: Bytes, start: int, size: int) -> bool:
    if name.size != size:
        return False
    is_same, spill = _same_bytes(name.text, text, start, min(size, INLINE_BYTES)), name.spill
    for first in range(INLINE_BYTES, size, SPILL_BYTES):
        is_same &= _same_bytes(at(spills, spill).text, text, start + first, min(size - first, SPILL_BYTES))
        spill = at(spills, spill).next
    return is_same


@routine
def find(registry: Registry[Any], hashed: int, text: Bytes, start: int, size: int) -> int:
    row = index.next_match(registry.index, hashed, 0)
    while row and not _is_named(registry.spills, at(registry.rows, row).name, text, start, size):
        row = index.next_match(registry.index, hashed, row)
    return row


@step
def add(registry: Registry[Any], hashed: int, text: Bytes, start: int, size: int) -> int:
    row = allocate(registry.rows)
    _write_name(registry.spills, edit(registry.rows, row).name, text, start, size)
    index.insert(registry.index, hashed, row)
    return row


@routine
def hash_of(registry: Registry[Any], row: int) -> int:
    name = at(registry.rows, row).name
    hashed, spill = hash_on(NO_TEXT, name.text, 0, min(name.size, INLINE_BYTES)), name.spill
    for first in range(INLINE_BYTES, name.size, SPILL_BYTES):
        hashed = hash_on(hashed, at(registry.spills, spill).text, 0, min(name.size - first, SPILL_BYTES))
        spill = at(registry.spills, spill).next
    return scramble(hashed)


@routine
def find_by_hash(registry: Registry[Any], hashed: int) -> int:
    row = index.next_match(registry.index, hashed, 0)
    while row and hash_of(registry, row) != hashed:
        row = index.next_match(registry.index, hashed, row)
    return row


@step
def remove(registry: Registry[Any], row: int) -> None:
    entry = edit(registry.rows, row)
    index.remove(registry.index, row)
    release_chain(registry.spills, entry.name.spill)
    generation = entry.generation
    release(registry.rows, row)
    entry.generation = generation + 1


@step
def reference(registry: Registry[Any], row: int) -> int:
    """What to store in place of a row's number, which may come to mean another id."""
    return int(at(registry.rows, row).generation << 32 | row)


@step
def resolve(registry: Registry[Any], stored: int) -> int:
    """The row that a `reference` means, or 0 if its id has gone."""
    row = stored & 0xFFFFFFFF
    return row if at(registry.rows, row).generation == stored >> 32 else 0


@brief_kernel
def find_one(registry: Registry[Any], text: Any) -> int:
    return find(registry, hash_text(text, 0, len(text)), text, 0, len(text))


@brief_kernel
def find_all(registry: Registry[Any], text: Bytes, bounds: NDArray[np.int64], rows: RowNumbers) -> None:
    for number in range(len(rows)):
        start, size = bounds[number], bounds[number + 1] - bounds[number]
        rows[number] = find(registry, hash_text(text, start, size), text, start, size)


@kernel
def spell_all(registry: Registry[Any], rows: RowNumbers, text: Bytes, bounds: NDArray[np.int64]) -> None:
    bounds[0] = 0
    for number in range(len(rows)):
        bounds[number + 1] = bounds[number] + spell(registry, rows[number], text, bounds[number])


@brief_kernel
def spell_apart(registry: Registry[Any], rows: RowNumbers, text: Bytes) -> int:
    """With 0xFF, which no UTF-8 text holds, between the ids. Returns the length."""
    end = -1
    for row in rows:
        end += spell(registry, row, text, end + 1) + 1
        text[end] = 0xFF
    return end


@kernel
def reindex(registry: Registry[Any], rows: RowNumbers) -> None:
    """Bring the index up to date with rows that a checkpoint has replaced."""
    for row in rows:
        index.remove(registry.index, row)
        if at(registry.rows, row).name.size:
            index.insert(registry.index, hash_of(registry, row), row)
