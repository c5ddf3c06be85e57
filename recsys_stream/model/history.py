"""Each user's events, in linked chunks of one cache line."""

from recsys_stream.jit import routine, step
from recsys_stream.model.layout import CHUNK_EVENTS, HISTORY_EVENTS, TRIM_EVERY, Model
from recsys_stream.model.table import Record, allocate, at, edit, prefetch, release_chain

_MOST_COUNTED = 2**30 // TRIM_EVERY * TRIM_EVERY


@step
def append(model: Model, user: Record, item: int, kind: int, in_basket: bool) -> None:
    slot = user.events % CHUNK_EVENTS
    if not slot:
        older, user.history = user.history, allocate(model.history)
        edit(model.history, user.history).next = older
    chunk = edit(model.history, user.history)
    chunk.item[slot], chunk.generation[slot] = item, at(model.items.rows, item).generation
    chunk.time[slot], chunk.kind[slot], chunk.in_basket[slot] = model.clock.now, kind, in_basket
    user.events += 1
    if user.events % TRIM_EVERY == 0 and user.events > HISTORY_EVENTS:
        _trim(model, user)


@routine
def _trim(model: Model, user: Record) -> None:
    last = user.history
    for _ in range(HISTORY_EVENTS // CHUNK_EVENTS - 1):
        last = at(model.history, last).next
    release_chain(model.history, at(model.history, last).next)
    edit(model.history, last).next = 0
    user.events = min(user.events, _MOST_COUNTED)


@step
def begin_trail(model: Model) -> Record:
    trail = model.scratch.trail
    trail.length = trail.events = trail.taste = 0
    return trail


@step
def extend_trail(trail: Record, item: int, time: int, kind: int, in_basket: bool) -> None:
    place = trail.length
    trail.item[place], trail.time[place], trail.kind[place], trail.in_basket[place] = item, time, kind, in_basket
    trail.length = place + 1


@routine
def read_history(model: Model, user: Record, most: int) -> None:
    """Add the user's newest events to the trail, until it is `most` long."""
    trail = model.scratch.trail
    trail.events += user.events
    trail.taste = user.taste
    number, filled = user.history, (user.events - 1) % CHUNK_EVENTS + 1
    while number:
        chunk = at(model.history, number)
        prefetch(model.history, chunk.next)
        for slot in range(filled - 1, -1, -1):
            if trail.length >= most:
                return
            if at(model.items.rows, chunk.item[slot]).generation == chunk.generation[slot]:
                extend_trail(trail, chunk.item[slot], chunk.time[slot], chunk.kind[slot], chunk.in_basket[slot])
        number, filled = chunk.next, CHUNK_EVENTS
