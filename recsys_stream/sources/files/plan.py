"""Settles, before anything is learned, which of the files' rows are new, and refuses files where that is unknown."""

import collections
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_stream.errors import SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.omissions import ALREADY_LEARNED, BEFORE_START, SKIPPED_PERIOD, omissions_in_words
from recsys_stream.events.row_keys import FIRST_UNDATED, NO_KEYS, Keys, LearnedRows, group_of, keys_of
from recsys_stream.events.schema import CLICK, DELETE_USER
from recsys_stream.events.times import NO_TIME, format_time
from recsys_stream.sources.base import leave_out
from recsys_stream.sources.files.event_file import FILE, EventFile, decode_chunk
from recsys_stream.sources.files.loads import STATEMENTS
from recsys_stream.sources.files.overlap import Flags, in_group, match_dated, match_undated
from recsys_stream.sources.files.usable import UnusableError

log = logging.getLogger(__name__)


class _Rows(NamedTuple):
    """Columns of the rows that are learned once only. Any other has a time, by which it can do no harm again."""

    places: Keys = NO_KEYS  # among all rows, in their order
    files: Keys = NO_KEYS
    keys: Keys = NO_KEYS
    timeless_keys: Keys = NO_KEYS
    times: Keys = NO_KEYS
    is_deletion: Flags = np.zeros(0, np.bool_)


def _once_only(batch: Batch) -> Flags:
    kinds, is_undated = batch.rows["kind"], batch.rows["is_undated"]
    return np.asarray((batch.rows["problem"] == 0) & ((kinds >= CLICK) | (kinds == DELETE_USER) & is_undated))


