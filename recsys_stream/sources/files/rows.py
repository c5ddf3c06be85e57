"""One file's cells as rows of events, in one schema for every format.

Some questions are settled only by the whole file, so rows are drafted to disk and finished in a second pass.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.omissions import GUEST, IGNORED_TYPE, RETURNED, TOTALS, omissions_in_words
from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.events.type_names import folded
from recsys_stream.sources.files import cells as cell
from recsys_stream.sources.files.chunks import Cells
from recsys_stream.sources.files.columns import CLOCK, NESTED, Columns
from recsys_stream.sources.files.dates import Dates, with_clock
from recsys_stream.sources.files.formats import read_cells, unit_of, wrong_encoding
from recsys_stream.sources.reading import Reading

REST = "_rest"  # as JSON, the fields that have no column here
FAULT = "_fault"  # why a row cannot be read
OMISSION = "_omission"  # why a sound row is left out
NUMBER = "_number"  # of the line or row in its file

_IDS = ("user", "item", "id")
_WITHOUT_USER = ("item", "delete_item", "delete_user", "user", "link", "ignore")  # no guest sends these
_TOTALS = ("total", "totals", "grandtotal", "sum", "summe", "gesamt", "totale", "totaal", "totalgénéral")
_TEXTS = ("type", *_IDS, "value", REST, FAULT)
_DRAFT = pa.schema(
    dict.fromkeys(_TEXTS, pa.string())
    | {NUMBER: pa.int64(), "negative": pa.bool_(), "day_first": pa.float64(), "month_first": pa.float64()}
)


class FileRows:
    """Iterate once. The counts and `report` are complete after that."""

    def __init__(self, path: Path, reading: Reading, scratch: Path) -> None:
        self.path, self._reading, self._scratch = path, reading, scratch
        self.rows = self._drafted = 0
        self.skipped: collections.Counter[int] = collections.Counter()
        self.types: collections.Counter[str] = collections.Counter()  # of the rows that are not skipped
        self._columns: Columns | None = None
        self._dates = Dates(reading.date_order)
        self._date_note: str | None = None
        self._names = reading.file_types()
        self._numeric_ids = set(_IDS)
        self._gaps = _FeatureGaps()
        self._stamps: collections.Counter[str] = collections.Counter()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with pa.ipc.new_stream(str(self._scratch), _DRAFT) as drafts:
            for cells in read_cells(self.path, self._reading):
                try:
                    drafts.write_batch(self._draft(cells))
                except UnicodeError as error:
                    raise wrong_encoding(str(self.path), self._reading) from error
                except (pa.ArrowException, TypeError) as error:
                    raise InputError(f"{self.path} has a column of the wrong type: {error}") from error
        self._date_note = self._dates.settle()
        with pa.OSFile(str(self._scratch)) as file:
            yield from map(self._finish, pa.ipc.open_stream(file))
        self._check()

    def report(self) -> Iterator[str]:
        """What was made of the file, for its owner."""
        if (columns := self._columns) and not self._reading.mapping:
            yield ", ".join(f"{column} -> {role}" for column, role in columns.roles().items())
            if "type" not in columns.fields and not self._reading.type:
                yield f"there is no type column, so every row is read as a {columns.type}; --type changes that"
            if "timestamp" not in columns.fields and columns.type not in ("item", "user"):
                yield "there is no time column, so rows keep their order; --columns timestamp=COLUMN names one"
        if self._date_note:
            yield self._date_note
        skipped = omissions_in_words(self.skipped)
        yield f"{self.rows:,} rows, {self.skipped.total():,} skipped" + (f": {skipped}" if skipped else "")

    def _draft(self, cells: Cells) -> pa.RecordBatch:
        self._columns, count = cells.columns, len(cells.numbers)
        self._drafted += count
        given = {field: cells.values[column] for field, column in cells.columns.fields.items()}
        draft = dict.fromkeys(_TEXTS, pa.nulls(count, pa.string()))
        draft |= {field: cell.as_text(given[field]) for field in (*_IDS, "value") if field in given}
        draft |= {field: cell.cut(draft[field], MAX_ID_BYTES + 1) for field in (*_IDS, "value")}
        draft["type"] = self._our_types(given["type"]) if "type" in given else pa.repeat(cells.columns.type, count)
        draft["value"] = pc.replace_substring_regex(draft["value"], r"^(-?\d+),(\d\d?)$", r"\1.\2")
        draft[NUMBER] = pa.array(cells.numbers, pa.int64())
        features = {name: _feature_values(cells, name, self._reading.decimal) for name in cells.columns.features}
        self._gaps.note(features)
        draft[REST] = _rest(given, features, draft["type"])
        id_faults = (cell.id_faults(field, given.get(field), draft[field]) for field in ("user", "item"))
        draft[FAULT] = pc.coalesce(pa.array(cells.faults, pa.string()) if cells.faults else draft[FAULT], *id_faults)
        quantities = cell.as_text(given["quantity"]) if "quantity" in given else pa.nulls(count, pa.string())
        draft["negative"] = cell.matching(quantities, cell.NEGATIVE_NUMBER)
        draft["day_first"], draft["month_first"] = self._dates.read(
            _timestamps(given, count), lambda row: f"{self.path.name} {unit_of(self.path)} {cells.numbers[row]}"
        )
        self._numeric_ids = {field for field in self._numeric_ids if cell.are_whole_numbers(draft[field])}
        return pa.record_batch([draft[name] for name in _DRAFT.names], schema=_DRAFT)

    def _our_types(self, cells: Any) -> pa.Array:
        distinct = cell.cut(cell.as_text(cells), MAX_ID_BYTES).fill_null("").dictionary_encode()
        ours = [self._names.get(folded(name), name) for name in distinct.dictionary.to_pylist()]
        return pa.array(ours, pa.string()).take(distinct.indices)

    def _finish(self, draft: pa.RecordBatch) -> pa.RecordBatch:
        rows = {name: draft[name] for name in (*_TEXTS, NUMBER)}
        for field in self._numeric_ids:
            rows[field] = cell.as_whole_numbers(rows[field])
        rows[REST] = self._gaps.removed_from(rows[REST])
        stamps = self._dates.choose(draft["day_first"].to_numpy(), draft["month_first"].to_numpy())
        self._stamps.update(read=int(np.isfinite(stamps).sum()), unread=int(np.isinf(stamps).sum()))
        rows["timestamp"] = pa.array(stamps, from_pandas=True)

        types, kept, omissions = rows["type"], rows[FAULT].is_null(), np.zeros(len(draft), np.uint8)
        reasons = {
            IGNORED_TYPE: pc.equal(types, "ignore"),
            GUEST: pc.and_not(rows["user"].is_null(), pc.is_in(types, pa.array(_WITHOUT_USER))),
            RETURNED: pc.and_(draft["negative"], pc.is_in(types, pa.array(["purchase", "cart"]))),
        }
        if self._columns and self._columns.type in ("item", "user") and self.rows + len(draft) == self._drafted:
            reasons[TOTALS] = _is_row_of_totals(rows[self._columns.type])
        for why, applies in reasons.items():
            if (newly := pc.and_(kept, applies)).true_count:
                self.skipped[why] += newly.true_count
                omissions[newly.to_numpy(zero_copy_only=False)], kept = why, pc.and_not(kept, applies)
        rows["type"], rows[OMISSION] = pc.if_else(kept, types, "ignore"), pa.array(omissions)
        self.types.update({each["values"]: each["counts"] for each in types.filter(kept).value_counts().to_pylist()})
        self.rows += len(draft)
        return pa.record_batch(rows)

    def _check(self) -> None:
        """A file is learned once, so one that is plainly misread must be refused before it counts as learned."""
        columns = self._columns
        if columns is None or self._reading.mapping:
            return
        has_interactions = self.skipped[GUEST] or self.types.keys() - set(_WITHOUT_USER)
        if columns.missing() and has_interactions:
            raise columns.lacking(str(self.path), columns.missing())
        if self._stamps["unread"] > self._stamps["read"]:
            raise SettingsError(
                f"most of column {columns.fields['timestamp']} in {self.path} cannot be read as dates; "
                "check --date-order, or name another with --columns timestamp=COLUMN"
            )


def first_types(path: Path, reading: Reading) -> set[str]:
    """Of its first rows."""
    names = reading.file_types()
    for cells in read_cells(path, reading):
        if "type" not in cells.columns.fields:
            return {cells.columns.type}
        written = cell.as_text(cells.values[cells.columns.fields["type"]]).drop_null().unique().to_pylist()
        return {names.get(folded(name), name) for name in written}
    return set()


class _FeatureGaps:
    """NA is an empty cell among prices, and a value among regions. The whole column tells which."""

    def __init__(self) -> None:
        self._marked: set[str] = set()
        self._text_lead: collections.Counter[str] = collections.Counter()  # how many more words than numbers

    def note(self, features: dict[str, list[Any]]) -> None:
        for name, values in features.items():
            kinds, markers = collections.Counter(map(type, values)), sum(map(_is_marker, values))
            self._text_lead[name] += kinds[str] - markers - kinds[int] - kinds[float]
            if markers:
                self._marked.add(name)

    def removed_from(self, rests: pa.Array) -> pa.Array:
        numeric = [name for name in self._marked if self._text_lead[name] <= 0]
        if not numeric:
            return rests
        rows = [msgspec.json.decode(rest or "{}") for rest in rests.to_pylist()]
        for row, name in itertools.product(rows, numeric):
            if _is_marker((row.get("features") or {}).get(name)):
                del row["features"][name]
        return _encoded(rows)


def _is_row_of_totals(ids: pa.Array) -> pa.Array:
    is_last = np.arange(len(ids)) == len(ids) - 1
    return pa.array(is_last & (folded(ids[-1].as_py() or "") in _TOTALS))


def _is_marker(value: Any) -> bool:
    return type(value) is str and value in cell.NO_NUMBER


def _timestamps(given: dict[str, Any], count: int) -> pa.Array:
    column = given.get("timestamp", pa.nulls(count, pa.float64()))
    if CLOCK in given:
        return with_clock(*(cell.without(cell.as_text(each), cell.NO_NUMBER) for each in (column, given[CLOCK])))
    if isinstance(column, list) and {int, float}.issuperset(map(type, column)) and min(column) > 1e8:
        return pa.array(np.array(column, np.float64))  # epoch numbers need no parsing
    if isinstance(column, list) or not pa.types.is_primitive(column.type):
        return cell.without(cell.as_text(column), cell.NO_NUMBER)
    return column


def _rest(given: dict[str, Any], features: dict[str, list[Any]], types: pa.Array) -> pa.Array:
    fields = {field: cell.as_list(given[field]) for field in NESTED if field in given}
    # Exports often repeat a product's title in each sale, which must not cost those rows their speed.
    if pc.is_in(types, pa.array(["item", "user", "link"])).true_count:
        for field, read in (("title", str), ("alias", str), ("available", cell.availability)):
            if field in given:
                texts = cell.as_text(given[field]).to_pylist()
                fields[field] = [
                    read(text) if text else None if written is None else UNSET
                    for text, written in zip(texts, cell.as_list(given[field]), strict=True)
                ]
        if "embedding" in given:
            fields["embedding"] = list(map(_embedding, cell.as_list(given["embedding"])))
    if names := list(features):
        stated = fields.get("features", [UNSET] * len(types))
        columns = zip(*features.values(), strict=True)
        fields["features"] = [
            (own if isinstance(own, dict) else {}) | _present(names, row)
            for own, row in zip(stated, columns, strict=True)
        ]
    if not fields:
        return pa.nulls(len(types), pa.string())
    return _encoded(map(functools.partial(_present, list(fields)), zip(*fields.values(), strict=True)))


def _embedding(written: Any) -> Any:
    """In a text cell it is JSON. Any other text is left for the event's own check to refuse."""
    if not isinstance(written, str):
        return written
    try:
        return msgspec.json.decode(written, type=list[float]) if written.strip() else UNSET
    except msgspec.DecodeError:
        return written[:40]


def _encoded(rests: Iterable[dict[str, Any]]) -> pa.Array:
    return pa.array([msgspec.json.encode(rest) if rest else None for rest in rests], pa.string())


def _feature_values(cells: Cells, name: str, decimal: str | None) -> list[Any]:
    if cells.separator is None:
        return cell.as_list(cells.values[name])
    values = []
    for line, text in zip(cells.numbers, cell.as_text(cells.values[name]).to_pylist(), strict=True):
        try:
            values.append(cell.typed(text, cells.separator, decimal))
        except SettingsError as error:
            raise SettingsError(f"in column {name}, line {line}, {error}") from error
    return values


def _present(names: list[str], values: tuple[Any, ...]) -> dict[str, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not UNSET}
