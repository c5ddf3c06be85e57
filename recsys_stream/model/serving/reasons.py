"""Why an item is in a list."""

from typing import get_args

from recsys_stream.jit import step
from recsys_stream.scored import ReasonKind

NAMES: tuple[ReasonKind, ...] = get_args(ReasonKind)
TRENDING, BOUGHT_BEFORE, SEEN_BEFORE, GOES_WITH, LIKE = range(5)


@step
def own_reason(was_bought: bool) -> int:
    return BOUGHT_BEFORE if was_bought else SEEN_BEFORE
