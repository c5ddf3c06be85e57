"""Events as columns, one row for each user and item, and the rules that a row must meet."""

import collections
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
from recsys_stream.events.omissions import FIRST_OMISSION, IGNORED_TYPE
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
        ("is_undated", "?"),  # it has no time of its own, and `stamp` is its `as_of`
        ("is_ahead", "?"),  # its time is after its arrival
        ("is_listed", "?"),  # it is among the rows of files that the model remembers
    ],
    align=True,
)
UNSTATED, AVAILABLE, UNAVAILABLE = 0, 1, 2

MALFORMED, UNKNOWN_TYPE, NO_USER, NO_ITEM, LONG_ID, BAD_TIME, FUTURE_TIME, BAD_VALUE = range(1, 9)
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
            if problems[row] < FIRST_OMISSION:
                reason, explanation = PROBLEMS[problems[row]]
                note = f" ({self.notes[row]})" if row in self.notes else ""
                yield Rejection(int(self.rows["origin"][row]), reason, explanation + note)

    def omissions(self) -> collections.Counter[int]:
        problems = self.rows["problem"]
        return collections.Counter(problems[problems >= FIRST_OMISSION].tolist())

    def select(self, chosen: NDArray[np.bool_]) -> "Batch":
        return Batch(self.rows[chosen], self.text, self.facts, {})

    def timed_interactions(self) -> NDArray[np.bool_]:
        """Which rows are sound interactions with a known time."""
        rows = self.rows
        return np.asarray((rows["kind"] >= CLICK) & (rows["problem"] == 0) & (rows["time"] != NO_TIME))

    def skip_between(self, start: int, end: int, reason: int, among: NDArray[np.bool_] | bool = True) -> None:
        """Leave out the interactions from `start` up to, and not including, `end`."""
        times = self.rows["time"]
        self.rows["problem"][self.timed_interactions() & among & (times >= start) & (times < end)] = reason


_NO_OWNERS = np.zeros(0, np.intp)


def make_batch(
    rows: Rows,
    ids: pa.Array,
    types: Any,
    notes: dict[int, str],
    facts: Sequence[Fact] = (),
    owners: NDArray[np.intp] = _NO_OWNERS,
    now: int = 0,
) -> Batch:
    """Complete and check `rows`. Each is of the event at its own place or, if there are baskets, of its `owners`.

    `ids` holds every event's user, then every row's item, then every event's id, as large strings.
    `types[event]` is the name of an event's type. `now` is when the rows came, if that was earlier.
    """
    _, offsets, data = ids.buffers()
    # Read-only either way, so that kernels are compiled for one type of array.
    text = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    bounds = np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(ids) + 1, 8 * ids.offset)
    if _settle(rows, text, bounds, owners, now or int(time.time() * 1000)):
        for row in np.flatnonzero(rows["problem"] == UNKNOWN_TYPE).tolist():
            notes[row] = repr(str(types[owners[row] if len(owners) else row])[:60])
    if not facts:
        return Batch(rows, text, NO_FACTS, notes)
    packed, more_text = pack(facts, len(text))
    return Batch(rows, np.frombuffer(text.tobytes() + more_text, np.uint8), packed, notes)


@kernel
def _settle(rows: Rows, text: Bytes, bounds: NDArray[np.int64], owners: NDArray[np.intp], now: int) -> int:
    count, rejected = len(rows), 0
    events = (len(bounds) - 1 - count) // 2
    for number in range(count):
        row, user = rows[number], owners[number] if len(owners) else number
        item, event_id = events + number, events + count + user
        row.user_at, row.user_size = bounds[user], min(bounds[user + 1] - bounds[user], MAX_ID_BYTES + 1)
        row.item_at, row.item_size = bounds[item], min(bounds[item + 1] - bounds[item], MAX_ID_BYTES + 1)
        id_size = bounds[event_id + 1] - bounds[event_id]
        if not row.problem:
            row.problem = _shape_problem(row, id_size) or _settle_time(row, now)
        if row.problem:
            rejected += 1
            continue
        row.user_hash = hash_text(text, row.user_at, row.user_size)
        row.item_hash = hash_text(text, row.item_at, row.item_size)
        if id_size and row.kind >= CLICK:  # any other event may rightly be repeated, and its time decides
            key = scramble(hash_text(text, bounds[event_id], id_size) + row.kind)
            row.resend_key = scramble(scramble(key + row.user_hash) + row.item_hash) | 1
    return rejected


@step
def _shape_problem(row: Row, id_size: int) -> int:
    if row.kind == UNKNOWN:
        return UNKNOWN_TYPE
    if row.kind == IGNORE:
        return IGNORED_TYPE
    if not row.user_size and row.kind != ITEM and row.kind != DELETE_ITEM:
        return NO_USER
    if not row.item_size and row.kind != USER and row.kind != DELETE_USER:
        return NO_ITEM
    if row.kind == RATING and not abs(row.value) <= MAX_RATING:
        return BAD_VALUE
    return LONG_ID if max(row.user_size, row.item_size, id_size) > MAX_ID_BYTES else 0


@step
def _settle_time(row: Row, now: int) -> int:
    received = row.received if 0 < row.received < now + DAY_MS else NO_TIME
    if math.isnan(row.stamp) or (row.is_undated and row.kind >= CLICK):
        row.time = received
        return 0
    row.time, came = to_millis(row.stamp), now if received == NO_TIME else received
    if row.time == NO_TIME:
        return BAD_TIME
    if received == NO_TIME and row.time >= now + DAY_MS and not row.is_undated:
        return FUTURE_TIME
    # A wrong clock in a browser is no reason to lose the event, when Kafka knows when it came.
    # Nor may a statement from the future overrule all that is said until then.
    if row.time > came + HOUR_MS and (received != NO_TIME or row.kind < CLICK):
        row.time = came
    row.is_ahead = row.time > came + 1
    return 0
