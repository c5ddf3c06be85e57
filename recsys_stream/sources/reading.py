"""What a user has said about how their messages and files are to be read."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from recsys_stream.errors import SettingsError
from recsys_stream.events.mapping import MessageMapping
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.events.type_names import USUAL_TYPES, folded
from recsys_stream.sources.trackers import TRACKERS


@dataclass(frozen=True)
class Reading:
    mapping: MessageMapping | None = None
    columns: tuple[tuple[str, str], ...] = ()  # a field or "ignore", and a column
    type: str | None = None  # of the rows of a file that has no type column
    types: Mapping[str, str] = field(default_factory=dict)  # the shop's names for types, and ours
    date_order: str | None = None  # "dmy" or "mdy"
    encoding: str | None = None
    decimal: str | None = None  # "point" or "comma"
    objective: str | None = None  # of the model that is to learn the rows

    @property
    def row_type(self) -> str:
        """Of the rows of a file that has no type column."""
        return self.type or ("rating" if self.objective == "ratings" else "purchase")

    def knowing(self, types: Iterable[str]) -> Self:
        """For a model with these types. One of its own that is called `view` is then no click."""
        known = dict.fromkeys([*BUILT_IN_TYPES, *types])
        mapped = self.mapping.types.values() if self.mapping else ()
        for name in (*self.types.values(), *mapped, self.row_type):
            if name not in known:
                raise SettingsError(f"there is no type {name!r}; use one of {', '.join(known)}, or add it to weights")
        own = {name: name for name in known if name not in BUILT_IN_TYPES}
        return dataclasses.replace(self, types=own | dict(self.types))

    @property
    def translation(self) -> MessageMapping | None:
        return self.mapping.changed({"types": dict(self.types)}) if self.mapping else None

    def message_codes(self, codes: Mapping[str, int]) -> dict[str, int]:
        """Other names for types cost native messages nothing, since their types are looked up anyway."""
        renamed = {} if self.mapping else self.knowing(codes).types
        return dict(codes) | {name: codes[ours] for name, ours in renamed.items()}

    def file_types(self) -> dict[str, str]:
        """By folded name."""
        if self.mapping:
            return {}
        named = {name: name for name in BUILT_IN_TYPES} | dict(self.types)
        return USUAL_TYPES | {folded(name): ours for name, ours in named.items()}


NATIVE = Reading()


def mapping_for(format: str, table: Mapping[str, Any]) -> MessageMapping | None:
    """A tracker's mapping or none, with the changes in a `[mapping]` table."""
    if format in TRACKERS:
        return MessageMapping(types={}).changed(TRACKERS[format]).changed(table)
    return MessageMapping().changed(table) if table else None
