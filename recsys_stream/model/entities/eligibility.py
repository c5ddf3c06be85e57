"""Which items a request allows."""

import math
from typing import Annotated, Any

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields
from recsys_stream.model.records import F8, I8, Flag, I8s, Record
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import FactStore, Model
from recsys_stream.model.storage.row_sets import RowSet
from recsys_stream.model.storage.rows import DESCRIPTION_LOST, MOST_HELD_FACTS, UNAVAILABLE, Token, User
from recsys_stream.model.storage.table import Table, at

MOST_FIELDS, MOST_CLAUSE_VALUES = 32, 2000
MOST_CLAUSES = MOST_FIELDS + 1
FIRST_DATE = -1  # as a condition's field, which is then on when the item was first described or seen


class Condition(Record):
    field: I8
    low: F8  # NaN where values are listed
    high: F8
    first: I8  # in `Eligibility.values`, where its own are in order
    size: I8
    negated: Flag


class Eligibility(Record):
    barred: RowSet
    conditions: Table[Condition]
    count: I8  # of the conditions
    date: I8  # the request's, if a filter needs it
    values: Annotated[I8s, MOST_CLAUSE_VALUES + MOST_FIELDS * MOST_HELD_FACTS]  # those listed, and other items'


@step
def allows(model: Model, rules: Eligibility, row: int) -> bool:
    # The item's own row comes last, since a search that rules out most items would otherwise load them all.
    if row_sets.holds(rules.barred, row) or (rules.count and not _meets_conditions(model, rules, row)):
        return False
    item = at(model.items.rows, row)
    return bool(item.name.size and not item.flags & UNAVAILABLE)


@routine
def _meets_conditions(model: Model, rules: Eligibility, row: int) -> bool:
    for place in range(rules.count):
        condition = at(rules.conditions, place)
        if condition.field == FIRST_DATE:
            date = at(model.activity, row).first_date
            if not date or date < condition.low:
                return False
        elif (
            at(model.items.rows, row).flags & DESCRIPTION_LOST
            or _has(model.item_facts, fields.first_list(model, row), rules, condition) == condition.negated
        ):
            return False
    return True


@step
def allows_user(model: Model, rules: Eligibility, user: User) -> bool:
    store = model.user_facts
    for place in range(rules.count):
        condition = at(rules.conditions, place)
        if _has(store, int(at(store.descriptions, user.description).facts), rules, condition) == condition.negated:
            return False
    return True


@step
def _has(store: FactStore[Any], number: int, rules: Eligibility, condition: Condition) -> bool:
    """From the list `number` on."""
    while number:
        for token in at(store.lists, number).token:
            if not token:
                break
            if _matches(rules, condition, at(store.tokens.rows, token)):
                return True
        number = at(store.lists, number).next
    return False


@step
def _matches(rules: Eligibility, condition: Condition, token: Token) -> bool:
    if not fields.is_of(token, condition.field):
        return False
    if not math.isnan(condition.low):
        return condition.low <= token.number <= condition.high
    first, size = condition.first, condition.size
    while size > 1:
        first, size = first + size // 2 * (rules.values[first + size // 2] <= token.value), size - size // 2
    return bool(size and rules.values[first] == token.value)
