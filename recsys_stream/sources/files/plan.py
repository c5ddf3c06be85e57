"""Settles, before anything is learned, which of the files' rows are new, and refuses files where that is unknown."""

import collections
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.omissions import BEFORE_START, SKIPPED_PERIOD, omissions_in_words
from recsys_stream.events.row_keys import NO_KEYS, Keys, LearnedRows, group_of, keys_of
from recsys_stream.events.schema import BUILT_IN_TYPES, CLICK, DELETE_USER
from recsys_stream.events.times import format_time
from recsys_stream.sources.base import Start
from recsys_stream.sources.files.event_file import FILE, EventFile, decode_chunk
from recsys_stream.sources.files.overlap import Flags, in_group, match_dated, match_undated
from recsys_stream.sources.files.rows import FileRows

log = logging.getLogger(__name__)

STATEMENTS = {name for name, code in BUILT_IN_TYPES.items() if code < CLICK} - {"ignore"}


def is_table(file: FileRows) -> bool:
    return file.types.keys() <= STATEMENTS


def once_only(batch: Batch) -> Flags:
    """The rows that must not be learned twice. Any other has a time, by which it can do no harm again."""
    rows = batch.rows
    return np.asarray(
        (rows["problem"] == 0) & ((rows["kind"] >= CLICK) | (rows["kind"] == DELETE_USER) & rows["is_undated"])
    )


class Plan:
    """Its arrays have a place for each row that is learned `once_only`. It puts what it settles in `entry`."""

    def __init__(self, file: EventFile, codes: Mapping[str, int], entry: dict[str, Any], start: Start) -> None:
        self._file, self._codes, self._entry, self._start = file, codes, entry, start
        self.known: set[int] = set()  # the logs among the files that have been learned as they are
        self._is_resumed = bool(entry["offsets"])
        self._places, self._is_old = NO_KEYS, np.zeros(0, np.bool_)

    def settle(self, learned: LearnedRows, known: set[int], suspect: set[int]) -> None:
        """The files in `known` have been learned as they are, and those in `suspect` perhaps in part."""
        entry, start, count = self._entry, self._start, len(self._file.files)
        self.known = known
        is_first = start.learned_until < 0 and not len(learned.keys) and not suspect and not known
        if is_first and count == 1 and not entry["since"] and "skip" not in entry:
            return
        self._places, files, keys, times, is_deletion = map(np.concatenate, zip(*self._read(), strict=True))
        self._is_old = np.isin(files, list(known))
        beside, reach = NO_KEYS, -1
        by_file = np.split(np.argsort(files, kind="stable"), np.bincount(files, minlength=count).cumsum()[:-1])
        for number, rows in enumerate(by_file):
            if number in known:
                continue
            dated, undated = rows[group_of(keys[rows]) > 0], rows[group_of(keys[rows]) == 0]
            if len(dated):
                self._settle_dated(number, dated, keys[dated], times[dated], learned, beside, reach)
                reach = max(reach, times[dated[-1]])
            if len(undated):
                self._settle_undated(
                    number, undated, keys[undated], learned, beside, is_deletion[undated].all(), suspect
                )
                keys[undated] = in_group(keys[undated], entry["groups"][number])
            beside = np.concatenate([beside, keys[rows[~self._is_old[rows]]]])
        if not self._is_resumed and start.choice != "latest" and not self._file.types.keys() & STATEMENTS:
            self._check_that_something_is_left(times[~self._is_old])

    def are_old(self, first: int, rows: int) -> Flags:
        """Of a chunk, by the place of its first row, and its number of rows that are learned once only."""
        if not len(self._is_old):
            return np.zeros(rows, np.bool_)
        return self._is_old[np.searchsorted(self._places, first) :][:rows]

    def keys(self, chunk: pa.RecordBatch, rows: Any) -> Keys:
        """Of all of a chunk's rows, whether or not they are sound."""
        keys = keys_of(rows)
        if rows["is_undated"].any():
            groups = np.array(self._entry["groups"])[chunk[FILE].to_numpy()[rows["origin"]]]
            keys = in_group(keys, groups * rows["is_undated"])
        return keys

    def _read(self) -> Iterator[tuple[Any, ...]]:
        done = 0
        yield NO_KEYS, NO_KEYS, NO_KEYS, NO_KEYS, np.zeros(0, np.bool_)
        for whole in self._file.chunks():
            places = np.flatnonzero(pc.invert(pc.is_in(whole["type"], pa.array(["item", "user"]))))  # slow to decode
            if len(places):
                chunk = whole if len(places) == len(whole) else whole.take(places)
                batch = decode_chunk(chunk, self._codes, self._entry["loaded_at"])
                rows = batch.rows[chosen] if not (chosen := once_only(batch)).all() else batch.rows
                origins, times = rows["origin"], np.where(rows["is_undated"], -1, rows["time"])
                yield (
                    done + places[origins],
                    chunk[FILE].to_numpy()[origins],
                    keys_of(rows),
                    times,
                    rows["kind"] < CLICK,
                )
            done += len(whole)

    def _settle_dated(
        self, number: int, rows: Keys, keys: Keys, times: Keys, learned: LearnedRows, beside: Keys, reach: int
    ) -> None:
        entry, start = self._entry, self._start
        until, was_same_log = (
            (entry["learned_until"], entry["same_log"][number]) if self._is_resumed else (start.learned_until, None)
        )
        self._is_old[rows], is_unsure, entry["same_log"][number] = match_dated(
            keys, times, learned, until, beside, reach, was_same_log
        )
        if start.choice == "after" and not entry["same_log"][number]:
            is_unsure = times <= until
        for first, last in entry.get("skip", ()):
            is_unsure &= (times < first) | (times > last)
        if self._is_resumed or not is_unsure.any():
            return
        first, last = times[is_unsure][[0, -1]].tolist()
        if start.choice == "after":
            entry["since"] = max(entry["since"], last + 1)
        elif start.choice is None:
            why = "the model has learned events of that time from elsewhere, or remembers only their sum"
            raise SettingsError(
                f"{self._file.paths[number].name} reaches back to {format_time(first)}, and it cannot be known whether "
                f"{is_unsure.sum():,} of its rows up to {format_time(last)} are already learned: "
                f"{why if entry['same_log'][number] else 'few or none of them are in a file that was learned'}; "
                "leave them out with --start after, learn them with --start earliest, or give a time"
            )

    def _settle_undated(
        self,
        number: int,
        rows: Keys,
        keys: Keys,
        learned: LearnedRows,
        beside: Keys,
        are_deletions: bool,
        suspect: set[int],
    ) -> None:
        name, choice = self._file.paths[number].name, self._start.choice
        self._is_old[rows], is_repeat, is_unsure, group = match_undated(keys, learned, beside, are_deletions)
        if is_unsure and self._entry["start"] == "after":
            self._is_old[rows] |= is_repeat
        if self._is_resumed:
            return
        self._entry["groups"][number] = group
        if choice is None and (is_unsure or (number in suspect and not are_deletions and not self._is_old[rows].any())):
            shared = (
                f"{is_repeat.sum():,} of its rows equal those of an earlier file"
                if is_unsure
                else "0.1.0 learned a file of its name"
            )
            raise SettingsError(
                f"{name} has no times, and {shared}, which it has not simply grown from; export it with times, "
                "learn all of it with --start earliest, or only the rows that equal none with --start after"
            )
        if (is_repeat & ~self._is_old[rows]).any() and not are_deletions:
            log.warning(
                "%s has no times, so %s rows that equal earlier ones are learned as new", name, f"{is_repeat.sum():,}"
            )

    def _check_that_something_is_left(self, times: Keys) -> None:
        reasons = np.where((times >= 0) & (times < self._entry["since"]), BEFORE_START, 0)
        for first, last in self._entry.get("skip", ()):
            reasons[(times >= first) & (times <= last)] = SKIPPED_PERIOD
        if len(reasons) and reasons.all():
            raise InputError(f"nothing is left to learn: {omissions_in_words(collections.Counter(reasons.tolist()))}")


