"""Popularity as the log of a decaying count of events.

Newer events count for more, where one might make older ones count for less. The order of items is
the same, and an item's value changes only on its own events, so published vectors stay valid.
"""

import math

from recsys_stream.events.batch import Row
from recsys_stream.events.schema import DISLIKE
from recsys_stream.events.times import DAY_MS, NO_TIME
from recsys_stream.jit import step
from recsys_stream.model.layout import Model
from recsys_stream.model.table import Record

GROWTH_PER_MS = math.log(2) / (7 * DAY_MS)


@step
def one_event_now(model: Model) -> float:
    return float(model.clock.elapsed * GROWTH_PER_MS)


@step
def unseen_popularity(model: Model) -> float:
    return one_event_now(model) - 3.0


@step
def add_logs(left: float, right: float) -> float:
    return max(left, right) + math.log1p(math.exp(-abs(left - right)))


@step
def count_event(model: Model, item: Record, row: Row) -> None:
    if row.kind != DISLIKE:
        lateness = 0 if row.time == NO_TIME else model.clock.latest - row.time
        item.popularity = add_logs(item.popularity, one_event_now(model) - lateness * GROWTH_PER_MS)
