"""Makes the query of a request, and the user vectors that are published."""

from typing import Any

from recsys_stream.events.batch import Rows
from recsys_stream.events.hashing import Bytes, hash_text
from recsys_stream.events.schema import CART, CLICK
from recsys_stream.jit import brief_kernel, kernel, routine
from recsys_stream.model.entities import fields, history, lifecycle
from recsys_stream.model.entities.activity import TREND_PER_SECOND
from recsys_stream.model.entities.eligibility import Eligibility
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.entities.subject import Query, Subject, gather_user_parts, has_features
from recsys_stream.model.learning import features, objective, textbook
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric.simd import dot, filled, load, store, unit
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.storage import registry, row_sets
from recsys_stream.model.storage.layout import SOFTMAX, Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.rows import HAS_FEATURES, IN_BASKET
from recsys_stream.model.storage.table import at


@routine
def _read_user(model: Model, subject: Subject, user: int, most: int) -> None:
    """Add to the timeline, and gather the user's features."""
    account = at(model.users.rows, lifecycle.account_of(model, user))
    history.read_history(model, account, subject.timeline, most)
    gather_user_parts(model, account, subject.user_parts)


@kernel
def user_vectors(model: Model, subject: Subject, users: RowNumbers, vectors: Floats) -> None:
    """Row 0 gives the guest's vector."""
    query, factors = subject.query, model.settings.factors
    subject.context_parts.length = 0
    for number in range(len(users)):
        history.begin(subject.timeline)
        _read_user(model, subject, users[number], WIDE_EVENTS)
        objective.write_query(model, subject)
        for factor in range(factors):
            vectors[number, factor] = query.vector[factor]
        vectors[number, factors] = query.popularity_weight
        if model.settings.objective != SOFTMAX:
            vectors[number, factors + 1], vectors[number, factors + 2] = query.bias_weight, query.constant


@brief_kernel
def bring(
    model: Model, subject: Subject, recent: RowNumbers, cart: RowNumbers, context: Rows, text: Bytes, now: int
) -> int:
    """Take in what a request says that the model has not learned. Returns how many events that is."""
    timeline, parts = history.begin(subject.timeline), subject.context_parts
    for rows, kind in ((cart, CART), (recent, CLICK)):
        for place in range(len(rows) - 1, -1, -1):
            if rows[place]:
                history.extend(timeline, rows[place], now, kind + IN_BASKET * (kind == CART), 0)
        if timeline.length and kind == CART:
            timeline.in_basket[timeline.length - 1] = False
    timeline.events, parts.length = timeline.length, 0
    for fact in context:
        parts.row[parts.length] = at(model.contexts.tokens.rows, fields.find_token(model.contexts, fact, text)).part
        parts.length += parts.row[parts.length] > 0
    return int(timeline.length)


@brief_kernel
def open_request(model: Model, subject: Subject, rules: Eligibility, user: Any, most: int, has_brought: bool) -> None:
    """Read up to `most` events of the user with this id, write the query, and allow all items."""
    row_sets.empty(rules.barred)
    rules.count = 0
    if not has_brought:
        history.begin(subject.timeline)
        subject.context_parts.length = 0
    _read_user(model, subject, registry.find(model.users, hash_text(user, 0, len(user)), user, 0, len(user)), most)
    objective.write_query(model, subject)


@brief_kernel
def is_guest(subject: Subject) -> bool:
    """Whether nothing is known of them."""
    return not (subject.timeline.length or has_features(subject))


@brief_kernel
def ask_for_cart(model: Model, subject: Subject, size: int) -> None:
    """Write the query anew, from the timeline's first items alone."""
    timeline, length = subject.timeline, subject.timeline.length
    timeline.length, timeline.events, timeline.taste, subject.user_parts.length = size, size, 0, 0
    objective.write_query(model, subject)
    timeline.length = length


@brief_kernel
def ask_for_popular(model: Model, query: Query) -> None:
    store(query.vector, filled(query.vector, 0))
    query.bias_weight, query.popularity_weight, query.trend_weight = 0, 0, 1
    query.constant = -model.clock.now * TREND_PER_SECOND


@brief_kernel
def ask_for_similar(model: Model, query: Query, rules: Eligibility, row: int) -> None:
    row_sets.add(rules.barred, row)
    store(query.vector, unit(load(at(model.items.rows, row).vector)))


@brief_kernel
def predict(model: Model, subject: Subject, item_parts: Parts, row: int) -> float:
    """Within the ratings seen, and with the item's features as they are now, not as last folded in."""
    item = at(model.items.rows, row)
    user, constant = textbook.user_side(model, subject, subject.timeline.taste)
    vector, bias = load(item.vector), float(item.bias)
    if item.flags & HAS_FEATURES:
        vector, bias, _, _ = features.folded(model, row, item_parts)
    return float(min(max(dot(user, vector) + bias + constant, model.ratings.lowest), model.ratings.highest))
