"""What the API takes and gives. The checks, the limits and the OpenAPI document all come from here."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from recsys_stream.scored import ReasonKind

MOST_ITEMS = 1000
MOST_LISTED = 5000
MOST_USERS = 100_000
MOST_BODY_BYTES = 1 << 20

Id = Annotated[str, Meta(max_length=256)] | int
Count = Annotated[int, Meta(ge=1, le=MOST_ITEMS, description="Items in the list.")]
FewIds = Annotated[list[Id], Meta(max_length=MOST_ITEMS)]
Ids = Annotated[list[Id], Meta(max_length=MOST_LISTED)]
Value = str | int | float | bool
Age = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8}[smhdw]$", examples=["90d"])]
Seen = bool | dict[str, Age | bool]
Time = Annotated[int, Meta(ge=0, lt=10**14, description="The request's time in epoch ms.")]


class Bounds(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    min: float | None = None
    max: float | None = None


class Same(Bounds, forbid_unknown_fields=True, omit_defaults=True):
    same: Annotated[Id | None, Meta(description="The item whose value the field has.")] = None


class Condition(Same, forbid_unknown_fields=True, omit_defaults=True, rename={"negated": "not"}):
    negated: Value | list[Value] | Same | None = None


class Filtered(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Filters apply before the cut to `n`."""

    n: Count = 20
    offset: Annotated[int, Meta(ge=0, le=MOST_LISTED, description="Items to skip, for pages.")] = 0
    user: Id | None = None
    at: Time | None = None
    exclude: Ids = []
    exclude_seen: Annotated[Seen, Meta(description="All that the user has had, or by type and age.")] = False
    only_seen: Annotated[Seen, Meta(description="Only what the user has shown interest in, or by type and age.")] = (
        False
    )
    max_seen: Annotated[int, Meta(ge=0, description="Most items that the user has had.")] | None = None
    candidates: Annotated[Ids | None, Meta(description="Choose among these alone.")] = None
    where: Annotated[
        dict[str, Value | list[Value] | Condition] | None, Meta(description="By feature or attribute.")
    ] = None
    newer_than: Annotated[Age | None, Meta(description="By when the item was first described or seen.")] = None
    max_per: Annotated[
        dict[str, Annotated[int, Meta(ge=1)]] | None, Meta(description="Most items per value of a field.")
    ] = None
    diversity: Annotated[float, Meta(ge=0, le=1, description="How far like items are moved apart.")] = 0
    titles: Annotated[bool, Meta(description="Add each item's title.")] = False


class Trending(Filtered, forbid_unknown_fields=True, kw_only=True):
    """The most popular items."""

    context: Annotated[dict[str, Value] | None, Meta(description="Count only the events with this context.")] = None


class Recommend(Filtered, forbid_unknown_fields=True, kw_only=True):
    """A list for a user, for a visitor's recent items, or for a cart."""

    recent: Annotated[FewIds, Meta(description="Just seen and not yet learned, oldest first.")] = []
    cart: Annotated[FewIds, Meta(description="Items to go with, themselves left out.")] = []
    context: dict[str, Value] | None = None
    method: Literal["ranker", "factors", "item_neighbours", "user_neighbours", "popular"] = "ranker"
    explain: Annotated[bool, Meta(description="Say why each item is there.")] = False


class Rerank(Recommend, forbid_unknown_fields=True, kw_only=True):
    """The given items, best first. Unknown ones come last, and unavailable or filtered ones are left out."""

    candidates: FewIds
    n: Count = MOST_ITEMS


class Similar(Filtered, forbid_unknown_fields=True, kw_only=True):
    """The items most like one item, by cosine."""

    item: Id
    method: Literal["factors", "neighbours"] = "factors"


class Together(Filtered, forbid_unknown_fields=True, kw_only=True):
    """What goes into a basket with these items, and not merely into every basket."""

    item: Annotated[list[Id], Meta(min_length=1, max_length=MOST_ITEMS)] | Id


class Audience(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The users most likely to want an item."""

    item: Id
    n: Annotated[int, Meta(ge=1, le=MOST_USERS, description="Users in the list.")] = 20
    offset: Annotated[int, Meta(ge=0, lt=2**31, description="Users to skip, for pages.")] = 0
    at: Time | None = None
    exclude: Annotated[Ids, Meta(description="Users to leave out.")] = []
    exclude_seen: Annotated[Seen, Meta(description="Leave out those who have had the item, or by type and age.")] = (
        False
    )
    only_seen: Annotated[Seen, Meta(description="Only those who have shown interest in it, or by type and age.")] = (
        False
    )
    candidates: Annotated[Ids | None, Meta(description="Choose among these users alone.")] = None
    where: Annotated[dict[str, Value | list[Value] | Condition] | None, Meta(description="By the users' features.")] = (
        None
    )


class Segmentation(msgspec.Struct, forbid_unknown_fields=True):
    """Groups of users or of items. An answer is kept for a minute."""

    of: Literal["users", "items"] = "users"
    k: Annotated[int, Meta(ge=1, le=100)] = 8
    id: Annotated[Id | None, Meta(description="Also give this one's group.")] = None


class UserLookup(msgspec.Struct, forbid_unknown_fields=True):
    """A user's aliases, features and newest events."""

    user: Id
    n: Count = 50


class Search(msgspec.Struct, forbid_unknown_fields=True):
    """Popular items whose title or id holds some text."""

    q: Annotated[str, Meta(min_length=1, max_length=200)]
    n: Count = 20


class NoArguments(msgspec.Struct, forbid_unknown_fields=True):
    """Counts, memory, lag, freshness and live hit rates."""


class Reason(msgspec.Struct, omit_defaults=True):
    kind: ReasonKind
    item: str | None = None
    title: str | None = None


class Item(msgspec.Struct, omit_defaults=True):
    item: str
    score: float | None = None
    title: str | None = None
    reason: Reason | None = None


class Items(msgspec.Struct, omit_defaults=True):
    items: list[Item]
    warnings: Annotated[list[str], Meta(description="Of filters that name a field which no item has.")] = []


class ScoredUser(msgspec.Struct):
    user: str
    score: float


class Users(msgspec.Struct):
    users: list[ScoredUser]


class Group(msgspec.Struct):
    id: int
    size: int
    typical_items: list[Item]
    features: list[str]
    position: Annotated[list[float], Meta(description="On a map where like groups are near, from -1 to 1.")]


class Groups(msgspec.Struct):
    groups: list[Group]
    group: int | None


class PastEvent(msgspec.Struct, omit_defaults=True):
    type: str
    item: str
    timestamp: int
    value: float | None = None
    title: str | None = None


class User(msgspec.Struct):
    user: str
    aliases: list[str]
    features: dict[str, Any]
    events: int
    history: list[PastEvent]


class Status(msgspec.Struct):
    events_learned: int
    events_rejected: int
    events_ignored: int
    users: int
    items: int
    erased_ids: int
    memory_used: Annotated[int, Meta(description="In bytes, as is `max_memory`.")]
    max_memory: int
    evicted_visitors: int
    evicted_passing_items: int
    evicted_history_events: int
    evicted_descriptions: int
    evicted_customers: int
    evicted_items: int
    leader: bool
    lag: int
    freshness_seconds: float | None
    hit_rate: float | None
    popular_hit_rate: float | None
    latest_event: Annotated[int | None, Meta(description="Its timestamp, in epoch ms.")]
    recent_users: list[str]


class Problem(msgspec.Struct):
    error: str
