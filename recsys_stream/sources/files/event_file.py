"""The events of one file or several in stable time order, sorted on disk when they do not fit in memory."""

import collections
import contextlib
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_stream.errors import InputError
from recsys_stream.events.batch import MALFORMED, Batch
from recsys_stream.events.messages import from_dicts
from recsys_stream.events.tables import as_dicts, from_table
from recsys_stream.events.times import NO_TIME, fill_millis
from recsys_stream.sources.files.formats import unit_of
from recsys_stream.sources.files.paths import find_files, modified_at
from recsys_stream.sources.files.rows import FAULT, NUMBER, OMISSION, REST, FileRows
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)

BATCH_ROWS = 16_384
SORT_MEMORY = "1GB"
FILE, _TIME, _PLACE = "_file", "_time", "_place"
_LAST = 2**62

Chunks = Iterator[pa.RecordBatch]


class EventFile:
    """Logs what it made of each file. A path may also be a directory or a pattern."""

    def __init__(
        self, paths: Path | str | Iterable[Path | str], reading: Reading = NATIVE, as_of: Sequence[int] = ()
    ) -> None:
        """A file's undated rows are `as_of` a time, by default when it was last modified."""
        self.paths = find_files([paths] if isinstance(paths, Path | str) else paths)
        self._as_of = as_of or list(map(modified_at, self.paths))
        self.files: list[FileRows] = []
        self.rows = 0
        self.types: collections.Counter[str] = collections.Counter()  # of the rows that are not skipped
        self._spill = tempfile.TemporaryDirectory(prefix="recsys-sort-")
        self._stored = Path(self._spill.name, "events.arrow")
        try:
            self._sort(reading)
        except BaseException:
            self.close()
            raise

    def chunks(self, skip: int = 0) -> Chunks:
        if skip >= self.rows:
            return
        with pa.OSFile(str(self._stored)) as file:
            for chunk in pa.ipc.open_stream(file):
                for start in range(skip, len(chunk), BATCH_ROWS):
                    yield chunk.slice(start, BATCH_ROWS)
                skip = max(skip - len(chunk), 0)

    def locate(self, chunk: pa.RecordBatch, origin: int) -> str:
        path = self.paths[chunk[FILE][origin].as_py()]
        return f"{path.name} {unit_of(path)} {chunk[NUMBER][origin]}"

    def close(self) -> None:
        self._spill.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sort(self, reading: Reading) -> None:
        latest, is_sorted = NO_TIME, True
        try:
            with contextlib.ExitStack() as files:
                for chunk in self._read(reading):
                    times = chunk[_TIME].to_numpy()
                    is_sorted, latest = is_sorted and bool((np.diff(times, prepend=latest) >= 0).all()), times[-1]
                    chunk = chunk.append_column(_PLACE, pa.arange(self.rows, self.rows + len(chunk)))
                    if not self.rows:
                        writer = files.enter_context(pa.ipc.new_stream(str(self._stored), chunk.schema))
                    writer.write_batch(chunk)
                    self.rows += len(chunk)
            if not is_sorted:
                _sort_in_place(self._stored)
        except OSError as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"the rows cannot be sorted in {tempfile.gettempdir()} (see TMPDIR): {reason}") from error

    def _read(self, reading: Reading) -> Chunks:
        for number, path in enumerate(self.paths):
            file = FileRows(path, reading, Path(self._spill.name, "draft.arrow"))
            for chunk in _with_times(file):
                as_of = pc.if_else(chunk["timestamp"].is_null(), self._as_of[number] / 1000, None)
                chunk = chunk.append_column("as_of", as_of)
                yield chunk.append_column(FILE, pa.repeat(pa.scalar(number, pa.int32()), len(chunk)))
            self.files.append(file)
            self.types += file.types
            for line in file.report():
                log.info("%s: %s", path.name, line)
            if not file.rows:
                log.warning("%s holds no rows; did its export fail?", path.name)


def _sort_in_place(path: Path) -> None:
    import duckdb  # slow to import, and most exports are in order

    limits = {"temp_directory": str(path.parent), "memory_limit": SORT_MEMORY}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": "false", **limits}) as database:
            database.execute("SET enable_progress_bar = false")
            with pa.OSFile(str(path)) as file:
                # Into a table, since a sort that streams its result does not keep to the limit.
                database.from_arrow(pa.ipc.open_stream(file)).order(f"{_TIME}, {_PLACE}").create("events")
            rows = database.table("events").to_arrow_reader(BATCH_ROWS)
            with pa.ipc.new_stream(str(path), rows.schema) as writer:
                for chunk in rows:
                    writer.write_batch(chunk)
    except duckdb.Error as error:
        raise OSError(str(error)) from error


def decode_chunk(chunk: pa.RecordBatch, codes: Mapping[str, int], loaded_at: int = 0) -> Batch:
    is_flat = chunk[REST].null_count == len(chunk)
    batch = from_table(chunk, codes, loaded_at) if is_flat else from_dicts(chunk_events(chunk), codes, loaded_at)
    if (omissions := chunk[OMISSION].to_numpy()).any():
        omissions = omissions[batch.rows["origin"]]
        np.copyto(batch.rows["problem"], omissions, where=omissions > 0)
    if chunk[FAULT].null_count < len(chunk):
        faults = chunk[FAULT].take(batch.rows["origin"])
        for row in np.flatnonzero(faults.is_valid()).tolist():
            batch.rows["problem"][row], batch.notes[row] = MALFORMED, faults[row].as_py()
    return batch


def chunk_events(chunk: pa.RecordBatch) -> list[dict[str, Any]]:
    """One native event for each row."""
    rests = chunk[REST].to_pylist()
    return [row | msgspec.json.decode(rest) if rest else row for row, rest in zip(as_dicts(chunk), rests, strict=True)]


def _with_times(chunks: Iterable[pa.RecordBatch]) -> Chunks:
    """Add the time to sort by. A row with none stays behind the row above it or, if it erases a user, comes last."""
    previous = NO_TIME
    for chunk in filter(len, chunks):
        times = np.full(len(chunk) + 1, previous)
        fill_millis(np.array(chunk["timestamp"].to_numpy(zero_copy_only=False)), times[1:])
        times = times[np.maximum.accumulate(np.where(times == NO_TIME, 0, np.arange(len(times))))]
        previous = int(times[-1])
        times[1:][pc.and_(pc.equal(chunk["type"], "delete_user"), chunk["timestamp"].is_null()).to_numpy(False)] = _LAST
        yield chunk.append_column(_TIME, pa.array(times[1:]))
