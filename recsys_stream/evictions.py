"""Says what a model has given up at its memory cap."""

import logging
import time
from collections.abc import Mapping

from recsys_stream.model.engine import EVICTED, Engine

log = logging.getLogger(__name__)

REMINDER_SECONDS = 60
PASSING = ("visitors", "passing_items")  # the kinds whose loss costs little


def evicted_since(before: Mapping[str, int], now: Mapping[str, int]) -> dict[str, int]:
    """From two of a model's summaries, the kinds of which any went."""
    counts = {kind: now[f"evicted_{kind}"] - before[f"evicted_{kind}"] for kind in EVICTED}
    return {kind: count for kind, count in counts.items() if count}


def in_words(evicted: Mapping[str, int]) -> str:
    return ", ".join(
        f"{count:,} {kind.replace('_', ' ')}".removesuffix("s" * (count == 1)) for kind, count in evicted.items()
    )


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f}MiB"


class EvictionLog:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._evicted = engine, engine.model.evicted
        self._times, self._reported = self._evicted.times, engine.summary()
        self._kinds: set[str] = set()
        self._due = 0.0

    def report(self, is_last: bool = False) -> None:
        """At once when a kind begins to go, and then once a minute while any does."""
        if self._evicted.times == self._times:
            return
        summary = self._engine.summary()
        evicted = evicted_since(self._reported, summary)
        if evicted and (is_last or evicted.keys() - self._kinds or time.monotonic() >= self._due):
            log.warning(
                "the model is at its max_memory of %s, and has evicted %s; raise it to keep them",
                mebibytes(summary["max_memory"]),
                in_words(evicted),
            )
            self._times, self._reported, self._due = self._evicted.times, summary, time.monotonic() + REMINDER_SECONDS
            self._kinds |= evicted.keys()
