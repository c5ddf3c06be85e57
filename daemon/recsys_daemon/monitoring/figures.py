"""One record of figures for each thread. Only that thread writes it while it runs, so none needs a lock."""

from collections import Counter
from dataclasses import dataclass, field

from recsys_daemon.monitoring.live_quality import LiveQuality
from recsys_stream.sources.base import Positions

BACKLOG_MESSAGES = 20_000


@dataclass(slots=True)
class FeedFigures:
    lag: int | None = None
    halted: bool = False  # by a gap in the topic
    missing_messages: int = 0
    rejections: Counter[str] = field(default_factory=Counter)  # by reason
    dead_letters_failed: int = 0

    @property
    def in_backlog(self) -> bool:
        return (self.lag or 0) > BACKLOG_MESSAGES


@dataclass(slots=True)
class LearnerFigures:
    quality: LiveQuality = field(default_factory=LiveQuality)
    longest_pause: float = 0.0
    freshness: float | None = None  # only where no vectors are published


@dataclass(slots=True)
class CheckpointerFigures:
    bytes_written: int = 0
    committed_positions: Positions = field(default_factory=dict)  # by this process


@dataclass(slots=True)
class VectorPublisherFigures:
    vectors_written: int = 0
    freshness: float | None = None


@dataclass(slots=True)
class BackupFigures:
    backed_up_at: float | None = None


@dataclass(slots=True)
class HttpFigures:
    requests: Counter[str] = field(default_factory=Counter)  # by status
