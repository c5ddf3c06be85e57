"""A run of a file's rows, as columns of cells."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from recsys_stream.sources.files.columns import Columns

CHUNK_ROWS, CHUNK_BYTES = 16_384, 8 << 20
BREAK = object()  # among records, it ends a chunk of large ones

Record = tuple[int, Any]  # a line's or row's number, and its cells or the ValueError that says why it has none


class Cells(NamedTuple):
    columns: Columns
    values: dict[str, Any]  # by column: an Arrow array, or a list
    numbers: Any
    faults: list[str | None] | None = None
    separator: str | None = None  # of a delimited file, in which every cell is text


def in_chunks(records: Iterable[Record]) -> Iterator[tuple[list[int], list[Any], list[str | None] | None]]:
    remaining = iter(records)
    while True:
        numbers: list[int] = []
        rows: list[Any] = []
        for number, row in itertools.islice(remaining, CHUNK_ROWS):  # kept as pairs, they would keep the collector busy
            if row is BREAK:
                if rows:
                    break
                continue
            numbers.append(number)
            rows.append(row)
        if not rows:
            return
        has_faults = ValueError in set(map(type, rows))
        yield numbers, rows, [str(row) if type(row) is ValueError else None for row in rows] if has_faults else None
