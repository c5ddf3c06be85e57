"""Sends events to Kafka, from a shop's backend. Does not import numba."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import msgspec

from recsys_stream.errors import InputError
from recsys_stream.events.schema import (
    MAX_BASKET_ITEMS,
    MAX_ID_BYTES,
    Event,
    Id,
    epoch_number,
    id_bytes,
    id_list,
    plain_value,
)
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.producer import BUFFER_BYTES, Producer
from recsys_stream.sources.security import OPEN, KafkaSecurity

Items = Id | Iterable[Id]
_FIELDS = frozenset(Event.__struct_fields__)
_encode = msgspec.json.Encoder(enc_hook=plain_value).encode


class Publisher:
    """Sending returns at once. `flush`, `close` and leaving a `with` block wait, and raise if an event was lost.

    Threads may share it, and a forked child may use its parent's. Other keyword arguments go to kafka-python's
    `KafkaProducer`. Each method's further keyword arguments become fields of the event, such as `timestamp` and `id`.
    """

    def __init__(
        self, url: str, security: KafkaSecurity = OPEN, *, buffer_bytes: int = BUFFER_BYTES, **options: Any
    ) -> None:
        self._producer = Producer(KafkaAddress.parse(url, security), buffer_bytes, **options)

    @property
    def lost(self) -> int:
        """The events of this process that did not reach Kafka, and never will."""
        return self._producer.lost

    def click(self, user: Id, items: Items, **fields: Any) -> None:
        self.interaction("click", user, items, **fields)

    def cart(self, user: Id, items: Items, **fields: Any) -> None:
        self.interaction("cart", user, items, **fields)

    def purchase(self, user: Id, items: Items, **fields: Any) -> None:
        self.interaction("purchase", user, items, **fields)

    def dislike(self, user: Id, items: Items, **fields: Any) -> None:
        self.interaction("dislike", user, items, **fields)

    def rating(self, user: Id, item: Id, value: float, **fields: Any) -> None:
        self.interaction("rating", user, item, value=value, **fields)

    def interaction(self, type: str, user: Id, items: Items, **fields: Any) -> None:
        """An event of any type under `weights`, about one item or several."""
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            self.send({"type": type, "user": user, "item": items, **fields})
        else:
            self.send({"type": type, "user": user, "items": list(items), **fields})

    def item(self, item: Id, **fields: Any) -> None:
        self.send({"type": "item", "item": item, **fields})

    def user(self, user: Id, **fields: Any) -> None:
        self.send({"type": "user", "user": user, **fields})

    def link(self, user: Id, alias: Id, **fields: Any) -> None:
        self.send({"type": "link", "user": user, "alias": alias, **fields})

    def delete_user(self, user: Id, **fields: Any) -> None:
        self.send({"type": "delete_user", "user": user, **fields})

    def delete_item(self, item: Id, **fields: Any) -> None:
        self.send({"type": "delete_item", "item": item, **fields})

    def send(self, event: Mapping[str, Any]) -> None:
        """Any event. It is keyed by its user, or else its item, which keeps their events in order."""
        for name in event.keys() - _FIELDS:
            raise InputError(f"an event has no field {name!r}; put it under features, attributes or context")
        ids = [_checked_id(event[name], name) for name in ("user", "item", "alias") if name in event]
        if "items" in event:
            items = id_list(event["items"], "items")
            if not 0 < len(items) <= MAX_BASKET_ITEMS:
                raise InputError(f"an event has 1 to {MAX_BASKET_ITEMS:,} items, not {len(items):,}")
            ids += [_checked_id(item, "item") for item in event["items"]]
        if not ids or "type" not in event:
            raise InputError("an event needs a type, and a user or an item")
        try:
            if event.get("timestamp") is not None and not isinstance(event["timestamp"], int):
                epoch_number(event["timestamp"])
            message = _encode(event)
        except (TypeError, ValueError) as error:
            raise InputError(f"the event cannot be sent: {error}") from error
        self._producer.send(message, ids[0])

    def flush(self, timeout: float | None = None) -> None:
        self._producer.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        self._producer.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked_id(value: object, name: str) -> bytes:
    encoded = id_bytes(value)
    if not 0 < len(encoded) <= MAX_ID_BYTES:
        raise InputError(f"the {name} id has {len(encoded):,} bytes, and must have 1 to {MAX_ID_BYTES}")
    return encoded
