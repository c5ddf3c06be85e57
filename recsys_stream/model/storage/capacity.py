"""What each table's rows cost, and how many of them it has room for.

Any pool may grow to all of `max_memory`, which they share. The other tables are bounded.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from recsys_stream.events.row_keys import LAST_GROUP
from recsys_stream.model.records import Variant, dtype_of, is_a
from recsys_stream.model.storage.index import buckets_for
from recsys_stream.model.storage.layout import BLOCK_ITEMS, HEAD_ITEMS, POOL_BLOCKS, Model
from recsys_stream.model.storage.memory import field_at, tables_in
from recsys_stream.model.storage.ranker_records import KEPT_LESSONS, MOST_CANDIDATES, MOST_FROM_BASKETS, RECENT_BLOCKS
from recsys_stream.model.storage.table import SavedTable

DEPARTURES = 8192
MOST_ROWS = 2**31 - 2**20  # row numbers have 32 bits
HEADROOM = 4096  # rows; events add fewer than this to a pool before the budget is checked again
WORKSPACE_BYTES = 28  # for each item, in the learner's workspace and a reader's


class Bound(NamedTuple):
    most: int  # rows
    share: float = 1  # of `max_memory`, if that is less
    is_hashed: bool = False  # so that its size cannot change once it is used


BOUNDED = {
    "recent_targets": Bound(100_000, 0.01),
    "reservoir": Bound(131_072, 0.06),
    "pool": Bound(POOL_BLOCKS),
    "shelf": Bound(RECENT_BLOCKS),
    "families": Bound(131_072, 0.02, is_hashed=True),
    "open_signals": Bound(MOST_CANDIDATES),
    "lessons": Bound(KEPT_LESSONS, 0.04),
    "cart_signals": Bound(MOST_FROM_BASKETS),
    "cart_lessons": Bound(KEPT_LESSONS // 2, 0.01),
    "baskets": Bound(2_000_000, 0.012),
    "basket_lines": Bound(8_000_000, 0.04),
    "terms.rows": Bound(262_144, 0.03),
    "resends.rows": Bound(1_000_000, 0.08),
    "former_aliases.rows": Bound(1_000_000, 0.01),
    "file_rows.listed": Bound(8_000_000, 0.04),
    "file_rows.sums.rows": Bound(LAST_GROUP + 1),
    "absent_items.rows": Bound(1_000_000, 0.02),
    "lost_descriptions": Bound(524_288, 0.004, is_hashed=True),
    "context_counts": Bound(131_072, 0.005, is_hashed=True),
    "contexts.tokens.rows": Bound(4096, 0.001),
    "contexts.tokens.spills": Bound(0),
    "contexts.parts": Bound(4096, 0.004),
}
BESIDE = {"activity": "items.rows", "item_times": "items.rows"}  # saved tables with one row for each of another's
# Erasures may neither be forgotten nor push anybody out, so they come on top of the budget.
ERASURES, LEAST_ERASURES = "deleted_users.rows", 1 << 24


@functools.cache
def saved_tables(variant: Variant, kind: type = SavedTable) -> list[str]:
    return [name for name, table in tables_in(Model, variant).items() if is_a(table, kind)]


@functools.cache
def _row_bytes(variant: Variant, name: str) -> int:
    many, layout = 16 * BLOCK_ITEMS, dtype_of(Model, variant)
    saved = {name: many} | {beside: many for beside, main in BESIDE.items() if main == name}
    size = sum(
        rows * field_at(layout, table)["row"].itemsize for table, rows in (saved | derived_beside(name, many)).items()
    )
    return int(size // many) + len(saved) + WORKSPACE_BYTES * (name == "items.rows")


def row_cost(variant: Variant, name: str, memory: int) -> int:
    """A row's bytes, with its mark and all that lies beside it. In a vast budget more, so that numbers suffice."""
    if name in BESIDE or name == ERASURES:
        return 0
    return max(_row_bytes(variant, name), 0 if name in BOUNDED else -(-memory // MOST_ROWS))


def row_caps(
    variant: Variant, memory: int, caps: Mapping[str, int] = {}, rows: Mapping[str, int] = {}
) -> dict[str, int]:
    """Caps on the saved tables. A stored model has earlier `caps`, and `rows` in use that must fit."""

    def cap(name: str) -> int:
        used, bound = rows.get(name, 1), BOUNDED.get(name)
        if name == ERASURES:
            return max(min(memory // _row_bytes(variant, name), MOST_ROWS), LEAST_ERASURES, used)
        if bound is None:
            return max(memory // row_cost(variant, name, memory), used) + HEADROOM
        if name in caps and (used == caps[name] or (bound.is_hashed and used > 1)):
            return caps[name]
        return max(1 + min(int(bound.share * memory / _row_bytes(variant, name)), bound.most), used)

    return {name: cap(BESIDE.get(name, name)) for name in saved_tables(variant)}


def derived_caps(caps: Mapping[str, int]) -> dict[str, int]:
    """Caps on the tables that are not saved."""
    derived = {"user_outbox.departed": DEPARTURES, "item_outbox.departed": DEPARTURES}
    derived["head.blocks"] = 2 * HEAD_ITEMS // BLOCK_ITEMS
    for name, rows in caps.items():
        derived |= derived_beside(name, rows)
    return derived


def derived_beside(name: str, rows: int) -> dict[str, int]:
    owner, _, part = name.rpartition(".")
    if part != "rows":
        return {}
    beside = {f"{owner}.index.buckets": buckets_for(rows), f"{owner}.index.links": rows}
    if owner in ("users", "items"):
        beside |= {f"{owner[:-1]}_outbox.queue": rows, f"{owner[:-1]}_outbox.unsent": rows}
    if owner == "items":
        beside |= {"head.places": rows, "sketch": -(-rows // BLOCK_ITEMS)}
    return beside
