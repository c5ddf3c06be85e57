"""The best few of many scored rows."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import brief_kernel, step

RowNumbers = NDArray[np.intp]
Floats = NDArray[np.float32]


@step
def keep_best(rows: RowNumbers, scores: Floats, count: int, row: int, score: float) -> int:
    """Keep the best in a heap with the worst on top. Returns its new size."""
    if count < len(rows):
        place = count
        while place and scores[(place - 1) >> 1] > score:
            rows[place], scores[place] = rows[(place - 1) >> 1], scores[(place - 1) >> 1]
            place = (place - 1) >> 1
        count += 1
    elif score > scores[0]:
        place = 0
        while 2 * place + 1 < count:
            child = 2 * place + 1
            child += child + 1 < count and scores[child + 1] < scores[child]
            if scores[child] >= score:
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
            count = keep_best(rows[:n], scores[:n], count, rows[place], scores[place])
    for end in range(count - 1, 0, -1):
        worst, lowest = rows[0], scores[0]
        scores[0] = -np.inf
        keep_best(rows[:end], scores[:end], end, rows[end], scores[end])
        rows[end], scores[end] = worst, lowest
    return count
