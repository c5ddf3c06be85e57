"""The users most likely to want an item.

A user's score is the log of how much they have had lately, with each item weighed by its likeness to this one.
Unlike a list's scores it is not relative to the user's other items, so it compares across users.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.jit import kernel, routine, step
from recsys_stream.model.entities import eligibility, history, terms
from recsys_stream.model.entities.clock import DAY, date_of
from recsys_stream.model.entities.history import TIMELINE_EVENTS, Timeline
from recsys_stream.model.fair_lock import FairLock
from recsys_stream.model.numeric.simd import dot, f32, load, unit
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker import new_items
from recsys_stream.model.serving import descriptions, lists
from recsys_stream.model.serving.ordering import best_first
from recsys_stream.model.serving.request import Asker, Filters
from recsys_stream.model.serving.workspace import ModelReader, Request
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model, by_objective
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import at, prefetch

Ages = NDArray[np.int64]

EVENTS_PER_TURN = 50_000
HALF_LIFE_DAYS = 90
SHARPNESS, HIGHEST_COSINE, TERM_WEIGHT = 6, 0.7, 60
FOCUS = 0.5  # the weight of the share that like items have in a user's history, beside their amount
_NO_AGES = np.zeros(0, np.int64)


def best_users(
    reader: ModelReader, lock: FairLock, item: bytes, n: int, filters: Filters, at: int | None
) -> list[tuple[str, float]]:
    """The filters are on users, and those on seen items are about this item. Learning goes on meanwhile."""
    if any(clause.same_as is not None for clause in filters.clauses):
        raise InputError("an audience's where is on users, and takes no same")
    while True:
        truncations = reader.state.truncations
        turns = list(_turns(reader, lock, item, filters, at))
        with lock:
            if reader.state.truncations != truncations:  # a compaction has renumbered the rows
                continue
            if not turns:
                return []
            rows, scores, generations = map(np.concatenate, zip(*turns, strict=True))
            scores[reader.users.generations(rows) != generations] = np.nan
            end = filters.offset + n
            if 0 < end < len(rows):
                scores[scores < -np.partition(-scores, end - 1)[end - 1]] = np.nan
            best = best_first(rows, scores)[filters.offset : end]
            return list(zip(reader.users.texts(rows[best]), scores[best].tolist(), strict=True))


def _turns(
    reader: ModelReader, lock: FairLock, item: bytes, filters: Filters, at: int | None
) -> Iterator[tuple[RowNumbers, Floats, NDArray[np.int64]]]:
    def accounts(ids: list[bytes]) -> RowNumbers:
        return np.array([descriptions.ring_of(reader, row)[0] for row in reader.users.find(ids).tolist()], np.intp)

    with lock:
        users = (
            np.arange(reader.users.extent()) if filters.candidates is None else np.unique(accounts(filters.candidates))
        )
        users = users[~np.isin(users, accounts(filters.exclude))]
        likeness, now = (
            np.zeros(reader.items.extent(), np.float32),
            date_of(reader.model.clock.latest if at is None else at),
        )
    barred, wanted = (_NO_AGES if ages is None else now - ages for ages in (filters.seen_within, filters.only_within))
    scores = np.empty(len(users), np.float32)
    while len(users):
        with lock:
            if not (row := reader.items.find_one(item)):
                return
            lists.open_request(reader, Asker(None, [], []), Filters(clauses=filters.clauses))
            done = score_users(reader.model, reader.request, row, now, barred, wanted, likeness, users, scores)
            kept = np.flatnonzero(~np.isnan(scores[:done]))
            found = users[kept], scores[kept], reader.users.generations(users[kept])
        users = users[done:]
        yield found


@kernel
def score_users(
    model: Model,
    request: Request,
    row: int,
    now: int,
    barred: Ages,
    wanted: Ages,
    likeness: Floats,
    users: RowNumbers,
    scores: Floats,
) -> int:
    """Of the first few, whose count is returned. `likeness` keeps what is worked out for each item."""
    timeline, read = request.subject.timeline, 0
    _take_terms(model, request, row)
    for number in range(len(users)):
        prefetch(model.history, at(model.users.rows, users[min(number + 8, len(users) - 1)]).history)
        user = at(model.users.rows, users[number])
        history.read_history(model, user, history.begin(timeline), TIMELINE_EVENTS)
        is_allowed = (
            eligibility.allows_user(model, request.rules, user)
            and not (len(barred) and _has_had(model, timeline, row, barred, False))
            and (not len(wanted) or _has_had(model, timeline, row, wanted, True))
        )
        scores[number] = _score(model, request, row, now, likeness) if is_allowed else np.nan
        read += timeline.length + 2
        if read > EVENTS_PER_TURN:
            return number + 1
    return len(users)


@step
def _has_had(model: Model, timeline: Timeline, row: int, since: Ages, with_interest: bool) -> bool:
    for place in range(timeline.length):
        kind = timeline.kind[place]
        is_meant = timeline.time[place] >= since[kind] and (not with_interest or model.settings.weights[kind] > 0)
        if timeline.item[place] == row and is_meant:
            return True
    return False


@step
def _score(model: Model, request: Request, row: int, now: int, likeness: Floats) -> float:
    """NaN for one who has shown no interest in anything, or who dislikes the item."""
    timeline, met, mass, time, fading = request.subject.timeline, request.scan.met, 0.0, now, 1.0
    plain = 0.0
    row_sets.empty(met)
    for place in range(timeline.length):
        other, weight = int(timeline.item[place]), model.settings.weights[timeline.kind[place]]
        if not weight or other >= len(likeness) or row_sets.holds(met, other):
            continue
        row_sets.add(met, other)
        if weight < 0 and other == row:
            return np.nan
        if timeline.time[place] != time:
            time = timeline.time[place]
            fading = np.exp2(max(min(time - now, 0) / (HALF_LIFE_DAYS * DAY), -500))
        likeness[other] = likeness[other] or _likeness(model, request, row, other)
        mass += max(weight, 0) * fading * likeness[other]
        plain += max(weight, 0) * fading
    return np.log(mass) + FOCUS * np.log(mass / plain) if mass else np.nan


@routine
def _likeness(model: Model, request: Request, row: int, other: int) -> float:
    """The item itself is no more alike than its variants, or those who have it would crowd out all others."""
    cosine = dot(unit(load(at(model.items.rows, row).vector)), unit(load(at(model.items.rows, other).vector)))
    return float(np.exp(SHARPNESS * min(cosine, HIGHEST_COSINE)) * (1 + TERM_WEIGHT * _shared(model, request, other)))


@step
def _note_terms(model: Model, request: Request, row: int) -> None:
    terms.gather(model, row, request.item_terms, False)


@step
def _shared_terms(model: Model, request: Request, other: int) -> float:
    own, its, shared = request.item_terms, request.term_tastes.terms, f32(0)
    terms.gather(model, other, its, False)
    for key in its.key[: its.named]:
        for place in range(own.named):
            if key == own.key[place]:
                shared += new_items.rarity(model, own, place)
    return shared / (own.named + 1)


@step
def _no_terms(model: Model, request: Request, other: int) -> float:
    return 0.0


_take_terms, _shared = by_objective(_note_terms), by_objective(_shared_terms, _no_terms)
