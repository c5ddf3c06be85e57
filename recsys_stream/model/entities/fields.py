"""What is known about users and items: lists of shared tokens, each one field with one value."""

from typing import Annotated, Any

from recsys_stream.events.batch import Row, Rows
from recsys_stream.events.facts import (
    ATTRIBUTE,
    CLEARED,
    EVERY_FIELD,
    FEATURE,
    LEARNED,
    MAX_CONTEXT_FIELDS,
    MAX_FACTS,
    RANGE,
    ROLES,
)
from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.events.times import NO_TIME
from recsys_stream.jit import routine, step
from recsys_stream.model.numeric.sgd import Trained, fill_at_random
from recsys_stream.model.records import I8, Flag, I4s, I8s, Record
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
    stamp: Annotated[I8s, MOST_HELD_FACTS]
    count: I8
    has_values: Flag  # and not only fields that are cleared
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


@step
def stamp_of(row: Row, time: int) -> int:
    """A statement's time, and in the lowest bit whether that is its own."""
    return time * 2 + (row.time != NO_TIME and not row.is_undated)


@routine
def describe(model: Model, store: FactStore[Any], row: int, facts: Rows, text: Bytes, stamp: int, merge: Merge) -> bool:
    """Merge an event's facts into the description in `row`. Returns whether any was as new as what it holds."""
    number, merge.count, merge.sharers, is_newest = at(store.descriptions, row).facts, 0, 0, True
    while number:
        chunk = at(store.lists, number)
        is_newer = chunk.stamp >> 1 > stamp >> 1
        for token in chunk.token:
            if token and (is_newer or not _is_replaced(at(store.tokens.rows, token), facts)):
                _hold(merge, int(token), chunk.stamp)
        number, is_newest = chunk.next, is_newest and not is_newer
    kept = merge.count
    for fact in facts:
        if fact.size and merge.count < MOST_HELD_FACTS and (is_newest or not _is_outdated(store, fact, stamp, merge)):
            token = find_token(store, fact, text) or add_token(store, fact, text)
            if fact.role & LEARNED:
                _share(model, store, edit(store.tokens.rows, token), row, fact, text, merge)
            is_repeat = False
            for earlier in range(kept, merge.count):
                is_repeat |= merge.held[earlier] == token
            if not is_repeat:
                _hold(merge, token, stamp)
    _rewrite(store, row, merge)
    return is_newest or merge.count > kept


@routine
def expire(store: FactStore[Any], row: int, until: int, keeps_undated: bool, merge: Merge) -> None:
    """Drop from a description what was stated before a time."""
    number, merge.count = at(store.descriptions, row).facts, 0
    while number:
        chunk = at(store.lists, number)
        for token in chunk.token:
            if token and chunk.stamp >> 1 >= until and (keeps_undated or chunk.stamp & 1):
                _hold(merge, int(token), chunk.stamp)
        number = chunk.next
    _rewrite(store, row, merge)


@step
def _hold(merge: Merge, token: int, stamp: int) -> None:
    merge.held[merge.count], merge.stamp[merge.count] = token, stamp
    merge.count += 1


@routine
def _rewrite(store: FactStore[Any], row: int, merge: Merge) -> None:
    # Hold the new before letting go of the old, so that a value which is stated again keeps its vector.
    merge.has_values = False
    for place in range(merge.count):
        token = edit(store.tokens.rows, merge.held[place])
        token.holders += 1
        merge.has_values |= not token.flags & CLEARED
    description, last, slot = edit(store.descriptions, row), 0, 0
    _drop_lists(store, int(description.facts))
    description.facts = 0
    for place in range(merge.count):
        if not last or slot == LIST_FACTS or at(store.lists, last).stamp != merge.stamp[place]:
            number = allocate(store.lists)
            if last:
                edit(store.lists, last).next = number
            description.facts, last, slot = description.facts or number, number, 0
        chunk = edit(store.lists, last)
        chunk.token[slot], chunk.stamp, slot = merge.held[place], merge.stamp[place], slot + 1


@step
def _is_outdated(store: FactStore[Any], fact: Row, stamp: int, merge: Merge) -> bool:
    for place in range(merge.count):
        token = at(store.tokens.rows, merge.held[place])
        is_about_it = token.flags & fact.role & ROLES and (token.field == fact.field or token.field == EVERY_FIELD)
        if is_about_it and merge.stamp[place] >> 1 > stamp >> 1:
            return True
    return False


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
    return bool(token.field == field and token.flags & (FEATURE | ATTRIBUTE) and not token.flags & (RANGE | CLEARED))
