"""The key by which a file's row is known again: a group, and a hash of its user, item, type, time and value.

A dated row's group is its day. An undated row's is its file, along with those that the file has grown from.
Checkpoints hold keys, so they may never change.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from recsys_stream.events.batch import Rows
from recsys_stream.events.hashing import scramble
from recsys_stream.events.schema import RATING
from recsys_stream.events.times import DAY_MS, NO_TIME
from recsys_stream.jit import kernel

Keys = NDArray[np.int64]

HASH_BITS, COUNT_BITS = 48, 30
HASH_MASK, COUNT_MASK = (1 << HASH_BITS) - 1, (1 << COUNT_BITS) - 1
FIRST_UNDATED, LAST_GROUP = 49_152, 65_535
NO_KEYS = np.zeros(0, np.int64)
_OWN_TIME = -2


@dataclass(frozen=True)
class LearnedRows:
    """What a model knows of the rows that it has learned."""

    keys: Keys = field(default_factory=NO_KEYS.copy)  # oldest first
    sums: dict[int, int] = field(default_factory=dict)  # by group, of the rows before those
    unlisted: tuple[int, int] = (0, NO_TIME)  # the first and last time of the events that came from no file

    def on_days_of(self, times: list[int]) -> Keys:
        return self.keys[np.isin(group_of(self.keys), [1 + time // DAY_MS for time in times])] if times else NO_KEYS


@register_jitable  # type: ignore[untyped-decorator]
def group_of(keys: Any) -> Any:
    return keys >> HASH_BITS & LAST_GROUP


@register_jitable  # type: ignore[untyped-decorator]
def summand_of(keys: Any) -> Any:
    """A sum of these has the count in its low bits, and a checksum above."""
    return keys << COUNT_BITS | 1


def keys_of(rows: Rows, time: int | None = None) -> Keys:
    """Undated rows are left in group 0. With a `time`, as if each row had that one."""
    keys = np.empty(len(rows), np.int64)
    _fill(rows, _OWN_TIME if time is None else time, keys)
    return keys


@kernel
def _fill(rows: Rows, given_time: int, keys: Keys) -> None:
    for number in range(len(rows)):
        row = rows[number]
        time = given_time if given_time != _OWN_TIME else NO_TIME if row.is_undated else row.time
        value = int(row.value * 1000) if row.kind == RATING else 0
        hashed = scramble(scramble(scramble(time * 256 + row.kind) + row.user_hash + value) + row.item_hash)
        keys[number] = (0 if time == NO_TIME else 1 + time // DAY_MS) << HASH_BITS | hashed & HASH_MASK
