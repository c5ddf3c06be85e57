"""JSON and msgpack messages, and Python dicts, to batches.

Each message is decoded on its own, so a bad one cannot reach into its neighbours.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_stream.events.batch import AVAILABLE, MALFORMED, ROW, UNAVAILABLE, UNSTATED, Batch, Rows, make_batch
from recsys_stream.events.facts import Fact, context_facts, description
from recsys_stream.events.mapping import Found, MessageMapping
from recsys_stream.events.schema import (
    ITEM,
    LINK,
    MAX_BASKET_ITEMS,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_ROWS,
    MAX_RATING,
    RATING,
    UNKNOWN,
    USER,
    Event,
    Id,
    plain_value,
)
from recsys_stream.events.times import stamps_of

Input = TypeVar("Input")

TOO_LARGE = f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"

_TOO_MANY_ROWS = f"the message holds more than {MAX_MESSAGE_ROWS:,} events and items"
_LEAST_EVENT_BYTES = 3
_FAULTS = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)
_FRAME_MARK, _FRAME_BYTES = b"\0", 5  # Schema Registry puts a zero byte and a schema's id before the JSON
_AVAILABILITY = {None: UNSTATED, True: AVAILABLE, False: UNAVAILABLE}
_encode = msgspec.msgpack.Encoder(enc_hook=plain_value).encode


class Unreadable(Event, gc=False):
    """Stands in for what could not be decoded, so that it is counted in its place."""

    fault: str = ""


class _Format:
    def __init__(self, decoder: Callable[[Any], Any]) -> None:
        self.one = decoder(Event).decode
        self.one_or_many = decoder(Event | list[Event]).decode
        self.anything = decoder(Any).decode
        self.split = decoder(list[msgspec.Raw]).decode


_JSON, _MSGPACK = _Format(msgspec.json.Decoder), _Format(msgspec.msgpack.Decoder)


def from_messages(
    messages: Sequence[bytes], codes: Mapping[str, int], received: NDArray[np.int64] | None = None
) -> Batch:
    """`received` is each Kafka record's time."""
    if messages and messages[0].startswith(_FRAME_MARK):
        messages = list(map(_unframed, messages))
    quick = _format_of(messages[0] if messages else b"").one_or_many
    if messages and max(map(len, messages)) > MAX_MESSAGE_ROWS:  # a row takes a byte at least
        decoded = [_decode_with_care(message) for message in messages]
    else:
        decoded = _map_or(quick, messages, _decode_with_care)
    return _from_decoded(decoded, codes, received)


def from_mapped(
    messages: Sequence[bytes],
    mapping: MessageMapping,
    codes: Mapping[str, int],
    received: NDArray[np.int64] | None = None,
) -> Batch:
    """As `from_messages`, for messages of another shape."""

    def translate(message: bytes) -> list[Found]:
        # Events inherit, so a message can stand for more than it holds. Its work must stay in step with its size.
        events, rows = [], 0
        for event in mapping.events_in(_format_of(message).anything(_within_limits(message))):
            events.append(event)
            rows += len(event.get("items") or "1") if type(event) is dict else 1
            if rows > MAX_MESSAGE_ROWS:
                raise ValueError(_TOO_MANY_ROWS)
            if rows + _LEAST_EVENT_BYTES * (len(events) - 2) > len(message):
                raise ValueError("it stands for more events than it has bytes to spell")
        return events

    def refusal(message: bytes) -> list[Found]:
        return [ValueError(_or_unreadable(translate, message).fault)]

    found = _map_or(translate, list(map(_unframed, messages)), refusal)
    events = _map_or(_from_dict, list(itertools.chain.from_iterable(found)), _dict_with_care)
    return _from_decoded(events, codes, received, np.arange(len(found)).repeat(list(map(len, found))))


def from_dicts(events: Sequence[Any], codes: Mapping[str, int], now: int = 0) -> Batch:
    return _from_decoded(_map_or(_from_dict, events, _dict_with_care), codes, None, now=now)


def _from_dict(event: Any) -> Any:
    # By way of msgpack, so that a dict meets exactly the rules that a message does.
    return _MSGPACK.one(_encode(event))


def _map_or(quick: Callable[[Input], Any], inputs: Sequence[Input], careful: Callable[[Input], Any]) -> list[Any]:
    results: list[Any] = []
    remaining = map(quick, inputs)
    while len(results) < len(inputs):
        try:
            results.extend(remaining)  # keeps what came before a fault
        except _FAULTS:
            results.append(careful(inputs[len(results)]))
    return results


def _unframed(message: bytes) -> bytes:
    return message[_FRAME_BYTES:] if message.startswith(_FRAME_MARK) else message


def _within_limits(message: bytes) -> bytes:
    if not message:
        raise ValueError("the message is empty")
    if len(message) > MAX_MESSAGE_BYTES:
        raise ValueError(TOO_LARGE)
    return message


def _format_of(message: bytes) -> _Format:
    # A msgpack map or array starts with a byte that no JSON text starts with.
    return _MSGPACK if message[:1] >= b"\x80" else _JSON


def _or_unreadable(decode: Callable[[Input], Any], source: Input) -> Any:
    try:
        return decode(source)
    except _FAULTS as fault:
        return Unreadable(
            "", fault="it is nested too deeply" if isinstance(fault, RecursionError) else str(fault)[:200]
        )


