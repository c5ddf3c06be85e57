"""How often each item comes with each value of a context, in a hashed table where the lightest count gives way."""

from recsys_stream.events.batch import Rows
from recsys_stream.events.hashing import scramble
from recsys_stream.jit import routine, step
from recsys_stream.model.entities.activity import TREND_PER_SECOND
from recsys_stream.model.entities.popularity import add_logs
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at, edit_beside

WAYS = 4


@step
def short_key(value: int) -> int:
    return (value & 0x7FFFFFFF) or 1


@routine
def count(model: Model, context: Rows, item_hash: int, row: int, time: int) -> None:
    table, generation = model.context_counts, at(model.items.rows, row).generation
    for fact in context:
        key = short_key(fact.value)
        first = chosen = 1 + (scramble(item_hash + key) & 0xFFFFFFFF) % (table.capacity - WAYS)
        is_found = False
        for place in range(first, first + WAYS):
            entry, lightest = at(table, place), at(table, chosen)
            if entry.context == key and entry.item == row and entry.generation == generation:
                chosen, is_found = place, True
                break
            if lightest.context and (not entry.context or entry.weight < lightest.weight):
                chosen = place
        entry, weight = edit_beside(table, chosen), time * TREND_PER_SECOND
        entry.context, entry.item, entry.generation = key, row, generation
        entry.weight = add_logs(entry.weight, weight) if is_found else weight
