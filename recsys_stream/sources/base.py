"""What the run loop needs of a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from recsys_stream.errors import RecsysError, SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.times import format_time, parse_time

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


class Source(Protocol):
    """Used by one thread. After an `OutageError`, `poll` may be called again and loses nothing."""

    lag: int | None
    """Messages or rows not yet read, when known."""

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
    back: int = 0  # messages of each partition that "latest" still reads

    def since(self) -> int:
        """Interactions before this time are left out."""
        if self.choice in (None, "earliest", "latest"):
            return 0
        if self.choice == "after":
            return self.learned_until + 1
        return parse_time(self.choice, "--start, if not after, earliest or latest,")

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


def has_reached(positions: Positions, goal: Positions) -> bool:
    """Whether each part that both know has been read as far as in `goal`."""
    return all(
        positions[key]["offsets"].get(part, 0) >= offset
        for key, entry in goal.items()
        if key in positions and positions[key].get("identity") == entry.get("identity")
        for part, offset in entry["offsets"].items()
    )
