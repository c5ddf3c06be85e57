"""What the publisher has yet to be told. It is not saved: after a restore, everything is published anew."""

from recsys_stream.jit import brief_kernel, step
from recsys_stream.model.storage.registry import SPELLING, Registry, RowNumbers, spell
from recsys_stream.model.storage.table import Record, at, record, table

OUTBOX = record(
    ("queue", table(record(("next", "i4")))),  # one per row: 0 is not queued, and the last points to itself
    ("unsent", table(record(("is_new", "?")))),  # one per row: its id has no key that would need removing
    ("first", "i8"),
    ("last", "i8"),
    ("departed", table(SPELLING)),
    ("overflowed", "?"),
)


@step
def note_arrival(outbox: Record, row: int) -> None:
    at(outbox.unsent, row).is_new = True


@step
def note_departure(outbox: Record, ids: Registry, row: int) -> None:
    if at(outbox.unsent, row).is_new:
        return
    if outbox.departed.extent.used < outbox.departed.capacity:
        spell(ids.spills, at(ids.rows, row).name, at(outbox.departed, outbox.departed.extent.used))
        outbox.departed.extent.used += 1
    else:
        outbox.overflowed = True


@step
def enqueue(outbox: Record, row: int) -> None:
    if not at(outbox.queue, row).next:
        at(outbox.queue, row).next = row
        if outbox.first:
            at(outbox.queue, outbox.last).next = row
        else:
            outbox.first = row
        outbox.last = row


@brief_kernel
def dequeue(outbox: Record, rows: RowNumbers) -> int:
    count = 0
    while outbox.first and count < len(rows):
        row = rows[count] = outbox.first
        link = at(outbox.queue, row)
        outbox.first = 0 if link.next == row else link.next
        link.next = 0
        count += 1
    return count
