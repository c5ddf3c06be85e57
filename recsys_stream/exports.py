"""Writes vectors and tables to files. A file appears whole or not at all."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.model.engine import Engine
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.scored import Scored

SUFFIXES = (".parquet", ".csv", ".jsonl")
_ROWS_PER_TURN = 16_384


def check_target(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SettingsError(f"{path} must end in one of {', '.join(SUFFIXES)}")


def write_table(path: Path, chunks: Iterable[pa.Table]) -> int:
    """There is at least one chunk. Returns the number of rows."""
    check_target(path)
    remaining, suffix, rows = iter(chunks), path.suffix.lower(), 0
    first, partial = next(remaining), path.with_name(f".{path.name}.partial")
    try:
        with contextlib.ExitStack() as opened:
            partial.unlink(missing_ok=True)
            file = opened.enter_context(open(partial, "xb", opener=_for_the_owner))
            if suffix != ".jsonl":
                writer = (pq.ParquetWriter if suffix == ".parquet" else pyarrow.csv.CSVWriter)(file, first.schema)
                opened.enter_context(writer)
            for chunk in itertools.chain([first], remaining):
                if suffix == ".jsonl":
                    file.write(msgspec.json.Encoder().encode_lines(chunk.to_pylist()))
                else:
                    writer.write_table(_without_formulas(chunk) if suffix == ".csv" else chunk)
                rows += len(chunk)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
    return rows


def _for_the_owner(path: str, flags: int) -> int:
    """It may hold customers' ids."""
    return os.open(path, flags, 0o600)


def write_audience(path: Path, users: list[Scored], skipped: int) -> int:
    columns = {
        "user": pa.array([user for user, _ in users], pa.string()),
        "rank": pa.array(np.arange(len(users)) + skipped + 1, pa.int32()),
        "score": pa.array([score for _, score in users], pa.float32()),
    }
    return write_table(path, [pa.table(columns)])


def read_groups(path: Path) -> dict[str | int, int]:
    """From a file that segments were written to."""
    table = _read_table(path)
    if table.schema.names != ["id", "group"]:
        raise SettingsError(f"{path} holds something other than segments, and is not overwritten")
    return dict(zip(table["id"].to_pylist(), table["group"].to_pylist(), strict=True))


def _read_table(path: Path) -> pa.Table:
    as_text = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()})
    readers = {".parquet": pq.read_table, ".jsonl": pyarrow.json.read_json}
    try:
        return readers.get(path.suffix.lower(), functools.partial(pyarrow.csv.read_csv, convert_options=as_text))(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error


def _without_formulas(table: pa.Table) -> pa.Table:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""

    def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1") if is_text else column

    return pa.table([as_text(column) for column in table.columns], schema=table.schema)


def export_vectors(engine: Engine, folder: Path, orthogonal: bool) -> dict[str, int]:
    """`orthogonal` turns both sides so that the item factors are orthogonal, strongest first. No score changes."""
    factors = engine.settings.factors
    turn = np.eye(factors)
    if orthogonal:
        gram = sum(
            vectors[:, :factors].T.astype(np.float64) @ vectors[:, :factors] for _, vectors in _read(engine, "items")
        )
        turn = np.linalg.eigh(gram)[1][:, ::-1]

    def chunks(of: str) -> Iterator[pa.Table]:
        for ids, vectors in _read(engine, of):
            if orthogonal:
                vectors[:, :factors] = vectors[:, :factors] @ turn
            yield pa.table({"id": ids, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), engine.dim)})

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}") from error
    return {of: write_table(folder / f"{of}.parquet", chunks(of)) for of in ("users", "items")}


def _read(engine: Engine, of: str) -> Iterator[tuple[pa.Array, Floats]]:
    names, vectors_of = (engine.users, engine.user_vectors) if of == "users" else (engine.items, engine.item_vectors)
    for start in range(0, names.extent(), _ROWS_PER_TURN):
        with engine.lock:
            rows = names.live(np.arange(start, min(start + _ROWS_PER_TURN, names.extent())))
            chunk = names.as_column(rows), vectors_of(rows)
        yield chunk
