"""The ranker's saved records, and the signals that they hold."""

from typing import Annotated

from recsys_stream.model.records import F8, I8, F4s, I4s, Record, U2s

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
    FACTOR_SCORE, LIKE_LAST, LIKE_SECOND, LIKE_HISTORY, LIKE_TASTE, LIKE_NEAREST,
    # CO_SHARE over the root of the item's events, and logged.
    CO_COSINE,
) = range(38)  # fmt: skip
# Of the item's features, and all logged. A shop without features never computes these.
TRAITS = 8
PLAIN_SIGNALS = CO_COSINE + 1
FAMILY_90_DAYS, FAMILY_14_DAYS, FAMILY_12_HOURS, FAMILY_7_DAYS, TRAIT_TASTE = range(PLAIN_SIGNALS, PLAIN_SIGNALS + 5)
FEATURED_SIGNALS = TRAIT_TASTE + TRAITS
# For the cart ranker alone, and all logged.
(
    BASKET_SHARE, SMALL_BASKET_SHARE, RECENT_BASKET_SHARE, BASKET_COSINE, BASKET_LIFT, SHARED_BASKETS,
    CART_SIZE, CART_BASKETS,
) = range(FEATURED_SIGNALS, FEATURED_SIGNALS + 8)  # fmt: skip
CART_SIGNALS = CART_BASKETS + 1
SIGNALS = 64  # whole registers
LOGGED = [*range(IS_OWN), *range(CO_COSINE, SIGNALS)]
LEAST_DEVIATION = 0.1  # added to a signal's own when it is standardised
HIDDEN = 32
# Below a row of weights for each signal, the network's matrix has these.
BIAS_ROW, OUTPUT_ROW = SIGNALS, SIGNALS + 1

FIRST_NEIGHBOUR_SLOTS, NEIGHBOUR_SLOTS = 16, 64
READ_EVENTS = 1024
SOURCES, SECOND_SOURCES = 30, 8
MOST_OWN, MOST_NEIGHBOURS, MOST_RECENT_ITEMS = 400, 150, 130
MOST_FROM_BASKETS = 250  # for a cart, in place of so many of the user's own
RECENT_BLOCKS = 64
MOST_CANDIDATES = MOST_OWN + MOST_NEIGHBOURS + MOST_RECENT_ITEMS
LESSON_CANDIDATES = 64
KEPT_LESSONS = 1024


class Neighbours(Record):
    item: Annotated[I4s, FIRST_NEIGHBOUR_SLOTS]
    weight: Annotated[F4s, FIRST_NEIGHBOUR_SLOTS]
    generation: Annotated[U2s, FIRST_NEIGHBOUR_SLOTS]


class LongNeighbours(Neighbours):
    item: Annotated[I4s, NEIGHBOUR_SLOTS]
    weight: Annotated[F4s, NEIGHBOUR_SLOTS]
    generation: Annotated[U2s, NEIGHBOUR_SLOTS]


class Network(Record):
    matrix: Annotated[F4s, SIGNALS + 2, HIDDEN]
    linear: Annotated[F4s, SIGNALS]


class Candidate(Record):
    signals: Annotated[F4s, SIGNALS]


class Lesson(Record):
    """A sample of one example's candidates, each standing for `stands_for` of them."""

    signals: Annotated[F4s, LESSON_CANDIDATES, SIGNALS]
    label: Annotated[F4s, LESSON_CANDIDATES]
    stands_for: Annotated[F4s, LESSON_CANDIDATES]
    size: I8


class Ranker(Record):
    weights: Network
    squares: Network
    averaged: Network  # answers come from this
    mean: Annotated[F4s, SIGNALS]
    variance: Annotated[F4s, SIGNALS]
    examples: I8
    steps: I8
    next_example: F8  # in events learned
    log_gap: F8  # the mean log of the seconds between a user's baskets
    gaps: I8
    shelf_turn: I8
    trait_fields: Annotated[I4s, TRAITS]
    # The open example. Its candidates were chosen before a basket, and are labelled as its items come.
    open_user: I8
    open_size: I8
    open_item: Annotated[I4s, -(-MOST_CANDIDATES // 16) * 16]
    open_label: Annotated[F4s, MOST_CANDIDATES]
