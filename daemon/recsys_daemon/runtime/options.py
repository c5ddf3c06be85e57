"""How one daemon is set up."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recsys_stream.errors import SettingsError
from recsys_stream.sources.files.paths import find_files
from recsys_stream.sources.kafka.address import SCHEME, KafkaAddress
from recsys_stream.sources.reading import NATIVE, Reading
from recsys_stream.sources.security import OPEN, KafkaSecurity
from recsys_stream.store.base import checked_prefix, is_redis


@dataclass(frozen=True)
class RunOptions:
    sources: tuple[str, ...]
    store: str
    prefix: str
    reading: Reading = NATIVE
    security: KafkaSecurity = OPEN
    http: tuple[str, int] | None = None
    token: str | None = field(default=None, repr=False)
    until_end: bool = False
    passes: int = 1
    start: str | None = None
    skip: tuple[tuple[int, int], ...] = ()  # epoch ms, both ends included
    fresh: bool = False
    accept_gap: bool = False
    erasures_from: tuple[str, ...] = ()  # prefixes
    group: str | None = None
    dead_letter_topic: str | None = None
    backup_dir: Path | None = None
    backup_seconds: int = 3600
    backup_keep: int = 24
    model: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.sources) > 1 and any(source.startswith(SCHEME) for source in self.sources):
            raise SettingsError("several sources must all be files; several topics read kafka://host:port/one,two")
        if not self.kafka and not self.files:
            raise SettingsError("a source is a file, or kafka://host:port/topic")
        if self.kafka and self.passes > 1:
            raise SettingsError("--passes goes over a file again, and cannot be used with Kafka")
        if self.dead_letter_topic and not self.kafka:
            raise SettingsError("--dead-letter-topic needs a Kafka source")
        if self.kafka and self.dead_letters and set(self.dead_letters.topics) & set(self.kafka.topics):
            raise SettingsError("the dead-letter topic cannot be one that is read")
        if self.prefix in map(checked_prefix, self.erasures_from):
            raise SettingsError("--erasures-from names another prefix; a prefix always keeps its own erasures")

    @property
    def source(self) -> str:
        return ", ".join(self.sources)

    @functools.cached_property
    def files(self) -> list[Path]:
        return [] if "://" in self.source else find_files(self.sources)

    @property
    def kafka(self) -> KafkaAddress | None:
        return KafkaAddress.parse(self.source, self.security) if self.source.startswith(SCHEME) else None

    @property
    def dead_letters(self) -> KafkaAddress | None:
        return self.kafka.with_topic(self.dead_letter_topic) if self.kafka and self.dead_letter_topic else None

    @property
    def group_name(self) -> str:
        """By default one for each store and prefix, since each has positions of its own."""
        place = self.store.rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        place = place if is_redis(self.store) else str(Path(self.store).resolve())
        return self.group or f"recsys-stream.{self.prefix}.{hashlib.sha256(place.encode()).hexdigest()[:8]}"
