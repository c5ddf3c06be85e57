"""What every list of recommendations is made of."""

from numbers import Integral
from typing import NamedTuple

from recsys_stream.errors import SettingsError


class Scored(NamedTuple):
    item: str
    score: float


def checked_count(count: int, name: str) -> int:
    if not isinstance(count, int | Integral) or isinstance(count, bool) or count < 0:
        raise SettingsError(f"{name} must be a whole number that is not negative, not {count!r}")
    return int(count)
