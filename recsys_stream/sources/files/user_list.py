"""A file that lists users: a table with a column of them, or one id to a line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recsys_stream.errors import InputError
from recsys_stream.sources.files import cells as cell
from recsys_stream.sources.files.columns import MissingColumnError, match_columns
from recsys_stream.sources.files.formats import read_cells, read_single_column, unit_of
from recsys_stream.sources.reading import Reading

_OF_USERS = Reading(type="user")


def read_users(path: Path) -> list[str]:
    """Each id once, in the file's order, and spelled as a file of events would give it."""
    try:
        ids = pa.chunked_array(list(_chunks(path)), pa.string())
    except MissingColumnError as error:
        raise InputError(f"{path} has no column of users; head the ids with user or customer_id") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8; save it as that") from error
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"{path} has a column of the wrong type: {error}") from error
    ids = cell.as_whole_numbers(ids) if cell.are_whole_numbers(ids) else ids
    return list(dict.fromkeys(ids.drop_null().to_pylist()))


def _chunks(path: Path) -> Iterator[pa.Array]:
    lines = read_single_column(path)
    if lines is None:
        for cells in read_cells(path, _OF_USERS):
            yield _ids(path, cells.values[cells.columns.fields["user"]], cells.numbers, cells.faults)
    elif lines:
        if "user" in match_columns([lines[0][1]], _OF_USERS).fields:
            lines = [line for line in lines if line[1] != lines[0][1]]  # joined files repeat their header
        yield _ids(path, [text for _, text in lines], [number for number, _ in lines], None)


def _ids(path: Path, cells: Any, numbers: Sequence[int], faults: list[str | None] | None) -> pa.Array:
    ids = cell.as_text(cells)
    why = pc.coalesce(pa.array(faults or [None] * len(ids), pa.string()), cell.id_faults("user", cells, ids))
    if (row := why.is_valid().index(True).as_py()) >= 0:
        raise InputError(f"{path} {unit_of(path)} {numbers[row]} cannot be read: {why[row]}")
    return ids
