"""Popularity as the log of a decaying count of events.

Newer events count for more, where one might make older ones count for less. The order of items is
the same, and an item's value changes only on its own events, so published vectors stay valid.
"""

import math

from recsys_stream.jit import step
from recsys_stream.model.entities.clock import DAY
from recsys_stream.model.numeric.simd import f32
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import Item

GROWTH_PER_SECOND = math.log(2) / (120 * DAY)  # long, so that an item outlasts its season; the ranker has quicker ones
APPEAL_WEIGHT = f32(0.6)  # of an item's log popularity and its features' bias
NEVER_DRAWN = -100  # blocks store offsets less this, so that an empty slot's zero is a score that never wins
UNSEEN = -3.0  # a new item starts as if with a twentieth of an event


@step
def one_event_now(model: Model) -> float:
    return float(model.clock.now * GROWTH_PER_SECOND)


@step
def add_logs(left: float, right: float) -> float:
    return max(left, right) + math.log1p(math.exp(-abs(left - right)))


@step
def appeal(model: Model, item: Item) -> float:
    """An item's last column, less the part that grows with the clock."""
    return f32(item.popularity - one_event_now(model)) + item.bias
