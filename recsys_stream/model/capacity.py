"""How `max_memory` becomes a cap on each table's rows."""

import functools
from typing import Any

import numpy as np

from recsys_stream.model.index import buckets_for
from recsys_stream.model.registry import MOST_SPILLS

DEPARTURES = 8192
_MOST_ROWS = 2**30

# Each table's share of memory, and for those of fixed size the rows that they have if it suffices.
_SHARES: dict[str, tuple[float, int]] = {
    "users.rows": (0.16, _MOST_ROWS),
    "users.spills": (0.06, _MOST_ROWS),
    "history": (0.24, _MOST_ROWS),
    "tastes": (0.14, _MOST_ROWS),
    "items.rows": (0.38, _MOST_ROWS),
    "items.spills": (0.02, _MOST_ROWS),
}
_FIXED_SHARES: dict[str, tuple[float, int]] = {
    "recent_targets": (0.01, 100_000),
    "reservoir": (0.05, 200_000),
    "resends.rows": (0.10, 1_000_000),
    "deleted_users.rows": (0.04, 1_000_000),
    "absent_items.rows": (0.02, 1_000_000),
}
SAVED_TABLES = (*_SHARES, *_FIXED_SHARES)


def field_at(parent: Any, path: str) -> Any:
    return functools.reduce(lambda field, name: field[name], path.split("."), parent)


def row_caps(layout: np.dtype[Any], memory: int, stored: dict[str, int] | None = None) -> dict[str, int]:
    """Caps on the saved tables. Those of fixed size keep their `stored` ones."""

    def row_bytes(name: str) -> int:
        tables = {name: 3000} | _followers(name, 3000)
        return sum(rows * (field_at(layout, table)["row"].itemsize + 1) for table, rows in tables.items()) // 3000

    def caps(shares: dict[str, tuple[float, int]], memory: int) -> dict[str, int]:
        fitting = {name: int(share * memory / row_bytes(name)) for name, (share, _) in shares.items()}
        return {name: max(min(fitting[name], most), 2 * MOST_SPILLS) + 1 for name, (_, most) in shares.items()}

    fixed = {name: stored[name] for name in _FIXED_SHARES} if stored else caps(_FIXED_SHARES, memory)
    return caps(_SHARES, memory - sum(rows * row_bytes(name) for name, rows in fixed.items())) | fixed


def derived_caps(caps: dict[str, int]) -> dict[str, int]:
    """Caps on the tables that are not saved."""
    derived = {"users.outbox.departed": DEPARTURES, "items.outbox.departed": DEPARTURES}
    for name, rows in caps.items():
        derived |= _followers(name, rows)
    return derived


def _followers(name: str, rows: int) -> dict[str, int]:
    """The tables that grow with this one."""
    owner, _, part = name.partition(".")
    if part != "rows":
        return {}
    followers = {f"{owner}.index.buckets": buckets_for(rows), f"{owner}.index.links": rows}
    if owner in ("users", "items"):
        followers |= {f"{owner}.outbox.queue": rows, f"{owner}.outbox.unsent": rows}
    if owner == "items":
        followers["scratch.marked"] = rows
    return followers
