"""What is known about users and items: lists of shared tokens, each one field with one value."""

from recsys_stream.events.batch import Rows
from recsys_stream.events.facts import EVERY_FIELD, LEARNED
from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.sgd import fill_at_random
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import LIST_FACTS, MOST_HELD_FACTS, MOST_LEARNED_FACTS, Model
from recsys_stream.model.storage.registry import MOST_SPILLS
from recsys_stream.model.storage.table import Record, allocate, at, edit, prefetch, release, release_chain, spare

FactStore = Record


@step
def has_room(store: FactStore, count: int) -> bool:
    return (
        min(spare(store.tokens.rows), spare(store.parts)) >= count
        and spare(store.tokens.spills) >= count * MOST_SPILLS
        and spare(store.lists) > count // LIST_FACTS
    )


@step
def find_token(store: FactStore, fact: Record, text: Bytes) -> int:
    return registry.find(store.tokens, hash_text(text, fact.at, fact.size), text, fact.at, fact.size)


@routine
def add_token(model: Model, store: FactStore, fact: Record, text: Bytes) -> int:
    hashed = hash_text(text, fact.at, fact.size)
    row = registry.add(store.tokens, hashed, text, fact.at, fact.size)
    token = edit(store.tokens.rows, row)
    token.flags, token.field, token.value, token.number = fact.role, fact.field, fact.value, fact.number
    if fact.role & LEARNED:
        token.part = allocate(store.parts)
        fill_at_random(model, edit(store.parts, token.part), hashed, 0.01)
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
def describe(model: Model, store: FactStore, first: int, facts: Rows, text: Bytes) -> int:
    """Merge an event's facts into the list that starts at `first`, and return the new list."""
    held, count, number = model.scratch.held, 0, first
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
def _is_replaced(token: Record, facts: Rows) -> bool:
    for fact in facts:
        if not fact.size and token.flags & fact.role and (fact.field == EVERY_FIELD or fact.field == token.field):
            return True
    return False


@routine
def gather_parts(store: FactStore, first: int, parts: Record) -> None:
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
