"""What a method of ranking is, and how its answers become one order that does not depend on how much is asked for."""

import functools
from collections.abc import Callable, Sized
from typing import NamedTuple

import numpy as np

from recsys_stream.model.numeric.top_k import Floats, sort_best
from recsys_stream.model.serving.scoring import DISLIKED
from recsys_stream.model.storage.names import NO_ROWS
from recsys_stream.model.storage.registry import RowNumbers

Ranked = tuple[RowNumbers, Floats]
Method = Callable[[int, RowNumbers | None], Ranked]
"""Gives the best `n` of the allowed items, or of the allowed among some candidates, in any order.

It may give more, and NaN for those that are not allowed. A score must not depend on `n`, and of equal ones the
lower row is the better. A search that cannot promise as much goes through `in_tiers`.
"""

TIER_GROWTH = 5
_MOST_FOR_A_HEAP = 2000
_LEAST_WANTED = float(DISLIKED) / 2


class Ordered(NamedTuple):
    """A method's answer that is best first already, whatever rounding has made of its scores."""

    rows: RowNumbers
    scores: Floats


_as_ordered = functools.partial(tuple.__new__, Ordered)  # a third of the cost of Ordered(...)
NOTHING = Ordered(NO_ROWS, np.zeros(0, np.float32))


def first(method: Method, n: int, candidates: RowNumbers | None = None) -> Ranked:
    """The method's best `n`, best first."""
    return _first_of(method(n, None if candidates is None else candidates.copy()), n)


def _first_of(found: Ranked, n: int) -> Ranked:
    rows, scores = found
    if type(found) is not Ordered:
        if n > _MOST_FOR_A_HEAP:
            order = best_first(rows, scores)[:n]
            return rows[order], scores[order]
        n = sort_best(rows, scores, n)
    return (rows, scores) if n == len(rows) else (rows[:n], scores[:n])


def best_first(rows: RowNumbers, scores: Floats) -> RowNumbers:
    """The places of the scores that are not NaN."""
    allowed = np.flatnonzero(~np.isnan(scores))
    # One sort of integers that hold the score and then the row is several times quicker than a stable one.
    bits = (np.float32(0) - scores[allowed].astype(np.float32, copy=False)).view(np.int32).astype(np.int64)
    return allowed[np.argsort(np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32 | rows[allowed])]


def followed_by(head: Ranked, tail: Ranked) -> Ordered:
    """Without the tail's repeats, and with its scores held down to the head's last, so that none rises."""
    if not len(head[0]):
        return Ordered(*tail)
    is_new = ~np.isin(tail[0], head[0])
    scores = np.minimum(tail[1][is_new], head[1][-1])
    return Ordered(np.concatenate([head[0], tail[0][is_new]]), np.concatenate([head[1], scores]))


def count_wanted(scores: Floats) -> int:
    """How many of these, best first, come before the items that the user has disliked."""
    if not len(scores) or scores.item(-1) > _LEAST_WANTED:
        return len(scores)
    return int(np.count_nonzero(scores > _LEAST_WANTED))


def in_tiers(method: Method, size: int, items: Sized) -> Method:
    """For a search that finds other items when it is asked for more.

    It is only ever asked for `size` items, then for five times as many, and so on. Each answer settles the
    positions that those before it left open.
    """
    settled: Ranked = NOTHING
    depth, is_whole = size, False

    def best(n: int, candidates: RowNumbers | None) -> Ranked:
        nonlocal settled, depth, is_whole
        if candidates is not None:
            return method(n, candidates)
        if n < size == depth:  # most requests end here, and need not sort the rest of the first tier
            rows, scores = _first_of(method(size, None), n)
            if count_wanted(scores) == n:
                return _as_ordered((rows, scores))
        while len(settled[0]) < n and not is_whole:
            found = first(method, min(depth, len(items) + 1))
            is_whole = len(found[0]) < depth
            rows, scores = followed_by(settled, found)
            end = len(rows) if is_whole else min(depth, count_wanted(scores))
            settled, depth = (rows[:end], scores[:end]), depth * TIER_GROWTH
        return Ordered(*settled)

    return best