def _dict_with_care(event: Any) -> Any:
    return Unreadable("", fault=str(event)) if type(event) is ValueError else _or_unreadable(_from_dict, event)


def _decode_with_care(message: bytes) -> Any:
    try:
        message = _within_limits(_unframed(message))
    except ValueError as fault:
        return Unreadable("", fault=str(fault))
    decoders = _format_of(message)
    try:
        parts = decoders.split(message)
    except _FAULTS:
        return _or_unreadable(decoders.one_or_many, message)
    if len(parts) <= MAX_MESSAGE_ROWS:
        events = [_or_unreadable(decoders.one, part) for part in parts]
        if sum(len(event.items or "1") for event in events) <= MAX_MESSAGE_ROWS:
            return events
    return Unreadable("", fault=_TOO_MANY_ROWS)


def _from_decoded(
    events: list[Any],
    codes: Mapping[str, int],
    received: NDArray[np.int64] | None,
    origins: NDArray[np.intp] | None = None,
    now: int = 0,
) -> Batch:
    origins = np.arange(len(events)) if origins is None else origins
    shapes = set(map(type, events))
    if list in shapes:
        arrays = [event if type(event) is list else (event,) for event in events]
        origins = origins.repeat(list(map(len, arrays)))
        events = list(itertools.chain.from_iterable(arrays))
        shapes = set(map(type, events))

    rows = np.zeros(len(events), ROW)
    types = [event.type for event in events]
    kinds = bytes(map(codes.get, types, itertools.repeat(UNKNOWN)))
    rows["kind"] = np.frombuffer(kinds, np.uint8)
    rows["origin"] = origins
    rows["stamp"] = stamps_of([event.timestamp for event in events])
    if received is not None:
        rows["received"] = received[origins]
    notes: dict[int, str] = {}
    facts = []
    is_plain = not any([event.items or event.context or event.as_of for event in events])  # noqa: C419 (faster so)
    if not is_plain and any(as_of := [event.as_of for event in events]):
        date_undated(rows, stamps_of(as_of))
    if ITEM in kinds or USER in kinds or (not is_plain and any(event.context for event in events)):
        facts = _gather_facts(events, kinds, rows, notes)
    if RATING in kinds:
        rows["value"] = [rating_of(event.value) for event in events]
    if Unreadable in shapes:
        notes |= {row: event.fault for row, event in enumerate(events) if type(event) is Unreadable}
    if notes:
        rows["problem"][list(notes)] = MALFORMED
    users, items = [event.user for event in events], [event.item for event in events]
    if LINK in kinds:
        items = [event.alias if kind == LINK else item for event, kind, item in zip(events, kinds, items, strict=True)]
    event_ids = [event.id for event in events]
    if is_plain or not any(event.items for event in events):
        return make_batch(rows, _as_text(users + items + event_ids), types, notes, facts, now=now)

    # A basket's rows share its user and id, which are not copied for each.
    baskets = [
        _basket(item, None if kind == LINK else event.items)
        for event, kind, item in zip(events, kinds, items, strict=True)
    ]
    sizes = list(map(len, baskets))
    rows, owners = rows.repeat(sizes), np.arange(len(events)).repeat(sizes)
    rows["follows"][1:] = owners[1:] == owners[:-1]
    notes = {row: notes[owners[row]] for row in np.flatnonzero(rows["problem"]).tolist()}
    return make_batch(
        rows, _as_text([*users, *itertools.chain(*baskets), *event_ids]), types, notes, facts, owners, now
    )


def date_undated(rows: Rows, as_of: NDArray[np.float64]) -> None:
    rows["is_undated"] = is_undated = np.isnan(rows["stamp"]) & ~np.isnan(as_of)
    rows["stamp"][is_undated] = as_of[is_undated]


def _gather_facts(events: list[Event], kinds: bytes, rows: Rows, notes: dict[int, str]) -> list[Fact]:
    facts: list[Fact] = []
    spans: list[tuple[int, int]] = []
    gathered: dict[bytes | int, tuple[int, int]] = {}  # by context, which most events share with many others
    for row, (event, kind) in enumerate(zip(events, kinds, strict=True)):
        try:
            key = row if kind in (ITEM, USER) else _encode(event.context)
        except _FAULTS:
            key = row
        if key not in gathered:
            try:
                found = description(event, kind == ITEM) if kind in (ITEM, USER) else context_facts(event.context)
            except ValueError as fault:
                found, notes[row] = [], str(fault)
            if event.items and kind in (ITEM, USER) and len(event.items) * len(found) > MAX_BASKET_ITEMS:
                found, notes[row] = [], "it describes too many items at once; send an event for each"
            gathered[key] = (len(facts), len(found))
            facts += found
        spans.append(gathered[key])
    rows["facts_at"], rows["facts_size"] = zip(*spans, strict=True)
    rows["available"] = [_AVAILABILITY[event.available] for event in events]
    return facts


def rating_of(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) or abs(float(value)) > MAX_RATING else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _basket(item: Id | None, items: list[Id] | None) -> Sequence[Id | None]:
    if not items:
        return (item,)
    return items if item is None or item in items else [item, *items]


def _as_text(ids: list[Id | None]) -> pa.Array:
    try:
        return pa.array(ids, pa.large_string(), from_pandas=False)
    except pa.ArrowTypeError:
        return pa.array([None if value is None else str(value) for value in ids], pa.large_string())
