"""Reads delimited text, JSON and Parquet as columns of cells, in the file's own order."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import logging
import operator
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.schema import MAX_MESSAGE_BYTES
from recsys_stream.sources import paths
from recsys_stream.sources.columns import Columns, match_columns
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)

CHUNK_ROWS = 16_384
HEADER_LINES = 100  # how far down a header is looked for
SEPARATORS = ",;\t|"
_JOINED = "%s: quotes join lines %d to %d into one row, though they look like several; if they are, remove the quotes"

Record = tuple[int, Any]  # a line's or row's number, and its cells or the ValueError that says why it has none


class Cells(NamedTuple):
    columns: Columns
    values: dict[str, Any]  # by column: an Arrow array, or a list
    numbers: Any
    faults: list[str | None] | None = None
    separator: str | None = None  # of a delimited file, in which every cell is text


def read_cells(path: Path, reading: Reading) -> Iterator[Cells]:
    suffix = paths.suffix_of(path)
    if suffix not in paths.SUFFIXES:
        raise InputError(f"{path} is of no known format; name it {', '.join(paths.SUFFIXES)}, with .gz if gzipped")
    if reading.mapping and suffix in paths.DELIMITED:
        raise SettingsError(f"--format and [mapping] are for JSON, which {path} is not; use --columns")
    with _explaining_faults(path, reading):
        if suffix in paths.DELIMITED:
            with _open_text(path, reading) as file:
                yield from _delimited(file, path, reading)
        elif suffix in paths.PARQUET and not reading.mapping:
            yield from _parquet(path, reading)
        else:
            yield from _objects(_records(path, reading), path, reading)


def first_messages(path: Path, reading: Reading, count: int) -> list[bytes]:
    """The first records of JSON or Parquet, as a topic would hold them."""
    if paths.suffix_of(path) not in paths.JSON_LINES + paths.JSON + paths.PARQUET:
        return []
    with _explaining_faults(path, reading):
        records = itertools.islice(_records(path, reading), count)
        return [msgspec.json.encode(record, enc_hook=str) for _, record in records if type(record) is dict]


def read_single_column(path: Path) -> list[Record] | None:
    """The lines that are not blank, or None if the file is a table of several columns."""
    suffix = paths.suffix_of(path)
    if suffix in paths.SUFFIXES and suffix not in paths.DELIMITED:
        return None
    with _explaining_faults(path, NATIVE), _open_text(path, NATIVE) as file:
        lines = ((number, line.strip("\n")) for number, line in enumerate(file, 1) if line.strip())
        top = list(itertools.islice(lines, HEADER_LINES))
        if any(2 * sum(len(_split(line, each)) > 1 for _, line in top) > len(top) for each in SEPARATORS):
            return None
        return [(number, _unquoted(line)) for number, line in itertools.chain(top, lines)]


def _unquoted(line: str) -> str:
    return cells[0] if line.startswith('"') and len(cells := _split(line, ",")) == 1 else line


@contextlib.contextmanager
def _explaining_faults(path: Path, reading: Reading) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, msgspec.DecodeError, csv.Error, zlib.error, OSError, EOFError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip().splitlines()[0]}") from error
    except UnicodeError as error:
        raise wrong_encoding(str(path), reading) from error


def unit_of(path: Path) -> str:
    return "row" if paths.suffix_of(path) in paths.PARQUET + paths.JSON else "line"


def wrong_encoding(subject: str, reading: Reading) -> SettingsError:
    return SettingsError(f"{subject} is not {reading.encoding or 'UTF-8'}; name its encoding, as in --encoding cp1252")


def _open_text(path: Path, reading: Reading) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(opener(path, "rb"))  # only once, since it may be a pipe
        encoding = reading.encoding or json.detect_encoding(file.peek(4)[:4])  # by the byte-order mark, else UTF-8
        # Undecodable bytes are let through, since they do no harm in a column that is not used.
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        on_failure.pop_all()
    return text


def _in_chunks(records: Iterable[Record]) -> Iterator[tuple[tuple[int, ...], list[Any], list[str | None] | None]]:
    remaining = iter(records)
    while chunk := list(itertools.islice(remaining, CHUNK_ROWS)):
        numbers, rows = zip(*chunk, strict=True)
        has_faults = ValueError in set(map(type, rows))
        yield (
            numbers,
            list(rows),
            [str(row) if type(row) is ValueError else None for row in rows] if has_faults else None,
        )


def _parquet(path: Path, reading: Reading) -> Iterator[Cells]:
    with pq.ParquetFile(path) as file:
        columns, read = match_columns(file.schema_arrow.names, reading), 0
        columns.check(str(path), reading)
        for chunk in file.iter_batches(4 * CHUNK_ROWS, columns=columns.used):
            yield Cells(
                columns, {name: chunk[name] for name in columns.used}, pa.arange(read + 1, read + len(chunk) + 1)
            )
            read += len(chunk)


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    """Of JSON or Parquet."""
    if (suffix := paths.suffix_of(path)) in paths.PARQUET:
        with pq.ParquetFile(path) as table:
            yield from enumerate((row for chunk in table.iter_batches(CHUNK_ROWS) for row in chunk.to_pylist()), 1)
    else:
        with _open_text(path, reading) as file:
            yield from _json_lines(file) if suffix in paths.JSON_LINES else _json(file)


def _json(file: IO[str]) -> Iterator[Record]:
    documents = msgspec.json.Decoder().decode_lines(file.read())
    return enumerate((each for document in documents for each in _members(document)), 1)


def _json_lines(file: IO[str]) -> Iterator[Record]:
    decode = msgspec.json.Decoder().decode
    for number, line in enumerate(file, 1):
        try:
            if not line.isspace():
                for member in _members(decode(line.lstrip("\ufeff"))):  # joined files each bring their mark
                    yield number, member
        except (msgspec.DecodeError, RecursionError) as fault:
            yield number, ValueError(str(fault))
        except UnicodeError:
            yield number, ValueError("it is not UTF-8; see --encoding")


def _members(document: Any) -> list[Any]:
    return document if type(document) is list else [document]


def _objects(records: Iterator[Record], path: Path, reading: Reading) -> Iterator[Cells]:
    if mapping := reading.translation:
        records = (
            (number, event)
            for number, record in records
            for event in ([record] if type(record) is ValueError else mapping.events_in(record))
        )
        reading = NATIVE
    records = (
        (number, record if type(record) in (dict, ValueError) else ValueError("an event must be an object"))
        for number, record in records
    )
    keys = dict.fromkeys(["type", "user", "item"] if mapping else [])
    for numbers, rows, faults in _in_chunks(records):
        rows = [row if type(row) is dict else {} for row in rows]
        keys |= dict.fromkeys(itertools.chain.from_iterable(rows))
        if faults and not keys:
            raise InputError(
                f"{path} {unit_of(path)} {numbers[0]} cannot be read, nor can any after it: {faults[0]}; "
                "JSON Lines has one object on each line, and any other JSON file is named .json"
            )
        columns = match_columns(list(keys), reading)
        columns.check(str(path), reading)
        values = {name: [row.get(name, msgspec.UNSET) for row in rows] for name in columns.used}
        yield Cells(columns, values, numbers, faults)


def _delimited(file: IO[str], path: Path, reading: Reading) -> Iterator[Cells]:
    csv.field_size_limit(MAX_MESSAGE_BYTES)
    top = list(itertools.islice(file, HEADER_LINES))
    if not "".join(top).strip():
        return
    above, separator, columns = _find_header(top, reading)
    columns.check(str(path), reading)
    lines = itertools.chain(top[above + 1 :], file)
    header = _split(top[above], separator)
    for numbers, rows, faults in _in_chunks(_rows(lines, separator, header, above + 1, path)):
        if faults:
            rows = [[""] * len(header) if fault else row for row, fault in zip(rows, faults, strict=True)]
        values = {name: list(map(operator.itemgetter(columns.header.index(name)), rows)) for name in columns.used}
        yield Cells(columns, values, numbers, faults, separator)


def _find_header(top: list[str], reading: Reading) -> tuple[int, str, Columns]:
    """The header is the first line that names the most fields, whatever stands above it."""
    candidates = (
        (above, separator, match_columns([cell.strip() for cell in _split(line, separator)], reading, nested=False))
        for above, line in enumerate(top)
        for separator in SEPARATORS
    )

    def merit(candidate: tuple[int, str, Columns]) -> tuple[int, int, int]:
        columns = candidate[2]
        return -len(columns.missing()), sum(map(bool, columns.header)) > 1, len(columns.fields)

    return max(candidates, key=merit)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _rows(lines: Iterator[str], separator: str, header: list[str], above: int, path: Path) -> Iterator[Record]:
    """`above` counts the lines before these."""
    spanned: list[str] = []  # the lines of the latest row

    def remembered() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True)
    width, named = len(header), max(place for place, name in enumerate(header, 1) if name)
    warned = False
    while True:
        first = above + reader.line_num + 1
        spanned.clear()
        try:
            rows = [next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if len(spanned) > 1:
                raise InputError(f"{path} line {first} opens a quote that is not closed; close it") from error
            rows = [_split(spanned[0], separator)]  # a stray quote, as in: "Big" mug
        if len(spanned) > 1:
            apart = [_line_alone(line, separator, named) for line in spanned]
            # Two stray quotes may have joined whole rows. Text has commas of its own, but hardly tabs.
            if sum(len(row) >= named for row in apart) > 1:
                if separator == "\t":
                    rows = apart
                elif not warned and all(named <= len(row) <= width for row in (apart[0], apart[-1])):
                    warned = True
                    log.warning(_JOINED, path.name, first, first + len(spanned) - 1)
        for number, row in enumerate(rows, first):
            if row == header or not "".join(row).strip():  # joined files repeat their header
                continue
            if len(row) == width:
                yield number, tuple(row)  # the garbage collector stops tracking a tuple of text, but never a list
            elif len(row) >= named and not "".join(row[named:]).strip():
                yield number, row + [""] * width
            else:
                yield number, ValueError(f"it has {len(row)} cells where the header has {named}")


def _line_alone(line: str, separator: str, width: int) -> list[str]:
    """Its quotes are plain text if they would swallow cells."""
    row = _split(line, separator)
    return row if len(row) >= width else line.rstrip("\n").split(separator)
