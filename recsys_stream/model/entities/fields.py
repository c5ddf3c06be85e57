"""What is known about users and items: lists of shared tokens, each one field with one value."""

from typing import Annotated, Any

from recsys_stream.events.batch import Row, Rows
from recsys_stream.events.facts import ATTRIBUTE, EVERY_FIELD, FEATURE, LEARNED, MAX_CONTEXT_FIELDS, MAX_FACTS, RANGE
from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.sgd import Trained, fill_at_random
from recsys_stream.model.records import I8, I4s, Record
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import FactStore, Model, Values
from recsys_stream.model.storage.rows import LIST_FACTS, MOST_HELD_FACTS, Item, ItemDescription, Token, User
from recsys_stream.model.storage.table import allocate, at, edit, prefetch, release, release_chain

MOST_LEARNED_FACTS = 24


class Parts(Record):
    """The rows of some features' vectors."""

    row: Annotated[I4s, max(MOST_LEARNED_FACTS, MAX_CONTEXT_FIELDS)]
    length: I8


class Merge(Record):
    held: Annotated[I4s, MOST_HELD_FACTS]
    sharer: Annotated[I4s, MAX_FACTS]  # the users or items that had alone a feature which is now shared
    sharers: I8


@step
def start_vector(model: Model, row: Trained, hashed: int, length: float) -> None:
    settings = model.settings
    fill_at_random(row, settings.factors, settings.seed, hashed, settings.nonnegative, length)


@step
def find_token(store: Values, fact: Row, text: Bytes) -> int:
    return registry.find(store.tokens, hash_text(text, fact.at, fact.size), text, fact.at, fact.size)


@routine
def add_token(store: Values, fact: Row, text: Bytes) -> int:
    row = registry.add(store.tokens, hash_text(text, fact.at, fact.size), text, fact.at, fact.size)
    token = edit(store.tokens.rows, row)
    token.flags, token.field, token.value, token.number = fact.role, fact.field, fact.value, fact.number
    return row


@routine
def give_vector(model: Model, store: Values, token: Token, fact: Row, text: Bytes) -> None:
    token.part = allocate(store.parts)
    start_vector(model, edit(store.parts, token.part), hash_text(text, fact.at, fact.size), 0.01)


@routine
def let_go(store: Values, row: int) -> None:
    token = edit(store.tokens.rows, row)
    token.holders -= 1
    if token.holders <= 0:
        if token.part > 0:
            release(store.parts, token.part)
        registry.remove(store.tokens, row)


@routine
def _drop_lists(store: FactStore[Any], first: int) -> None:
    number = first
    while number:
        for token in at(store.lists, number).token:
            if token:
                let_go(store, int(token))
        number = at(store.lists, number).next
    release_chain(store.lists, first)


@step
def drop_description(store: FactStore[Any], owner: User | Item) -> None:
    if owner.description:
        _drop_lists(store, int(at(store.descriptions, owner.description).facts))
        release(store.descriptions, owner.description)
        owner.description = 0


@routine
def describe(model: Model, store: FactStore[Any], row: int, facts: Rows, text: Bytes, merge: Merge) -> None:
    """Merge an event's facts into the description in `row`."""
    description, held, count = edit(store.descriptions, row), merge.held, 0
    number, merge.sharers = description.facts, 0
    while number:
        for token in at(store.lists, number).token:
            if token and not _is_replaced(at(store.tokens.rows, token), facts):
                held[count] = token
                count += 1
        number = at(store.lists, number).next
    kept = count
    for fact in facts:
        if fact.size and count < MOST_HELD_FACTS:
            held[count] = find_token(store, fact, text) or add_token(store, fact, text)
            if fact.role & LEARNED:
                _share(model, store, edit(store.tokens.rows, held[count]), row, fact, text, merge)
            is_repeat = False
            for earlier in range(kept, count):
                is_repeat |= held[earlier] == held[count]
            count += not is_repeat
    # Hold the new before letting go of the old, so that a value which is stated again keeps its vector.
    for place in range(count):
        edit(store.tokens.rows, held[place]).holders += 1
    _drop_lists(store, int(description.facts))
    description.facts = 0
    for start in range((count - 1) // LIST_FACTS * LIST_FACTS, -1, -LIST_FACTS):
        number = allocate(store.lists)
        chunk = edit(store.lists, number)
        chunk.next, description.facts = description.facts, number
        for slot in range(min(count - start, LIST_FACTS)):
            chunk.token[slot] = held[start + slot]


@step
def _share(model: Model, store: FactStore[Any], token: Token, row: int, fact: Row, text: Bytes, merge: Merge) -> None:
    """A feature gets its vector from its second holder on. For one holder, that one's own vector does as much."""
    if not token.part:
        token.part = -row
    elif token.part < 0 and token.part != -row:
        merge.sharer[merge.sharers] = at(store.descriptions, -token.part).owner
        merge.sharers += 1
        give_vector(model, store, token, fact, text)


@step
def _is_replaced(token: Token, facts: Rows) -> bool:
    for fact in facts:
        if not fact.size and token.flags & fact.role and (fact.field == EVERY_FIELD or fact.field == token.field):
            return True
    return False


@routine
def gather_parts(store: FactStore[Any], description: int, parts: Parts) -> None:
    """The rows of the vectors of a description's features."""
    parts.length, number = 0, at(store.descriptions, description).facts
    while number:
        for token in at(store.lists, number).token:
            part = at(store.tokens.rows, token).part
            if part > 0 and parts.length < MOST_LEARNED_FACTS:
                prefetch(store.parts, part)
                parts.row[parts.length] = part
                parts.length += 1
        number = at(store.lists, number).next


@step
def description_of(model: Model, item: int) -> ItemDescription:
    """The blank row 0, if it has none."""
    return at(model.item_facts.descriptions, at(model.items.rows, item).description)


@step
def first_list(model: Model, item: int) -> int:
    return int(description_of(model, item).facts)


@step
def is_of(token: Token, field: int) -> bool:
    """Whether it is a value of this field that can be filtered on."""
    return bool(token.field == field and token.flags & (FEATURE | ATTRIBUTE) and not token.flags & RANGE)
