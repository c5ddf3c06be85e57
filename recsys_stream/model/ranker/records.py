"""The ranker's records. Changing a saved one changes the checkpoint format."""

from typing import Any

import numpy as np

from recsys_stream.model.entities.activity import ACTIVITY
from recsys_stream.model.numeric.quantize import LANES
from recsys_stream.model.storage.table import Field, record, table

# The signals, by their place. Those in `LOGGED` are counts or times, and go in as log(1 + x).
(
    # Of the user with the item.
    EVENTS, BASKETS, PURCHASES, LAST_90_DAYS, LAST_14_DAYS, LAST_100_EVENTS, LAST_5_EVENTS, LAST_10_BASKETS,
    HOURS_SINCE, ITEMS_SINCE, OVERDUE,
    # Of the item as a neighbour of the user's items.
    CO_SHARE, CO_COUNT, CO_WIDE, CO_TWICE_REMOVED, CO_LAST,
    # Of the item.
    COUNT_12_HOURS, COUNT_7_DAYS, COUNT_60_DAYS, NEWCOMERS_7_DAYS, COUNT_EVER, MISSED_EVENTS, AGE_DAYS,
    # Of the user's last item.
    LAST_ITEM_7_DAYS, LAST_ITEM_EVER,
    # Of the user.
    HISTORY_EVENTS, HISTORY_BASKETS, MINUTES_AWAY,
    # The first that is not logged.
    IS_OWN, ITEM_REPEAT_RATE, USER_REPEAT_RATE,
    # Of the vectors.
    FACTOR_SCORE, LIKE_LAST, LIKE_SECOND, LIKE_HISTORY, LIKE_TASTE,
) = range(36)  # fmt: skip
# Of the item's features, and all logged. A shop without features never computes these.
TRAITS = 8
PLAIN_SIGNALS = LIKE_TASTE + 1
FAMILY_90_DAYS, FAMILY_14_DAYS, FAMILY_12_HOURS, FAMILY_7_DAYS, TRAIT_TASTE = range(PLAIN_SIGNALS, PLAIN_SIGNALS + 5)
SIGNALS = TRAIT_TASTE + TRAITS
LOGGED = [*range(IS_OWN), *range(PLAIN_SIGNALS, SIGNALS)]
HIDDEN = 32
# Below a row of weights for each signal, the network's matrix has these.
BIAS_ROW, OUTPUT_ROW = SIGNALS, SIGNALS + 1

FIRST_NEIGHBOUR_SLOTS, NEIGHBOUR_SLOTS = 16, 64
READ_EVENTS = 1024
SOURCES, SECOND_SOURCES = 30, 8
MOST_OWN, MOST_NEIGHBOURS, MOST_SHELVED = 400, 150, 130
SHELF_BLOCKS = 64
TRAIT_TALLIES = 8192  # values beyond so many share a tally
MOST_CANDIDATES = MOST_OWN + MOST_NEIGHBOURS + MOST_SHELVED
MOST_TALLIES = READ_EVENTS + (SOURCES + SECOND_SOURCES) * NEIGHBOUR_SLOTS + MOST_SHELVED + 1
LESSON_CANDIDATES = 64
KEPT_LESSONS = 1024

ITEM_TRAITS = record(("token", "i4", TRAITS), ("family", "i8"))
FAMILY = record(("key", "i8"), ("activity", ACTIVITY))

# What a request has found out about one item. It starts as zeros.
TALLY = record(
    ("own", "f4", CO_SHARE),
    ("co", "f4", COUNT_12_HOURS - CO_SHARE),
    ("oldest", "f4"),
    ("item", "i4"),
    ("generation", "i4"),
    ("basket", "i4"),  # the latest that was counted
    ("source", "i4"),  # the user's item that gave most of CO_SHARE
    ("from_source", "f4"),
    ("unlearned", "f4"),  # its events that came with the request
    ("is_disliked", "?"),
    ("is_chosen", "?"),
)

NETWORK = record(("matrix", "f4", (SIGNALS + 2, HIDDEN)), ("linear", "f4", SIGNALS))
CANDIDATE = record(("signals", "f4", SIGNALS))
# A sample of one example's candidates, each standing for `stands_for` of them.
LESSON = record(
    ("signals", "f4", (LESSON_CANDIDATES, SIGNALS)),
    ("label", "f4", LESSON_CANDIDATES),
    ("stands_for", "f4", LESSON_CANDIDATES),
    ("size", "i8"),
)

RANKER = record(
    ("weights", NETWORK),
    ("squares", NETWORK),
    ("averaged", NETWORK),  # answers come from this
    ("mean", "f4", SIGNALS),
    ("variance", "f4", SIGNALS),
    ("examples", "i8"),
    ("steps", "i8"),
    ("next_example", "f8"),  # in events learned
    ("log_gap", "f8"),  # the mean log of the seconds between a user's baskets
    ("gaps", "i8"),
    ("shelf_turn", "i8"),
    ("trait_fields", "i4", TRAITS),
    # The open example. Its candidates were chosen before a basket, and are labelled as its items come.
    ("open_user", "i8"),
    ("open_size", "i8"),
    ("open_item", "i4", -(-MOST_CANDIDATES // 16) * 16),
    ("open_label", "f4", MOST_CANDIDATES),
)


def _neighbours(slots: int) -> np.dtype[Any]:
    return record(("item", "i4", slots), ("weight", "f4", slots), ("generation", "u2", slots), ("next", "i4"))


def fields(width: int, coded_block: np.dtype[Any]) -> list[Field]:
    """The model's fields for a ranker."""
    survey = record(
        ("tallies", table(TALLY)),
        ("directions", "f4", (4, width)),  # the last two items, the history and the taste
        ("shared", "f4", SIGNALS),  # the signals that are the same for every item
        ("scale", "f4", SIGNALS),
        ("inputs", "f4", SIGNALS),
        ("candidate", CANDIDATE),
        ("lesson", LESSON),
        ("gradient", NETWORK),
        ("hidden", "f4", (LESSON_CANDIDATES, HIDDEN)),
        ("shelf_scores", "f4", (SHELF_BLOCKS, LANES)),
        ("tastes", record(("trait", "f4", TRAIT_TALLIES), ("family", "f4", (TRAIT_TALLIES, 2)))),
        ("rows", np.intp, MOST_CANDIDATES),
        ("scores", "f4", MOST_CANDIDATES),
        ("own_items", "i8"),
        ("now", "i8"),  # by the model's clock
        ("usual_score", "f4"),
        ("shop_pace", "f4"),
    )
    return [
        ("neighbours", table(_neighbours(FIRST_NEIGHBOUR_SLOTS))),
        ("long_neighbours", table(_neighbours(NEIGHBOUR_SLOTS))),
        ("shelf", table(coded_block)),
        ("traits", table(ITEM_TRAITS)),
        ("families", table(FAMILY)),
        ("ranker", RANKER),
        ("open_signals", table(CANDIDATE)),
        ("lessons", table(LESSON)),
        ("survey", survey),
    ]
