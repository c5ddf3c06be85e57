"""Each user's events, in linked chunks of one cache line, and the timeline that they are read into."""

from typing import Annotated

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.simd import first_lane_of
from recsys_stream.model.records import I8, I4s, Record, U1s
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import CHUNK_EVENTS, IN_BASKET, User
from recsys_stream.model.storage.table import allocate, at, edit, edit_beside, prefetch, release_chain

HISTORY_EVENTS = 2000  # kept at least, per user
TRIM_EVERY = 40 * CHUNK_EVENTS
TIMELINE_EVENTS = 2 * (HISTORY_EVENTS + TRIM_EVERY)  # two histories, while they are merged
_MOST_COUNTED = 2**30 // TRIM_EVERY * TRIM_EVERY
# An event this much older than its user's latest is put in its place, so that a backfill does not pass for news.
LATE_SECONDS = 3600
NEVER = -(2**40)


class Timeline(Record):
    """One user's events, newest first, with stale ones left out."""

    item: Annotated[I4s, TIMELINE_EVENTS]
    time: Annotated[I4s, TIMELINE_EVENTS]
    kind: Annotated[U1s, TIMELINE_EVENTS]
    in_basket: Annotated[U1s, TIMELINE_EVENTS]
    rating: Annotated[U1s, TIMELINE_EVENTS]
    order: Annotated[I4s, TIMELINE_EVENTS]
    length: I8
    events: I8  # in the whole history
    taste: I8


@step
def latest_date(model: Model, user: User) -> int:
    return int(at(model.history, user.history).time[(user.events - 1) % CHUNK_EVENTS])


@step
def is_late(model: Model, user: User, date: int) -> bool:
    return bool(user.events and date < latest_date(model, user) - LATE_SECONDS)


@step
def append(
    model: Model, user: User, item: int, date: int, kind: int, in_basket: bool, rating: int, timeline: Timeline
) -> None:
    """`timeline` is overwritten."""
    is_out_of_place = is_late(model, user, date)
    _write(model, user, item, date, kind + IN_BASKET * in_basket, rating)
    if is_out_of_place:
        merge(model, user, at(model.users.rows, 0), timeline, NEVER)


