"""The model as one record. A change to a saved part of it changes the checkpoint format."""

from typing import Annotated, Generic

from recsys_stream.events.omissions import MOST_OMISSIONS
from recsys_stream.jit import Function, by_field
from recsys_stream.model.numeric.quantize import LANES, Block, fine_words
from recsys_stream.model.records import F4, F8, I4, I8, SOFTMAX_ONLY, F4s, Flag, I4s, I8s, R, Record
from recsys_stream.model.storage.bloom import Word
from recsys_stream.model.storage.file_rows import FileRows
from recsys_stream.model.storage.outbox import Outbox
from recsys_stream.model.storage.ranker_records import SIGNALS, Candidate, Lesson, LongNeighbours, Neighbours, Ranker
from recsys_stream.model.storage.recent_keys import Entry, RecentKeys
from recsys_stream.model.storage.registry import Registry
from recsys_stream.model.storage.rows import (
    Activity,
    Basket,
    BasketLine,
    Chunk,
    ContextCount,
    Example,
    FactList,
    Family,
    FeatureSum,
    Item,
    ItemBlock,
    ItemDescription,
    ItemTimes,
    Part,
    Target,
    Term,
    Token,
    User,
    UserDescription,
)
from recsys_stream.model.storage.table import Pool, SavedTable, Table

POOL_BLOCKS = 32
POOL_SIZE = POOL_BLOCKS * LANES
REPLACED_PER_EVENT = 4
LENGTH_BUCKETS = 12
BLOCK_ITEMS = 64
HEAD_ITEMS, POPULARITY_LEVELS = 65_536, 2048

SOFTMAX, LOGISTIC, SQUARED, RATED = range(4)
SHORT, WIDE, LONG = range(3)


class CompiledSettings(Record):
    weights: Annotated[F4s, 128]  # by kind, and negative for what counts against an item
    objective: I8
    factors: I8
    replay: F8
    user_idle: I8
    item_idle: I8
    visitor_idle: I8
    max_memory: I8
    seed: I8
    negatives: I8
    negative_weight: F4
    learning_rate: F4
    user_l2: F4
    item_l2: F4
    nonnegative: Flag
    # Constants, in the form that vector code takes.
    fading: Annotated[F4s, 4]
    skips_repeats: Annotated[F4s, 4]
    is_logged: Annotated[F4s, SIGNALS]
    prior: Annotated[F4s, SIGNALS]
    cart_prior: Annotated[F4s, SIGNALS]
    cart_taught: Annotated[F4s, SIGNALS]


class Clock(Record):
    latest: I8  # the highest interaction timestamp, in epoch ms
    elapsed: I8  # ms of the model's own time
    now: I8  # the same in seconds
    settled: I8  # the highest interaction timestamp that was not after the event's arrival
    stated: I8  # the highest time of an item's or a user's description, or a link


class Period(Record):
    first: I8
    last: I8


class Erasure(Entry):
    """A deleted id's hash, and the time before which its events are ignored."""

    # Links from this time on carry the deletion to the id's account. 0 if the id is only an alias of the one named.
    named_from: I8


class Counts(Record):
    learned: I8
    rejected: I8
    ignored: I8
    omitted: Annotated[I8s, MOST_OMISSIONS]  # the same by reason
    browsed: I8  # of those learned, the clicks and the like
    active_items: I8  # those that have had an event
    touches: I8
    draws: I8


class Sweep(Record):
    hand: I8
    swept_at: I8


class Eviction(Record):
    interactions: I8
    borrowed: I8  # bytes that descriptions have taken beyond the room for events
    # What the last survey chose.
    kind: I8
    least_staleness: I8
    left: I8  # evictions until the next
    is_mostly_history: Flag
    hands: Annotated[I8s, 5]  # by kind


class Evicted(Record):
    """What has gone for want of memory, in the model's life."""

    visitors: I8
    passing_items: I8
    history_events: I8
    descriptions: I8
    customers: I8
    items: I8
    times: I8


class Upkeep(Record):
    offered: I8
    owed: F8
    next_replay: I8
    refolded: I8
    taught_basket: I8
    pool_turn: I8
    drawn_places: Annotated[I8s, REPLACED_PER_EVENT]  # in `recent_targets`
    coming: Annotated[I8s, REPLACED_PER_EVENT]


class Content(Record):
    """The hand that goes round the described items."""

    hand: I8
    lap: I8
    active_items: Annotated[I8s, 2]  # when this lap and the one before began
    owed: F8  # visits
    described: I8  # items that had events by then
    fitted: I8
    usual_popularity: F8


class Ratings(Record):
    values: Annotated[F4s, 256]
    distinct: I8
    count: I8
    sum: F8
    lowest: F8
    highest: F8


