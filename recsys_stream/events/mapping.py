"""Finds events in JSON of any shape, by paths such as `properties.products[].product_id`."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec

from recsys_stream.errors import SettingsError
from recsys_stream.events.schema import MAX_ID_BYTES
from recsys_stream.events.type_names import USUAL_TYPES, folded

Paths = str | tuple[str, ...]  # of several, the first that leads to a value counts
Found = dict[str, Any] | ValueError  # a native event, or why there is none

MOST_INHERITED = 100

_encode = msgspec.json.Encoder(enc_hook=str).encode
_PATH = re.compile(r"[^.\[\]]+(\[\])?(\.[^.\[\]]+(\[\])?)*")


class MessageMapping(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    events: Paths = ()  # where a message holds several; each inherits the message's other keys
    type: Paths = "type"
    user: Paths = "user"
    anonymous: Paths = ()  # stands in for a missing user, and is linked to one that is there
    item: Paths = "item"
    timestamp: Paths = "timestamp"
    id: Paths = ()
    value: Paths = ()
    types: dict[str, str] = msgspec.field(default_factory=USUAL_TYPES.copy)  # by folded name; others are ignored

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """With the keys of a `[mapping]` table in place of its own. Types are added to those that it has."""
        try:
            given = msgspec.convert(msgspec.structs.asdict(self) | dict(changes), type(self))
        except msgspec.ValidationError as error:
            keys = ", ".join(self.__struct_fields__)
            raise SettingsError(f"[mapping] is wrong: {str(error).replace('$.', '')}; its keys are {keys}") from error
        for name in changes.keys() - {"types"}:
            for path in _each(getattr(given, name)):
                if not _PATH.fullmatch(path):
                    raise SettingsError(f"in [mapping], {name} must be a path such as order.lines[].sku, not {path!r}")
        added = {folded(name): ours for name, ours in given.types.items()}
        return msgspec.structs.replace(given, types=self.types | added)

    def events_in(self, message: Any) -> Iterator[Found]:
        for envelope in message if isinstance(message, list) else [message]:
            entries = _values(envelope, self.events) or [envelope]
            if _inherits_too_much(envelope, entries):
                yield ValueError(f"its events would inherit over {MOST_INHERITED} times its size")
                continue
            for entry in entries:
                if isinstance(entry, dict):
                    yield from self._translate(entry if entry is envelope else envelope | entry)
                else:
                    yield ValueError("an event must be an object")

    def _translate(self, entry: dict[str, Any]) -> Iterator[Found]:
        name = _value(entry, self.type)
        if name is None:
            yield ValueError(f"it has no type at {' or '.join(_each(self.type))}")
            return
        kind = self.types.get(folded(str(name)[:MAX_ID_BYTES]), "ignore")
        user, anonymous, time = _value(entry, self.user), _value(entry, self.anonymous), _value(entry, self.timestamp)
        links = user is not None and anonymous is not None and str(user) != str(anonymous)
        if links:
            yield {"type": "link", "user": user, "alias": anonymous, "timestamp": time}
        if kind == "ignore" or (kind == "link" and not links):
            yield {"type": "ignore", "timestamp": time}
        elif kind != "link":
            items = _values(entry, self.item)
            yield {
                "type": kind,
                "user": anonymous if user is None else user,
                **({"item": items[0]} if len(items) == 1 else {"items": items or None}),
                "timestamp": time,
                "id": _value(entry, self.id),
                "value": _value(entry, self.value),
            }


def _inherits_too_much(envelope: Any, entries: list[Any]) -> bool:
    if len(entries) <= MOST_INHERITED:
        return False
    size = len(_encode(envelope))
    return (size - len(_encode(entries))) * len(entries) > MOST_INHERITED * size


def _each(paths: Paths) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths


@functools.cache
def _keys(paths: Paths) -> list[list[str]]:
    return [path.replace("[]", "").split(".") for path in _each(paths)]


def _values(document: Any, paths: Paths) -> list[Any]:
    if type(document) is dict:
        for keys in _keys(paths):
            if keys[0] in document and (found := _along(document, keys)):
                return found
    return []


def _along(node: Any, keys: list[str]) -> list[Any]:
    """A list on the way stands for each of its members. Null and empty text are no value."""
    depth = 0
    for key in keys:
        node, depth = node.get(key) if type(node) is dict else None, depth + 1
        if type(node) is list:
            return [value for member in node for value in _along(member, keys[depth:])]
    return [] if node is None or node == "" else [node]


def _value(document: Any, paths: Paths) -> Any:
    found = paths and _values(document, paths)
    return found[0] if found else None
