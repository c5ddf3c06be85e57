"""A set of a table's rows that is emptied in one step, for a workspace."""

import numpy as np

from recsys_stream.jit import step
from recsys_stream.model.records import I4, Record
from recsys_stream.model.storage.table import Table, at


class Stamp(Record):
    serial: I4


class RowSet(Record):
    stamps: Table[Stamp]  # one per row
    serial: I4


@step
def next_serial(serial: int) -> int:
    return int(np.int32(serial + 1)) or 1  # a stamp starts as 0


@step
def empty(rows: RowSet) -> None:
    rows.serial = next_serial(rows.serial)


@step
def add(rows: RowSet, row: int) -> None:
    at(rows.stamps, row).serial = rows.serial


@step
def discard(rows: RowSet, row: int) -> None:
    at(rows.stamps, row).serial = 0


@step
def holds(rows: RowSet, row: int) -> bool:
    return at(rows.stamps, row).serial == rows.serial
