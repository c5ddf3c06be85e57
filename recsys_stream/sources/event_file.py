"""The events of one file or several in stable time order, sorted on disk when they do not fit in memory."""

import collections
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import duckdb
import msgspec
import numpy as np
import pyarrow as pa

from recsys_stream.errors import InputError
from recsys_stream.events.batch import MALFORMED, Batch
from recsys_stream.events.messages import from_dicts
from recsys_stream.events.tables import as_dicts, from_table
from recsys_stream.events.times import NO_TIME, fill_millis
from recsys_stream.sources.file_formats import unit_of
from recsys_stream.sources.file_rows import FAULT, NUMBER, REST, FileRows
from recsys_stream.sources.paths import find_files
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)

BATCH_ROWS = 16_384
SORT_MEMORY = "1GB"
_FILE = "_file"

Chunks = Iterator[pa.RecordBatch]


class EventFile:
    """Logs what it made of each file. A path may also be a directory or a pattern."""

    def __init__(self, paths: Path | str | Iterable[Path | str], reading: Reading = NATIVE) -> None:
        self.paths = find_files([paths] if isinstance(paths, Path | str) else paths)
        self.rows = 0
        self.skipped: collections.Counter[str] = collections.Counter()  # by reason; these rows have the type `ignore`
        self.types: collections.Counter[str] = collections.Counter()  # of the other rows
        self._spill = tempfile.TemporaryDirectory(prefix="recsys-sort-")
        settings = {"temp_directory": self._spill.name, "memory_limit": SORT_MEMORY}
        self._database = duckdb.connect(config={"autoinstall_known_extensions": "false", **settings})
        self._database.execute("SET enable_progress_bar = false")
        try:
            self._sort(reading)
        except BaseException:
            self.close()
            raise

    def chunks(self, skip: int = 0) -> Chunks:
        if skip < self.rows:
            yield from self._database.sql(f"FROM events OFFSET {skip:d}").to_arrow_reader(BATCH_ROWS)

    def locate(self, chunk: pa.RecordBatch, origin: int) -> str:
        path = self.paths[chunk[_FILE][origin].as_py()]
        return f"{path.name} {unit_of(path)} {chunk[NUMBER][origin]}"

    def close(self) -> None:
        self._database.close()
        self._spill.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sort(self, reading: Reading) -> None:
        try:
            for chunk in self._read(reading):
                rows = self._database.from_arrow(pa.table(chunk))
                (rows.insert_into if self.rows else rows.create)("unsorted")
                self.rows += len(chunk)
            if self.rows:
                self._database.execute(
                    "CREATE TABLE events AS SELECT * EXCLUDE _time FROM unsorted ORDER BY _time, rowid;"
                    "DROP TABLE unsorted"
                )
        except (duckdb.Error, OSError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"the rows cannot be sorted in {tempfile.gettempdir()} (see TMPDIR): {reason}") from error

    def _read(self, reading: Reading) -> Chunks:
        for number, path in enumerate(self.paths):
            file = FileRows(path, reading, Path(self._spill.name, "draft.arrow"))
            for chunk in _with_times(file):
                yield chunk.append_column(_FILE, pa.repeat(pa.scalar(number, pa.int32()), len(chunk)))
            self.skipped += file.skipped
            self.types += file.types
            for line in file.report():
                log.info("%s: %s", path.name, line)
            if not file.rows:
                log.warning("%s holds no rows; did its export fail?", path.name)


def decode_chunk(chunk: pa.RecordBatch, codes: Mapping[str, int]) -> Batch:
    is_flat = chunk[REST].null_count == len(chunk)
    batch = from_table(chunk, codes) if is_flat else from_dicts(chunk_events(chunk), codes)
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
    """Add the time to sort by. A row with none stays behind the row above it."""
    previous = NO_TIME
    for chunk in chunks:
        times = np.full(len(chunk) + 1, previous)
        fill_millis(np.array(chunk["timestamp"].to_numpy(zero_copy_only=False)), times[1:])
        times = times[np.maximum.accumulate(np.where(times == NO_TIME, 0, np.arange(len(times))))]
        previous = int(times[-1])
        yield chunk.append_column("_time", pa.array(times[1:]))
