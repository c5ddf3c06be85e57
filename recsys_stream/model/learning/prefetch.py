"""Starts loading the rows that the next events will need. It changes nothing that is saved.

An id leads to a bucket, a link, a row, a history and the items in that, and in a large model each is a
cache miss. So each is started an event or two after the one that tells its address.
"""

from recsys_stream.events.batch import Rows
from recsys_stream.jit import step
from recsys_stream.model.records import I4, Record
from recsys_stream.model.storage import index
from recsys_stream.model.storage.layout import Model, by_objective
from recsys_stream.model.storage.rows import CHUNK_EVENTS, CONTEXT_ITEMS
from recsys_stream.model.storage.table import Table, at, prefetch, prefetch_element, prefetch_to_edit

FORESEEN_EVENTS = 8


class Guess(Record):
    user: I4
    item: I4


@step
def guess(guesses: Table[Guess], number: int) -> Guess:
    """The rows that an event's user and item had a few events before it, if it was foreseen at all."""
    return at(guesses, number & (FORESEEN_EVENTS - 1))


@step
def look_ahead(model: Model, guesses: Table[Guess], rows: Rows, number: int) -> None:
    if number + 12 >= len(rows):
        return
    users, items = model.users, model.items
    prefetch_element(rows, number + 20)
    index.prefetch_bucket(users.index, rows[number + 12].user_hash)
    index.prefetch_bucket(items.index, rows[number + 12].item_hash)
    index.prefetch_link(users.index, rows[number + 9].user_hash, False)
    index.prefetch_link(items.index, rows[number + 9].item_hash, False)
    index.prefetch_link(users.index, rows[number + 7].user_hash, True)
    index.prefetch_link(items.index, rows[number + 7].item_hash, True)

    likely = guess(guesses, number + 5)
    likely.user = index.likely_match(users.index, rows[number + 5].user_hash)
    likely.item = index.likely_match(items.index, rows[number + 5].item_hash)
    prefetch_to_edit(users.rows, likely.user)
    prefetch(model.user_outbox.queue, likely.user)
    prefetch_to_edit(items.rows, likely.item)
    prefetch(model.item_outbox.queue, likely.item)
    prefetch_to_edit(model.activity, likely.item)

    user = at(users.rows, guess(guesses, number + 3).user)
    prefetch_to_edit(model.history, user.history)
    prefetch_to_edit(model.tastes, user.taste)
    prefetch_to_edit(model.item_facts.descriptions, at(items.rows, guess(guesses, number + 3).item).description)
    _load_for_objective(model, guesses, number)


@step
def _load_context(model: Model, guesses: Table[Guess], number: int) -> None:
    """A user who also had the event before has all of this in the cache."""
    near, coming = guess(guesses, number + 2), guess(guesses, number + 1)
    if near.user != coming.user:
        user = at(model.users.rows, near.user)
        prefetch(model.history, at(model.history, user.history).next)
    if coming.user and coming.user != guess(guesses, number).user:
        user = at(model.users.rows, coming.user)
        newest, filled = at(model.history, user.history), (user.events - 1) % CHUNK_EVENTS + 1
        older = at(model.history, newest.next)
        prefetch(model.history, older.next)
        for place in range(min(user.events, CONTEXT_ITEMS, filled + CHUNK_EVENTS)):
            slot = filled - 1 - place
            prefetch_to_edit(model.items.rows, newest.item[slot] if slot >= 0 else older.item[slot + CHUNK_EVENTS])


_load_for_objective = by_objective(_load_context)
