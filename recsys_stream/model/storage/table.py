"""A table of records in reserved memory, as kernels see it.

A table is a field of a larger record, and holds the address of its rows. Row 0 is never used, so 0 means none.
"""

from typing import Any, Generic

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from recsys_stream.jit import intrinsic, step
from recsys_stream.model.records import CACHE_LINE, I8, Flag, R, Record

# Each reader of the marks clears its own bit.
UNSAVED, UNPUBLISHED, UNSKETCHED = 1, 2, 4
_CHECK_BOUNDS = bool(numba.config.BOUNDSCHECK)


class Extent(Record):
    used: I8  # rows that were ever handed out, with row 0
    live: I8
    free: I8  # the first of a list of freed rows, each linked by its first four bytes


class Table(Record, Generic[R]):
    address: I8
    capacity: I8
    extent: Extent
    row: R  # there to carry the rows' type


class SavedTable(Table[R]):
    """One that checkpoints hold, and that counts against `max_memory`."""

    marks: I8
    cost: I8  # of a row, in bytes


class Pool(SavedTable[R]):
    """One whose rows are allocated and released."""

    reuses_rows: Flag  # there to tell it from the others


def as_bytes(rows: NDArray[Any]) -> NDArray[np.uint8]:
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)


def free_links(rows: NDArray[Any]) -> NDArray[np.int32]:
    return as_bytes(rows)[:, :4].view(np.int32)[:, 0]


def _address(context: Any, builder: Any, kind: Any, value: Any, field: str, offset: Any) -> Any:
    base = builder.load(cgutils.get_record_member(builder, value, kind.offset(field), cgutils.voidptr_t))
    # A table never moves, so no store can change its address.
    base.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.gep(base, [offset])


@intrinsic
def _row(_: Any, table: Any, number: Any) -> Any:
    row = table.typeof("row")

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        offset = builder.mul(values[1], values[1].type(row.size))
        address = _address(context, builder, table, values[0], "address", offset)
        return builder.bitcast(address, context.get_value_type(row))

    return row(table, types.intp), build


@intrinsic
def mark(_: Any, table: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, table, values[0], "marks", values[1])
        builder.store(cgutils.int8_t(UNSAVED | UNPUBLISHED | UNSKETCHED), address)

    return types.void(table, types.intp), build


@intrinsic
def take_marks(_: Any, table: Any, first: Any, bit: Any) -> Any:
    """Clear `bit` in the marks of 64 rows. Returns which had it, as bits."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes = ir.VectorType(cgutils.int8_t, 64)
        address = builder.bitcast(_address(context, builder, table, values[0], "marks", values[1]), lanes.as_pointer())
        marks, bits = builder.load(address, align=1), lanes([bit.literal_value] * 64)
        marked = builder.bitcast(builder.icmp_unsigned("!=", builder.and_(marks, bits), lanes(None)), ir.IntType(64))
        with builder.if_then(builder.icmp_unsigned("!=", marked, marked.type(0))):
            builder.store(builder.and_(marks, builder.not_(bits)), address, align=1)
        return marked

    return (types.int64(table, types.intp, bit), build) if isinstance(bit, types.IntegerLiteral) else None


def _start_loading(builder: Any, address: Any, size: int) -> None:
    int32 = cgutils.int32_t
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for line in range(0, size, CACHE_LINE):
        builder.call(function, [builder.gep(address, [int32(line)]), int32(0), int32(3), int32(1)])


@intrinsic
def prefetch(_: Any, table: Any, number: Any) -> Any:
    """Start loading a row. Any number is safe."""
    size = table.typeof("row").size

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        offset = builder.mul(values[1], values[1].type(size))
        _start_loading(builder, _address(context, builder, table, values[0], "address", offset), size)

    return types.void(table, types.intp), build


@intrinsic
def _prefetch_mark(_: Any, table: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        _start_loading(builder, _address(context, builder, table, values[0], "marks", values[1]), 1)

    return types.void(table, types.intp), build


@intrinsic
def prefetch_element(_: Any, records: Any, number: Any) -> Any:
    """As `prefetch`, in an array."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.gep(context.make_array(records)(context, builder, values[0]).data, [values[1]])
        _start_loading(builder, builder.bitcast(address, cgutils.voidptr_t), records.dtype.size)

    return types.void(records, types.intp), build


@intrinsic
def clear(_: Any, row: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> None:
        cgutils.memset(builder, values[0], cgutils.intp_t(row.size), 0)

    return types.void(row), build


@intrinsic
def _swap_link(_: Any, row: Any, link: Any) -> Any:
    """Write a freed row's link, and return what it was."""

    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = builder.bitcast(values[0], cgutils.int32_t.as_pointer())
        before = builder.load(place)
        builder.store(values[1], place)
        return before

    return types.int32(row, types.int32), build


@intrinsic
def is_raised(_: Any, flag: Any) -> Any:
    """Read a one-byte array that another thread writes."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = builder.load_atomic(context.make_array(flag)(context, builder, values[0]).data, "monotonic", 1)
        return builder.icmp_unsigned("!=", value, value.type(0))

    return types.boolean(flag), build


@step
def at(table: Table[R], number: int) -> R:
    """A row to read."""
    if _CHECK_BOUNDS and not 0 <= number < table.capacity:
        raise IndexError("the row is outside its table")
    row: R = _row(table, number)
    return row


@step
def edit(table: SavedTable[R], number: int) -> R:
    """A row to change: it goes into the next checkpoint."""
    mark(table, number)
    return at(table, number)


@step
def prefetch_to_edit(table: SavedTable[Any], number: int) -> None:
    """With its mark: stores finish in order, so one that misses the cache holds up all after it."""
    prefetch(table, number)
    _prefetch_mark(table, number)


@step
def edit_beside(table: SavedTable[R], number: int) -> R:
    """As `edit`, in a table whose rows go with those of another and are not handed out."""
    table.extent.used = max(table.extent.used, number + 1)
    return edit(table, number)


@step
def next_in_ring(table: SavedTable[Any]) -> int:
    """For a table that overwrites its oldest row. Its extent's `free` is the row that was written last."""
    extent = table.extent
    extent.free = extent.free + 1 if extent.free + 1 < table.capacity else 1
    extent.used = max(extent.used, extent.free + 1)
    return int(extent.free)


@step
def spare(table: Pool[Any]) -> int:
    return int(table.capacity - 1 - table.extent.live)


@step
def allocate(table: Pool[Any]) -> int:
    """A zeroed row, but for its `generation` if it has one."""
    extent = table.extent
    extent.live += 1
    number = extent.free or extent.used
    extent.used = max(extent.used, number + 1)
    extent.free = _swap_link(edit(table, number), 0)
    prefetch(table, extent.free or extent.used + 1)
    return number


@step
def release(table: Pool[Any], number: int) -> None:
    row = edit(table, number)
    clear(row)
    _swap_link(row, table.extent.free)
    table.extent.free = number
    table.extent.live -= 1


@step
def release_chain(table: Pool[Any], number: int) -> None:
    while number:
        following = at(table, number).next
        release(table, number)
        number = following
