"""The rows of the model's saved tables, but for the ranker's."""

from typing import Annotated

from recsys_stream.model.numeric.quantize import LANES, Block
from recsys_stream.model.numeric.sgd import Biased, Trained
from recsys_stream.model.records import (
    F4,
    F8,
    I4,
    I8,
    SOFTMAX_ONLY,
    TEXTBOOK_ONLY,
    U1,
    U2,
    F4s,
    Factors,
    I4s,
    I8s,
    Record,
    U1s,
    U2s,
)
from recsys_stream.model.storage.ranker_records import TRAITS
from recsys_stream.model.storage.recent_keys import Entry
from recsys_stream.model.storage.registry import Identity

CHUNK_EVENTS = 5
CONTEXT_ITEMS = 8
LIST_FACTS = 15
MOST_HELD_FACTS = 1024  # per user or item
AUDIENCE_WORDS = 2
AUDIENCE_BITS = 64 * AUDIENCE_WORDS

# Flags of a user. A customer is REGULAR, and any other user is a passing visitor.
REGULAR, WAS_DELETED, REMEMBERED, ALIAS, ACCOUNT = 1, 2, 4, 8, 16
UNSURE_TIMES = 32  # an event of theirs, or an alias's link, had no time or one after its arrival
HAS_BASKETS = 64
# Flags of an item. It is ESTABLISHED once it has been bought or rated, or had events a day apart.
UNAVAILABLE, DESCRIBED, HAS_FEATURES, DESCRIPTION_LOST, ESTABLISHED = 1, 2, 4, 8, 16
IN_BASKET = 128  # a bit of a chunk's `kind`: the event is in one basket with the event before it


class User(Identity):
    """One cache line."""

    audience_bit: U1  # theirs in each item's `audience`
    touched: I8  # the number of its latest event
    seen: I4  # the clock at that event
    description: I4
    first_seen: I4
    stamp: I4  # the low bits of its latest timestamp, which tell a basket; of an alias, its link's date
    events: I4
    history: I4  # its newest chunk
    taste: I4  # its long-term vector, once it has one
    linked: I4  # the next in a ring of an account and its aliases


class Item(Identity, Biased):
    """Its vector, and one more cache line."""

    bias_squares: Annotated[F4, TEXTBOOK_ONLY]
    touched: I8
    seen: I4
    description: I4
    popularity: F8
    in_window: Annotated[I4, SOFTMAX_ONLY]
    neighbours: Annotated[I4, SOFTMAX_ONLY]


class ItemTimes(Record):
    """When the newest statements about an item were made, in epoch ms. Its fields have times of their own."""

    stated_at: I8
    stock_at: I8
    deleted_at: I8


class Part(Biased):
    """A user's own vector, or a feature's."""

    burst: F4  # a user's recent events
    burst_at: I4


class Description(Record):
    facts: I4  # the first of a chain of lists
    owner: I4


class UserDescription(Description):
    described_at: I4  # as `clock.date_of`


class ItemDescription(Description):
    # What it has added to the item's vector, under a textbook objective, and to its bias.
    feature_sum: I4
    bias: F4
    # For the ranker.
    traits: Annotated[I4s, TRAITS]
    family: I8


class FeatureSum(Record):
    vector: Factors


class Chunk(Record):
    """A piece of one user's history. Chunks are linked from the newest to the oldest."""

    next: I4
    item: Annotated[I4s, CHUNK_EVENTS]
    time: Annotated[I4s, CHUNK_EVENTS]  # as `clock.date_of`
    generation: Annotated[U2s, CHUNK_EVENTS]
    kind: Annotated[U1s, CHUNK_EVENTS]
    rating: Annotated[U1s, CHUNK_EVENTS]  # a place in the table of rating values


class Token(Identity):
    """One field with one value, shared by all who hold it."""

    touched: I8  # of a context's value
    field: I8
    value: I8
    number: F8
    holders: I4
    part: I4  # of a feature: its vector, or minus the one description that has held it


class FactList(Record):
    """Values that were stated at one time."""

    next: I4
    token: Annotated[I4s, LIST_FACTS]
    stamp: I8  # as `fields.stamp_of`


class Activity(Record):
    counts: Annotated[F4s, 4]  # as of `counted_at`
    counted_at: I4
    first_at: I4
    total: F4
    repeats: F4
    last_event: I4  # the low bits of the number of events learned by then
    basket_line: I4  # its newest
    shelf_place: I4  # its place among the ranker's recent items
    first_date: I4  # when it was first described or seen, as `clock.date_of`; 0 until then
    audience: Annotated[I8s, AUDIENCE_WORDS]  # a Bloom filter of the users who have had it


class Family(Record):
    key: I8
    activity: Activity


class Basket(Record):
    user: I8
    date: I4
    size: I4
    last: I4  # its newest line
    span: I4  # how much older its first line is


class BasketLine(Record):
    item: I4
    basket: I4
    earlier_in_basket: I4
    earlier_of_item: I4
    generation: U2


class Term(Entry, Trained):
    """A word, a feature or an embedding's dimension: what it adds to an item's vector and log popularity."""

    mean: F4  # of a dimension's values
    lap: I4  # on which it was last met
    counted: I4  # its items on that lap
    holders: I4  # and on the lap before


class ContextCount(Record):
    """How often an item comes in one context, as `popularity` counts."""

    context: I4
    item: I4
    generation: U2
    weight: F8


class Example(Record):
    """An event as training sees it, and as the reservoir keeps it."""

    user: I8
    target: I8
    context: Annotated[I8s, CONTEXT_ITEMS]  # newest first, and 0 from where it ends
    rating: F4
    kind: I4


class Target(Record):
    item: I8


class ItemBlock(Block):
    """Items as coarse codes, each with what its score holds besides the dot product."""

    offset: Annotated[F4s, LANES]
    row: Annotated[F4s, LANES]  # to tell the target at a glance; inexact above 2^24, which costs a negative at worst
    item: Annotated[I8s, LANES]
