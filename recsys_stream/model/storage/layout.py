"""Every record of the model. Changing a saved one changes the checkpoint format."""

import functools
from typing import Any

import numpy as np

from recsys_stream.events.facts import MAX_CONTEXT_FIELDS
from recsys_stream.model.entities.activity import ACTIVITY
from recsys_stream.model.numeric.quantize import LANES, words_for
from recsys_stream.model.ranker import records as ranker
from recsys_stream.model.storage.outbox import OUTBOX
from recsys_stream.model.storage.recent_keys import RECENT_KEYS
from recsys_stream.model.storage.registry import IDENTITY, registry
from recsys_stream.model.storage.table import Field, record, table

Model = Any

CHUNK_EVENTS = 5
HISTORY_EVENTS = 2000  # kept at least, per user
TRIM_EVERY = 40 * CHUNK_EVENTS
MOST_RECENT = 1000  # items that a request may name as just seen
TRAIL_LENGTH = 2 * (HISTORY_EVENTS + TRIM_EVERY)  # two histories, while they are merged
CONTEXT_ITEMS = 8
FORESEEN_EVENTS = 8
POOL_BLOCKS = 32
POOL_SIZE = POOL_BLOCKS * LANES
REPLACED_PER_EVENT = DRAWN_NEGATIVES = 4
LENGTH_BUCKETS = 12
LIST_FACTS = 15
MOST_HELD_FACTS = 1024  # per user or item
MOST_LEARNED_FACTS = 24
BLOCK_ITEMS = 64
HEAD_ITEMS, POPULARITY_LEVELS = 65_536, 2048
MOST_CLAUSES, MOST_CLAUSE_VALUES = 32, 2000

# Flags of a user, and of an item.
REGULAR, WAS_DELETED, REMEMBERED, ALIAS, ACCOUNT = 1, 2, 4, 8, 16
UNAVAILABLE, DESCRIBED, HAS_FEATURES = 1, 2, 4

USER = record(
    *IDENTITY,
    ("first_seen", "i4"),
    ("stamp", "i4"),  # the low bits of its latest timestamp, which tell a basket
    ("events", "i4"),
    ("history", "i4"),  # its newest chunk
    ("taste", "i4"),  # its long-term vector and its facts, once it has either
    ("linked", "i4"),  # the next in a ring of an account and its aliases
)

# A piece of one user's history. Chunks are linked from the newest to the oldest.
IN_BASKET = 128  # a bit of `kind`: the event is in one basket with the event before it
CHUNK = record(
    ("next", "i4"),
    ("item", "i4", CHUNK_EVENTS),
    ("time", "i4", CHUNK_EVENTS),  # as `clock.date_of`
    ("generation", "u2", CHUNK_EVENTS),
    ("kind", "u1", CHUNK_EVENTS),
    ("rating", "u1", CHUNK_EVENTS),  # a place in the table of rating values
)

# One field with one value, shared by all who hold it.
TOKEN = record(*IDENTITY, ("field", "i8"), ("value", "i8"), ("number", "f8"), ("holders", "i4"), ("part", "i4"))
FACT_LIST = record(("next", "i4"), ("token", "i4", LIST_FACTS))

# An event as training sees it, and as the reservoir keeps it.
EXAMPLE = record(
    ("user", "i8"),
    ("target", "i8"),
    ("context", "i8", CONTEXT_ITEMS),  # newest first, and 0 from where it ends
    ("rating", "f4"),
    ("kind", "i4"),
)

CLOCK = record(
    ("latest", "i8"),  # the highest interaction timestamp, in epoch ms
    ("elapsed", "i8"),  # ms of the model's own time
    ("now", "i8"),  # the same in seconds
)
COUNTS = record(("learned", "i8"), ("rejected", "i8"), ("ignored", "i8"), ("touches", "i8"), ("draws", "i8"))
SWEEP = record(("hand", "i8"), ("swept_at", "i8"), ("victim", "i8"), ("threshold", "i8"))
UPKEEP = record(
    ("offered", "i8"),
    ("owed", "f8"),
    ("next_replay", "i8"),
    ("refolded", "i8"),
    ("pool_turn", "i8"),
    ("drawn_places", "i8", REPLACED_PER_EVENT),  # in `recent_targets`
    ("coming", "i8", REPLACED_PER_EVENT),
)
RATINGS = record(
    ("values", "f4", 256), ("distinct", "i8"), ("count", "i8"), ("sum", "f8"), ("lowest", "f8"), ("highest", "f8")
)

