"""Every record of the model. Changing a saved one changes the checkpoint format."""

import functools
from typing import Any

import numpy as np

from recsys_stream.model.recent_keys import RECENT_KEYS
from recsys_stream.model.registry import IDENTITY, registry
from recsys_stream.model.table import record, table

Model = Any

CHUNK_EVENTS = 5
HISTORY_EVENTS = 2000  # kept at least, per user
TRIM_EVERY = 40 * CHUNK_EVENTS
MOST_RECENT = 1000  # items that a request may name as just seen
TRAIL_LENGTH = HISTORY_EVENTS + TRIM_EVERY + MOST_RECENT
CONTEXT_ITEMS = 8
POOL_SIZE = 128
LENGTH_BUCKETS = 12

# Flags of a user, and of an item.
REGULAR, WAS_DELETED = 1, 2
UNAVAILABLE = 1

USER = record(
    *IDENTITY,
    ("first_seen", "i4"),
    ("stamp", "i4"),  # the low bits of its latest timestamp, which tell a basket
    ("events", "i4"),
    ("history", "i4"),  # its newest chunk
    ("taste", "i4"),  # its long-term vector, once it has one
)

# A piece of one user's history. Chunks are linked from the newest to the oldest.
CHUNK = record(
    ("next", "i4"),
    ("item", "i4", CHUNK_EVENTS),
    ("time", "i4", CHUNK_EVENTS),
    ("generation", "u2", CHUNK_EVENTS),
    ("kind", "u1", CHUNK_EVENTS),
    ("in_basket", "u1", CHUNK_EVENTS),  # with the event before it
)

CLOCK = record(
    ("latest", "i8"),  # the highest interaction timestamp, in epoch ms
    ("elapsed", "i8"),  # ms of the model's own time
    ("now", "i8"),  # the same in seconds
)
COUNTS = record(("learned", "i8"), ("rejected", "i8"), ("ignored", "i8"), ("touches", "i8"), ("draws", "i8"))
SWEEP = record(("hand", "i8"), ("swept_at", "i8"), ("victim", "i8"), ("threshold", "i8"))

# Weights that are learned by Adagrad, one set for each bucket of history length.
BLEND = record(("weight", "f4", (2 * LENGTH_BUCKETS, 4)), ("squares", "f4", (2 * LENGTH_BUCKETS, 4)))

SETTINGS = record(
    ("weights", "f4", 256),
    ("replay", "f8"),
    ("user_idle", "i8"),
    ("item_idle", "i8"),
    ("visitor_idle", "i8"),
    ("seed", "i8"),
)

# One user's events, newest first, with stale ones left out.
TRAIL = record(
    ("item", "i4", TRAIL_LENGTH),
    ("time", "i4", TRAIL_LENGTH),
    ("kind", "u1", TRAIL_LENGTH),
    ("in_basket", "u1", TRAIL_LENGTH),
    ("length", "i8"),
    ("events", "i8"),  # in the whole history
    ("taste", "i8"),
)
CONTEXT = record(("item", "i4", CONTEXT_ITEMS), ("length", "i8"))

MEMORY = record(
    ("user", "i8"),
    ("target", "i8"),
    ("context", "i8", CONTEXT_ITEMS),
    ("weight", "f4"),
    ("blend", "i4"),
)

# Parts of the model that a checkpoint holds besides its tables' rows.
SAVED_RECORDS = ("clock", "counts", "user_sweep", "item_sweep", "pool", "old_pool", "training_blend", "request_blend")


@functools.cache
def model_layout(factors: int) -> np.dtype[Any]:
    vector = ("vector", "f4", factors)
    item = record(vector, *IDENTITY, ("squares", "f4"), ("popularity", "f8"))
    taste = record(vector, ("squares", "f4"), ("next", "i4"))
    pool = record(
        ("columns", "f4", (factors, POOL_SIZE)),
        ("popularity", "f4", POOL_SIZE),
        ("item", "i8", POOL_SIZE),
        ("turn", "i8"),
    )
    scratch = record(
        ("trail", TRAIL),
        ("context", CONTEXT),
        ("query", "f4", factors),
        ("shares", "f4", POOL_SIZE),
        ("marked", table(record(("request", "i8")))),  # one per item
        ("request", "i8"),
    )
    return record(
        ("settings", SETTINGS),
        ("clock", CLOCK),
        ("counts", COUNTS),
        ("users", registry(USER)),
        ("items", registry(item)),
        ("history", table(CHUNK)),
        ("tastes", table(taste)),
        ("recent_targets", table(record(("item", "i8")))),
        ("reservoir", table(MEMORY)),
        ("resends", RECENT_KEYS),
        ("deleted_users", RECENT_KEYS),
        ("absent_items", RECENT_KEYS),
        ("user_sweep", SWEEP),
        ("item_sweep", SWEEP),
        ("pool", pool),
        ("old_pool", pool),
        ("training_blend", BLEND),
        ("request_blend", BLEND),
        ("scratch", scratch),
    )
