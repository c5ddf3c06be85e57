"""What is known about users and items: lists of shared tokens, each one field with one value."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.batch import Row, Rows
from recsys_stream.events.facts import ATTRIBUTE, EVERY_FIELD, FEATURE, LEARNED, MAX_CONTEXT_FIELDS, RANGE
from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.sgd import Trained, fill_at_random
from recsys_stream.model.records import I8, I4s, Record
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import FactStore, Model
from recsys_stream.model.storage.registry import MOST_SPILLS
from recsys_stream.model.storage.rows import DESCRIBED, LIST_FACTS, MOST_HELD_FACTS, Token
from recsys_stream.model.storage.table import allocate, at, edit, prefetch, release, release_chain, spare

MOST_LEARNED_FACTS = 24


class Parts(Record):
    """The rows of some features' vectors."""

    row: Annotated[I4s, max(MOST_LEARNED_FACTS, MAX_CONTEXT_FIELDS)]
    length: I8


@step
def start_vector(model: Model, row: Trained, hashed: int, length: float) -> None:
    settings = model.settings
    fill_at_random(row, settings.factors, settings.seed, hashed, settings.nonnegative, length)


@step
def has_room(store: FactStore, count: int) -> bool:
    return (
        min(spare(store.tokens.rows), spare(store.parts)) >= count
        and spare(store.tokens.spills) >= count * MOST_SPILLS
        and spare(store.lists) > count // LIST_FACTS
    )


@step
def find_token(store: FactStore, fact: Row, text: Bytes) -> int:
    return registry.find(store.tokens, hash_text(text, fact.at, fact.size), text, fact.at, fact.size)


@routine
def add_token(model: Model, store: FactStore, fact: Row, text: Bytes) -> int:
    hashed = hash_text(text, fact.at, fact.size)
    row = registry.add(store.tokens, hashed, text, fact.at, fact.size)
    token = edit(store.tokens.rows, row)
    token.flags, token.field, token.value, token.number = fact.role, fact.field, fact.value, fact.number
    if fact.role & LEARNED:
        token.part = allocate(store.parts)
        start_vector(model, edit(store.parts, token.part), hashed, 0.01)
    return row


@routine
def let_go(store: FactStore, row: int) -> None:
    token = edit(store.tokens.rows, row)
    token.holders -= 1
    if token.holders <= 0:
        if token.part:
            release(store.parts, token.part)
        registry.remove(store.tokens, row)


@routine
def drop_all(store: FactStore, first: int) -> None:
    number = first
    while number:
        for token in at(store.lists, number).token:
            if token:
                let_go(store, int(token))
        number = at(store.lists, number).next
    release_chain(store.lists, first)


@routine
def describe(model: Model, store: FactStore, first: int, facts: Rows, text: Bytes, held: NDArray[np.int32]) -> int:
    """Merge an event's facts into the list that starts at `first`, and return the new list. `held` is overwritten."""
    count, number = 0, first
    while number:
        for token in at(store.lists, number).token:
            if token and not _is_replaced(at(store.tokens.rows, token), facts):
                held[count] = token
                count += 1
        number = at(store.lists, number).next
    kept = count
    for fact in facts:
        if fact.size and count < MOST_HELD_FACTS:
            held[count] = find_token(store, fact, text) or add_token(model, store, fact, text)
            is_repeat = False
            for earlier in range(kept, count):
                is_repeat |= held[earlier] == held[count]
            count += not is_repeat
    # Hold the new before letting go of the old, so that a value which is stated again keeps its vector.
    for place in range(count):
        edit(store.tokens.rows, held[place]).holders += 1
    drop_all(store, first)
    following = 0
    for start in range((count - 1) // LIST_FACTS * LIST_FACTS, -1, -LIST_FACTS):
        number = allocate(store.lists)
        chunk = edit(store.lists, number)
        chunk.next, following = following, number
        for slot in range(min(count - start, LIST_FACTS)):
            chunk.token[slot] = held[start + slot]
    return following


@step
def _is_replaced(token: Token, facts: Rows) -> bool:
    for fact in facts:
        if not fact.size and token.flags & fact.role and (fact.field == EVERY_FIELD or fact.field == token.field):
            return True
    return False


@routine
def gather_parts(store: FactStore, first: int, parts: Parts) -> None:
    """The rows of the vectors of a list's features."""
    parts.length, number = 0, first
    while number:
        for token in at(store.lists, number).token:
            part = at(store.tokens.rows, token).part
            if part and parts.length < MOST_LEARNED_FACTS:
                prefetch(store.parts, part)
                parts.row[parts.length] = part
                parts.length += 1
        number = at(store.lists, number).next


@step
def first_list(model: Model, item: int) -> int:
    return int(at(model.folds, item).facts) if at(model.items.rows, item).flags & DESCRIBED else 0


@step
def is_of(token: Token, field: int) -> bool:
    """Whether it is a value of this field that can be filtered on."""
    return bool(token.field == field and token.flags & (FEATURE | ATTRIBUTE) and not token.flags & RANGE)