# How a user's vector is blended from its parts, for each bucket of history length.
SHORT, WIDE, LONG = range(3)
BLEND = record(
    ("weight", "f4", (LENGTH_BUCKETS, 3)), ("squares", "f4", (LENGTH_BUCKETS, 3)), ("steps", "i8", LENGTH_BUCKETS)
)

SOFTMAX, LOGISTIC, SQUARED, RATED = range(4)
SETTINGS = record(
    ("weights", "f4", 128),  # by kind, and negative for what counts against an item
    ("objective", "i8"),
    ("factors", "i8"),
    ("replay", "f8"),
    ("user_idle", "i8"),
    ("item_idle", "i8"),
    ("visitor_idle", "i8"),
    ("seed", "i8"),
    ("negatives", "i8"),
    ("negative_weight", "f4"),
    ("learning_rate", "f4"),
    ("user_l2", "f4"),
    ("item_l2", "f4"),
    ("nonnegative", "?"),
    # Constants, in the form that vector code takes.
    ("fading", "f4", 4),
    ("skips_repeats", "f4", 4),
    ("is_logged", "f4", ranker.SIGNALS),
    ("prior", "f4", ranker.SIGNALS),
)

# One user's events, newest first, with stale ones left out.
TRAIL = record(
    ("item", "i4", TRAIL_LENGTH),
    ("time", "i4", TRAIL_LENGTH),
    ("kind", "u1", TRAIL_LENGTH),
    ("in_basket", "u1", TRAIL_LENGTH),
    ("rating", "u1", TRAIL_LENGTH),
    ("order", "i4", TRAIL_LENGTH),
    ("length", "i8"),
    ("events", "i8"),  # in the whole history
    ("taste", "i8"),
)
PARTS = record(("row", "i4", max(MOST_LEARNED_FACTS, MAX_CONTEXT_FIELDS)), ("length", "i8"))

CLAUSE = record(("field", "i8"), ("low", "f8"), ("high", "f8"), ("first", "i8"), ("size", "i8"), ("negated", "?"))
REQUEST = record(
    ("serial", "i4"),
    ("clauses", "i8"),
    ("clause", table(CLAUSE)),
    ("clause_values", "i8", MOST_CLAUSE_VALUES),
    ("visit", "i4"),
    # One per item: the request that it is barred from, the walk that last visited it, and its place in that walk.
    ("marks", table(record(("barred", "i4"), ("visited", "i4"), ("place", "i4")))),
)

# Parts of the model that a checkpoint holds besides its tables' rows, if the objective has them.
SAVED_RECORDS = ("clock", "counts", "user_sweep", "item_sweep", "context_sweep", "upkeep", "ratings", "blend", "ranker")


