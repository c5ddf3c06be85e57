"""Features as a factorization machine: each that is shared has a vector, and a side's vector is the sum of its parts.

That holds for users and contexts, and under a textbook objective for items; under softmax, see `content`.
An item's row holds the sum, so that a score is one dot product.
Features are shared and keep moving, so their share is folded in again at the item's own events and by a
rolling refresh.
"""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.fields import Parts, description_of, gather_parts
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.numeric.simd import Vector, dot, filled, load, store
from recsys_stream.model.storage.layout import RATED, Model
from recsys_stream.model.storage.rows import HAS_FEATURES, Part
from recsys_stream.model.storage.table import Table, allocate, at, edit

REFOLD_EVERY = 4  # events


@step
def add_up(table: Table[Part], parts: Parts) -> tuple[Vector, float, float]:
    """The sums of the parts' vectors, of their biases, and of their vectors' squared lengths."""
    vectors, biases, squares = filled(table.row.vector, 0), 0.0, 0.0
    for place in range(parts.length):
        part = at(table, parts.row[place])
        vector = load(part.vector)
        vectors += vector
        biases += part.bias
        squares += dot(vector, vector)
    return vectors, biases, squares


@step
def pairs_within(total: Vector, squares: float) -> float:
    """The sum of dot products over all pairs of vectors, from their sum and their squared lengths."""
    return (dot(total, total) - squares) / 2


@step
def user_side(model: Model, subject: Subject) -> tuple[Vector, float, float]:
    """As `add_up`, over the gathered features of the user and of the context."""
    vectors, biases, squares = add_up(model.user_facts.parts, subject.user_parts)
    more_vectors, more_biases, more_squares = add_up(model.contexts.parts, subject.context_parts)
    return vectors + more_vectors, biases + more_biases, squares + more_squares


@step
def folded(model: Model, row: int, parts: Parts) -> tuple[Vector, float, Vector, float]:
    """An item's vector and bias with its features as they are now, and the features' share of each."""
    item, description = at(model.items.rows, row), description_of(model, row)
    earlier = load(at(model.feature_sums, description.feature_sum).vector)
    gather_parts(model.item_facts, int(item.description), parts)
    vectors, bias, squares = add_up(model.item_facts.parts, parts)
    own = load(item.vector) - earlier
    if model.settings.objective == RATED:
        bias += pairs_within(own + vectors, squares + dot(own, own))
    return own + vectors, item.bias - description.bias + bias, vectors, bias


@routine
def refold(model: Model, row: int, parts: Parts) -> None:
    """The item's features are left in `parts`."""
    item = edit(model.items.rows, row)
    description = edit(model.item_facts.descriptions, item.description)
    description.feature_sum = description.feature_sum or allocate(model.feature_sums)
    vector, item.bias, share, description.bias = folded(model, row, parts)
    store(item.vector, vector)
    store(edit(model.feature_sums, description.feature_sum).vector, share)


@step
def refold_if_featured(model: Model, row: int, parts: Parts) -> None:
    parts.length = 0
    if at(model.items.rows, row).flags & HAS_FEATURES:
        refold(model, row, parts)


@step
def refold_next(model: Model, parts: Parts) -> None:
    descriptions = model.item_facts.descriptions
    if model.feature_sums.extent.live and model.counts.learned % REFOLD_EVERY == 0:
        model.upkeep.refolded = model.upkeep.refolded % (descriptions.extent.used - 1) + 1
        refold_if_featured(model, int(at(descriptions, model.upkeep.refolded).owner), parts)
