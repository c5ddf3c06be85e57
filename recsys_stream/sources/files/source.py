"""Files as a source. Each is known by its content, so the same file is learned once under any name."""

import functools
import hashlib
import logging
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.messages import from_messages
from recsys_stream.sources.base import Delivery, Positions, Start
from recsys_stream.sources.files.event_file import EventFile, decode_chunk
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)


class FileSource:
    def __init__(
        self,
        paths: Sequence[Path],
        codes: Mapping[str, int],
        stored: Positions,
        start: Start,
        passes: int = 1,
        reading: Reading = NATIVE,
    ) -> None:
        self.lag: int | None = None
        self._ended = False
        self._reading = reading.knowing(codes)
        self._deliveries = self._read(paths, codes, stored, start, passes)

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

    def _read(
        self, paths: Sequence[Path], codes: Mapping[str, int], stored: Positions, start: Start, passes: int
    ) -> Generator[Delivery, None, None]:
        files = _unlearned({_content_id(path): path for path in paths}, stored, passes)
        if not files:
            return
        key, name = _key(files), ", ".join(path.name for path in files.values())[:200]
        new: dict[str, Any] = {"name": name, "files": list(files), "since": start.since(), "rows": None, "offsets": {}}
        entry, parts = stored.get(key) or new, _parts(passes)
        log.info("reading %s", name)
        with EventFile(files.values(), self._reading) as file:
            check_types(file, codes)
            entry = entry | {"rows": file.rows}
            if key not in stored and start.choice == "latest":
                yield Delivery(
                    from_messages([], codes), {key: entry | {"offsets": dict.fromkeys(parts, file.rows)}}, str
                )
                return
            cleared = key in stored
            for part in parts:
                done = entry["offsets"].get(part, 0)
                for chunk in file.chunks(done):
                    batch = decode_chunk(chunk, codes)
                    batch.skip_between(0, entry["since"])
                    cleared = cleared or start.cleared_by(batch, name)
                    done += len(chunk)
                    entry = entry | {"offsets": entry["offsets"] | {part: done}}
                    self.lag = sum(file.rows - entry["offsets"].get(other, 0) for other in parts)
                    yield Delivery(batch, {key: entry}, functools.partial(file.locate, chunk), (), part != parts[0])


def check_types(file: EventFile, codes: Mapping[str, int]) -> None:
    """Files are learned once, so they are refused while most of their rows would be lost."""
    unknown = {name: count for name, count in file.types.most_common() if name not in codes}
    if 2 * sum(unknown.values()) > file.types.total():
        names = ", ".join(repr(name[:40]) for name in list(unknown)[:5])
        raise SettingsError(
            f"most rows have a type that is not known ({names}); say what each is with --types NAME=click, cart, "
            "purchase or ignore, or leave the column out with --columns ignore=COLUMN"
        )
    if file.rows and not file.types:
        chunk = next(file.chunks())
        why = ", ".join(f"{count:,} {reason}" for reason, count in file.skipped.items())
        if bad := next(decode_chunk(chunk, codes).rejections(), None):
            why = f"{file.locate(chunk, bad.origin)}: {bad.explanation}"
        raise InputError(f"none of the {file.rows:,} rows can be used: {why}")


def _parts(passes: int) -> list[str]:
    return [f"pass {number + 1}" for number in range(passes)]


def _key(files: Mapping[str, Path]) -> str:
    joined = "".join(files)
    return f"file:{joined if len(files) == 1 else hashlib.sha256(joined.encode()).hexdigest()[:24]}"


def _unlearned(files: dict[str, Path], stored: Positions, passes: int) -> dict[str, Path]:
    """Without those that were learned, alone or among others. The very same files may get further passes."""
    learned = {
        content
        for key, entry in stored.items()
        if "files" in entry
        and all(entry["offsets"].get(part, 0) == entry["rows"] for part in _parts(passes if key == _key(files) else 1))
        for content in entry["files"]
    }
    for content in files:
        if content in learned:
            log.info("%s is already learned", files[content].name)
    return {content: path for content, path in files.items() if content not in learned}


def _content_id(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
