"""Titles, features, attributes and context, as flat lists of facts: one field with one value."""

import functools
import hashlib
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from recsys_stream.events.content import packed_embedding, packed_words
from recsys_stream.events.schema import MAX_ID_BYTES, Event

MAX_FACTS = 256  # per event, where a number counts twice and each field once more
MAX_CONTEXT_FIELDS = 8
MAX_FIELD_BYTES = 100

# A fact's role, as bits. Each has exactly one of the first four.
TITLE, FEATURE, ATTRIBUTE, EMBEDDING = 1, 2, 4, 64
ROLES = TITLE | FEATURE | ATTRIBUTE | EMBEDDING
LEARNED = 8
RANGE = 16  # stands for a number's neighbourhood, and is not filtered on
CLEARED = 32  # says that a field has no value, so that an older statement cannot give it one
PACKED = 128  # its text is the role and then bytes: the hashes of a title's words, or an embedding
EVERY_FIELD = 0

FACT = np.dtype(
    [("at", "i8"), ("size", "i8"), ("role", "i8"), ("field", "i8"), ("value", "i8"), ("number", "f8")], align=True
)
NO_FACTS = np.zeros(0, FACT)


class Fact(NamedTuple):
    text: bytes  # empty for "clear this field"
    role: int
    field: int
    value: int = 0
    number: float = math.nan


def field_key(name: str) -> int:
    return zlib.crc32(name.encode()) + 1


def value_text(value: object) -> str:
    """42, 42.0 and "42" are one value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, str | int):
        return str(value)
    raise ValueError(f"a value is text, a finite number, true or false, or a list of them, not {value!r:.40}")


def value_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def description(event: Event, of_item: bool) -> list[Fact]:
    """Of an `item` or `user` event. Raises ValueError."""
    facts = []
    if event.title is not UNSET:
        facts += [
            Fact(b"", TITLE, EVERY_FIELD),
            _cleared(TITLE) if event.title is None else _fact(TITLE, "", event.title),
        ]
        if event.title is not None and of_item:
            facts.append(_packed(TITLE, packed_words(value_text(event.title))))
    if event.embedding is not UNSET and of_item:
        facts += [
            Fact(b"", EMBEDDING, EVERY_FIELD),
            _cleared(EMBEDDING) if event.embedding is None else _packed(EMBEDDING, packed_embedding(event.embedding)),
        ]
    for role, name, fields in ((FEATURE, "features", event.features), (ATTRIBUTE, "attributes", event.attributes)):
        if fields is None:
            facts += [Fact(b"", role, EVERY_FIELD), _cleared(role)]
        elif fields is not UNSET:
            if not isinstance(fields, dict):
                raise ValueError(f"{name} must map names to values")
            for field, values in fields.items():
                facts += (_single if _is_small(values) else _field)(role, field, values)
                if len(facts) > MAX_FACTS and sum(not fact.role & (CLEARED | PACKED) for fact in facts) > MAX_FACTS:
                    raise ValueError(f"it has more than {MAX_FACTS} names and values")
    return facts


def context_facts(context: object) -> list[Fact]:
    """Values that cannot be learned from are left out, since an event is worth more than its context."""
    if not isinstance(context, Mapping):
        return []
    usable = ((name, value) for name, value in context.items() if isinstance(value, str | int | float))
    facts = (
        (_usual_context_fact if _is_small(name) and _is_small(value) else _context_fact)(name, value)
        for name, value in usable
    )
    return list(itertools.islice(filter(None, facts), MAX_CONTEXT_FIELDS))


def pack(facts: Sequence[Fact], start: int = 0) -> tuple[Any, bytes]:
    """As an array of FACT, and the text that it points into from `start` on."""
    if not facts:
        return NO_FACTS, b""
    packed, (texts, *columns) = np.empty(len(facts), FACT), zip(*facts, strict=True)
    packed["size"] = sizes = np.fromiter(map(len, texts), np.int64)
    packed["at"] = start + sizes.cumsum() - sizes
    packed["role"], packed["field"], packed["value"], packed["number"] = columns
    return packed, b"".join(texts)


def spelled(text: bytes) -> tuple[str, str]:
    """The field and the value in a fact's text."""
    field, _, value = text[1:].partition(b"\0")
    return field.decode(), value.partition(b"\xff")[0].decode(errors="ignore")


def _is_small(value: object) -> bool:
    return len(value) <= MAX_ID_BYTES if isinstance(value, str) else isinstance(value, int | float)


@functools.lru_cache(4096, typed=True)
def _single(role: int, field: object, value: object) -> tuple[Fact, ...]:
    """Most values are shared by many items."""
    return tuple(_field(role, field, value))


def _field(role: int, field: object, values: object) -> Iterator[Fact]:
    if not isinstance(field, str) or not 0 < len(field.encode()) <= MAX_FIELD_BYTES or "\0" in field:
        raise ValueError(f"a field's name is text of 1 to {MAX_FIELD_BYTES} bytes")
    yield Fact(b"", role, field_key(field))
    listed = (values if isinstance(values, list) else [values])[: MAX_FACTS + 1]
    given = [value for value in listed if value is not None and value == value]
    if not given:
        yield _cleared(role, field)
    for value in given:
        is_number = role == FEATURE and not isinstance(value, bool) and isinstance(value, int | float)
        # An integer may be a code, such as a maker's, so it is learned as itself and as a size.
        is_code = not isinstance(value, float) or value.is_integer()
        yield _fact(role | LEARNED if role == FEATURE and is_code else role, field, value)
        if is_number:
            yield _fact(FEATURE | LEARNED | RANGE, field, _range_of(value))  # type: ignore[arg-type]


def _cleared(role: int, field: str = "") -> Fact:
    return Fact(
        bytes([role | CLEARED]) + f"{field}\0".encode(), role | CLEARED, field_key(field) if field else EVERY_FIELD
    )


def _packed(role: int, content: bytes) -> Fact:
    return Fact(bytes([role | PACKED]) + content, role | PACKED, field_key(""))


def _fact(role: int, field: str, value: object) -> Fact:
    shown = value_text(value)
    key = value_key(shown)
    text = bytes([role]) + f"{field}\0{shown}".encode()
    if len(text) > MAX_ID_BYTES:
        text = text[: MAX_ID_BYTES - 9] + b"\xff" + key.to_bytes(8, "little", signed=True)
    try:
        number = float(shown)
    except ValueError:
        number = math.nan
    return Fact(text, role, field_key(field), key, number)


def _context_fact(field: object, value: str | float) -> Fact | None:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    is_code = not isinstance(value, float) or value.is_integer()
    # Only a hash is kept: context can say who a user is, and outlives them.
    key = value_key(f"{field}\0{value_text(value) if is_code else _range_of(float(value))}")
    return Fact(key.to_bytes(8, "little", signed=True), FEATURE | LEARNED, 1, key)


_usual_context_fact = functools.lru_cache(4096, typed=True)(_context_fact)


def _range_of(number: float) -> str:
    """Steps of √2, so that a price or an age needs no known scale."""
    if not number:
        return "0"
    step = min(math.floor(2 * math.log2(abs(number))), 2000)
    ends = sorted(math.copysign(2 ** (end / 2), 1 if number > 0 else -1) for end in (step, step + 1))
    return "{:.3g} to {:.3g}".format(*ends)
