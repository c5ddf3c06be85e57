"""The values of events' contexts, each with a vector. The longest unused make room for new ones."""

from recsys_stream.events.batch import Rows
from recsys_stream.events.hashing import Bytes
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields
from recsys_stream.model.entities.clock import draw_below
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at, edit, spare

SAMPLE = 32


@routine
def gather(model: Model, stated: Rows, text: Bytes, parts: Parts) -> None:
    """Add an event's to `parts`."""
    store = model.contexts
    while min(spare(store.tokens.rows), spare(store.parts)) < len(stated):
        fields.let_go(store, _long_unused(model))
    for fact in stated:
        token = edit(store.tokens.rows, fields.find_token(store, fact, text) or fields.add_token(store, fact, text))
        if not token.part:
            fields.give_vector(model, store, token, fact, text)
        model.counts.touches += 1
        token.touched, parts.row[parts.length] = model.counts.touches, token.part
        parts.length += 1


@step
def _long_unused(model: Model) -> int:
    tokens, oldest, found = model.contexts.tokens.rows, 0, 0
    while found < SAMPLE:
        row = 1 + draw_below(model, tokens.extent.used - 1)
        if at(tokens, row).name.size:
            oldest = row if not found or at(tokens, row).touched < at(tokens, oldest).touched else oldest
            found += 1
    return oldest
