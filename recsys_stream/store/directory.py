"""Checkpoints as files. The lease is a file lock, which ends with the process that holds it."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from recsys_stream.errors import CheckpointError, OutageError, SettingsError
from recsys_stream.store.base import FencedError, checked_prefix, is_prefix
from recsys_stream.store.format import ERASURE_BYTES, Manifest


class DirectoryStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self._pieces = folder, folder / "pieces"
        self._erasures = folder / "erasures"
        self._lock: IO[bytes] | None = None

    def __str__(self) -> str:
        return str(self._folder)

    def acquire(self) -> bool:
        with self._disk():
            if self._holds_lock():
                return True
            self.release()
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds customers' histories
            self._pieces.mkdir(exist_ok=True)
            lock = (self._folder / "lease").open("ab")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                return False
            self._lock = lock
            return True

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.close()

    close = release

    def read_manifest(self) -> bytes | None:
        return self._read(self._folder / "manifest.json")

    def head(self) -> str | None:
        manifest = self.read_manifest()
        try:
            return None if manifest is None else Manifest.decode(manifest, str(self)).head
        except CheckpointError:
            return "unreadable"  # so that a whole checkpoint can still replace it

    def commit(self, manifest: bytes, head: str, parent: str | None) -> None:
        with self._writing():
            if self.head() not in (parent, head):
                raise FencedError(f"{self} holds another checkpoint than was expected")
            _sync(self._pieces)
            _write(self._folder / "manifest.new", manifest)
            (self._folder / "manifest.new").replace(self._folder / "manifest.json")
            (self._folder / "committed").touch()
            _sync(self._folder)

    def read_piece(self, name: str) -> bytes | None:
        return self._read(self._pieces / name)

    def write_pieces(self, pieces: Iterable[tuple[str, bytes]]) -> None:
        for name, piece in pieces:
            with self._writing():
                _write(self._pieces / name, piece)

    def piece_names(self) -> set[str]:
        with self._disk():
            return {path.name for path in self._pieces.glob("*")}

    def drop_pieces(self, names: Iterable[str]) -> None:
        with self._writing():
            for name in names:
                (self._pieces / name).unlink(missing_ok=True)

    def read_erasures(self, start: int = 0) -> bytes:
        with self._disk(), contextlib.suppress(FileNotFoundError), self._erasures.open("rb") as file:
            file.seek(start)
            return file.read()
        return b""

    def write_erasures(self, records: bytes, start: int) -> bool:
        with self._writing(), self._erasures.open("ab") as file:
            if not start <= file.tell() < start + ERASURE_BYTES:
                return False
            file.truncate(start)  # a full disk may have cut a record short
            file.write(records)
            file.flush()
            os.fsync(file.fileno())
            return True

    def sibling(self, prefix: str) -> "DirectoryStore":
        return DirectoryStore(self._folder.parent / checked_prefix(prefix))

    def other_prefixes(self) -> set[str]:
        with self._disk():
            folders = (each for each in self._folder.parent.iterdir() if each != self._folder and is_prefix(each.name))
            return {each.name for each in folders if os.path.exists(each / "manifest.json")}  # noqa: PTH110 (never raises)

    def holds_traces(self) -> bool:
        with self._disk():
            return (self._folder / "committed").exists()

    def _holds_lock(self) -> bool:
        # If the folder was removed, the lock is on a file that nobody else can see.
        lock, path = self._lock, self._folder / "lease"
        return lock is not None and path.exists() and os.path.samestat(os.fstat(lock.fileno()), path.stat())

    def _read(self, path: Path) -> bytes | None:
        with self._disk(), contextlib.suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._disk():
            if not self._holds_lock():
                raise FencedError(f"this process does not hold the lease on {self}")
            yield

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise SettingsError(f"{self._folder.parent} cannot be used as a store: {error.strerror}") from error
        except OSError as error:
            raise OutageError(f"cannot use {self}: {error.strerror}") from error


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
