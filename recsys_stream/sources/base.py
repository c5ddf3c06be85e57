"""What the run loop needs of a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import RecsysError, SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.omissions import ALREADY_LEARNED, BEFORE_START, SKIPPED_PERIOD
from recsys_stream.events.row_keys import NO_KEYS, Keys, LearnedRows, keys_of
from recsys_stream.events.times import format_time, grain_of, parse_time

# By topic or file. Each entry is JSON, and has `offsets`: how far each of its parts has been read.
Positions = dict[str, dict[str, Any]]


class GapError(RecsysError):
    """Events after the stored position are gone, so reading on would skip them."""

    def __init__(self, message: str, missing: int) -> None:
        super().__init__(f"{message}; learning is halted until the daemon is run with --accept-gap")
        self.missing = missing


@dataclass(frozen=True, slots=True)
class Delivery:
    batch: Batch
    positions: Positions  # this source's, once the batch is learned
    locate: Callable[[int], str]  # where a row's `origin` is, in words
    messages: Sequence[bytes] = ()  # from Kafka, by `origin`
    rehearsal: bool = False  # learned in an earlier pass
    row_keys: Keys = field(default_factory=NO_KEYS.copy)  # of a file's rows, for the model to remember
    forgotten: Sequence[str] = ()  # keys of positions that are needed no longer

    def after(self, positions: Positions) -> Positions:
        return {key: entry for key, entry in positions.items() if key not in self.forgotten} | self.positions


@dataclass(frozen=True)
class Past:
    """What a model knows of the files that it has read, besides their positions."""

    rows: LearnedRows = field(default_factory=LearnedRows)
    evictions: int = 0  # of items and descriptions, which a table may bring back
    upgraded_at: int = 0  # when a format that kept no modification times was last written


class Source(Protocol):
    """Used by one thread. After an `OutageError`, `poll` may be called again and loses nothing."""

    lag: int | None
    """Messages or rows not yet read, when known."""

    refusals: list[str]
    """Why parts of the source are not read, though the rest is."""

    def poll(self) -> Delivery | None:
        """The next batch, or None if none came within a fraction of a second."""

    def at_end(self) -> bool:
        """Whether all that the source held when it was opened has been delivered."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Start:
    """Where a source that the store has not met before begins."""

    choice: str | None
    learned_until: int  # the latest interaction's time, or NO_TIME
    skip: tuple[tuple[int, int], ...] = ()  # periods to leave out, in epoch ms with both ends included
    back: int = 0  # messages of each partition that "latest" still reads

    def since(self) -> int:
        """Interactions before this time are left out."""
        if self.choice in (None, "earliest", "latest"):
            return 0
        if self.choice == "after":
            return self.learned_until + 1
        return parse_time(self.choice, "--start, if not after, earliest or latest,")

    def with_skips(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A source's position keeps them, so that they hold after a restart without the flag."""
        periods = {*self.skip, *map(tuple, entry.get("skip", ()))}
        return entry | {"skip": sorted(map(list, periods))} if periods else entry

    def cleared_by(self, batch: Batch, source: str) -> bool:
        """Whether a new source's first batches show that it repeats nothing; refuses it if it may."""
        times = batch.rows["time"][batch.timed_interactions()]
        if self.choice is None and len(times) and times.min() <= self.learned_until:
            raise SettingsError(
                f"{source} reaches back to {format_time(times.min())}, and events up to "
                f"{format_time(self.learned_until)} are already learned; say where to begin with "
                "--start after, earliest, latest or a time"
            )
        return self.choice is not None or len(times) > 0


def leave_out(batch: Batch, entry: dict[str, Any], among: NDArray[np.bool_] | bool = True) -> None:
    """What a source's position says is not to be learned."""
    if entry["since"]:
        batch.skip_between(0, entry["since"], BEFORE_START, among)
    for first, last in entry.get("skip", ()):
        batch.skip_between(first, last + 1, SKIPPED_PERIOD, among)


def leave_out_rounded(batch: Batch, since: int, learned: Keys, among: NDArray[np.bool_]) -> None:
    """If a history's times are rounded down, its last day or second reaches past the cut. Its rows say what it held."""
    times, end = batch.rows["time"], since - 1 + grain_of(since - 1)
    later = np.flatnonzero(batch.timed_interactions() & among & (times >= since) & (times < end))
    if len(later):
        batch.rows["problem"][later[np.isin(keys_of(batch.rows[later], since - 1), learned)]] = ALREADY_LEARNED


def has_reached(positions: Positions, goal: Positions) -> bool:
    """Whether each part that both know has been read as far as in `goal`."""
    return all(
        positions[key]["offsets"].get(part, 0) >= offset
        for key, entry in goal.items()
        if key in positions and positions[key].get("identity") == entry.get("identity")
        for part, offset in entry["offsets"].items()
    )