class Blend(Record):
    """How a user's vector is blended from its parts, for each bucket of history length."""

    weight: Annotated[F4s, LENGTH_BUCKETS, LONG + 1]
    squares: Annotated[F4s, LENGTH_BUCKETS, LONG + 1]
    steps: Annotated[I8s, LENGTH_BUCKETS]


class Values(Record):
    tokens: Registry[Token]
    parts: Pool[Part]


class FactStore(Values, Generic[R]):
    lists: Pool[FactList]
    descriptions: Pool[R]


class SketchBlock(Block):
    words: Annotated[I4s, fine_words, BLOCK_ITEMS]
    unit: Annotated[F4s, BLOCK_ITEMS]
    length: Annotated[F4s, BLOCK_ITEMS]
    bias: Annotated[F4s, BLOCK_ITEMS]
    popularity: Annotated[F4s, BLOCK_ITEMS]
    trend: Annotated[F4s, BLOCK_ITEMS]
    row: Annotated[I4s, BLOCK_ITEMS]
    presence: Annotated[F4s, BLOCK_ITEMS]  # 0, or very low for a row that is in no answer


class HeadPlace(Record):
    level: I4
    slot: I4


class Head(Record):
    blocks: Table[SketchBlock]
    places: Table[HeadPlace]  # one per item
    census: Annotated[I4s, POPULARITY_LEVELS]  # available items at each level
    most: I8
    level: I8  # the lowest that is in it; 0 until it is built
    size: I8


class Model(Record):
    settings: CompiledSettings
    clock: Clock
    counts: Counts
    upkeep: Upkeep
    ratings: Ratings
    users: Registry[User]
    items: Registry[Item]
    history: Pool[Chunk]
    tastes: Pool[Part]
    feature_sums: Pool[FeatureSum]
    activity: SavedTable[Activity]  # one per item, and in row 0 the whole shop's
    item_times: SavedTable[ItemTimes]  # one per item
    user_facts: FactStore[UserDescription]
    item_facts: FactStore[ItemDescription]
    contexts: Values
    context_counts: SavedTable[ContextCount]
    reservoir: SavedTable[Example]
    resends: RecentKeys[Entry]
    deleted_users: RecentKeys[Erasure]
    former_aliases: RecentKeys[Entry]
    absent_items: RecentKeys[Entry]
    file_rows: FileRows
    unlisted: Period  # of the interactions that came from no file
    lost_descriptions: SavedTable[Word]  # the items that had one when they went
    user_sweep: Sweep
    item_sweep: Sweep
    eviction: Eviction
    evicted: Evicted

    recent_targets: Annotated[SavedTable[Target], SOFTMAX_ONLY]
    pool: Annotated[SavedTable[ItemBlock], SOFTMAX_ONLY]
    blend: Annotated[Blend, SOFTMAX_ONLY]
    neighbours: Annotated[Pool[Neighbours], SOFTMAX_ONLY]
    long_neighbours: Annotated[Pool[LongNeighbours], SOFTMAX_ONLY]
    shelf: Annotated[SavedTable[ItemBlock], SOFTMAX_ONLY]
    families: Annotated[SavedTable[Family], SOFTMAX_ONLY]
    ranker: Annotated[Ranker, SOFTMAX_ONLY]
    open_signals: Annotated[SavedTable[Candidate], SOFTMAX_ONLY]
    lessons: Annotated[SavedTable[Lesson], SOFTMAX_ONLY]
    baskets: Annotated[SavedTable[Basket], SOFTMAX_ONLY]
    basket_lines: Annotated[SavedTable[BasketLine], SOFTMAX_ONLY]
    cart_ranker: Annotated[Ranker, SOFTMAX_ONLY]
    cart_signals: Annotated[SavedTable[Candidate], SOFTMAX_ONLY]
    cart_lessons: Annotated[SavedTable[Lesson], SOFTMAX_ONLY]
    terms: Annotated[RecentKeys[Term], SOFTMAX_ONLY]
    content: Annotated[Content, SOFTMAX_ONLY]

    # Derived, and not saved.
    user_outbox: Outbox
    item_outbox: Outbox
    sketch: Table[SketchBlock]
    head: Head


# Parts of the model that a checkpoint holds besides its tables' rows, if the objective has them.
SAVED_RECORDS = (
    "clock",
    "counts",
    "unlisted",
    "user_sweep",
    "item_sweep",
    "eviction",
    "evicted",
    "upkeep",
    "ratings",
    "blend",
    "ranker",
    "cart_ranker",
    "content",
)


def by_objective(softmax: Function, textbook: Function | None = None) -> Function:
    """One of two steps that take a model first, or one or nothing. A model is compiled with its own alone."""
    return by_field("ranker", softmax, textbook)
