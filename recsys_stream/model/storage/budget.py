"""How much of `max_memory` the tables take. They share it, and none has a part of its own."""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import cgutils

from recsys_stream.jit import brief_kernel, intrinsic, routine, step
from recsys_stream.model.records import Record
from recsys_stream.model.storage.layout import Model


def _saved_tables(kind: Any, start: int = 0) -> Iterator[tuple[int, Any]]:
    """Each one's offset in a record, and its type."""
    if "cost" in kind.fields:
        yield start, kind
    elif "address" not in kind.fields:
        for name, member in kind.members:
            if isinstance(member, types.Record):
                yield from _saved_tables(member, start + kind.offset(name))


@intrinsic
def _bytes_in(_: Any, record: Any) -> Any:
    """Over the saved tables in a record: the cost of their rows, and of those among them that are freed."""
    result = types.UniTuple(types.int64, 2)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def read(offset: int) -> Any:
            return builder.load(cgutils.get_record_member(builder, values[0], offset, cgutils.intp_t))

        taken = freed = cgutils.intp_t(0)
        for start, table in _saved_tables(record):
            used, live = (
                read(start + table.offset("extent") + table.typeof("extent").offset(name)) for name in ("used", "live")
            )
            rows, cost = builder.sub(used, cgutils.intp_t(1)), read(start + table.offset("cost"))
            taken = builder.add(taken, builder.mul(rows, cost))
            if "reuses_rows" in table.fields:
                freed = builder.add(freed, builder.mul(builder.sub(rows, live), cost))
        return context.make_tuple(builder, result, [taken, freed])

    return result(record), build


@routine
def held(part: Record) -> int:
    """The bytes that are in use in the model, in one of its tables, or in any part between."""
    taken, freed = _bytes_in(part)
    return int(taken - freed)


@brief_kernel
def memory_used(model: Model) -> int:
    return held(model)


# The last 32nd is for freed rows, so that compaction is rare. The one before it is for descriptions, which
# remove nobody: a full model can still take new products.
@brief_kernel
def room_for_events(max_memory: int) -> int:
    return max_memory - max_memory // 16


@step
def room_for_descriptions(max_memory: int) -> int:
    return max_memory - max_memory // 32


@routine
def needs_compaction(model: Model) -> bool:
    taken, freed = _bytes_in(model)
    return bool(taken > model.settings.max_memory and freed > model.settings.max_memory // 64)
