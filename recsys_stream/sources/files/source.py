"""Files as a source. A log's rows are learned once, under any name. A table of state applies when it is newer."""

import functools
import logging
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from recsys_stream.errors import InputError
from recsys_stream.events.row_keys import NO_KEYS
from recsys_stream.sources.base import Delivery, Past, Positions, Start
from recsys_stream.sources.files.event_file import EventFile, decode_chunk
from recsys_stream.sources.files.loads import FIRST_PASS, Files, Loads, by_content, key_of
from recsys_stream.sources.files.plan import Plan
from recsys_stream.sources.files.usable import UnusableError, check_usable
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
        past: Past | None = None,
    ) -> None:
        self.lag: int | None = None
        self._ended = False
        self.refusals: list[str] = []
        self._codes, self._start, self._past = codes, start, past or Past()
        self._reading = reading.knowing(codes)
        self._loads = Loads(stored, self._past, codes, self._reading, passes)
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
        given = by_content(paths)
        files = self._loads.due(given)
        while files:
            try:
                yield from self._load(files, is_all=len(files) == len(given))
                return
            except UnusableError as error:  # which comes before any delivery
                if len(error.faults) == len(given):
                    raise
                log.error("%s", error)
                self.refusals += error.faults.values()
                files = {content: files[content] for at, content in enumerate(files) if at not in error.faults}

    def _load(self, files: Files, is_all: bool) -> Generator[Delivery, None, None]:
        loads, key = self._loads, key_of(files)
        entry, forgotten = loads.open(files, self._start), loads.needless(files)
        log.info("reading %s", entry["name"])
        with EventFile(files.values(), self._reading, entry["modified_at"]) as file:
            if not file.rows and is_all:
                raise InputError(f"{entry['name']} holds no rows; did its export fail?")
            check_usable(file, self._codes)
            entry |= loads.findings(files, file, entry)
            plan = Plan(file, self._codes, entry, self._past.rows)
            if entry["offsets"].get(FIRST_PASS, 0) < file.rows:
                plan.settle(*loads.learned_by_format_1(files))
            for part in loads.parts:
                done = entry["offsets"].get(part, 0)
                for chunk in file.chunks(done):
                    batch = decode_chunk(chunk, self._codes, entry["loaded_at"])
                    keys = plan.leave_out_old(chunk, batch, done) if part == FIRST_PASS else NO_KEYS
                    plan.leave_out_unwanted(chunk, batch)
                    done += len(chunk)
                    entry = entry | {"offsets": entry["offsets"] | {part: done}}
                    self.lag = sum(file.rows - entry["offsets"].get(other, 0) for other in loads.parts)
                    locate = functools.partial(file.locate, chunk)
                    yield Delivery(batch, {key: entry}, locate, (), part != FIRST_PASS, keys, forgotten)
