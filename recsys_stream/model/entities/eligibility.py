"""Which items a request allows."""

import math
from typing import Annotated

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import fields
from recsys_stream.model.records import F8, I8, Flag, I8s, Record
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.row_sets import RowSet
from recsys_stream.model.storage.rows import DESCRIPTION_LOST, UNAVAILABLE, Token
from recsys_stream.model.storage.table import Table, at

MOST_CLAUSES, MOST_CLAUSE_VALUES = 32, 2000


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
    values: Annotated[I8s, MOST_CLAUSE_VALUES]


@step
def allows(model: Model, rules: Eligibility, row: int) -> bool:
    item = at(model.items.rows, row)
    if not item.name.size or item.flags & UNAVAILABLE or row_sets.holds(rules.barred, row):
        return False
    return not rules.count or (not item.flags & DESCRIPTION_LOST and _meets_conditions(model, rules, row))


@routine
def _meets_conditions(model: Model, rules: Eligibility, row: int) -> bool:
    store, first = model.item_facts, fields.first_list(model, row)
    for place in range(rules.count):
        condition, number, is_met = at(rules.conditions, place), first, False
        while number and not is_met:
            for token in at(store.lists, number).token:
                if not token or is_met:
                    break
                is_met = _matches(rules, condition, at(store.tokens.rows, token))
            number = at(store.lists, number).next
        if is_met == condition.negated:
            return False
    return True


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
