"""The best few of many scored rows."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel, step

RowNumbers = NDArray[np.intp]
Floats = NDArray[np.float32]


@step
def keep_best(rows: RowNumbers, scores: Floats, count: int, row: int, score: float) -> int:
    """Keep the best in a heap with the worst on top. Returns its new size."""
    return _keep(rows, scores, count, row, score, False)


@step
def keep_first(rows: RowNumbers, scores: Floats, count: int, row: int, score: float) -> int:
    """A little slower: of equal scores the lower row wins, so that the best few are the start of the best many."""
    return _keep(rows, scores, count, row, score, True)


@step
def _beats(score: float, row: int, other_score: float, other_row: int, by_row: bool) -> bool:
    return (score > other_score) | (by_row & (score == other_score) & (row < other_row))


@step
def _keep(rows: RowNumbers, scores: Floats, count: int, row: int, score: float, by_row: bool) -> int:
    if count < len(rows):
        place = count
        while place and _beats(scores[(place - 1) >> 1], rows[(place - 1) >> 1], score, row, by_row):
            rows[place], scores[place] = rows[(place - 1) >> 1], scores[(place - 1) >> 1]
            place = (place - 1) >> 1
        count += 1
    elif score >= scores[0] and _beats(score, row, scores[0], rows[0], by_row):
        place = 0
        while 2 * place + 1 < count:
            child = 2 * place + 1
            child += child + 1 < count and _beats(
                scores[child], rows[child], scores[child + 1], rows[child + 1], by_row
            )
            if not _beats(score, row, scores[child], rows[child], by_row):
                break
            rows[place], scores[place] = rows[child], scores[child]
            place = child
    else:
        return count
    rows[place], scores[place] = row, score
    return count


@brief_kernel
def sort_best(rows: RowNumbers, scores: Floats, n: int) -> int:
    """Move the best `n` that are not NaN to the front, best first. Returns how many there are."""
    count = 0
    for place in range(len(rows)):
        if not np.isnan(scores[place]):
            count = keep_first(rows[:n], scores[:n], count, rows[place], scores[place])
    for end in range(count - 1, 0, -1):
        worst, lowest = rows[0], scores[0]
        keep_first(rows[:end], scores[:end], end, rows[end], scores[end])
        rows[end], scores[end] = worst, lowest
    return count
