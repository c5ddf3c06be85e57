"""Reads CSV, TSV, JSON Lines and Parquet as Arrow tables, in the file's own order."""

import codecs
import functools
import glob
import gzip
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys_stream.errors import InputError
from recsys_stream.events.tables import COLUMNS, check_columns

CHUNK_ROWS = 65_536
LINE = "_line"  # a JSON Lines file's only column, which holds the message
FAULT = "_fault"  # why a CSV row could not be split into its columns
NUMBER = "_number"  # of the line or row in the file

Chunks = Iterator[pa.RecordBatch]


def read_chunks(path: Path, database: duckdb.DuckDBPyConnection) -> Chunks:
    name = path.name.lower().removesuffix(".gz")
    reader = _READERS.get(Path(name).suffix)
    if reader is None:
        raise InputError(f"{path} is of no known format; name it {', '.join(_READERS)}, with .gz added if gzipped")
    try:
        yield from reader(path, database)
    except (duckdb.Error, pa.ArrowException, OSError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip().splitlines()[0]}") from error


def _json_lines(path: Path, _: duckdb.DuckDBPyConnection) -> Chunks:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        read = 0
        while lines := file.readlines(8 << 20):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            numbers = [number for number, line in enumerate(lines, read + 1) if not line.isspace()]
            messages = [line.rstrip() for line in lines if not line.isspace()]
            read += len(lines)
            yield pa.record_batch({LINE: pa.array(messages, pa.large_binary()), NUMBER: pa.array(numbers, pa.int64())})


def _parquet(path: Path, _: duckdb.DuckDBPyConnection) -> Chunks:
    with pq.ParquetFile(path) as file:
        names = _event_columns(file.schema_arrow.names, path)
        yield from _numbered(file.iter_batches(CHUNK_ROWS, columns=list(names)), names)


def _delimited(path: Path, database: duckdb.DuckDBPyConnection) -> Chunks:
    query = "FROM read_csv(?, header = true, all_varchar = true, store_rejects = true, hive_partitioning = false)"
    rows = database.sql(query, params=[glob.escape(str(path.resolve()))]).to_arrow_reader(CHUNK_ROWS)
    names = _event_columns(rows.schema.names, path)
    for chunk in _numbered(rows, names):
        # A spreadsheet saves an empty row as a row of separators.
        chunk = chunk.filter(functools.reduce(pc.or_, [chunk[name].is_valid() for name in names.values()]))
        yield chunk.append_column(FAULT, pa.nulls(len(chunk), pa.string()))
    faults = database.sql("SELECT line, any_value(error_message) FROM reject_errors GROUP BY line ORDER BY line")
    for chunk in faults.to_arrow_reader(CHUNK_ROWS):
        columns = dict.fromkeys(names.values(), pa.nulls(len(chunk), pa.string()))
        yield pa.record_batch(columns | {NUMBER: chunk.column(0).cast(pa.int64()), FAULT: chunk.column(1)})


def _event_columns(header: list[str], path: Path) -> dict[str, str]:
    """The file's names for an event's fields, and the fields that they stand for."""
    check_columns([name.strip().lower() for name in header], str(path))
    return {name: name.strip().lower() for name in header if name.strip().lower() in COLUMNS}


def _numbered(chunks: Chunks, names: dict[str, str]) -> Chunks:
    read = 0
    for chunk in chunks:
        numbers = pa.arange(read + 1, read + len(chunk) + 1)
        read += len(chunk)
        yield chunk.select(list(names)).rename_columns(names).append_column(NUMBER, numbers)


_READERS: dict[str, Callable[[Path, duckdb.DuckDBPyConnection], Chunks]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
