"""Merges partitions by record time, so that a backlog is learned in the order in which it happened."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_stream.sources.kafka.record_batches import Fetched, Integers

# A partition that is behind and silent, say behind an open transaction, holds up the others this long.
PATIENCE_SECONDS = 2.0


@dataclass
class Lane:
    """One partition's records that are fetched and not yet delivered."""

    topic: str
    partition: int
    fetched_to: int
    end: int  # of the partition, when last heard
    since: int  # interactions before this time are left out
    heard_at: float = field(default_factory=time.monotonic)
    offsets: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    times: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    values: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))

    @property
    def position(self) -> int:
        return int(self.offsets[0]) if len(self.offsets) else self.fetched_to

    def expects_more(self) -> bool:
        return self.fetched_to < self.end and time.monotonic() - self.heard_at < PATIENCE_SECONDS

    def add(self, fetched: Fetched) -> None:
        self.offsets = np.concatenate([self.offsets, fetched.offsets])
        self.times = np.concatenate([self.times, fetched.times])
        self.values = np.concatenate([self.values, fetched.values])
        if fetched.offset > self.fetched_to:
            self.fetched_to, self.heard_at = fetched.offset, time.monotonic()

    def drop(self, count: int) -> None:
        self.offsets, self.times, self.values = self.offsets[count:], self.times[count:], self.values[count:]
        if count:
            self.heard_at = time.monotonic()


class Merged(NamedTuple):
    lanes: Integers  # each message's lane, by its place in the list
    offsets: Integers
    times: Integers
    values: list[bytes]


def take_earliest(lanes: list[Lane], most: int) -> Merged | None:
    """Up to `most` messages that no message still to be fetched should come before."""
    if any(lane.expects_more() and not len(lane.offsets) for lane in lanes):
        return None
    heads = [(number, lane) for number, lane in enumerate(lanes) if len(lane.offsets)]
    if not heads:
        return None
    # A running maximum keeps each partition in its own order, whatever its timestamps say.
    ranks = [np.maximum.accumulate(lane.times[:most]) for _, lane in heads]
    order = np.argsort(np.concatenate(ranks), kind="stable")
    limits = [rank[-1] for rank, (_, lane) in zip(ranks, heads, strict=True) if lane.expects_more()]
    ready = sum(int(np.searchsorted(rank, min(limits), "right")) for rank in ranks) if limits else most
    order = order[: min(ready, most)]
    merged = Merged(
        np.repeat([number for number, _ in heads], [len(rank) for rank in ranks])[order],
        np.concatenate([lane.offsets[:most] for _, lane in heads])[order],
        np.concatenate([lane.times[:most] for _, lane in heads])[order],
        np.concatenate([lane.values[:most] for _, lane in heads])[order].tolist(),
    )
    for lane, count in zip(lanes, np.bincount(merged.lanes, minlength=len(lanes)).tolist(), strict=True):
        lane.drop(count)
    return merged