@functools.cache
def model_layout(factors: int, softmax: bool) -> np.dtype[Any]:
    width = max(factors, 1)  # with no factors, every vector is a single zero
    vector = ("vector", "f4", width)
    # Whatever has a vector and a bias that gradients move.
    trained: tuple[Field, ...] = (("bias", "f4"), ("squares", "f4"))
    described: tuple[Field, ...] = (("facts", "i4"), ("described_at", "i4"))  # a date, as `clock.date_of`
    # Besides its vector, an item fills exactly one cache line, as does a user.
    own: tuple[Field, ...] = (("in_window", "i4"), ("neighbours", "i4")) if softmax else (("bias_squares", "f4"),)
    item = record(vector, *IDENTITY, *trained, ("popularity", "f8"), *own)
    part = record(
        vector, *trained, ("bias_squares", "f4"), ("next", "i4"), *described, ("burst", "f4"), ("burst_at", "i4")
    )
    # `length` is that of the sum which an item's row holds the direction of, or 0 if the row holds the sum itself.
    fold = record(vector, ("bias", "f4"), *described, ("length", "f4"))
    facts = record(("tokens", registry(TOKEN)), ("lists", table(FACT_LIST)), ("parts", table(part)))
    words = words_for(width)
    coded = record(("words", "i4", words), ("unit", "f4"), ("sum", "f4"))
    pool_block = record(
        ("words", "i4", (words // 2, LANES)),  # coarse codes
        ("unit", "f4", LANES),  # what a code of 1 stands for
        ("offset", "f4", LANES),
        ("row", "f4", LANES),  # to tell the target at a glance; inexact above 2^24, which costs a negative at worst
        ("item", "i8", LANES),
    )
    block = record(
        ("words", "i4", (words, BLOCK_ITEMS)),
        ("unit", "f4", BLOCK_ITEMS),
        ("length", "f4", BLOCK_ITEMS),
        ("bias", "f4", BLOCK_ITEMS),
        ("popularity", "f4", BLOCK_ITEMS),
        ("trend", "f4", BLOCK_ITEMS),
        ("row", "i4", BLOCK_ITEMS),
        ("presence", "f4", BLOCK_ITEMS),  # 0, or very low for a row that is in no answer
    )
    head = record(
        ("blocks", table(block)),
        # One per item. The last two are the searches that last scored it, and that last followed its neighbours.
        ("places", table(record(("level", "i4"), ("slot", "i4"), ("scored", "i4"), ("followed", "i4")))),
        ("census", "i4", POPULARITY_LEVELS),  # available items at each level
        ("most", "i8"),
        ("level", "i8"),  # the lowest that is in it; 0 until it is built
        ("size", "i8"),
        ("search", "i4"),
    )
    query = record(
        vector,
        ("coded", coded),
        ("bias_weight", "f4"),
        ("popularity_weight", "f4"),
        ("trend_weight", "f4"),
        ("constant", "f4"),
    )
    scratch = record(
        ("trail", TRAIL),
        ("example", EXAMPLE),
        ("query", query),
        ("spare", "f4", width),
        ("blend_parts", "f4", (LONG + 1, width)),
        ("coded", coded),
        ("running_shares", "f4", (POOL_BLOCKS, LANES)),
        ("lane_ends", "f4", LANES),
        ("drawn", "i8", DRAWN_NEGATIVES),
        ("block_scores", "f4", BLOCK_ITEMS),
        ("user_parts", PARTS),
        ("item_parts", PARTS),
        ("context_parts", PARTS),
        ("paired", PARTS),
        ("fresh", "f4", 4),
        ("held", "i4", MOST_HELD_FACTS),
    )
    softmax_only = [("recent_targets", table(record(("item", "i8")))), ("pool", table(pool_block)), ("blend", BLEND)]
    return record(
        ("settings", SETTINGS),
        ("clock", CLOCK),
        ("counts", COUNTS),
        ("upkeep", UPKEEP),
        ("ratings", RATINGS),
        ("users", registry(USER)),
        ("items", registry(item)),
        ("user_outbox", OUTBOX),
        ("item_outbox", OUTBOX),
        ("history", table(CHUNK)),
        ("tastes", table(part)),
        ("folds", table(fold)),  # one per item: its facts, and what its features have added to its vector and bias
        ("activity", table(ACTIVITY)),  # one per item, and in row 0 the whole shop's
        ("user_facts", facts),
        ("item_facts", facts),
        ("contexts", facts),
        ("reservoir", table(EXAMPLE)),
        ("resends", RECENT_KEYS),
        ("deleted_users", RECENT_KEYS),
        ("absent_items", RECENT_KEYS),
        ("user_sweep", SWEEP),
        ("item_sweep", SWEEP),
        ("context_sweep", SWEEP),
        *([*softmax_only, *ranker.fields(width, pool_block)] if softmax else []),
        ("sketch", table(block)),
        ("head", head),
        ("guesses", table(record(("user", "i4"), ("item", "i4")))),
        ("request", REQUEST),
        ("scratch", scratch),
    )
