"""Reads delimited text, JSON and Parquet as columns of cells, in the file's own order."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.sources.files import paths
from recsys_stream.sources.files.chunks import BREAK, CHUNK_BYTES, CHUNK_ROWS, Cells, Record, in_chunks
from recsys_stream.sources.files.columns import match_columns
from recsys_stream.sources.files.delimited import HEADER_LINES, SEPARATORS, read_delimited, split
from recsys_stream.sources.files.lines import LINE_FAULT, TOO_LONG, read_lines
from recsys_stream.sources.files.parquet import column_names, read_batches
from recsys_stream.sources.reading import NATIVE, Reading

MOST_JSON_MIB = 256


def read_cells(path: Path, reading: Reading) -> Iterator[Cells]:
    suffix = paths.suffix_of(path)
    if suffix not in paths.SUFFIXES:
        raise InputError(f"{path} is of no known format; name it {', '.join(paths.SUFFIXES)}, with .gz if gzipped")
    if reading.mapping and suffix in paths.DELIMITED:
        raise SettingsError(f"--format and [mapping] are for JSON, which {path} is not; use --columns")
    with _explaining_faults(path, reading):
        if suffix in paths.DELIMITED:
            with _open_text(path, reading) as file:
                yield from read_delimited(file, path, reading)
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
        lines = ((number, line.strip("\n")) for number, line in enumerate(read_lines(file), 1) if line.strip())
        top = list(itertools.islice(lines, HEADER_LINES))
        if any(2 * sum(len(split(line, each)) > 1 for _, line in top) > len(top) for each in SEPARATORS):
            return None
        return [(number, _unquoted(line)) for number, line in itertools.chain(top, lines)]


def _unquoted(line: str) -> str:
    return cells[0] if line.startswith('"') and len(cells := split(line, ",")) == 1 else line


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


def _parquet(path: Path, reading: Reading) -> Iterator[Cells]:
    columns, read = match_columns(column_names(path), reading), 0
    columns.check(str(path), reading)
    for chunk in read_batches(path, columns.used, 4 * CHUNK_ROWS):
        yield Cells(columns, {name: chunk[name] for name in columns.used}, pa.arange(read + 1, read + len(chunk) + 1))
        read += len(chunk)


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    """Of JSON or Parquet."""
    if (suffix := paths.suffix_of(path)) in paths.PARQUET:
        read = 0
        for chunk in read_batches(path, None, CHUNK_ROWS):
            yield from enumerate([*chunk.to_pylist(), BREAK], read + 1)
            read += len(chunk)
    else:
        with _open_text(path, reading) as file:
            yield from _json_lines(file) if suffix in paths.JSON_LINES else _json(file, path)


def _json(file: IO[str], path: Path) -> Iterator[Record]:
    blocks = []
    while block := file.read(1 << 20):
        blocks.append(block)
        if len(blocks) > MOST_JSON_MIB:
            raise InputError(f"{path} holds over {MOST_JSON_MIB} MiB of JSON; save it as JSON Lines (.jsonl)")
    documents = msgspec.json.Decoder().decode_lines("".join(blocks))
    return enumerate((each for document in documents for each in _members(document)), 1)


def _json_lines(file: IO[str]) -> Iterator[Record]:
    decode, size = msgspec.json.Decoder().decode, 0
    for number, line in enumerate(read_lines(file), 1):
        if (size := size + len(line)) > CHUNK_BYTES:
            size = 0
            yield number, BREAK
        try:
            if not line.isspace():
                for member in _members(decode(line.lstrip("\ufeff"))):  # joined files each bring their mark
                    yield number, member
        except (msgspec.DecodeError, RecursionError) as fault:
            yield number, ValueError(LINE_FAULT if line is TOO_LONG else str(fault))
        except UnicodeError:
            yield number, ValueError("it is not UTF-8; see --encoding")


def _members(document: Any) -> list[Any]:
    return document if type(document) is list else [document]


def _objects(records: Iterator[Record], path: Path, reading: Reading) -> Iterator[Cells]:
    if mapping := reading.translation:
        records = (
            (number, event)
            for number, record in records
            for event in ([record] if type(record) is ValueError or record is BREAK else mapping.events_in(record))
        )
        reading = NATIVE
    records = (
        (
            number,
            record
            if type(record) in (dict, ValueError) or record is BREAK
            else ValueError("an event must be an object"),
        )
        for number, record in records
    )
    keys = dict.fromkeys(["type", "user", "item"] if mapping else [])
    for numbers, rows, faults in in_chunks(records):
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
