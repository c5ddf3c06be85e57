"""The event as a shop writes it, and the limits on it. Imports neither numpy nor numba."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Annotated, Any
from uuid import UUID

import msgspec

from recsys_stream.errors import InputError

MAX_ID_BYTES = 256
MAX_BASKET_ITEMS = 5_000
MAX_RATING = 1000
MAX_MESSAGE_BYTES = 4 << 20
MAX_MESSAGE_ROWS = 200_000  # a basket has one for each item

# Codes are stored in checkpoints. Interactions are `CLICK` and above.
UNKNOWN, ITEM, DELETE_ITEM, DELETE_USER, USER, LINK, IGNORE = 0, 1, 2, 3, 4, 5, 6
CLICK, CART, PURCHASE, DISLIKE, RATING = 16, 17, 18, 19, 20
MIDDLE_RATING, LOW_RATING = 21, 22  # what the model makes of a rating that is not high
FIRST_CUSTOM, LAST_CUSTOM = 32, 127

BUILT_IN_TYPES = {
    "item": ITEM,
    "user": USER,
    "link": LINK,
    "ignore": IGNORE,
    "delete_item": DELETE_ITEM,
    "delete_user": DELETE_USER,
    "click": CLICK,
    "cart": CART,
    "purchase": PURCHASE,
    "dislike": DISLIKE,
    "rating": RATING,
}

Id = str | int


class Event(msgspec.Struct, gc=False):
    type: str
    user: Id | None = None
    item: Id | None = None
    items: Annotated[list[Id], msgspec.Meta(max_length=MAX_BASKET_ITEMS)] | None = None
    timestamp: Any = None
    as_of: Any = None
    id: Id | None = None
    available: bool | None = None
    alias: Id | None = None
    # These are checked only for the types that use them, so that a stray one does not cost an event.
    value: Any = None
    context: Any = None
    title: Any = msgspec.UNSET
    features: Any = msgspec.UNSET
    attributes: Any = msgspec.UNSET
    embedding: Any = msgspec.UNSET


def type_codes(custom_types: Iterable[str]) -> dict[str, int]:
    return BUILT_IN_TYPES | {name: code for code, name in enumerate(custom_types, FIRST_CUSTOM)}


def id_bytes(value: object) -> bytes:
    """An id as it is stored: the integer 7 and the text "7" are one id."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, Integral | UUID) and not isinstance(value, bool):
        return str(value).encode()
    raise InputError(f"an id is text or an integer, not {type(value).__name__}")


def id_list(values: Iterable[object] | None, name: str) -> list[bytes]:
    if values is None or (type(values) in (tuple, list) and not values):
        return []
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} is a list of ids, not one id")
    return [id_bytes(value) for value in values]


def plain_value(value: Any) -> Any:
    """For encoders: numpy's and pandas' scalars and arrays as the Python values that they stand for."""
    if isinstance(value, date):
        return value.isoformat()
    if getattr(value, "dtype", None) == "float32":
        return value.astype(str).astype(float).tolist()  # 59.9, and not 59.900001525878906
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"an event cannot hold a {type(value).__name__}")


def epoch_number(timestamp: object) -> float:
    """A timestamp as a number in whichever epoch unit. Text with no zone is UTC."""
    if isinstance(timestamp, str):
        if timestamp.replace(".", "", 1).isdecimal() and len(timestamp) != len("YYYYMMDD"):
            return float(timestamp)
        timestamp = datetime.fromisoformat(timestamp.strip())
    if isinstance(timestamp, datetime):
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()
    if isinstance(timestamp, Real) and not isinstance(timestamp, bool):
        return float(timestamp)
    raise ValueError("not a timestamp")
