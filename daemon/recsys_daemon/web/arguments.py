"""A request's arguments. In a query string, a list repeats its name, an object is JSON, and an id is always text."""

from typing import Any
from urllib.parse import parse_qsl

import msgspec

from recsys_daemon.web.shapes import MOST_LISTED, Together

MOST_IN_QUERY = 200  # so many of the longest ids fit the 64 KB that a URL may have
LISTS = frozenset({"exclude", "candidates", "recent", "cart"})
TEXTS = frozenset({"user", "item", "id", "q"})
OBJECTS = frozenset({"where", "max_per", "context", "exclude_seen", "only_seen"})


def is_list(shape: type[msgspec.Struct], name: str) -> bool:
    return name in LISTS or (shape is Together and name == "item")


def _number(text: str) -> int | float:
    """To JSON Schema, 20.0 is an integer."""
    number = float(text)
    return int(number) if number.is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode


def parse_body(body: bytes | bytearray, shape: type[msgspec.Struct]) -> Any:
    return msgspec.convert(_decode(body), shape)


def parse_query(query: bytes, shape: type[msgspec.Struct]) -> Any:
    """Raises ValueError or `msgspec.ValidationError`."""
    arguments: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=MOST_LISTED):
        if is_list(shape, name):
            arguments.setdefault(name, []).append(value)
            if len(arguments[name]) > MOST_IN_QUERY:
                raise ValueError(f"{name} may have {MOST_IN_QUERY} items in a query string; use POST for more")
        elif name in arguments:
            raise ValueError(f"{name} is given twice")
        elif name in TEXTS or (value == "null" and name not in OBJECTS):
            arguments[name] = value
        else:
            try:
                arguments[name] = _decode(value)
            except msgspec.DecodeError:
                arguments[name] = value  # the check below names the field and what it takes
    return msgspec.convert(arguments, shape)
