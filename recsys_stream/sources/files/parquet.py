"""Reads Parquet in batches of bounded size, however well its values are packed."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys_stream.errors import InputError
from recsys_stream.events.schema import MAX_MESSAGE_BYTES

BATCH_BYTES = 64 << 20


def column_names(path: Path) -> list[str]:
    return list(pq.read_schema(path).names)


def read_batches(path: Path, columns: list[str] | None, most_rows: int) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            rows = max(min(most_rows, BATCH_BYTES // _widest_row(path, file, group, columns)), 1)
            yield from file.iter_batches(rows, [group], columns)


def _widest_row(path: Path, file: pq.ParquetFile, group: int, columns: list[str] | None) -> int:
    """About how many bytes a row may take: its share of the pages, and the longest value that it may refer to."""
    about, width = file.metadata.row_group(group), 1
    for chunk in map(about.column, range(about.num_columns)):
        name = chunk.path_in_schema
        if columns is None or name in columns or name.partition(".")[0] in columns:
            width += (chunk.total_uncompressed_size + 8 * chunk.num_values) // max(about.num_rows, 1)
            if width > MAX_MESSAGE_BYTES:
                raise InputError(f"{path} has rows of over {MAX_MESSAGE_BYTES >> 20} MiB in column {name}")
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                width += _longest_value(path, file, group, name) * chunk.num_values // max(about.num_rows, 1)
    return width


def _longest_value(path: Path, file: pq.ParquetFile, group: int, column: str) -> int:
    """Of a column's dictionary, which comes whole with the first row."""
    with pq.ParquetFile(path, metadata=file.metadata, read_dictionary=[column]) as packed:
        first = next(packed.iter_batches(1, [group], [column]), None)
    values = first and first.column(0)
    while values is not None and pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if values is None or not pa.types.is_dictionary(values.type):
        return 0
    return int(pc.max(pc.binary_length(values.dictionary)).as_py() or 0)
