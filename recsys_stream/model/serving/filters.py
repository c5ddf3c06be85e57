"""Which items a request allows."""

import math

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.facts import ATTRIBUTE, FEATURE, RANGE, TITLE
from recsys_stream.jit import brief_kernel, routine, step
from recsys_stream.model.storage.layout import DESCRIBED, UNAVAILABLE, Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.table import Record, at


@step
def bar(model: Model, row: int) -> None:
    at(model.request.marks, row).barred = model.request.serial


@step
def allow(model: Model, row: int) -> None:
    at(model.request.marks, row).barred = 0


@step
def begin_request(model: Model) -> None:
    model.request.serial = np.int32(model.request.serial + 1) or 1  # a mark starts as 0
    model.request.clauses = 0


@step
def begin_visit(model: Model) -> None:
    model.request.visit = np.int32(model.request.visit + 1) or 1


@step
def allows(model: Model, row: int) -> bool:
    item, request = at(model.items.rows, row), model.request
    if not item.name.size or item.flags & UNAVAILABLE or at(request.marks, row).barred == request.serial:
        return False
    return not request.clauses or _meets_clauses(model, row)


@routine
def _meets_clauses(model: Model, row: int) -> bool:
    store, request = model.item_facts, model.request
    first = _first_list(model, row)
    for place in range(request.clauses):
        clause, number, is_met = at(request.clause, place), first, False
        while number and not is_met:
            for token in at(store.lists, number).token:
                if not token or is_met:
                    break
                is_met = _matches(request, clause, at(store.tokens.rows, token))
            number = at(store.lists, number).next
        if is_met == clause.negated:
            return False
    return True


@step
def _matches(request: Record, clause: Record, token: Record) -> bool:
    if not _is_of(token, clause.field):
        return False
    if not math.isnan(clause.low):
        return bool(clause.low <= token.number <= clause.high)
    found = False
    for place in range(clause.first, clause.first + clause.size):
        found |= request.clause_values[place] == token.value
    return found


@brief_kernel
def first_values(model: Model, rows: RowNumbers, field: int, values: NDArray[np.int64]) -> None:
    """Each item's first value for a field, or 0."""
    store = model.item_facts
    for place in range(len(rows)):
        values[place], number = 0, _first_list(model, rows[place])
        while number and not values[place]:
            for token in at(store.lists, number).token:
                if not values[place] and _is_of(at(store.tokens.rows, token), field):
                    values[place] = at(store.tokens.rows, token).value
            number = at(store.lists, number).next


@brief_kernel
def title_tokens(model: Model, rows: RowNumbers, tokens: RowNumbers) -> None:
    store = model.item_facts
    for place in range(len(rows)):
        tokens[place], number = 0, _first_list(model, rows[place])
        while number:
            for token in at(store.lists, number).token:
                tokens[place] = token if at(store.tokens.rows, token).flags & TITLE else tokens[place]
            number = at(store.lists, number).next


@step
def _first_list(model: Model, row: int) -> int:
    return int(at(model.folds, row).facts) if at(model.items.rows, row).flags & DESCRIBED else 0


@step
def _is_of(token: Record, field: int) -> bool:
    return bool(token.field == field and token.flags & (FEATURE | ATTRIBUTE) and not token.flags & RANGE)
