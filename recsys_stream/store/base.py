"""What checkpoints need of a place to be kept."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Protocol

from recsys_stream.errors import OutageError, RecsysError, SettingsError

DEFAULT_PREFIX = "recsys"
REDIS_SCHEMES = ("redis://", "rediss://", "redis+sentinel://", "rediss+sentinel://", "unix://")
RENEW_SECONDS = 0.5

Location = str | PathLike[str]


class FencedError(RecsysError):
    """A write was refused: the lease is another's, or the store does not hold the expected checkpoint."""


class FullError(OutageError):
    """Redis takes no more, though it still removes."""


class Store(Protocol):
    """Any method may raise `OutageError`. Writes raise `FencedError` unless the lease is held."""

    def acquire(self) -> bool:
        """Take or renew the lease. To keep it, call again every `RENEW_SECONDS`."""

    def release(self) -> None: ...

    def read_manifest(self) -> bytes | None: ...

    def head(self) -> str | None:
        """The id of the newest committed generation."""

    def commit(self, manifest: bytes, head: str, parent: str | None) -> None:
        """Swap the manifest atomically, if the newest generation is still `parent`."""

    def read_piece(self, name: str) -> bytes | None: ...

    def write_pieces(self, pieces: Iterable[tuple[str, bytes]]) -> None:
        """Each with its name. They are taken one at a time."""

    def piece_names(self) -> set[str]: ...

    def drop_pieces(self, names: Iterable[str]) -> None: ...

    def read_erasures(self, start: int = 0) -> bytes:
        """The journal of the prefix's erasures, from a byte on. It outlasts any checkpoint."""

    def write_erasures(self, records: bytes, start: int) -> bool:
        """Add to the journal, if it has so many bytes. Returns whether it had."""

    def sibling(self, prefix: str) -> "Store":
        """Another prefix in the same place."""

    def other_prefixes(self) -> set[str]: ...

    def holds_traces(self) -> bool:
        """Whether a checkpoint was ever committed here, as far as can be seen without its manifest."""

    def close(self) -> None: ...


def is_redis(location: Location) -> bool:
    return isinstance(location, str) and location.startswith(REDIS_SCHEMES)


def is_prefix(name: str) -> bool:
    # No colon, so that one model's keys are never among another's.
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name))


def checked_prefix(prefix: str) -> str:
    if not is_prefix(prefix):
        raise SettingsError(f"a prefix is made of letters, digits, '_', '.' and '-', which {prefix!r} is not")
    return prefix


def checked_directory(location: Location) -> Path:
    # A mistyped URL may hold a password, so it is neither repeated nor made into a directory.
    if not str(location) or re.search(r"://|^\w[\w+]+:/|:[^/]*@", str(location)):
        raise SettingsError(f"a store is a directory or a URL that starts with {', '.join(REDIS_SCHEMES)}")
    if isinstance(location, str) and re.fullmatch(r"[\w.-]+:\d+(/\d+)?", location):
        raise SettingsError(f"write the store as redis://{location}, or as ./{location} for a directory")
    return Path(location)
