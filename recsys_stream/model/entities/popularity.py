"""Popularity as the log of a decaying count of events.

Newer events count for more, where one might make older ones count for less. The order of items is
the same, and an item's value changes only on its own events, so published vectors stay valid.
"""

import math

from recsys_stream.jit import step
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.storage.layout import Model

GROWTH_PER_SECOND = math.log(2) / (120 * DAY)  # long, so that an item outlasts its season; the ranker has quicker ones
UNSEEN = -3.0  # a new item starts as if with a twentieth of an event


@step
def one_event_now(model: Model) -> float:
    return float(model.clock.now * GROWTH_PER_SECOND)


@step
def add_logs(left: float, right: float) -> float:
    return max(left, right) + math.log1p(math.exp(-abs(left - right)))
