"""Events as columns, one row for each user and item, and the rules that a row must meet."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_stream.events.facts import NO_FACTS, Fact, pack
from recsys_stream.events.hashing import Bytes, hash_text, scramble
from recsys_stream.events.schema import (
    CLICK,
    DELETE_ITEM,
    DELETE_USER,
    IGNORE,
    ITEM,
    MAX_ID_BYTES,
    MAX_RATING,
    RATING,
    UNKNOWN,
    USER,
)
from recsys_stream.events.times import DAY_MS, HOUR_MS, NO_TIME, to_millis
from recsys_stream.jit import kernel, step

Rows = NDArray[Any]
Row = Any

ROW = np.dtype(
    [
        ("stamp", "f8"),  # the timestamp as it was written, in any unit; NaN if there was none
        ("received", "i8"),  # the Kafka record's time, or 0
        ("time", "i8"),  # epoch ms, or NO_TIME
        ("user_hash", "i8"),
        ("item_hash", "i8"),
        ("resend_key", "i8"),  # 0 for an event with no `id`
        ("user_at", "i8"),
        ("item_at", "i8"),  # a link has its alias here
        ("user_size", "i4"),
        ("item_size", "i4"),
        ("facts_at", "i4"),  # an interaction's context, or what an item or user event says
        ("facts_size", "i4"),
        ("value", "f4"),
        ("origin", "i4"),  # which message or table row this came from
        ("kind", "u1"),
        ("problem", "u1"),
        ("available", "u1"),
        ("follows", "?"),  # a later item of one `items` list
    ],
    align=True,
)
UNSTATED, AVAILABLE, UNAVAILABLE = 0, 1, 2

MALFORMED, UNKNOWN_TYPE, NO_USER, NO_ITEM, LONG_ID, BAD_TIME, FUTURE_TIME, BAD_VALUE = range(1, 9)
SKIPPED = 255  # left out on purpose, which is no fault of the event
PROBLEMS = {
    MALFORMED: ("malformed", "it cannot be read"),
    UNKNOWN_TYPE: ("unknown_type", "its type is neither built in nor named under `weights`"),
    NO_USER: ("no_user", "it has no user"),
    NO_ITEM: ("no_item", "it has no item, or is a link with no alias"),
    LONG_ID: ("long_id", f"an id is longer than {MAX_ID_BYTES} bytes"),
    BAD_TIME: ("bad_timestamp", "its timestamp cannot be read as a time"),
    FUTURE_TIME: ("future_timestamp", "its timestamp is more than a day in the future"),
    BAD_VALUE: ("bad_value", f"a rating's value must be a number within ±{MAX_RATING}"),
}
REASONS = tuple(reason for reason, _ in PROBLEMS.values())


class Rejection(NamedTuple):
    origin: int
    reason: str
    explanation: str


@dataclass(frozen=True, slots=True)
class Batch:
    rows: Rows
    text: Bytes  # the ids that the rows point into
    facts: Rows
    notes: dict[int, str]  # more on why a row was rejected

    def rejections(self) -> Iterator[Rejection]:
        problems = self.rows["problem"]
        for row in problems.nonzero()[0].tolist():
            if problems[row] != SKIPPED:
                reason, explanation = PROBLEMS[problems[row]]
                note = f" ({self.notes[row]})" if row in self.notes else ""
                yield Rejection(int(self.rows["origin"][row]), reason, explanation + note)

    def select(self, chosen: NDArray[np.bool_]) -> "Batch":
        return Batch(self.rows[chosen], self.text, self.facts, {})

    def timed_interactions(self) -> NDArray[np.bool_]:
        """Which rows are sound interactions with a known time."""
        rows = self.rows
        return np.asarray((rows["kind"] >= CLICK) & (rows["problem"] == 0) & (rows["time"] != NO_TIME))

    def skip_between(self, start: int | NDArray[np.int64], end: int | NDArray[np.int64]) -> None:
        """Leave out the interactions from `start` up to, and not including, `end`."""
        times = self.rows["time"]
        self.rows["problem"][self.timed_interactions() & (times >= start) & (times < end)] = SKIPPED


def make_batch(rows: Rows, ids: pa.Array, types: Any, notes: dict[int, str], facts: Sequence[Fact] = ()) -> Batch:
    """Complete and check `rows`.

    `ids` holds every row's user, then every item, then every event id, as large strings.
    `types[row]` is the name of a row's type.
    """
    _, offsets, data = ids.buffers()
    # Read-only either way, so that kernels are compiled for one type of array.
    text = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    bounds = np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(ids) + 1, 8 * ids.offset)
    if _settle(rows, text, bounds, int(time.time() * 1000) + DAY_MS):
        for row in np.flatnonzero(rows["problem"] == UNKNOWN_TYPE).tolist():
            notes[row] = repr(str(types[row])[:60])
    if not facts:
        return Batch(rows, text, NO_FACTS, notes)
    packed, more_text = pack(facts, len(text))
    return Batch(rows, np.frombuffer(text.tobytes() + more_text, np.uint8), packed, notes)


@kernel
def _settle(rows: Rows, text: Bytes, bounds: NDArray[np.int64], future: int) -> int:
    count, rejected = len(rows), 0
    for number in range(count):
        row = rows[number]
        user, item, event_id = number, count + number, 2 * count + number
        row.user_at, row.user_size = bounds[user], bounds[user + 1] - bounds[user]
        row.item_at, row.item_size = bounds[item], bounds[item + 1] - bounds[item]
        id_size = bounds[event_id + 1] - bounds[event_id]
        if not row.problem:
            row.problem = _shape_problem(row, id_size) or _settle_time(row, future)
        if row.problem:
            rejected += 1
            continue
        row.user_hash = hash_text(text, row.user_at, row.user_size)
        row.item_hash = hash_text(text, row.item_at, row.item_size)
        if id_size:
            key = scramble(hash_text(text, bounds[event_id], id_size) + row.kind)
            row.resend_key = scramble(scramble(key + row.user_hash) + row.item_hash) | 1
    return rejected


@step
def _shape_problem(row: Row, id_size: int) -> int:
    if row.kind == UNKNOWN:
        return UNKNOWN_TYPE
    if row.kind == IGNORE:
        return SKIPPED
    if not row.user_size and row.kind != ITEM and row.kind != DELETE_ITEM:
        return NO_USER
    if not row.item_size and row.kind != USER and row.kind != DELETE_USER:
        return NO_ITEM
    if row.kind == RATING and not abs(row.value) <= MAX_RATING:
        return BAD_VALUE
    return LONG_ID if max(row.user_size, row.item_size, id_size) > MAX_ID_BYTES else 0


@step
def _settle_time(row: Row, future: int) -> int:
    received = row.received if 0 < row.received < future else NO_TIME
    if math.isnan(row.stamp):
        row.time = received
        return 0
    row.time = to_millis(row.stamp)
    if row.time == NO_TIME:
        return BAD_TIME
    # A wrong clock in a browser is no reason to lose the event, when Kafka knows when it came.
    if received != NO_TIME and row.time > received + HOUR_MS:
        row.time = received
    return FUTURE_TIME if row.time >= future else 0