def check_usable(file: EventFile, codes: Mapping[str, int]) -> None:
    """A file is learned once, so it is refused while all of its rows would be lost, or most for their type."""
    unknown = {name: count for name, count in file.types.most_common() if name not in codes}
    if 2 * sum(unknown.values()) > file.types.total():
        names = ", ".join(repr(name[:40]) for name in list(unknown)[:5])
        raise SettingsError(
            f"most rows have a type that is not known ({names}); say what each is with --types NAME=click, cart, "
            "purchase or ignore, or leave the column out with --columns ignore=COLUMN"
        )
    faults = {number: omissions_in_words(each.skipped) for number, each in enumerate(file.files) if each.rows}
    rejected: dict[int, str] = {}
    for whole in file.chunks():
        if not faults:
            return
        if len(chunk := whole.filter(pc.is_in(whole[FILE], pa.array(faults, pa.int32())))):
            batch, files = decode_chunk(chunk, codes), chunk[FILE].to_numpy()
            for number in np.unique(files[batch.rows["origin"][batch.rows["problem"] == 0]]).tolist():
                del faults[number]
            for origin, _, explanation in batch.rejections() if faults else ():
                if files[origin] not in rejected:
                    rejected[files[origin]] = f"{file.locate(chunk, origin)}: {explanation}"
    for number, why in faults.items():
        rows, name = file.files[number].rows, file.paths[number].name
        raise InputError(f"in {name}, none of the {rows:,} rows can be used: {rejected.get(number, why)}")
