"""Arrow tables to batches, with no Python object per event."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.events.batch import AVAILABLE, ROW, UNAVAILABLE, Batch, make_batch
from recsys_stream.events.messages import date_undated, from_dicts, rating_of
from recsys_stream.events.schema import RATING, UNKNOWN, Event
from recsys_stream.events.times import stamps_of, uniform_stamps

COLUMNS = Event.__struct_fields__
_ID_COLUMNS = ("user", "item", "id")
_NESTED_COLUMNS = {"items", "alias", "context", "title", "features", "attributes", "embedding"}


def check_columns(names: list[str], subject: str) -> None:
    found = f"(found {', '.join(names)})"
    if "type" not in names:
        raise InputError(f"{subject} has no type column {found}; add one that says click, cart or purchase")
    if not {"user", "item", "items"}.intersection(names):
        raise InputError(f"{subject} has no user or item column {found}; rename its columns")


def from_table(table: pa.RecordBatch, codes: Mapping[str, int], now: int = 0) -> Batch:
    names = table.schema.names
    if _NESTED_COLUMNS.intersection(names):
        return from_dicts(as_dicts(table), codes, now)
    rows = np.zeros(len(table), ROW)
    rows["origin"] = np.arange(len(table))
    types = _as_text(table["type"], "type")
    distinct = types.dictionary_encode("encode")
    kinds = np.array([codes.get(name, UNKNOWN) for name in distinct.dictionary.to_pylist()], np.uint8)
    rows["kind"] = kinds[distinct.indices.to_numpy()]
    rows["stamp"] = column_stamps(table["timestamp"]) if "timestamp" in names else np.nan
    if "as_of" in names and table["as_of"].null_count < len(table):
        date_undated(rows, column_stamps(table["as_of"]))
    if RATING in kinds:
        rows["value"] = _as_numbers(table["value"]) if "value" in names else np.nan
    if "available" in names:
        rows["available"] = pc.if_else(_as_flags(table["available"]), AVAILABLE, UNAVAILABLE).fill_null(0).to_numpy()
    absent = pa.nulls(len(table), pa.large_string())
    ids = [_as_text(table[name], name) if name in names else absent for name in _ID_COLUMNS]
    return make_batch(rows, pa.concat_arrays(ids), types, {}, now=now)


def as_dicts(table: pa.RecordBatch) -> list[dict[str, Any]]:
    """The events of a table, as a shop would have sent them."""
    columns = {name: table[name] for name in table.schema.names if name in COLUMNS}
    for name, column in columns.items():
        if name in (*_ID_COLUMNS, "alias"):
            text = _as_text(column, name)
            columns[name] = pc.if_else(pc.equal(text, ""), None, text)
        elif name == "available":
            columns[name] = _as_flags(column)
        elif name in ("timestamp", "as_of") and pa.types.is_temporal(column.type):
            columns[name] = _as_millis(column)
    return [_without_nulls(row) for row in pa.table(columns).to_pylist(maps_as_pydicts="lossy")]


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """In a table a null is a cell that was left empty, where in a message it clears a field."""
    present = ((name, value) for name, value in fields.items() if value is not None)
    return {name: _without_nulls(value) if isinstance(value, dict) else value for name, value in present}


def column_stamps(column: pa.Array) -> NDArray[np.float64]:
    """As `stamps_of`, for a column."""
    if pa.types.is_temporal(column.type):
        return np.asarray(_as_millis(column).to_numpy(zero_copy_only=False) / 1000)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    text = _as_text(column, "timestamp")
    if (stamps := uniform_stamps(pc.if_else(column.is_valid(), text, None) if column.null_count else text)) is not None:
        return stamps
    distinct = text.dictionary_encode("encode")
    return np.asarray(stamps_of(distinct.dictionary.to_pylist())[distinct.indices.to_numpy()])


def _as_millis(column: pa.Array) -> pa.Array:
    return _cast(column, pa.timestamp("ms"), "timestamp", "dates", safe=False).cast(pa.int64())


def _as_numbers(column: pa.Array) -> NDArray[np.float64]:
    distinct = column.dictionary_encode("encode")
    numbers = np.array(list(map(rating_of, distinct.dictionary.to_pylist())))
    return np.asarray(numbers[distinct.indices.to_numpy()])


def _as_flags(column: pa.Array) -> pa.Array:
    return _cast(column, pa.bool_(), "available", "true or false")


def _as_text(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_floating(column.type):
        # A column of integers with gaps is often saved as floats: 13085.0 is the id 13085.
        column = _cast(pc.if_else(pc.is_nan(column), None, column), pa.int64(), name, "text or integers")
    text = _cast(column, pa.large_string(), name, "text or integers")
    # What lies under a null is undefined, and need not be empty.
    return text.fill_null("") if text.null_count else text


def _cast(column: pa.Array, to: pa.DataType, name: str, wanted: str, safe: bool = True) -> pa.Array:
    try:
        return column if column.type == to else column.cast(to, safe=safe)
    except pa.ArrowException as error:
        raise InputError(f"the {name} column must hold {wanted}: {error}") from error
