"""Merges partitions by record time, so that a backlog is learned in the order in which it happened."""

import collections
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_stream.sources.kafka.record_batches import Fetched
from recsys_stream.sources.kafka.records import OFFSET, SIZE, TIME, Integers, Run, runs_of

# A partition that is behind and silent, say behind an open transaction, holds up the others this long.
PATIENCE_SECONDS = 2.0
BATCH_MESSAGES, BATCH_BYTES = 16_384, 1_500_000  # and one message more
NO_EPOCH = -1


@dataclass
class Lane:
    """One partition's records that are fetched and not yet delivered. They are unpacked as they are needed."""

    topic: str
    partition: int
    unpacked_to: int
    end: int  # of the partition, when last heard
    epoch: int = NO_EPOCH  # of the leader that wrote the record before `position`
    heard_at: float = field(default_factory=time.monotonic)
    records: Integers = field(default_factory=lambda: np.empty((0, 3), np.int64))
    values: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))
    _packed: collections.deque[tuple[int, Iterator[Run]]] = field(default_factory=collections.deque)
    _epochs: collections.deque[tuple[int, int]] = field(default_factory=collections.deque)

    @property
    def position(self) -> int:
        return int(self.records[0, OFFSET]) if len(self.records) else self.unpacked_to

    @property
    def is_full(self) -> bool:
        return bool(self._packed)

    def expects_more(self) -> bool:
        return self.is_full or (self.unpacked_to < self.end and time.monotonic() - self.heard_at < PATIENCE_SECONDS)

    def add(self, fetched: Fetched) -> None:
        fetched_to = self._packed[-1][0] if self._packed else self.unpacked_to
        if fetched.offset > fetched_to:
            self._packed.append((fetched.offset, runs_of(fetched.batches, fetched_to)))
            self._epochs.extend(fetched.epochs)
            self.heard_at = time.monotonic()
            self._top_up()

    def drop(self, count: int) -> None:
        if count:
            self.records, self.values = self.records[count:], self.values[count:]
            self.heard_at = time.monotonic()
            self._top_up()

    def _top_up(self) -> None:
        while self._packed and self.records[:, SIZE].sum() < 2 * BATCH_BYTES and len(self.records) < 2 * BATCH_MESSAGES:
            end, runs = self._packed[0]
            if (run := next(runs, None)) is None:
                self.unpacked_to = end
                self._packed.popleft()
            elif len(run.records):
                self.records = np.concatenate([self.records, run.records])
                self.values = np.concatenate([self.values, run.values])
                self.unpacked_to = int(run.records[-1, OFFSET]) + 1
        while self._epochs and self._epochs[0][0] < self.position:
            self.epoch = self._epochs.popleft()[1]


class Merged(NamedTuple):
    lanes: Integers  # each message's lane, by its place in the list
    records: Integers
    values: list[bytes]


def take_earliest(lanes: list[Lane]) -> Merged | None:
    """A batch of messages that no message still to be fetched should come before."""
    if any(lane.expects_more() and not len(lane.records) for lane in lanes):
        return None
    heads = [(number, lane) for number, lane in enumerate(lanes) if len(lane.records)]
    if not heads:
        return None
    # A running maximum keeps each partition in its own order, whatever its timestamps say.
    ranks = [np.maximum.accumulate(lane.records[:BATCH_MESSAGES, TIME]) for _, lane in heads]
    order = np.argsort(np.concatenate(ranks), kind="stable")
    limits = [rank[-1] for rank, (_, lane) in zip(ranks, heads, strict=True) if lane.expects_more()]
    ready = sum(int(np.searchsorted(rank, min(limits), "right")) for rank in ranks) if limits else BATCH_MESSAGES
    records = np.concatenate([lane.records[:BATCH_MESSAGES] for _, lane in heads]).take(
        order[: min(ready, BATCH_MESSAGES)], 0
    )
    order = order[: min(int(np.searchsorted(records[:, SIZE].clip(0).cumsum(), BATCH_BYTES)) + 1, len(records))]
    merged = Merged(
        np.repeat([number for number, _ in heads], [len(rank) for rank in ranks])[order],
        records[: len(order)],
        np.concatenate([lane.values[:BATCH_MESSAGES] for _, lane in heads])[order].tolist(),
    )
    for lane, count in zip(lanes, np.bincount(merged.lanes, minlength=len(lanes)).tolist(), strict=True):
        lane.drop(count)
    return merged
