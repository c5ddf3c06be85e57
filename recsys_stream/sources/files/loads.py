"""The positions of files: one for each set that was read together. They say which need not be read again."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recsys_stream.errors import InputError
from recsys_stream.events.row_keys import FIRST_UNDATED
from recsys_stream.events.schema import BUILT_IN_TYPES, CLICK
from recsys_stream.events.type_names import folded
from recsys_stream.sources.base import Past, Positions, Start
from recsys_stream.sources.files.event_file import EventFile
from recsys_stream.sources.files.paths import modified_at
from recsys_stream.sources.files.rows import first_types
from recsys_stream.sources.reading import Reading

log = logging.getLogger(__name__)

Files = dict[str, Path]  # by a digest of their content

FIRST_PASS = "pass 1"
KEPT_TABLE_LOADS = 100  # a table that is read again does no harm, so older ones need no position
MOST_UNKNOWN_TYPES = 20
STATEMENTS = {name for name, code in BUILT_IN_TYPES.items() if code < CLICK} - {"ignore"}


def by_content(paths: Sequence[Path]) -> Files:
    """Of files with one content, the newest stands for all, in its own place."""
    files: Files = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from error
        if modified_at(path) >= modified_at(files.get(content, path)):
            files.pop(content, None)
            files[content] = path
    return files


def key_of(files: Files) -> str:
    joined = "".join(files)
    return f"file:{joined if len(files) == 1 else hashlib.sha256(joined.encode()).hexdigest()[:24]}"


class Loads:
    """A position without `tables` is of format 1, which knew a file by its content alone."""

    def __init__(self, stored: Positions, past: Past, codes: Mapping[str, int], reading: Reading, passes: int) -> None:
        self._stored = {key: entry for key, entry in stored.items() if "files" in entry}
        self._past, self._codes, self._reading = past, codes, reading
        self.parts = [f"pass {number + 1}" for number in range(passes)]
        self._finished: dict[str, list[dict[str, Any]]] = {}
        for entry in self._stored.values():
            for content in entry["files"] if entry["offsets"].get(FIRST_PASS, 0) == entry["rows"] else ():
                self._finished.setdefault(content, []).append(entry)

    def due(self, files: Files) -> Files:
        if self._unfinished(files):
            return files
        due = {}
        for content, path in files.items():
            if any(self._is_done_by(entry, content, path) for entry in self._finished.get(content, ())):
                log.info("%s is already learned", path.name)
            else:
                due[content] = path
        return due

    def open(self, files: Files, start: Start) -> dict[str, Any]:
        """The position to go on from. Its lists have a place for each file."""
        now = int(time.time() * 1000)
        new = {
            "name": ", ".join(path.name for path in files.values())[:200],
            "files": list(files),
            "modified_at": list(map(modified_at, files.values())),
            "loaded_at": now,
            "start": start.choice,
            "learned_until": start.learned_until,
            "since": 0 if start.choice == "after" else start.since(),
            "evictions": self._past.evictions,
            "cuts": [0] * len(files),
            "groups": [FIRST_UNDATED] * len(files),
            "same_log": [False] * len(files),
            "offsets": {},
        }
        return start.with_skips(new | (self._unfinished(files) or {"identity": str(now)}))

    def findings(self, files: Files, file: EventFile, entry: dict[str, Any]) -> dict[str, Any]:
        """What a position keeps of files that have been read."""
        tables, unknown = {}, {}
        for content, rows, modified in zip(files, file.files, entry["modified_at"], strict=True):
            if rows.types.keys() <= STATEMENTS:
                tables[content] = _version(rows.path, modified)
            if names := [name for name, _ in rows.types.most_common() if name not in self._codes]:
                unknown[content] = list(map(_digest, names[:MOST_UNKNOWN_TYPES]))
        return {"rows": file.rows, "tables": tables, "unknown_types": unknown}

    def learned_by_format_1(self, files: Files) -> tuple[set[int], set[int]]:
        """The places of the files with a content that it learned, and of those with such a name."""
        old = [entry for entry in self._stored.values() if "tables" not in entry]
        contents = {
            content for entry in old if entry["offsets"].get(FIRST_PASS) == entry["rows"] for content in entry["files"]
        }
        names = {name for entry in old for name in entry["name"].split(", ")}
        places = list(enumerate(files.items()))
        return {at for at, (each, _) in places if each in contents}, {
            at for at, (_, path) in places if path.name in names
        }

    def needless(self, files: Files) -> list[str]:
        tables = [key for key, each in self._stored.items() if len(each.get("tables", ())) == len(each["files"])]
        return sorted(set(tables) - {key_of(files)}, key=lambda key: self._stored[key]["loaded_at"])[:-KEPT_TABLE_LOADS]

    def _unfinished(self, files: Files) -> dict[str, Any]:
        """The very same files may get further passes."""
        entry = self._stored.get(key_of(files))
        return entry if entry and any(entry["offsets"].get(part, 0) < entry["rows"] for part in self.parts) else {}

    def _is_done_by(self, entry: dict[str, Any], content: str, path: Path) -> bool:
        if "tables" not in entry:
            is_newer = modified_at(path) > self._past.upgraded_at
            return not (is_newer and first_types(path, self._reading) <= {"item", "user"})
        if not set(map(_digest, [*self._codes, *self._reading.types])).isdisjoint(
            entry["unknown_types"].get(content, ())
        ):
            return False
        is_the_same_table = entry["tables"].get(content) == _version(path, modified_at(path))
        return content not in entry["tables"] or (is_the_same_table and entry["evictions"] == self._past.evictions)


def _version(path: Path, modified: int) -> str:
    return f"{path.name} at {modified}"


def _digest(type_name: str) -> str:
    """Not the name, since a shifted cell can put an id in that column."""
    return hashlib.sha256(folded(type_name).encode()).hexdigest()[:8]
