"""What an item is, as terms: the words of its title, its shared features, their pairs and family, and its embedding."""

from typing import Annotated

import numpy as np

from recsys_stream.events.content import FINE_DIMENSIONS, KEPT_DIMENSIONS, MOST_WORDS
from recsys_stream.events.facts import EMBEDDING, PACKED, RANGE, TITLE
from recsys_stream.events.hashing import scramble
from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.jit import routine, step
from recsys_stream.model.entities.fields import MOST_LEARNED_FACTS, description_of
from recsys_stream.model.records import I8, F4s, I8s, Record, U1s
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import Term
from recsys_stream.model.storage.table import at

MOST_NAMED = MOST_WORDS + 2 * MOST_LEARNED_FACTS
MOST_TERMS = MOST_NAMED + KEPT_DIMENSIONS


class Terms(Record):
    """The first `named` are there or not. The others are the embedding's dimensions, each with a value."""

    key: Annotated[I8s, MOST_TERMS]
    value: Annotated[F4s, MOST_TERMS]
    is_word: Annotated[U1s, MOST_TERMS]
    named: I8
    length: I8
    text: Annotated[U1s, MAX_ID_BYTES]


@routine
def gather(model: Model, row: int, terms: Terms, with_embedding: bool) -> None:
    store, description = model.item_facts, description_of(model, row)
    number, terms.length, features, before, embedding = description.facts, 0, 0, 0, 0
    while number:
        for held in at(store.lists, number).token:
            if not held:
                break
            token = at(store.tokens.rows, held)
            if token.part > 0 and features < MOST_LEARNED_FACTS:
                key = scramble(token.value + token.field + (token.flags & RANGE))
                _add(terms, key, 1.0)
                if features:
                    _add(terms, scramble(key + before), 1.0)
                before, features = key, features + 1
            elif token.flags == TITLE | PACKED:
                _add_words(model, int(held), terms)
            elif token.flags == EMBEDDING | PACKED:
                embedding = int(held)
        number = at(store.lists, number).next
    if features > 2 and description.family:
        _add(terms, description.family, 1.0)
    terms.named = terms.length
    if embedding and with_embedding:
        _add_embedding(model, embedding, terms)


@step
def _add(terms: Terms, key: int, value: float) -> None:
    terms.key[terms.length], terms.value[terms.length] = key, value
    terms.is_word[terms.length] = False
    terms.length += 1


@step
def _add_words(model: Model, token: int, terms: Terms) -> None:
    text = terms.text
    for start in range(1, registry.spell(model.item_facts.tokens, token, text, 0), 4):
        hashed = 0
        for place in range(start, start + 4):
            hashed = hashed * 256 + int(np.int64(text[place]))
        _add(terms, scramble(hashed), 1.0)
        terms.is_word[terms.length - 1] = True


@step
def _add_embedding(model: Model, token: int, terms: Terms) -> None:
    """Of length 1. Embeddings of another length come from another model, and so are other terms."""
    text, squares = terms.text, 0.0
    end = registry.spell(model.item_facts.tokens, token, text, 0)
    length = int(np.int64(text[1])) + 256 * int(np.int64(text[2]))
    for place in range(3, end):
        code = int(np.int64(np.int8(text[place])))
        if length > FINE_DIMENSIONS:
            _add(terms, scramble((length << 32) - place), (code & 15 ^ 8) - 8.0)
            code >>= 4
        _add(terms, scramble((length << 32) + place), float(code))
    for place in range(terms.named, terms.length):
        squares += terms.value[place] ** 2
    terms.length = terms.length if squares else terms.named
    for place in range(terms.named, terms.length):
        terms.value[place] *= 1 / np.sqrt(squares)


@step
def holders_of(model: Model, term: Term) -> int:
    """How many items with events have it, as counted on this lap over the catalogue or the last."""
    behind = model.content.lap - term.lap
    return int(max(term.holders, term.counted) if behind == 0 else term.counted if behind == 1 else 0)
