"""Timestamps in any epoch unit or ISO 8601, and lengths of time such as "90d"."""

import contextlib
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_stream.errors import SettingsError
from recsys_stream.events.schema import epoch_number
from recsys_stream.jit import brief_kernel, kernel

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
NO_TIME = -1
UNREADABLE = math.inf

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER_TYPES, _TEXT_TYPES = {int, float, type(None)}, {str, type(None)}
_WORTH_A_COLUMN = 100


@brief_kernel
def to_millis(stamp: float) -> int:
    """Tell the unit by size: from 1973 on, seconds, ms, µs and ns do not overlap."""
    if not 0 <= stamp < 1e20:
        return NO_TIME
    microseconds = (
        stamp * 1e6 if stamp < 1e11 else stamp * 1e3 if stamp < 1e14 else stamp if stamp < 1e17 else stamp / 1e3
    )
    return int(microseconds + 0.5) // 1000


@kernel
def fill_millis(stamps: NDArray[np.float64], millis: NDArray[np.int64]) -> None:
    for number in range(len(stamps)):
        millis[number] = to_millis(stamps[number])


def stamps_of(timestamps: Sequence[object]) -> NDArray[np.float64]:
    """Each timestamp as a number: NaN where there is none, UNREADABLE where it is not one."""
    kinds = set(map(type, timestamps))
    with contextlib.suppress(OverflowError, UnicodeError):
        if kinds <= _NUMBER_TYPES:
            return np.array(timestamps, np.float64)
        is_text = kinds <= _TEXT_TYPES and len(timestamps) >= _WORTH_A_COLUMN
        if is_text and (stamps := uniform_stamps(pa.array(timestamps, pa.string()))) is not None:
            return stamps
    return np.array([_stamp(timestamp) for timestamp in timestamps], np.float64)


def uniform_stamps(text: pa.Array) -> NDArray[np.float64] | None:
    """As `stamps_of` and far quicker, for text that is all epoch numbers, or all ISO 8601 with a zone or with none."""
    is_long = pc.greater(pc.binary_length(text), len("YYYYMMDD"))
    if pc.all(pc.and_(is_long, pc.ascii_is_decimal(text)), min_count=0).as_py():
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:1].cast(pa.timestamp("us", zone))  # failing on all of them would take long
            microseconds = text.cast(pa.timestamp("us", zone)).cast(pa.int64())
            return np.asarray(microseconds.to_numpy(zero_copy_only=False) / 1e6)
    return None


def _stamp(timestamp: object) -> float:
    if timestamp is None or timestamp == "":
        return math.nan
    try:
        return epoch_number(timestamp)
    except (ValueError, OverflowError):
        return UNREADABLE


def parse_time(timestamp: object, name: str) -> int:
    millis = to_millis(_stamp(timestamp))
    if millis == NO_TIME:
        raise SettingsError(
            f"{name} must be an epoch time or ISO 8601, such as 2026-11-30T14:00:00Z, not {timestamp!r}"
        )
    return millis


def parse_seconds(duration: object, name: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration) if isinstance(duration, str) else None
    if not found or float(found[1]) * _UNIT_SECONDS[found[2]] < 1:
        raise SettingsError(f'{name} must be a length of time such as "90d", "12h" or "30m", not {duration!r}')
    return min(int(float(found[1]) * _UNIT_SECONDS[found[2]]), 2**32)


def format_time(millis: int) -> str:
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_period(period: str, name: str) -> tuple[int, int]:
    first, separator, last = period.partition("..")
    if not separator:
        raise SettingsError(f"{name} reads FROM..TO, not {period!r}")
    start, end = parse_time(first, name), parse_time(last, name)
    if start > end:
        raise SettingsError(f"{name} ends before it starts: {period!r}")
    return start, end


def grain_of(millis: Any) -> Any:
    """The day, hour, minute or second that times may have been rounded down to, in ms."""
    grains = (DAY_MS, HOUR_MS, 60_000, 1000)
    return np.select([np.asarray(millis) % grain == 0 for grain in grains], grains, 1)
