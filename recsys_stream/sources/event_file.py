"""A file's events in stable time order, sorted on disk when they do not fit in memory."""

import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import duckdb
import numpy as np
import pyarrow as pa

from recsys_stream.errors import InputError
from recsys_stream.events.batch import MALFORMED, Batch
from recsys_stream.events.messages import from_messages
from recsys_stream.events.tables import column_stamps, from_table
from recsys_stream.events.times import NO_TIME, fill_millis
from recsys_stream.sources.file_formats import FAULT, LINE, NUMBER, Chunks, read_chunks

BATCH_ROWS = 16_384


class EventFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._spill = tempfile.TemporaryDirectory(prefix="recsys-sort-")
        settings = {"temp_directory": self._spill.name, "memory_limit": "1GB", "autoinstall_known_extensions": "false"}
        self._database = duckdb.connect(config=dict(settings))
        self._database.execute("SET enable_progress_bar = false")
        try:
            self.rows = self._sort()
        except BaseException:
            self.close()
            raise

    def chunks(self, skip: int = 0) -> Chunks:
        if skip < self.rows:
            yield from self._database.sql(f"FROM events OFFSET {skip:d}").to_arrow_reader(BATCH_ROWS)

    def locate(self, chunk: pa.RecordBatch, origin: int) -> str:
        is_line = LINE in chunk.schema.names or (FAULT in chunk.schema.names and chunk[FAULT][origin].is_valid)
        return f"{self.path.name} {'line' if is_line else 'row'} {chunk[NUMBER][origin]}"

    def close(self) -> None:
        self._database.close()
        self._spill.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sort(self) -> int:
        chunks = _with_times(read_chunks(self.path, self._database.cursor()))
        first = next(chunks, None)
        if first is None:
            return 0
        self._database.from_arrow(pa.table(first[:0])).create("unsorted")
        for chunk in itertools.chain([first], chunks):
            self._database.from_arrow(pa.table(chunk)).insert_into("unsorted")
        try:
            self._database.execute("CREATE TABLE events AS SELECT * EXCLUDE _time FROM unsorted ORDER BY _time, rowid")
        except duckdb.Error as error:
            raise InputError(f"{self.path} cannot be sorted: {str(error).splitlines()[0]}") from error
        self._database.execute("DROP TABLE unsorted")
        return int(self._database.table("events").shape[0])


def decode_chunk(chunk: pa.RecordBatch, codes: Mapping[str, int]) -> Batch:
    if LINE in chunk.schema.names:
        return from_messages(chunk[LINE].to_numpy(zero_copy_only=False).tolist(), codes)
    batch = from_table(chunk, codes)
    if FAULT in chunk.schema.names and chunk[FAULT].null_count < len(chunk):
        faults = chunk[FAULT].take(batch.rows["origin"])
        for row in np.flatnonzero(faults.is_valid()).tolist():
            batch.rows["problem"][row], batch.notes[row] = MALFORMED, faults[row].as_py()
    return batch


def _with_times(chunks: Chunks) -> Chunks:
    """Add the time to sort by. A row with none stays behind the row above it."""
    previous = NO_TIME
    for chunk in chunks:
        stamps = np.full(len(chunk), np.nan)
        if LINE in chunk.schema.names:
            rows = decode_chunk(chunk, {}).rows
            stamps[rows["origin"]] = rows["stamp"]
        elif "timestamp" in chunk.schema.names:
            stamps[:] = column_stamps(chunk["timestamp"])
        times = np.full(len(chunk) + 1, previous)
        fill_millis(stamps, times[1:])
        times = times[np.maximum.accumulate(np.where(times == NO_TIME, 0, np.arange(len(times))))]
        previous = int(times[-1])
        yield chunk.append_column("_time", pa.array(times[1:]))
