"""A log as evaluation reads it: in baskets, with its items numbered, and with each user's history so far."""

import collections
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.events.batch import Batch
from recsys_stream.events.schema import CLICK, DELETE_USER, DISLIKE, ITEM, LINK, RATING
from recsys_stream.events.times import NO_TIME
from recsys_stream.model.entities.ratings import high_rating

Numbers = NDArray[np.intp]


class Log:
    """All rows, with each basket's together, and which of them show interest."""

    def __init__(self, batches: list[Batch], weights: dict[int, float]) -> None:
        batch = _joined(batches)
        self.batch = replace(batch, rows=batch.rows[np.argsort(_basket_starts(batch), kind="stable")])
        rows, self.text = self.batch.rows, batch.text.tobytes()
        wanted = [kind for kind, weight in weights.items() if weight > 0 and kind != DISLIKE]
        is_sound, is_rating = rows["problem"] == 0, (rows["kind"] == RATING) & (rows["problem"] == 0)
        high = high_rating(float(rows["value"][is_rating].mean()) if is_rating.any() else 0.0)
        is_interest = np.isin(rows["kind"], wanted) & is_sound & (~is_rating | (rows["value"] >= high))
        self.interest = np.flatnonzero(is_interest)
        self.personal = np.flatnonzero(is_interest | (is_sound & np.isin(rows["kind"], [LINK, DELETE_USER])))
        self.starts = _basket_starts(self.batch)
        self.users = np.unique(rows["user_hash"], return_inverse=True)[1]

        of_items = np.flatnonzero(is_sound & ((rows["kind"] >= CLICK) | (rows["kind"] == ITEM)))
        _, firsts, numbers = np.unique(rows["item_hash"][of_items], return_index=True, return_inverse=True)
        self.items = np.zeros(len(rows), np.intp)  # by row, the item's place in `names`
        self.items[of_items], self.names = numbers, self.ids(of_items[firsts], "item")
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.items_of_interest = int(np.count_nonzero(np.bincount(self.items[self.interest])))

        _, firsts, user_places = np.unique(self.users[self.interest], return_index=True, return_inverse=True)
        is_returning = self.starts[self.interest] > self.interest[firsts[user_places]]
        half = (len(self.interest) + 1) // 2
        self.middle = int(self.interest[half]) if half < len(self.interest) else len(rows)
        self.askable = self.interest[half:][is_returning[half:]]  # events of returning users in the second half

    def by_basket(self, rows: list[int]) -> dict[int, list[int]]:
        """Under the first row of their baskets."""
        grouped: dict[int, list[int]] = {}
        for row in rows:
            grouped.setdefault(int(self.starts[row]), []).append(row)
        return grouped

    def user_of(self, row: int) -> str:
        start = self.batch.rows["user_at"].item(row)
        return self.text[start : start + self.batch.rows["user_size"].item(row)].decode()

    def time_of(self, row: int) -> int | None:
        time: int = self.batch.rows["time"].item(row)
        return None if time == NO_TIME else time

    def ids(self, rows: Numbers, side: str) -> list[str]:
        spans = zip(
            self.batch.rows[f"{side}_at"][rows].tolist(), self.batch.rows[f"{side}_size"][rows].tolist(), strict=True
        )
        return [self.text[start : start + size].decode() for start, size in spans]


class Histories:
    """Each person's items with their counts, the latest last. Links work as they do in the model."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._items: dict[str, dict[str, int]] = collections.defaultdict(dict)
        self._account_of: dict[str, str] = {}

    def __getitem__(self, user: str) -> dict[str, int]:
        return self._items[self._account_of.get(user, user)]

    def note(self, first: int, end: int) -> None:
        """Take in a stretch of the log's rows."""
        log = self._log
        rows = log.personal[slice(*np.searchsorted(log.personal, [first, end]))]
        for event in zip(
            log.batch.rows["kind"][rows].tolist(), log.ids(rows, "user"), log.ids(rows, "item"), strict=True
        ):
            self._note(*event)

    def _note(self, kind: int, user: str, other: str) -> None:
        items = self[user]
        if kind == DELETE_USER:
            items.clear()
        elif kind != LINK:
            items[other] = items.pop(other, 0) + 1
        elif self._account_of.get(other) != other and other != (account := self._account_of.get(user, user)):
            for item, count in self._items.pop(other, {}).items():
                items[item] = items.pop(item, 0) + count
            self._account_of[other] = self._account_of[account] = account


def _joined(batches: list[Batch]) -> Batch:
    if not batches:
        raise InputError("the log holds no events")
    text = facts = 0
    for batch in batches:
        for rows, place, shift in (
            (batch.rows, "user_at", text),
            (batch.rows, "item_at", text),
            (batch.rows, "facts_at", facts),
            (batch.facts, "at", text),
        ):
            rows[place] += shift
        text, facts = text + len(batch.text), facts + len(batch.facts)
    # Through bytes, since numpy would pack the records anew.
    rows, stated = (
        np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
        for parts in zip(*((batch.rows, batch.facts) for batch in batches), strict=True)
    )
    return Batch(rows, np.frombuffer(b"".join(batch.text.data for batch in batches), np.uint8), stated, {})


def _basket_starts(batch: Batch) -> Numbers:
    """For each row, the first with the same user and time."""
    rows = batch.rows
    starts = np.maximum.accumulate(np.where(rows["follows"], 0, np.arange(len(rows))))
    timed = np.flatnonzero(batch.timed_interactions())
    order = timed[np.lexsort((rows["user_hash"][timed], rows["time"][timed]))]
    opens = np.ones(len(order), np.bool_)
    opens[1:] = (np.diff(rows["time"][order]) != 0) | (np.diff(rows["user_hash"][order]) != 0)
    starts[order] = order[opens][np.cumsum(opens) - 1]
    return starts


def spread(rows: Numbers, count: int) -> Numbers:
    """So many of them at most, evenly spaced."""
    count = min(count, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]
