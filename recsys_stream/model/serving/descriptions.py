"""Reads back what is held on a user or an item. Call with the engine's lock held."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recsys_stream.events.facts import ATTRIBUTE, FEATURE, LEARNED, RANGE, TITLE, spelled
from recsys_stream.events.schema import LOW_RATING, MIDDLE_RATING, RATING
from recsys_stream.model.engine import Engine
from recsys_stream.model.entities.clock import millis_of
from recsys_stream.model.serving import filters, lists
from recsys_stream.model.serving.request import Asker
from recsys_stream.model.storage.layout import ALIAS, DESCRIBED, TRAIL_LENGTH, UNAVAILABLE
from recsys_stream.model.storage.registry import RowNumbers


def _facts(engine: Engine, of_users: bool, row: int) -> Iterator[tuple[int, str, str]]:
    """Each one's role, field and value."""
    state, store = engine.state, "user_facts" if of_users else "item_facts"
    if of_users:
        number = state.rows("tastes")["facts"][state.rows("users.rows")["taste"][row]]
    else:
        number = state.rows("folds")["facts"][row] if state.rows("items.rows")["flags"][row] & DESCRIBED else 0
    while number:
        chunk = state.rows(f"{store}.lists")[number]
        tokens, number = chunk["token"][chunk["token"] > 0].astype(np.intp), chunk["next"]
        for text in (engine.user_tokens if of_users else engine.item_tokens).spell(tokens):
            yield text[0], *spelled(text)


def described(engine: Engine, of_users: bool, row: int) -> dict[str, Any]:
    """Values are text, and a field with several has a list."""
    found: dict[str, Any] = {"title": None, "features": {}, "attributes": {}}
    for role, field, value in _facts(engine, of_users, row):
        if role & TITLE:
            found["title"] = value
        elif role & (FEATURE | ATTRIBUTE) and not role & RANGE:
            fields = found["features" if role & FEATURE else "attributes"]
            earlier = fields.get(field)
            fields[field] = (
                value if earlier is None else [*(earlier if isinstance(earlier, list) else [earlier]), value]
            )
    return found


def learned_features(engine: Engine, of_users: bool, row: int) -> list[str]:
    return [f"{field}={value}" for role, field, value in _facts(engine, of_users, row) if role & LEARNED]


def titles(engine: Engine, items: RowNumbers) -> list[str | None]:
    tokens = np.empty_like(items)
    filters.title_tokens(engine.model, items, tokens)
    return [spelled(text)[1] if text else None for text in engine.item_tokens.spell(tokens)]


def matching(engine: Engine, items: RowNumbers, text: str) -> list[str]:
    """The ids of those whose title or id holds each word of `text`."""
    tokens, words = np.empty_like(items), text.casefold().split()
    filters.title_tokens(engine.model, items, tokens)
    named = zip(engine.items.spell(items), engine.item_tokens.spell(tokens), strict=True)
    texts = ((item, (item + title).decode(errors="ignore").casefold()) for item, title in named)
    return [item.decode() for item, text in texts if all(word in text for word in words)]


def item_report(engine: Engine, item: bytes) -> dict[str, Any] | None:
    row = engine.items.find_one(item)
    if not row:
        return None
    available = not engine.state.rows("items.rows")["flags"][row] & UNAVAILABLE
    return {"item": item.decode(), "available": available, **described(engine, False, row)}


def ring_of(engine: Engine, user: int) -> list[int]:
    """The rows of an account and then its aliases."""
    users, ring = engine.state.rows("users.rows"), [user]
    while (following := int(users["linked"][ring[-1]])) not in (0, user):
        ring.append(following)
    return sorted(ring, key=lambda row: users["flags"][row] & ALIAS)


def user_report(engine: Engine, user: bytes) -> dict[str, Any] | None:
    row = engine.users.find_one(user)
    if not row:
        return None
    ring = ring_of(engine, row)
    account, *aliases = map(bytes.decode, engine.users.spell(np.array(ring, np.intp)))
    stored = engine.users.references(np.array(ring[:1]))[0]
    return {
        "user": account,
        "aliases": aliases,
        **described(engine, True, ring[0]),
        "history": _history(engine, user),
        "replay_examples": int(np.count_nonzero(engine.state.rows("reservoir")["user"] == stored)),
        "vector": engine.user_vectors(np.array([row], np.intp))[0].tolist(),
    }


def _history(engine: Engine, user: bytes) -> list[dict[str, Any]]:
    """Newest first, with times to the second."""
    lists.open_request(engine, Asker(user, [], []), None, TRAIL_LENGTH)
    trail, types = engine.model["scratch"]["trail"], {code: name for name, code in engine.codes.items()}
    types |= dict.fromkeys((MIDDLE_RATING, LOW_RATING), types[RATING])
    times, kinds, codes = (trail[name][: trail["length"]].tolist() for name in ("time", "kind", "rating"))
    items = engine.items.spell(trail["item"][: trail["length"]].astype(np.intp))
    ratings = engine.model["ratings"]["values"].tolist()
    return [
        {"type": types[kind], "item": item.decode(), "timestamp": millis_of(time)}
        | ({"value": ratings[code]} if code else {})
        for item, time, kind, code in zip(items, times, kinds, codes, strict=True)
    ]