@routine
def _write(model: Model, user: User, item: int, time: int, kind: int, rating: int) -> None:
    slot = user.events % CHUNK_EVENTS
    if not slot:
        older, user.history = user.history, allocate(model.history)
        edit(model.history, user.history).next = older
    chunk = edit(model.history, user.history)
    chunk.item[slot], chunk.generation[slot] = item, at(model.items.rows, item).generation
    chunk.time[slot], chunk.kind[slot], chunk.rating[slot] = time, kind, rating
    user.events += 1
    if user.events % TRIM_EVERY == 0 and user.events > HISTORY_EVENTS:
        trim(model, user, HISTORY_EVENTS // CHUNK_EVENTS)
        user.events = min(user.events, _MOST_COUNTED)


@step
def count_chunks(model: Model, user: User) -> int:
    count, number = 0, user.history
    while number:
        count, number = count + 1, at(model.history, number).next
    return count


@routine
def trim(model: Model, user: User, chunks: int) -> int:
    """Keep so many of the newest chunks, and at least one. Returns how many events went."""
    last, held = user.history, model.history.extent.live
    for _ in range(chunks - 1):
        last = at(model.history, last).next
    if at(model.history, last).next:
        release_chain(model.history, at(model.history, last).next)
        edit(model.history, last).next = 0
    return (held - model.history.extent.live) * CHUNK_EVENTS


@routine
def merge(model: Model, user: User, other: User, timeline: Timeline, after: int) -> None:
    """Give the user those of both's events that are `after` a date, in time order. All are left in the timeline."""
    begin(timeline)
    for owner in (user, other):
        read_history(model, owner, timeline, TIMELINE_EVENTS)
        release_chain(model.history, owner.history)
        owner.history = owner.events = 0
    order = timeline.order
    for place in range(timeline.length):  # an insertion sort, oldest first; each history is nearly in order
        entry, slot = timeline.length - 1 - place, place
        while slot and timeline.time[order[slot - 1]] > timeline.time[entry]:
            order[slot] = order[slot - 1]
            slot -= 1
        order[slot] = entry
    for place in range(timeline.length):
        entry = order[place]
        kind = timeline.kind[entry] + IN_BASKET * timeline.in_basket[entry]
        if timeline.time[entry] > after:
            _write(model, user, int(timeline.item[entry]), int(timeline.time[entry]), kind, timeline.rating[entry] + 0)


@step
def begin(timeline: Timeline) -> Timeline:
    timeline.length = timeline.events = timeline.taste = 0
    return timeline


@step
def extend(timeline: Timeline, item: int, time: int, kind: int, rating: int) -> None:
    place = timeline.length
    timeline.item[place], timeline.time[place], timeline.rating[place] = item, time, rating
    timeline.kind[place], timeline.in_basket[place] = kind % IN_BASKET, kind >= IN_BASKET
    timeline.length = place + 1


@step
def read_history(model: Model, user: User, timeline: Timeline, most: int) -> None:
    """Add the user's newest events to the timeline, until it is `most` long."""
    timeline.events += user.events
    timeline.taste = user.taste
    _read_from(model, int(user.history), (user.events - 1) % CHUNK_EVENTS + 1, timeline, most)


@routine
def read_before_basket(model: Model, user: User, timeline: Timeline, most: int) -> bool:
    """Make the timeline what it was before the user's latest basket, if anything came before that."""
    number, filled, skipped = int(user.history), (user.events - 1) % CHUNK_EVENTS + 1, 0
    while number:
        chunk = at(model.history, number)
        for slot in range(filled - 1, -1, -1):
            skipped += 1
            if chunk.kind[slot] < IN_BASKET:
                if not slot and not chunk.next:
                    return False
                begin(timeline)
                timeline.events, timeline.taste = user.events - skipped, user.taste
                _read_from(model, number, slot, timeline, most)
                return True
        number, filled = chunk.next, CHUNK_EVENTS
    return False


@routine
def _read_from(model: Model, number: int, filled: int, timeline: Timeline, most: int) -> None:
    while number:
        chunk = at(model.history, number)
        prefetch(model.history, chunk.next)
        for slot in range(filled - 1, -1, -1):
            if timeline.length >= most:
                return
            if at(model.items.rows, chunk.item[slot]).generation == chunk.generation[slot]:
                extend(timeline, chunk.item[slot], chunk.time[slot], chunk.kind[slot], chunk.rating[slot])
        number, filled = chunk.next, CHUNK_EVENTS


@step
def _audience_bit(model: Model, user: int) -> tuple[int, int]:
    bit = np.int64(at(model.users.rows, user).audience_bit)
    return int(bit >> 6), int(1 << (bit & 63))


@step
def join_audience(model: Model, user: int, item: int) -> None:
    """Call for each item that enters a user's history."""
    word, bit = _audience_bit(model, user)
    edit_beside(model.activity, item).audience[word] |= bit


@step
def last_date_of(model: Model, user: int, item: int, most: int) -> int:
    """When the user last had the item, among about their `most` newest events. NEVER if they did not."""
    word, bit = _audience_bit(model, user)
    if not at(model.activity, item).audience[word] & bit:  # most items have few users, and this saves the walk
        return NEVER
    number, generation = at(model.users.rows, user).history, at(model.items.rows, item).generation
    while number and most > 0:
        chunk = at(model.history, number)
        if first_lane_of(chunk.item, item) < CHUNK_EVENTS:
            for slot in range(CHUNK_EVENTS - 1, -1, -1):
                if chunk.item[slot] == item and chunk.generation[slot] == generation:
                    return int(chunk.time[slot])
        number, most = chunk.next, most - CHUNK_EVENTS
    return NEVER
