"""A file's dates, however they are spelled. Whether 03/04 is in March is settled by the whole file."""

import contextlib
import functools
import math
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from recsys_stream.errors import SettingsError
from recsys_stream.events.tables import column_stamps
from recsys_stream.events.times import UNREADABLE, uniform_stamps
from recsys_stream.sources.files.cells import matching

Stamps = NDArray[np.float64]

ORDERS = {"dmy": "day first", "mdy": "month first"}
_DAY_SECONDS = 86_400
_SPREADSHEET_1970, _SPREADSHEET_2100 = 25_569, 73_051  # spreadsheets count days from 1899
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK = re.compile(
    r"(?:T|\bat )?(?<![\d:])(\d\d?:\d\d(?::\d\d)?)(?:[.,](\d+))?(\s*[ap]\.?m\b\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*([+-]\d\d(?::?\d\d)?\b)?(?:\s*\(.*\))?",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"^\D*\d{4}|\d{4}([./-])\d\d?\1\d")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)([./ -]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_PUNCTUATION = " ,.-"
_COMPACT = "%Y%m%d%H%M%S"
_MIDNIGHT = r"(?:0?0:00(?::00)?(?:\.0+)?|12:00(?::00)? ?AM)"
_BARE_DATE = rf"(?i)^(?P<day>[^:]*?)(?:[ T]+{_MIDNIGHT} ?(?:Z|UTC)?(?P<zone>[+-][\d:]+)?)?$"
_PAST_THE_HOUR = (
    r"^(?P<before>[^:]*[ T]\d\d?):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d{1,6})?))?(?P<after>[^\d:.,].*|)$"
)
_TIME_OF_DAY = r"(?i)^\d\d?(:\d\d| ?[ap]\.?m)"
_MOMENT = r"^\d{9}|^\d{5}\.\d|\d{4}.*\d:\d\d|\d[/-]\w+[/-]\d|\d\.\d+\.\d+ \d"


class Dates:
    """Give `read` all of a file's timestamps, then `settle`, and then `choose` between the two readings."""

    def __init__(self, order: str | None) -> None:
        self._order = order
        self._evidence: dict[str, str] = {}  # the first date that fits only one order, and the first that fits "both"
        self._least, self._most = math.inf, -math.inf
        self._compact_lead = 0  # of the numbers as long as 202503040930, how many more spell a date than do not

    def read(self, column: pa.Array, locate: Callable[[int], str]) -> tuple[Stamps, Stamps]:
        """Epoch numbers with the day first, and with the month first."""
        if pa.types.is_integer(column.type) and 1970_01_01 <= (pc.max(column).as_py() or 0) < 2100_01_01:
            column = column.cast(pa.string())
        hours, seconds = column, np.zeros(len(column))
        stamps = uniform_stamps(column) if pa.types.is_string(column.type) else column_stamps(column)
        if stamps is None:
            hours, seconds = _to_the_hour(column)
            stamps = column_stamps(hours)
        stamps = stamps + seconds
        if len(finite := stamps[np.isfinite(stamps)]):
            self._least, self._most = min(self._least, finite.min()), max(self._most, finite.max())
        spelled = np.isfinite(_compact(stamps)[1])
        self._compact_lead += 2 * int(spelled.sum()) - len(spelled)
        rows = np.flatnonzero(stamps == UNREADABLE)
        if not len(rows):
            return stamps, stamps
        written = hours.take(rows).cast(pa.string()).dictionary_encode()
        readings = np.array([_spelled(text, self._order) for text in written.dictionary.to_pylist()])
        day_first, month_first = stamps, stamps.copy()
        day_first[rows], month_first[rows] = readings[written.indices.to_numpy()].T + seconds[rows]
        by_day, by_month = np.isfinite(day_first), np.isfinite(month_first)
        fits = {"dmy": by_day & ~by_month, "mdy": by_month & ~by_day}
        for name, found in (fits | {"both": by_day & by_month & (day_first != month_first)}).items():
            if name not in self._evidence and found.any():
                self._evidence[name] = f"{column[int(found.argmax())]} ({locate(int(found.argmax()))})"
        return day_first, month_first

    def settle(self) -> str | None:
        """Says what was made of the dates, if there was a choice."""
        if self._counts_days:
            return "timestamps are read as a spreadsheet's day numbers"
        if self._evidence and not self._order:
            fitting = [order for order in ORDERS if order in self._evidence]
            if len(fitting) != 1:
                fault = (
                    f"{self._evidence['dmy']} has the day first, and {self._evidence['mdy']} the month"
                    if fitting
                    else f"{self._evidence['both']} may have the day or the month first"
                )
                raise SettingsError(f"the date {fault}; say which is right with --date-order dmy or mdy")
            self._order = fitting[0]
        return f"dates are read with the {ORDERS[self._order]}" if self._evidence and self._order else None

    def choose(self, day_first: Stamps, month_first: Stamps) -> Stamps:
        if self._counts_days:
            return np.round((day_first - _SPREADSHEET_1970) * _DAY_SECONDS)
        stamps = month_first if self._order == "mdy" else day_first
        if self._compact_lead > 0:
            stamps = stamps.copy()
            rows, seconds = _compact(stamps)
            stamps[rows] = seconds
        return stamps

    @property
    def _counts_days(self) -> bool:
        # As epoch seconds, these would all fall on 1 January 1970.
        return not self._evidence and _SPREADSHEET_1970 < self._least <= self._most < _SPREADSHEET_2100


def with_clock(dates: pa.Array, clocks: pa.Array) -> pa.Array:
    """Joins two columns of text. A cell that holds both a date and a time of day needs nothing from the other."""
    parts = pc.extract_regex(dates, _BARE_DATE)
    day, zone = (pc.struct_field(parts, name) for name in ("day", "zone"))
    times_of_day = pc.if_else(matching(clocks, _TIME_OF_DAY), clocks, None)
    moments = pc.if_else(matching(clocks, _MOMENT), clocks, None)
    return pc.coalesce(pc.binary_join_element_wise(day, " ", times_of_day, zone, ""), moments, dates)


def _to_the_hour(text: pa.Array) -> tuple[pa.Array, Stamps]:
    """Each cell without its minutes and seconds, and those in seconds. That leaves few cells to parse."""
    parts = pc.extract_regex(text, _PAST_THE_HOUR)
    before, minutes, seconds, after = (pc.struct_field(parts, place) for place in range(4))
    minutes, seconds = (pc.utf8_lpad(each, 1, "0").cast(pa.float64()).fill_null(0) for each in (minutes, seconds))
    hours = pc.coalesce(pc.binary_join_element_wise(before, ":00", after, ""), text)
    return hours, minutes.to_numpy() * 60 + seconds.to_numpy()


def _compact(stamps: Stamps) -> tuple[NDArray[np.intp], Stamps]:
    """The rows that may read YYYYMMDDhhmm[ss], and their seconds. As epoch numbers they are in 1976 or after 2500."""
    digits = np.where(stamps < 1e12, stamps * 100, stamps)
    rows = np.flatnonzero((digits >= 1970e10) & (digits < 2100e10))
    written = pa.array(digits[rows].astype(np.int64)).cast(pa.string())
    dates = pc.strptime(written, _COMPACT, "s", error_is_null=True)
    exists = pc.equal(pc.strftime(dates, _COMPACT), written)  # strptime lets 30 February through
    seconds = pc.if_else(exists, dates, None).cast(pa.int64()).cast(pa.float64())
    return rows, seconds.fill_null(UNREADABLE).to_numpy()


def _spelled(text: str, order: str | None) -> tuple[float, float]:
    """The date and the time of day are parsed apart, since a file has few of either."""
    seconds = 0.0
    if clock := _CLOCK.search(text):
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
        seconds = _time_of_day(f"{clock[1]}{clock[3] or ''} {clock[4] or ''}") + float(f"0.{clock[2] or 0}")
    day_first, month_first = _midnights(text.strip(_PUNCTUATION), order)
    return day_first + seconds, month_first + seconds


@functools.lru_cache(1 << 17)
def _time_of_day(text: str) -> float:
    try:
        return parser.parse(text, default=_EPOCH).timestamp()
    except (ValueError, OverflowError):
        return UNREADABLE


@functools.lru_cache(1 << 14)
def _midnights(text: str, order: str | None) -> tuple[float, float]:
    if _YEAR_FIRST.search(text):
        return _parsed(text), _parsed(text)
    found = _YEAR_LAST.search(text)
    if not found:
        return _parsed(text, day_first=True), _parsed(text)
    first, mark, second, year = found.groups()
    rest = " ".join(part.strip(_PUNCTUATION) for part in (text[: found.start()], text[found.end() :]))

    def reading(month: str, day: str) -> float:
        # The parser would swap a day and a month that do not fit, and so hide the file's order.
        try:
            date = time.strptime(f"{year} {month} {day}", f"{'%y' if len(year) == 2 else '%Y'} %m %d")
        except ValueError:
            return UNREADABLE
        return _parsed(f"{time.strftime('%Y-%m-%d', date)} {rest}")

    # Nobody who writes dates with dots puts the month first.
    return reading(second, first), UNREADABLE if mark == "." and order != "mdy" else reading(first, second)


def _parsed(text: str, *, day_first: bool = False) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        # The parser fills in what is missing, so a whole date is one that two defaults agree on.
        defaults = _EPOCH, _EPOCH.replace(1972, 3, 2)
        date, other = (parser.parse(text, default=each, dayfirst=day_first) for each in defaults)
        if date == other:
            return date.timestamp()
    return UNREADABLE
