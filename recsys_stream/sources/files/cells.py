"""What one cell of a file means, whether it was typed in a spreadsheet or exported by a program."""

import math
import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET, UnsetType

from recsys_stream.errors import SettingsError
from recsys_stream.events.type_names import folded

EMPTY = ("", "NULL", "\\N", "#N/A")
# These could be somebody's name, so they stand for an empty cell only among numbers and dates.
NO_NUMBER = ("null", "NaN", "nan", "NaT", "NA", "N/A", "n/a", "None")
_WHOLE_NUMBER = r"^(\d+)(\.0+)?$"
_ID_TYPES = {str, int, float, type(None), type(UNSET)}
_ROUNDED_NUMBER = r"^\d(\.\d+)?E\+\d+$"
NEGATIVE_NUMBER = "^[-\u2212(].*[1-9]|[1-9].*-$"

# A plain space groups digits only before a fraction, since codes and phone numbers have spaces too.
_NUMBER = (
    r"(-?(?:0|[1-9]\d{0,14}|[1-9]\d{0,2}(?:[GROUP\xa0\u202f]\d{3}| \d{3}(?=.*[MARK])){1,4}))"
    r"(?:[MARK](\d+(?:[eE][+-]\d\d?)?))?"
)
_NUMBERS = {
    name: re.compile(_NUMBER.replace("MARK", mark).replace("GROUP", group), re.ASCII)
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_CAN_BE_ORDERED = "true t yes y instock available limitedavailability preorder presale backorder onbackorder"
_CANNOT_BE_ORDERED = "false f no n outofstock soldout unavailable discontinued"
_AVAILABILITY = dict.fromkeys(_CAN_BE_ORDERED.split(), True) | dict.fromkeys(_CANNOT_BE_ORDERED.split(), False)


def as_text(cells: Any) -> pa.Array:
    """Trimmed, and null where empty. Raises UnicodeError for text that was not decoded."""
    if isinstance(cells, list):
        try:
            cells = pa.array(cells, pa.string())
        except pa.ArrowTypeError:
            cells = pa.array([None if cell is None or cell is UNSET else str(cell) for cell in cells], pa.string())
    elif pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        integers = pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.string())
        cells = pc.coalesce(integers, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    elif isinstance(cells.type, pa.UuidType):
        return as_text(cells.to_pylist())
    return without(pc.utf8_trim_whitespace(cells.cast(pa.string())), EMPTY)


def cut(text: pa.Array, most: int) -> pa.Array:
    """To so many characters."""
    return pc.utf8_slice_codeunits(text, 0, most) if (pc.max(pc.binary_length(text)).as_py() or 0) > most else text


def without(text: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    is_marker = pc.is_in(text, pa.array(markers))
    return pc.if_else(is_marker, None, text) if pc.any(is_marker).as_py() else text


def matching(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern).fill_null(False)


def _not_digits(text: pa.Array) -> pa.Array:
    """Which saves most cells a regular expression."""
    return text.filter(pc.invert(pc.ascii_is_decimal(text)))


def are_whole_numbers(ids: pa.Array) -> bool:
    return pc.all(pc.match_substring_regex(without(_not_digits(ids), NO_NUMBER), _WHOLE_NUMBER)).as_py() is not False


def as_whole_numbers(ids: pa.Array) -> pa.Array:
    """A column of integers with gaps is often saved as floats: 13085.0 is the id 13085."""
    return pc.replace_substring_regex(without(ids, NO_NUMBER), r"\.0+$", "") if len(_not_digits(ids)) else ids


def id_faults(field: str, cells: Any, ids: pa.Array) -> pa.Array:
    """Why each cell is no id, or null. `ids` are the cells as text."""
    faults = pc.if_else(
        matching(ids, _ROUNDED_NUMBER), f"a spreadsheet has rounded its {field} id; save that column as text", None
    )
    if isinstance(cells, list) and not _ID_TYPES.issuperset(map(type, cells)):
        wrong = [None if type(cell) in _ID_TYPES else f"its {field} is not text or a number" for cell in cells]
        return pc.coalesce(faults, pa.array(wrong))
    return faults


def as_list(cells: Any) -> list[Any]:
    """UNSET where a cell is empty. Only JSON has a null, which clears a field."""
    if isinstance(cells, list):
        return cells
    if (spelled := _replacing_float32(cells.type, pa.string())) != cells.type:
        # By way of the shortest decimal form, since 59.9 would widen to 59.900001526.
        cells = cells.cast(spelled).cast(_replacing_float32(cells.type, pa.float64()))
    return [UNSET if _is_empty(cell) else _plain(cell) for cell in cells.to_pylist(maps_as_pydicts="lossy")]


def _replacing_float32(kind: pa.DataType, by: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replacing_float32(field.type, by)) for field in kind])
    if pa.types.is_map(kind) and kind.item_type == pa.float32():
        return pa.map_(kind.key_type, by)
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and kind.value_type == pa.float32():
        return pa.large_list(by)
    return by if kind == pa.float32() else kind


def _is_empty(cell: Any) -> bool:
    return cell is None or (type(cell) is float and math.isnan(cell))


def _plain(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items() if not _is_empty(value)}
    return float(cell) if isinstance(cell, Decimal) else cell


def typed(text: str | None, separator: str, decimal: str | None) -> Any:
    """A delimited file's cell as the value that JSON or Parquet would hold. 007 is a code, and stays text."""
    if text is None:
        return UNSET
    marks = [decimal] if decimal else ["point"] if separator == "," else ["point", "comma"]
    readings = [number for mark in marks if (number := _number(text, mark)) is not None]
    # Spreadsheets separate by semicolons where the comma is the decimal mark, but programs may not.
    if separator == ";" and len(set(readings)) > 1:
        raise SettingsError(f"{text} may be {readings[0]} or {readings[1]}; say which with --decimal point or comma")
    return readings[0] if readings else {"true": True, "false": False}.get(text.lower(), text)


def _number(text: str, mark: str) -> float | None:
    found = _NUMBERS[mark].fullmatch(text)
    if not found:
        return None
    whole = re.sub(r"[^-\d]", "", found[1])
    return float(f"{whole}.{found[2]}") if found[2] else int(whole)


def availability(text: str) -> bool | str | UnsetType:
    """A count of stock says it too. Other text is left for the event's rules to reject."""
    if (count := _number(text, "point")) is not None:
        return count > 0
    return UNSET if text in NO_NUMBER else _AVAILABILITY.get(folded(text), text)
