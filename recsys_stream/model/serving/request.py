"""A request's arguments, checked and put in the form that kernels take."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.events.facts import field_key, value_key, value_text
from recsys_stream.events.schema import CLICK, LOW_RATING, RATING, Id, id_bytes, id_list, plain_value
from recsys_stream.events.times import parse_seconds, parse_time
from recsys_stream.model.entities.eligibility import MOST_CLAUSE_VALUES, MOST_CLAUSES
from recsys_stream.scored import checked_count

KINDS = 128
MOST_RECENT = 1000  # items that a request may name as just seen
EVER, NEVER = 2**40, -(2**40)  # ages in seconds


class Clause(NamedTuple):
    field: int
    negated: bool
    low: float  # NaN where `values` are listed
    high: float
    values: list[int]


@dataclass(slots=True)
class Filters:
    """What may be in a list. All of it applies before the cut to `n`."""

    exclude: list[bytes]
    seen_within: NDArray[np.int64] | None  # by kind
    candidates: list[bytes] | None
    clauses: list[Clause]
    most_per_field: dict[int, int]


NO_FILTERS = Filters([], None, None, [], {})
_NOTHING = ()


@dataclass(slots=True)
class Asker:
    """Whom a list is for."""

    user: bytes | None
    recent: list[bytes]
    cart: list[bytes]
    context: Mapping[str, Any] | None = None
    at: int | None = None


def make_asker(user: Id | None, recent: Iterable[Id], cart: Iterable[Id], context: Any, at: int | None) -> Asker:
    if recent is cart is _NOTHING and context is at is None:
        return Asker(None if user is None else id_bytes(user), [], [])
    if context is not None and not isinstance(context, Mapping):
        raise InputError("context maps names to values")
    context = context and {name: _plain(value) for name, value in context.items()}
    in_cart = id_list(cart, "cart")
    if len(in_cart) > MOST_RECENT:
        raise InputError(f"cart may hold {MOST_RECENT:,} items at most")
    return Asker(
        None if user is None else id_bytes(user),
        id_list(recent, "recent")[-MOST_RECENT:],
        in_cart,
        context,
        None if at is None else parse_time(at, "at"),
    )


def make_filters(
    codes: Mapping[str, int],
    exclude: Iterable[Id] = (),
    exclude_seen: bool | Mapping[str, Any] = False,
    candidates: Iterable[Id] | None = None,
    where: Mapping[str, Any] | None = None,
    max_per: Mapping[str, int] | None = None,
) -> Filters:
    if exclude is _NOTHING and exclude_seen is False and candidates is None and where is None and max_per is None:
        return NO_FILTERS
    return Filters(
        id_list(exclude, "exclude"),
        None if exclude_seen is False else _seen_within(exclude_seen, codes),
        None if candidates is None else id_list(candidates, "candidates"),
        [] if where is None else _clauses(where),
        {} if max_per is None else _quotas(max_per),
    )


def _quotas(max_per: object) -> dict[int, int]:
    if len(quotas := _items(max_per, "max_per")) > MOST_CLAUSES:
        raise InputError(f"max_per may name {MOST_CLAUSES} fields at most")
    return {field_key(name): checked_count(most, f"max_per[{name!r}]", least=1) for name, most in quotas}


def _plain(value: Any) -> Any:
    return plain_value(value) if isinstance(value, np.generic) else value


def _items(mapping: object, name: str) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise InputError(f"{name} maps names to values, and cannot be {mapping!r:.60}")
    return list(mapping.items())


def _seen_within(rule: object, codes: Mapping[str, int]) -> NDArray[np.int64]:
    ages = np.full(KINDS, EVER if rule is True else NEVER, np.int64)
    for name, age in [] if rule is True else _items(rule, "exclude_seen, if not true or false,"):
        if codes.get(name, 0) < CLICK:
            raise InputError(f"exclude_seen names {name!r}, which is not a type of interaction")
        kinds = slice(RATING, LOW_RATING + 1) if codes[name] == RATING else codes[name]
        ages[kinds] = EVER if age is True else NEVER if age is False else parse_seconds(age, f"exclude_seen[{name!r}]")
    return ages


def _clauses(where: object) -> list[Clause]:
    clauses = [clause for name, rule in _items(where, "where") for clause in _rule(name, rule)]
    if len(clauses) > MOST_CLAUSES or sum(len(clause.values) for clause in clauses) > MOST_CLAUSE_VALUES:
        raise InputError(f"where may hold {MOST_CLAUSES} conditions and {MOST_CLAUSE_VALUES:,} values at most")
    return clauses


def _rule(name: str, rule: Any) -> list[Clause]:
    if not isinstance(rule, Mapping) or "not" not in rule:
        return [_clause(name, rule, negated=False)]
    rest = {key: value for key, value in rule.items() if key != "not"}
    return [_clause(name, rule["not"], negated=True), *([_clause(name, rest, negated=False)] if rest else [])]


def _clause(name: str, rule: Any, negated: bool) -> Clause:
    try:
        if not isinstance(rule, Mapping):
            values = rule if isinstance(rule, list | tuple | set | frozenset | np.ndarray) else [rule]
            keys = sorted(value_key(value_text(_plain(value))) for value in values)
            return Clause(field_key(name), negated, math.nan, math.nan, keys)
        low, high = float(rule.get("min", -math.inf)), float(rule.get("max", math.inf))
        if not rule or rule.keys() - {"min", "max"} or math.isnan(low) or math.isnan(high):
            raise ValueError("a condition has min and max, which are numbers, or not")
        return Clause(field_key(name), negated, low, high, [])
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"where[{name!r}] is wrong: {error}") from error
