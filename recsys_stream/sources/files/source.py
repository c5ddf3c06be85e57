"""Files as a source. A log's rows are learned once, under any name. A table of state applies when it is newer."""

import functools
import hashlib
import logging
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recsys_stream.errors import InputError
from recsys_stream.events.omissions import ALREADY_LEARNED, BEFORE_START
from recsys_stream.events.row_keys import FIRST_UNDATED, NO_KEYS
from recsys_stream.sources.base import Delivery, Past, Positions, Start, leave_out
from recsys_stream.sources.files.event_file import FILE, EventFile, decode_chunk
from recsys_stream.sources.files.paths import modified_at
from recsys_stream.sources.files.plan import Plan, check_usable, is_table, once_only
from recsys_stream.sources.files.rows import first_types
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)

KEPT_TABLE_LOADS = 100  # a table that is read again does no harm, so older ones need no position
_FIRST_PASS = "pass 1"


class FileSource:
    def __init__(
        self,
        paths: Sequence[Path],
        codes: Mapping[str, int],
        stored: Positions,
        start: Start,
        passes: int = 1,
        reading: Reading = NATIVE,
        past: Past | None = None,
    ) -> None:
        self.lag: int | None = None
        self._ended = False
        self._codes, self._stored, self._start, self._past = codes, stored, start, past or Past()
        self._reading, self._parts = reading.knowing(codes), [f"pass {number + 1}" for number in range(passes)]
        self._deliveries = self._read(paths)

    def poll(self) -> Delivery | None:
        if self._ended:
            time.sleep(0.25)
        delivery = next(self._deliveries, None)
        if delivery is None:
            self._ended, self.lag = True, 0
        return delivery

    def at_end(self) -> bool:
        return self._ended

    def close(self) -> None:
        self._deliveries.close()

    def _read(self, paths: Sequence[Path]) -> Generator[Delivery, None, None]:
        given = _by_content(paths)
        files = given if self._is_unfinished(_key(given)) else self._due(given)
        if not files:
            return
        key = _key(files)
        entry = self._open_entry(files, self._stored[key] if self._is_unfinished(key) else {})
        log.info("reading %s", entry["name"])
        with EventFile(files.values(), self._reading, entry["modified_at"]) as file:
            if not file.rows and len(files) == len(given):
                raise InputError(f"{entry['name']} holds no rows; did its export fail?")
            check_usable(file, self._codes)
            plan, entry["rows"] = Plan(file, self._codes, entry, self._start), file.rows
            entry["tables"] = {
                content: _version(files[content], at)
                for content, each, at in zip(files, file.files, entry["modified_at"], strict=True)
                if is_table(each)
            }
            if entry["offsets"].get(_FIRST_PASS, 0) < file.rows:
                known = {
                    number
                    for number, content in enumerate(files)
                    if self._loads_of(content) and content not in entry["tables"]
                }
                names = {
                    name
                    for each in self._stored.values()
                    if "files" in each and "tables" not in each
                    for name in each["name"].split(", ")
                }
                plan.settle(
                    self._past.rows, known, {number for number, path in enumerate(files.values()) if path.name in names}
                )
            yield from self._deliver(file, plan, key, entry)

    def _deliver(self, file: EventFile, plan: Plan, key: str, entry: dict[str, Any]) -> Generator[Delivery, None, None]:
        tables = [
            other
            for other, each in self._stored.items()
            if other != key and len(each.get("tables", ())) == len(each.get("files", "-"))
        ]
        forgotten = sorted(tables, key=lambda other: self._stored[other]["loaded_at"])[:-KEPT_TABLE_LOADS]
        for part in self._parts:
            done = entry["offsets"].get(part, 0)
            for chunk in file.chunks(done):
                batch, keys = decode_chunk(chunk, self._codes, entry["loaded_at"]), NO_KEYS
                if part == _FIRST_PASS:
                    rows, once = batch.rows, once_only(batch).nonzero()[0]
                    is_old = plan.are_old(done, len(once))
                    rows["problem"][once[is_old]], rows["is_listed"] = ALREADY_LEARNED, True
                    keys = plan.keys(chunk, rows)[once[~is_old]]
                    if plan.known:
                        is_known = np.isin(chunk[FILE].to_numpy()[rows["origin"]], list(plan.known))
                        rows["problem"][is_known] = ALREADY_LEARNED
                if entry["start"] == "latest":
                    batch.rows["problem"][batch.rows["problem"] == 0] = BEFORE_START
                leave_out(batch, entry)
                done += len(chunk)
                entry = entry | {"offsets": entry["offsets"] | {part: done}}
                self.lag = sum(file.rows - entry["offsets"].get(other, 0) for other in self._parts)
                locate = functools.partial(file.locate, chunk)
                yield Delivery(batch, {key: entry}, locate, (), part != _FIRST_PASS, keys, forgotten)

    def _open_entry(self, files: dict[str, Path], unfinished: dict[str, Any]) -> dict[str, Any]:
        start, now = self._start, int(time.time() * 1000)
        new = {
            "name": ", ".join(path.name for path in files.values())[:200],
            "files": list(files),
            "modified_at": list(map(modified_at, files.values())),
            "loaded_at": now,
            "start": start.choice,
            "learned_until": start.learned_until,
            "since": 0 if start.choice == "after" else start.since(),
            "evictions": self._past.evictions,
            "groups": [FIRST_UNDATED] * len(files),
            "same_log": [False] * len(files),
            "offsets": {},
        }
        return start.with_skips(new | (unfinished or {"identity": str(now)}))

    def _is_unfinished(self, key: str) -> bool:
        """The very same files may get further passes."""
        entry = self._stored.get(key)
        return entry is not None and any(entry["offsets"].get(part, 0) < entry["rows"] for part in self._parts)

    def _loads_of(self, content: str) -> list[dict[str, Any]]:
        return self._loads.get(content, [])

    @functools.cached_property
    def _loads(self) -> dict[str, list[dict[str, Any]]]:
        loads: dict[str, list[dict[str, Any]]] = {}
        for entry in self._stored.values():
            for content in entry["files"] if entry["offsets"].get(_FIRST_PASS, 0) == entry.get("rows") else ():
                loads.setdefault(content, []).append(entry)
        return loads

    def _due(self, files: dict[str, Path]) -> dict[str, Path]:
        due = {}
        for content, path in files.items():
            if any(self._is_done_by(entry, content, path) for entry in self._loads_of(content)):
                log.info("%s is already learned", path.name)
            else:
                due[content] = path
        return due

    def _is_done_by(self, entry: dict[str, Any], content: str, path: Path) -> bool:
        if "tables" not in entry:
            return modified_at(path) <= self._past.upgraded_at or not first_types(path, self._reading) <= {
                "item",
                "user",
            }
        version = entry["tables"].get(content)
        return version is None or (
            version == _version(path, modified_at(path)) and entry["evictions"] == self._past.evictions
        )


def _version(path: Path, modified: int) -> str:
    return f"{path.name} at {modified}"


def _key(files: Mapping[str, Path]) -> str:
    joined = "".join(files)
    return f"file:{joined if len(files) == 1 else hashlib.sha256(joined.encode()).hexdigest()[:24]}"


def _by_content(paths: Sequence[Path]) -> dict[str, Path]:
    """Of files with one content, the newest stands for all."""
    files: dict[str, Path] = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from error
        files[content] = max(path, files.get(content, path), key=modified_at)
    return files
