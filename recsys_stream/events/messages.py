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
    MAX_MESSAGE_BYTES,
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
    if messages and max(map(len, messages)) <= MAX_MESSAGE_BYTES:
        decoded = _map_or(_format_of(messages[0]).one_or_many, messages, _decode_with_care)
    else:
        decoded = [_decode_with_care(message) for message in messages]
    return _from_decoded(decoded, codes, received)


def from_mapped(
    messages: Sequence[bytes],
    mapping: MessageMapping,
    codes: Mapping[str, int],
    received: NDArray[np.int64] | None = None,
) -> Batch:
    """As `from_messages`, for messages of another shape."""

    def translate(message: bytes) -> list[Found]:
        return list(mapping.events_in(_format_of(message).anything(_within_limits(message))))

    def refusal(message: bytes) -> list[Found]:
        return [ValueError(_or_unreadable(translate, message).fault)]

    found = _map_or(translate, list(map(_unframed, messages)), refusal)
    events = _map_or(_from_dict, list(itertools.chain.from_iterable(found)), _dict_with_care)
    return _from_decoded(events, codes, received, np.arange(len(found)).repeat(list(map(len, found))))


def from_dicts(events: Sequence[Any], codes: Mapping[str, int]) -> Batch:
    return _from_decoded(_map_or(_from_dict, events, _dict_with_care), codes, None)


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
        raise ValueError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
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
    return [_or_unreadable(decoders.one, part) for part in parts]


def _from_decoded(
    events: list[Any],
    codes: Mapping[str, int],
    received: NDArray[np.int64] | None,
    origins: NDArray[np.intp] | None = None,
) -> Batch:
    origins = np.arange(len(events)) if origins is None else origins
    shapes = set(map(type, events))
    if list in shapes:
        arrays = [event if type(event) is list else (event,) for event in events]
        origins = origins.repeat(list(map(len, arrays)))
        events = list(itertools.chain.from_iterable(arrays))
        shapes = set(map(type, events))

    follows = None
    if any([event.items for event in events]):  # noqa: C419 (a list is faster here than a generator)
        baskets = [_basket(event) for event in events]
        owners = np.arange(len(events)).repeat(list(map(len, baskets)))
        events, origins = [events[owner] for owner in owners.tolist()], origins[owners]
        items = list(itertools.chain.from_iterable(baskets))
        follows = owners[1:] == owners[:-1]
    else:
        items = [event.item for event in events]

    rows = np.zeros(len(events), ROW)
    types = [event.type for event in events]
    kinds = bytes(map(codes.get, types, itertools.repeat(UNKNOWN)))
    rows["kind"] = np.frombuffer(kinds, np.uint8)
    rows["origin"] = origins
    rows["stamp"] = stamps_of([event.timestamp for event in events])
    if follows is not None:
        rows["follows"][1:] = follows
    if received is not None:
        rows["received"] = received[origins]
    notes: dict[int, str] = {}
    facts = []
    if ITEM in kinds or USER in kinds or any([event.context for event in events]):  # noqa: C419
        facts = _gather_facts(events, kinds, rows, notes)
    if RATING in kinds:
        rows["value"] = [rating_of(event.value) for event in events]
    if LINK in kinds:
        items = [event.alias if kind == LINK else item for event, kind, item in zip(events, kinds, items, strict=True)]
    if Unreadable in shapes:
        notes |= {row: event.fault for row, event in enumerate(events) if type(event) is Unreadable}
    if notes:
        rows["problem"][list(notes)] = MALFORMED
    ids = [event.user for event in events] + items + [event.id for event in events]
    return make_batch(rows, _as_text(ids), types, notes, facts)


def _gather_facts(events: list[Event], kinds: bytes, rows: Rows, notes: dict[int, str]) -> list[Fact]:
    facts: list[Fact] = []
    spans: list[tuple[int, int]] = []
    gathered: dict[bytes | int, tuple[int, int]] = {}  # by context, which most events share with many others
    for row, (event, kind) in enumerate(zip(events, kinds, strict=True)):
        if row and event is events[row - 1] and row - 1 not in notes:
            spans.append(spans[-1])
            continue
        try:
            key = row if kind in (ITEM, USER) else _encode(event.context)
        except _FAULTS:
            key = row
        if key not in gathered:
            try:
                found = description(event) if kind in (ITEM, USER) else context_facts(event.context)
            except ValueError as fault:
                found, notes[row] = [], str(fault)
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


def _basket(event: Event) -> Sequence[Id | None]:
    if not event.items:
        return (event.item,)
    return event.items if event.item is None or event.item in event.items else [event.item, *event.items]


def _as_text(ids: list[Id | None]) -> pa.Array:
    try:
        return pa.array(ids, pa.large_string(), from_pandas=False)
    except pa.ArrowTypeError:
        return pa.array([None if value is None else str(value) for value in ids], pa.large_string())
