"""A file as a source. It is known by its content, so the same file is learned once under any name."""

import functools
import hashlib
import logging
import time
from collections.abc import Generator, Mapping
from pathlib import Path

from recsys_stream.errors import InputError
from recsys_stream.events.messages import from_messages
from recsys_stream.sources.base import Delivery, Positions, Start
from recsys_stream.sources.event_file import EventFile, decode_chunk

log = logging.getLogger(__name__)


class FileSource:
    def __init__(self, path: Path, codes: Mapping[str, int], stored: Positions, start: Start, passes: int = 1) -> None:
        self.lag: int | None = None
        self._ended = False
        self._deliveries = self._read(path, codes, stored, start, passes)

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
        self, path: Path, codes: Mapping[str, int], stored: Positions, start: Start, passes: int
    ) -> Generator[Delivery, None, None]:
        key = f"file:{_content_id(path)}"
        entry = stored.get(key) or {"name": path.name, "since": start.since(), "rows": None, "offsets": {}}
        parts = [f"pass {number + 1}" for number in range(passes)]
        if key in stored and all(entry["offsets"].get(part, 0) == entry["rows"] for part in parts):
            log.info("%s is already learned", path.name)
            return
        log.info("reading %s", path.name)
        with EventFile(path) as file:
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
                    cleared = cleared or start.cleared_by(batch, path.name)
                    done += len(chunk)
                    entry = entry | {"offsets": entry["offsets"] | {part: done}}
                    self.lag = sum(file.rows - entry["offsets"].get(other, 0) for other in parts)
                    yield Delivery(batch, {key: entry}, functools.partial(file.locate, chunk), (), part != parts[0])


def _content_id(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
