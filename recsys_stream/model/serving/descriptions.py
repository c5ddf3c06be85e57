"""Reads back what is held on a user or an item. Nothing may change the model meanwhile."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recsys_stream.events.facts import ATTRIBUTE, CLEARED, FEATURE, LEARNED, PACKED, RANGE, TITLE, spelled
from recsys_stream.events.schema import LOW_RATING, MIDDLE_RATING, RATING
from recsys_stream.jit import brief_kernel
from recsys_stream.model.entities.clock import millis_of
from recsys_stream.model.entities.fields import first_list
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.serving import lists
from recsys_stream.model.serving.request import Asker
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.rows import ALIAS, DESCRIPTION_LOST, UNAVAILABLE
from recsys_stream.model.storage.table import at


def _facts(reader: ModelReader, of_users: bool, row: int) -> Iterator[tuple[int, str, str]]:
    """Each one's role, field and value."""
    state, store = reader.state, "user_facts" if of_users else "item_facts"
    description = (reader.users if of_users else reader.items).rows["description"][row]
    number = state.rows(f"{store}.descriptions")["facts"][description]
    while number:
        chunk = state.rows(f"{store}.lists")[number]
        tokens, number = chunk["token"][chunk["token"] > 0].astype(np.intp), chunk["next"]
        for text in (reader.user_tokens if of_users else reader.item_tokens).spell(tokens):
            if not text[0] & (CLEARED | PACKED):
                yield text[0], *spelled(text)


def described(reader: ModelReader, of_users: bool, row: int) -> dict[str, Any]:
    """Values are text, and a field with several has a list."""
    found: dict[str, Any] = {"title": None, "features": {}, "attributes": {}}
    for role, field, value in _facts(reader, of_users, row):
        if role & TITLE:
            found["title"] = value
        elif role & (FEATURE | ATTRIBUTE) and not role & RANGE:
            fields = found["features" if role & FEATURE else "attributes"]
            earlier = fields.get(field)
            fields[field] = (
                value if earlier is None else [*(earlier if isinstance(earlier, list) else [earlier]), value]
            )
    return found


def learned_features(reader: ModelReader, of_users: bool, row: int) -> list[str]:
    return [f"{field}={value}" for role, field, value in _facts(reader, of_users, row) if role & LEARNED]


@brief_kernel
def _title_tokens(model: Model, rows: RowNumbers, tokens: RowNumbers) -> None:
    store = model.item_facts
    for place in range(len(rows)):
        tokens[place], number = 0, first_list(model, rows[place])
        while number:
            for token in at(store.lists, number).token:
                tokens[place] = token if at(store.tokens.rows, token).flags == TITLE else tokens[place]
            number = at(store.lists, number).next


def titles(reader: ModelReader, items: RowNumbers) -> list[str | None]:
    tokens = np.empty_like(items)
    _title_tokens(reader.model, items, tokens)
    return [spelled(text)[1] if text else None for text in reader.item_tokens.spell(tokens)]


def matching(reader: ModelReader, items: RowNumbers, text: str) -> list[str]:
    """The ids of those whose title or id holds each word of `text`."""
    tokens, words = np.empty_like(items), text.casefold().split()
    _title_tokens(reader.model, items, tokens)
    named = zip(reader.items.spell(items), reader.item_tokens.spell(tokens), strict=True)
    texts = ((item, (item + title).decode(errors="ignore").casefold()) for item, title in named)
    return [item.decode() for item, text in texts if all(word in text for word in words)]


def item_report(reader: ModelReader, item: bytes) -> dict[str, Any] | None:
    row = reader.items.find_one(item)
    if not row:
        return None
    available = not reader.state.rows("items.rows")["flags"][row] & UNAVAILABLE
    is_lost = reader.items.rows["flags"][row] & DESCRIPTION_LOST
    lost = {"description_lost": True} if is_lost else {}
    return {"item": item.decode(), "available": available, **described(reader, False, row), **lost}


def ring_of(reader: ModelReader, user: int) -> list[int]:
    """The rows of an account and then its aliases."""
    users, ring = reader.users.rows, [user]
    while (following := int(users["linked"][ring[-1]])) not in (0, user):
        ring.append(following)
    return sorted(ring, key=lambda row: users["flags"][row] & ALIAS)


def user_report(reader: ModelReader, user: bytes, codes: Mapping[str, int]) -> dict[str, Any] | None:
    row = reader.users.find_one(user)
    if not row:
        return None
    ring = ring_of(reader, row)
    account, *aliases = map(bytes.decode, reader.users.spell(np.array(ring, np.intp)))
    stored = reader.users.references(np.array(ring[:1]))[0]
    return {
        "user": account,
        "aliases": aliases,
        **described(reader, True, ring[0]),
        "history": _history(reader, user, codes),
        "replay_examples": int(np.count_nonzero(reader.state.rows("reservoir")["user"] == stored)),
        "vector": reader.user_vectors(np.array([row], np.intp))[0].tolist(),
    }


def _history(reader: ModelReader, user: bytes, type_codes: Mapping[str, int]) -> list[dict[str, Any]]:
    """Newest first, with times to the second."""
    lists.open_request(reader, Asker(user, [], []), None, TIMELINE_EVENTS)
    timeline, types = reader.request.subject.timeline, {code: name for name, code in type_codes.items()}
    types |= dict.fromkeys((MIDDLE_RATING, LOW_RATING), types[RATING])
    times, kinds, codes = (each[: timeline.length].tolist() for each in (timeline.time, timeline.kind, timeline.rating))
    items = reader.items.spell(timeline.item[: timeline.length].astype(np.intp))
    ratings = reader.model.ratings.values.tolist()
    return [
        {"type": types[kind], "item": item.decode(), "timestamp": millis_of(time)}
        | ({"value": ratings[code]} if code else {})
        for item, time, kind, code in zip(items, times, kinds, codes, strict=True)
    ]
