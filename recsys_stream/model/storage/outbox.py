"""What the publisher has yet to be told. It is not saved: after a restore, everything is published anew."""

from typing import Annotated, Any

from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.jit import brief_kernel, step
from recsys_stream.model.records import I2, I4, I8, Flag, Record, U1s
from recsys_stream.model.storage.registry import Registry, RowNumbers, spell
from recsys_stream.model.storage.table import Table, at


class Queued(Record):
    next: I4  # 0 if it is not queued; the last points to itself


class Unsent(Record):
    is_new: Flag  # its id has no key that would need removing


class Departed(Record):
    size: I2
    text: Annotated[U1s, MAX_ID_BYTES]


class Outbox(Record):
    queue: Table[Queued]  # one per row
    unsent: Table[Unsent]  # one per row
    first: I8
    last: I8
    departed: Table[Departed]
    overflowed: Flag


@step
def note_arrival(outbox: Outbox, row: int) -> None:
    at(outbox.unsent, row).is_new = True


@step
def note_departure(outbox: Outbox, ids: Registry[Any], row: int) -> None:
    if at(outbox.unsent, row).is_new:
        return
    if outbox.departed.extent.used < outbox.departed.capacity:
        note = at(outbox.departed, outbox.departed.extent.used)
        note.size = spell(ids, row, note.text, 0)
        outbox.departed.extent.used += 1
    else:
        outbox.overflowed = True


@step
def enqueue(outbox: Outbox, row: int) -> None:
    if not at(outbox.queue, row).next:
        at(outbox.queue, row).next = row
        if outbox.first:
            at(outbox.queue, outbox.last).next = row
        else:
            outbox.first = row
        outbox.last = row


@brief_kernel
def enqueue_all(outbox: Outbox, rows: RowNumbers) -> None:
    for row in rows:
        enqueue(outbox, row)


@brief_kernel
def dequeue(outbox: Outbox, rows: RowNumbers) -> int:
    count = 0
    while outbox.first and count < len(rows):
        row = rows[count] = outbox.first
        link = at(outbox.queue, row)
        outbox.first = 0 if link.next == row else link.next
        link.next = 0
        count += 1
    return count
