"""How `max_memory` becomes a cap on each table's rows."""

from typing import Any, NamedTuple

import numpy as np

from recsys_stream.events.facts import MAX_FACTS
from recsys_stream.model.storage.index import buckets_for
from recsys_stream.model.storage.layout import BLOCK_ITEMS, HEAD_ITEMS, POOL_BLOCKS
from recsys_stream.model.storage.memory import field_at
from recsys_stream.model.storage.ranker_records import KEPT_LESSONS, MOST_CANDIDATES, RECENT_BLOCKS
from recsys_stream.model.storage.registry import MOST_SPILLS
from recsys_stream.model.storage.rows import MOST_HELD_FACTS

DEPARTURES = 8192
HISTORY_CHUNKS = 880


class Share(NamedTuple):
    of_memory: float
    least: int = 2 * MOST_SPILLS  # rows, so that any one event fits
    most: int = 2**30


def _fact_shares(store: str, tokens: float, lists: float, parts: float) -> dict[str, Share]:
    return {
        f"{store}.tokens.rows": Share(tokens, MAX_FACTS),
        f"{store}.tokens.spills": Share(tokens / 2, MAX_FACTS * MOST_SPILLS),
        f"{store}.lists": Share(lists, MOST_HELD_FACTS),
        f"{store}.parts": Share(parts, MAX_FACTS),
    }


# These share what the tables of fixed size leave.
_GROWING = {
    "users.rows": Share(0.13),
    "users.spills": Share(0.05),
    "history": Share(0.19, HISTORY_CHUNKS),
    "tastes": Share(0.12),
    "items.rows": Share(0.29),
    "long_neighbours": Share(0.09),
    "items.spills": Share(0.01),
    **_fact_shares("item_facts", 0.03, 0.015, 0.02),
    **_fact_shares("user_facts", 0.008, 0.018, 0.01),
}
# These have `most` rows if memory allows, and keep their size for the model's life.
_FIXED = {
    "recent_targets": Share(0.01, most=100_000),
    "reservoir": Share(0.06, most=131_072),
    "pool": Share(0, POOL_BLOCKS),
    "shelf": Share(0, RECENT_BLOCKS),
    "families": Share(0.02, most=131_072),
    "open_signals": Share(0, MOST_CANDIDATES),
    "lessons": Share(0.04, most=KEPT_LESSONS),
    "resends.rows": Share(0.08, most=1_000_000),
    "deleted_users.rows": Share(0.04, most=1_000_000),
    "absent_items.rows": Share(0.02, most=1_000_000),
    "contexts.tokens.rows": Share(0.001, most=4096),
    "contexts.tokens.spills": Share(0),
    "contexts.lists": Share(0),
    "contexts.parts": Share(0.004, most=4096),
}
_SAVED_BESIDE_ITEMS = ("folds", "activity", "neighbours", "traits")


def row_caps(layout: np.dtype[Any], memory: int, stored: dict[str, int] | None = None) -> dict[str, int]:
    """Caps on the saved tables. Those of fixed size keep their `stored` ones."""

    def row_bytes(name: str) -> int:
        many = 3 * 1024
        tables = {name: many} | _derived_beside(name, many) | _saved_beside(layout, name, many)
        return int(sum(rows * (field_at(layout, table)["row"].itemsize + 1) for table, rows in tables.items()) // many)

    def caps(shares: dict[str, Share], memory: int) -> dict[str, int]:
        return {
            name: 1 + max(min(int(share.of_memory * memory / row_bytes(name)), share.most), share.least)
            for name, share in shares.items()
            if _has(layout, name)
        }

    fixed = {name: stored[name] for name in _FIXED if name in stored} if stored else caps(_FIXED, memory)
    growing = caps(_GROWING, memory - sum(rows * row_bytes(name) for name, rows in fixed.items()))
    return growing | _saved_beside(layout, "items.rows", growing["items.rows"]) | fixed


def derived_caps(caps: dict[str, int]) -> dict[str, int]:
    """Caps on the tables that are not saved."""
    derived = {"user_outbox.departed": DEPARTURES, "item_outbox.departed": DEPARTURES}
    derived |= {"head.blocks": 2 * HEAD_ITEMS // BLOCK_ITEMS}
    for name, rows in caps.items():
        derived |= _derived_beside(name, rows)
    return derived


def _has(layout: np.dtype[Any], name: str) -> bool:
    return name.partition(".")[0] in (layout.names or ())


def _saved_beside(layout: np.dtype[Any], name: str, rows: int) -> dict[str, int]:
    return {table: rows for table in _SAVED_BESIDE_ITEMS if name == "items.rows" and _has(layout, table)}


def _derived_beside(name: str, rows: int) -> dict[str, int]:
    owner, _, part = name.rpartition(".")
    if part != "rows":
        return {}
    beside = {f"{owner}.index.buckets": buckets_for(rows), f"{owner}.index.links": rows}
    if owner in ("users", "items"):
        beside |= {f"{owner[:-1]}_outbox.queue": rows, f"{owner[:-1]}_outbox.unsent": rows}
    if owner == "items":
        beside |= {"head.places": rows, "sketch": rows // BLOCK_ITEMS + 1}
    return beside
