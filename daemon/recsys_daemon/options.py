"""How one daemon is set up."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recsys_stream.errors import SettingsError
from recsys_stream.sources.address import SCHEME, KafkaAddress
from recsys_stream.store.base import is_redis


@dataclass(frozen=True)
class RunOptions:
    source: str
    store: str
    prefix: str
    http: tuple[str, int] | None = None
    token: str | None = field(default=None, repr=False)
    until_end: bool = False
    passes: int = 1
    start: str | None = None
    skip: tuple[tuple[int, int], ...] = ()  # epoch ms, both ends included
    fresh: bool = False
    accept_gap: bool = False
    group: str | None = None
    dead_letter_topic: str | None = None
    backup_dir: Path | None = None
    backup_seconds: int = 3600
    backup_keep: int = 24
    model: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kafka is None and "://" in self.source:
            raise SettingsError("a source is a file, or kafka://host:port/topic")
        if self.kafka is None and not Path(self.source).is_file():
            raise SettingsError(f"there is no file {self.source}; a source is a file, or kafka://host:port/topic")
        if self.kafka and self.passes > 1:
            raise SettingsError("--passes goes over a file again, and cannot be used with Kafka")
        if self.dead_letter_topic and not self.kafka:
            raise SettingsError("--dead-letter-topic needs a Kafka source")
        if self.kafka and self.dead_letters and set(self.dead_letters.topics) & set(self.kafka.topics):
            raise SettingsError("the dead-letter topic cannot be one that is read")

    @property
    def kafka(self) -> KafkaAddress | None:
        return KafkaAddress.parse(self.source) if self.source.startswith(SCHEME) else None

    @property
    def dead_letters(self) -> KafkaAddress | None:
        return self.kafka.with_topic(self.dead_letter_topic) if self.kafka and self.dead_letter_topic else None

    @property
    def group_name(self) -> str:
        """By default one for each store and prefix, since each has positions of its own."""
        place = self.store.rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        place = place if is_redis(self.store) else str(Path(self.store).resolve())
        return self.group or f"recsys-stream.{self.prefix}.{hashlib.sha256(place.encode()).hexdigest()[:8]}"
