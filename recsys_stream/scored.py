"""What every list of recommendations is made of."""

from numbers import Integral
from typing import Literal, NamedTuple

from recsys_stream.errors import InputError

ReasonKind = Literal["trending", "bought_before", "seen_before", "goes_with", "like"]


class Scored(NamedTuple):
    item: str
    score: float


class Explained(NamedTuple):
    item: str
    score: float
    reason: ReasonKind
    because_of: str | None  # the item that it goes with, or is like


def checked_count(count: int, name: str, least: int = 0) -> int:
    if (type(count) is not int and (isinstance(count, bool) or not isinstance(count, Integral))) or count < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {count!r}")
    return int(count)