class Plan:
    """What it decides goes into the files' position, so that an interrupted load goes on in the same way."""

    def __init__(self, file: EventFile, codes: Mapping[str, int], entry: dict[str, Any], learned: LearnedRows) -> None:
        self._file, self._codes, self._entry, self._learned = file, codes, entry, learned
        self._is_resumed = bool(entry["offsets"])
        self._rows, self._known = _Rows(), list[int]()
        self._is_old = self._is_listed = np.zeros(0, np.bool_)
        self._beside, self._reach = NO_KEYS, NO_TIME  # the new rows of the files so far, and their latest time

    def settle(self, learned_as_they_are: set[int], learned_by_name: set[int]) -> None:
        """Of those two kinds of file, by their places, the model has no rows."""
        entry, files = self._entry, self._file.files
        is_first = entry["learned_until"] == NO_TIME and not len(self._learned.keys) and not learned_by_name
        self._known = [number for number in learned_as_they_are if not files[number].types.keys() <= STATEMENTS]
        if is_first and len(files) == 1 and not entry["since"] and "skip" not in entry:
            return
        self._rows = rows = _Rows(*map(np.concatenate, zip(_Rows(), *self._read(), strict=True)))
        self._is_old, self._is_listed = np.isin(rows.files, self._known), np.zeros(len(rows.keys), np.bool_)
        ends, faults = np.bincount(rows.files, minlength=len(files)).cumsum(), {}
        for number, own in enumerate(np.split(np.argsort(rows.files, kind="stable"), ends[:-1])):
            if number in self._known:
                continue
            dated, undated = own[rows.times[own] != NO_TIME], own[rows.times[own] == NO_TIME]
            if len(dated):
                self._settle_dated(number, dated)
            if len(undated):
                self._settle_undated(number, undated, number in learned_by_name)
            self._beside = np.concatenate([self._beside, rows.keys[own[~self._is_listed[own]]]])
            if not self._is_resumed and files[number].types.keys().isdisjoint(STATEMENTS):
                faults[number] = self._why_nothing_is_left(number, rows.times[own[~self._is_old[own]]])
        if any(faults.values()):
            raise UnusableError({number: why for number, why in faults.items() if why})

    def leave_out_old(self, chunk: pa.RecordBatch, batch: Batch, first: int) -> Keys:
        """Of a chunk that starts at this place. Returns the keys that the model is to remember."""
        rows, once = batch.rows, _once_only(batch).nonzero()[0]
        keys, files = keys_of(rows)[once], chunk[FILE].to_numpy()[rows["origin"]]
        if (is_undated := rows["is_undated"][once]).any():
            keys = in_group(keys, np.array(self._entry["groups"])[files[once]] * is_undated)
        rows["is_listed"] = True
        if self._known:
            rows["problem"][np.isin(files, self._known)] = ALREADY_LEARNED
        if not len(self._is_old):
            return keys
        start = np.searchsorted(self._rows.places, first)
        rows["problem"][once[self._is_old[start : start + len(once)]]] = ALREADY_LEARNED
        return keys[~self._is_listed[start : start + len(once)]]

    def leave_out_unwanted(self, chunk: pa.RecordBatch, batch: Batch) -> None:
        rows, entry = batch.rows, self._entry
        if entry["start"] == "latest":
            rows["problem"][rows["problem"] == 0] = BEFORE_START
        if any(entry["cuts"]):
            cuts = np.array(entry["cuts"])[chunk[FILE].to_numpy()[rows["origin"]]]
            rows["problem"][batch.timed_interactions() & (rows["time"] < cuts)] = BEFORE_START
        leave_out(batch, entry)

    def _read(self) -> Iterator[_Rows]:
        done = 0
        for whole in self._file.chunks():
            places = np.flatnonzero(pc.invert(pc.is_in(whole["type"], pa.array(["item", "user"]))))  # slow to decode
            if len(places):
                chunk = whole if len(places) == len(whole) else whole.take(places)
                batch = decode_chunk(chunk, self._codes, self._entry["loaded_at"])
                rows, once = batch.rows, _once_only(batch)
                origins, times = rows["origin"][once], np.where(rows["is_undated"], NO_TIME, rows["time"])[once]
                keys, timeless = keys_of(rows)[once], keys_of(rows, NO_TIME)[once]
                yield _Rows(
                    done + places[origins],
                    chunk[FILE].to_numpy()[origins],
                    keys,
                    timeless,
                    times,
                    rows["kind"][once] < CLICK,
                )
            done += len(whole)

    def _settle_dated(self, number: int, own: Keys) -> None:
        entry, name, times = self._entry, self._file.paths[number].name, self._rows.times[own]
        was_same_log = entry["same_log"][number] if self._is_resumed else None
        found = match_dated(
            self._rows.keys[own], times, self._learned, entry["learned_until"], self._beside, self._reach, was_same_log
        )
        self._is_old[own] = self._is_listed[own] = found.is_old
        self._reach, entry["same_log"][number], is_unsure = (
            max(self._reach, times[-1]),
            found.is_same_log,
            found.is_unsure,
        )
        rest = own[~found.is_old]
        if len(rest) and (group_of(self._learned.keys) >= FIRST_UNDATED).any():  # the same log may have come undated
            self._is_old[rest] = match_undated(self._rows.timeless_keys[rest], self._learned, NO_KEYS, False).is_old
        if self._is_resumed:
            return
        if entry["start"] == "after" and not found.is_same_log:
            is_unsure = times <= entry["learned_until"]
        for first, last in entry.get("skip", ()):
            is_unsure &= (times < first) | (times > last)
        doubted = times[is_unsure & ~self._is_old[own]].tolist()
        if doubted and entry["start"] == "after":
            entry["cuts"][number] = doubted[-1] + 1
        elif doubted and entry["start"] is None:
            why = "the model has learned events of that time from elsewhere, or remembers only their sum"
            raise SettingsError(
                f"{name} reaches back to {format_time(doubted[0])}, and it cannot be known whether "
                f"{len(doubted):,} of its rows up to {format_time(doubted[-1])} are already learned: "
                f"{why if found.is_same_log else f'only {found.shared:,} are in a file that was learned'}; "
                "leave them out with --start after, learn them with --start earliest, or give a time"
            )
        elif repeats := found.shared - int(found.is_old.sum()):
            log.warning(
                "%s is no copy of another file, so %d rows that equal earlier ones are learned as new",
                name,
                repeats,
            )

    def _settle_undated(self, number: int, own: Keys, was_learned_by_name: bool) -> None:
        entry, name, rows = self._entry, self._file.paths[number].name, self._rows
        are_deletions = bool(rows.is_deletion[own].all())
        found = match_undated(rows.keys[own], self._learned, self._beside, are_deletions)
        self._is_old[own] = self._is_listed[own] = found.is_old | found.is_repeat & (
            found.is_unsure and entry["start"] == "after"
        )
        if not self._is_resumed:
            entry["groups"][number] = found.group
        rows.keys[own] = in_group(rows.keys[own], entry["groups"][number])
        if self._is_resumed or are_deletions:
            return
        if was_learned_by_name and not found.is_old.any() and entry["start"] != "earliest":
            raise SettingsError(
                f"{name} has no times, and a file of its name was learned before rows were remembered; "
                "leave only its new rows in it, and give --start earliest"
            )
        if found.is_unsure and entry["start"] is None:
            raise SettingsError(
                f"{name} has no times, and {found.is_repeat.sum():,} of its rows equal those of an earlier file, "
                "which it has not simply grown from; leave those out with --start after, or learn all with "
                "--start earliest"
            )
        if repeats := int((found.is_repeat & ~self._is_old[own]).sum()):
            log.warning("%s has no times, so %d rows that equal earlier ones are learned as new", name, repeats)
        elif entry["learned_until"] != NO_TIME and not found.is_old.all():
            log.warning("%s has no times, so its rows cannot be compared with the dated events that are learned", name)

    def _why_nothing_is_left(self, number: int, new_times: Keys) -> str:
        entry = self._entry
        is_cut = (new_times != NO_TIME) & (new_times < max(entry["since"], entry["cuts"][number]))
        reasons = np.where(is_cut, BEFORE_START, 0)
        for first, last in entry.get("skip", ()) if len(entry["files"]) == 1 else ():  # or a day's file may be meant
            reasons[(new_times >= first) & (new_times <= last)] = SKIPPED_PERIOD
        if not len(reasons) or not reasons.all():
            return ""
        counts = omissions_in_words(collections.Counter(reasons.tolist()))
        return f"in {self._file.paths[number].name}, nothing is left to learn: {counts}"
