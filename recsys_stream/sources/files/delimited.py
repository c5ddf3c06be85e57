"""CSV and its kin. pyarrow reads regular stretches of lines, and Python's csv module those that need judgement."""

import csv
import functools
import io
import itertools
import logging
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys_stream.errors import InputError
from recsys_stream.events.schema import MAX_MESSAGE_BYTES
from recsys_stream.sources.files.chunks import Cells, Record, in_chunks
from recsys_stream.sources.files.columns import Columns, match_columns
from recsys_stream.sources.files.lines import LINE_FAULT, MOST_LINE_CHARACTERS, TOO_LONG, read_lines, read_stretch
from recsys_stream.sources.reading import Reading

log = logging.getLogger(__name__)

HEADER_LINES = 100  # how far down a header is looked for
SEPARATORS = ",;\t|"
STRETCH_CHARACTERS = 1 << 20
# At the start of a cell, and so not at the end of "A, ".
_SPACED_QUOTE = r'\n(?:(?:"(?:[^"\n]|"")*"[^{0}\n]*|[^"{0}\n][^{0}\n]*)?[{0}])* +"'
_JOINED = "%s: quotes join lines %d to %d into one row, though they look like several; if they are, remove the quotes"


@dataclass
class _Lines:
    coming: Iterator[str]
    read: int
    spanned: int = 0  # characters of the latest row
    warned: bool = False


def read_delimited(file: IO[str], path: Path, reading: Reading) -> Iterator[Cells]:
    csv.field_size_limit(MAX_MESSAGE_BYTES)
    top = list(io.StringIO(read_stretch(file, STRETCH_CHARACTERS)))
    if not "".join(top).strip():
        return
    above, separator, columns = _find_header(top[:HEADER_LINES], reading)
    columns.check(str(path), reading)
    header, lines = split(top[above], separator), _Lines(iter(()), above + 1)
    places = {name: columns.header.index(name) for name in columns.used}
    held_back = "".join(top[above + 1 :])
    while stretch := held_back or read_stretch(file, STRETCH_CHARACTERS):
        held_back, stretch = "", stretch if stretch.endswith("\n") else stretch + "\n"
        end = lines.read + stretch.count("\n")
        if TOO_LONG not in stretch and (values := _regular_cells(stretch, end - lines.read, separator, header, places)):
            yield Cells(columns, values, np.arange(lines.read, end) + 1, None, separator)
            lines.read = end
            continue
        lines.coming = itertools.chain(io.StringIO(stretch), read_lines(file))
        for numbers, rows, faults in in_chunks(_rows(lines, end, separator, header, path)):
            if faults:
                rows = [[""] * len(header) if fault else row for row, fault in zip(rows, faults, strict=True)]
            values = {name: list(map(operator.itemgetter(place), rows)) for name, place in places.items()}
            yield Cells(columns, values, numbers, faults, separator)


def _regular_cells(
    stretch: str, lines: int, separator: str, header: list[str], places: dict[str, int]
) -> dict[str, pa.Array] | None:
    """None unless each line is one whole row, which `_rows` would pass on as it is."""
    names, used = list(map(str, range(len(header)))), list(map(str, places.values()))
    try:
        # An open quote would swallow the line added at the end, and pyarrow would drop a byte-order mark at the start.
        edge = f"edge{separator * (len(header) - 1)}\n"
        text = f"{edge}{stretch}{edge}".encode(errors="surrogateescape")
        if ' "' in stretch and pc.match_substring_regex(text, _SPACED_QUOTE.format(separator)).as_py():
            return None  # pyarrow sees no quote behind a space
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=MAX_MESSAGE_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
        )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    if len(table) != lines + 2:
        return None
    values = {name: table[str(place)].combine_chunks()[1:-1] for name, place in places.items()}
    first, place = pc.utf8_trim_whitespace(table[used[0]][1:-1]), int(used[0])
    if pc.any(pc.equal(first, header[place].strip())).as_py():
        return None
    if pc.any(pc.equal(first, "")).as_py():
        blanks = (pc.equal(pc.utf8_trim_whitespace(cells), "") for cells in values.values())
        return None if functools.reduce(pc.and_, blanks).true_count else values
    return values


def _find_header(top: list[str], reading: Reading) -> tuple[int, str, Columns]:
    """The header is the first line that names the most fields, whatever stands above it."""
    candidates = (
        (above, separator, match_columns([cell.strip() for cell in split(line, separator)], reading, nested=False))
        for above, line in enumerate(top)
        for separator in SEPARATORS
    )

    def merit(candidate: tuple[int, str, Columns]) -> tuple[int, int, int]:
        columns = candidate[2]
        return -len(columns.missing()), sum(map(bool, columns.header)) > 1, len(columns.fields)

    return max(candidates, key=merit)


def split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _rows(lines: _Lines, end: int, separator: str, header: list[str], path: Path) -> Iterator[Record]:
    """Until line `end` has been read, with the rest of its row."""
    spanned: list[str] = []  # the lines of the latest row

    def remembered() -> Iterator[str]:
        for line in lines.coming:
            lines.read += 1
            spanned.append(line)
            lines.spanned = len(line) + (lines.spanned if len(spanned) > 1 else 0)
            if lines.spanned > MOST_LINE_CHARACTERS + 1:
                raise csv.Error
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True)
    width, named = len(header), max(place for place, name in enumerate(header, 1) if name)
    while lines.read < end:
        first = lines.read + 1
        spanned.clear()
        try:
            rows = [next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if len(spanned) > 1:
                raise InputError(f"{path} line {first} opens a quote that is not closed; close it") from error
            rows = [split(spanned[0], separator)]  # a stray quote, as in: "Big" mug
        if len(spanned) > 1:
            apart = [_line_alone(line, separator, named) for line in spanned]
            # Two stray quotes may have joined whole rows. Text has commas of its own, but hardly tabs.
            if sum(len(row) >= named for row in apart) > 1:
                if separator == "\t":
                    rows = apart
                elif not lines.warned and all(named <= len(row) <= width for row in (apart[0], apart[-1])):
                    lines.warned = True
                    log.warning(_JOINED, path.name, first, first + len(spanned) - 1)
        for number, row in enumerate(rows, first):
            if row == header or not "".join(row).strip():  # joined files repeat their header
                continue
            if row == [TOO_LONG.strip()]:
                yield number, ValueError(LINE_FAULT)
            elif len(row) == width:
                yield number, tuple(row)  # the garbage collector stops tracking a tuple of text, but never a list
            elif len(row) >= named and not "".join(row[named:]).strip():
                yield number, row + [""] * width
            else:
                yield number, ValueError(f"it has {len(row)} cells where the header has {named}")


def _line_alone(line: str, separator: str, width: int) -> list[str]:
    """Its quotes are plain text if they would swallow cells."""
    row = split(line, separator)
    return row if len(row) >= width else line.rstrip("\n").split(separator)
