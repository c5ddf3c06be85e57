"""Moves a pool's last rows into those that were freed, so that another pool can have the memory.

It is rare: it takes a model at its cap whose mix of contents has changed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import kernel
from recsys_stream.model.storage import outbox
from recsys_stream.model.storage.capacity import BESIDE
from recsys_stream.model.storage.memory import field_at
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.state import State
from recsys_stream.model.storage.table import UNSAVED, as_bytes, free_links

LEAST_GAIN = 4096  # a pool is left as it is for less than this part of `max_memory`
_ROW_BITS = 0xFFFFFFFF


class Referrer(NamedTuple):
    """A field that holds a pool's row numbers. With 64 bits, it holds them as `registry.reference` gives them."""

    array: str
    field: str
    sign: int = 1  # -1 for a field whose negative values are meant
    generations: str = ""  # a field beside it that holds the rows' generations


def _of_names(registry: str) -> dict[str, list[Referrer]]:
    return {f"{registry}.spills": [Referrer(f"{registry}.rows", "name.spill"), Referrer(f"{registry}.spills", "next")]}


def _of_facts(store: str, owners: str, *more_tokens: Referrer) -> dict[str, list[Referrer]]:
    return _of_names(f"{store}.tokens") | {
        f"{store}.tokens.rows": [Referrer(f"{store}.lists", "token"), *more_tokens],
        f"{store}.lists": [Referrer(f"{store}.lists", "next"), Referrer(f"{store}.descriptions", "facts")],
        f"{store}.parts": [Referrer(f"{store}.tokens.rows", "part")],
        f"{store}.descriptions": [Referrer(owners, "description"), Referrer(f"{store}.tokens.rows", "part", -1)],
    }


# For each pool, all that points into it.
REFERRERS = {
    "users.rows": [
        Referrer("users.rows", "linked"),
        Referrer("user_facts.descriptions", "owner"),
        Referrer("reservoir", "user"),
        Referrer("baskets", "user"),
        Referrer("ranker", "open_user"),
    ],
    "items.rows": [
        *(Referrer(name, "item", generations="generation") for name in ("history", "neighbours", "long_neighbours")),
        *(Referrer(name, "item") for name in ("recent_targets", "pool", "shelf")),
        Referrer("pool", "row"),
        Referrer("item_facts.descriptions", "owner"),
        Referrer("reservoir", "target"),
        Referrer("reservoir", "context"),
        Referrer("ranker", "open_item"),
        *(Referrer(name, "item", generations="generation") for name in ("basket_lines", "context_counts")),
    ],
    "history": [Referrer("users.rows", "history"), Referrer("history", "next")],
    "tastes": [Referrer("users.rows", "taste")],
    "neighbours": [Referrer("items.rows", "neighbours")],
    "long_neighbours": [Referrer("items.rows", "neighbours", -1)],
    "feature_sums": [Referrer("item_facts.descriptions", "feature_sum")],
    **_of_names("users"),
    **_of_names("items"),
    **_of_facts("user_facts", "users.rows"),
    **_of_facts("item_facts", "items.rows", Referrer("item_facts.descriptions", "traits")),
}


def wasteful_pools(state: State) -> list[str]:
    pools = {name: state.memory.part(name) for name in REFERRERS if name in state.caps}
    waste = {name: (pool.extent.used - 1 - pool.extent.live) * pool.cost for name, pool in pools.items()}
    return [name for name, size in waste.items() if size * LEAST_GAIN >= state.max_memory]


def compact(state: State, name: str) -> None:
    """Afterwards the pool has no freed rows."""
    rows, extent = state.rows(name), state.memory.part(name).extent
    end, is_free = extent.live + 1, free_rows(state, name)
    holes, movers = np.flatnonzero(is_free[:end]), end + np.flatnonzero(~is_free[end:])
    places = np.zeros(len(rows), np.int32)
    places[:end], places[movers] = np.arange(end), holes
    # A hole keeps its generation, so that what was stale stays so.
    generations = np.array(rows["generation"]) if name in ("users.rows", "items.rows") else np.zeros(0, np.uint16)

    if len(generations):
        _move_in_outbox(state, name, places, movers)
    for moved in (name, *(beside for beside, main in BESIDE.items() if main == name)):
        whole = as_bytes(state.room_for(moved))
        whole[holes] = whole[movers]
        state.mark(moved, holes)
        state.memory.part(moved).extent.used = len(rows)
        state.truncate(moved, end)
    extent.free = 0
    if len(generations):
        rows["generation"][holes] = generations[holes]
        state.model.upkeep.coming[:] = 0  # only drawn ahead
    for referrer in REFERRERS[name]:
        if referrer.array in state.arrays():
            _redirect(state, referrer, places, end, generations)
    state.reindex(name, holes)


def _move_in_outbox(state: State, name: str, places: NDArray[np.int32], movers: RowNumbers) -> None:
    outbox_name = f"{name[:4]}_outbox"
    box, queued = state.memory.part(outbox_name), np.empty(len(places), np.intp)
    moved = places[queued[: outbox.dequeue(box, queued)]]
    outbox.enqueue_all(box, moved[moved > 0].astype(np.intp))
    unsent = state.room_for(f"{outbox_name}.unsent")["is_new"]
    unsent[places[movers]] = unsent[movers]


def _redirect(
    state: State, referrer: Referrer, places: NDArray[np.int32], end: int, generations: NDArray[np.uint16]
) -> None:
    holders = state.arrays()[referrer.array]
    field = field_at(holders, referrer.field)
    is_packed = field.dtype == np.int64
    found = np.nonzero(field & _ROW_BITS >= end if is_packed else field * referrer.sign >= end)
    if referrer.array in REFERRERS:  # a freed row's link may lie where this field does
        is_live = ~free_rows(state, referrer.array)[found[0]]
        found = tuple(axis[is_live] for axis in found)
    stored = field[found].astype(np.int64) * referrer.sign
    old = stored & _ROW_BITS
    new = places.take(old, mode="clip")
    if is_packed:
        is_current = (new > 0) & (generations[old] == stored >> 32)
        field[found] = np.where(is_current, generations[new].astype(np.int64) << 32 | new, 0)
    elif referrer.generations:
        # A 0 would end its list, so a stale entry becomes one of row 1 that has gone.
        beside = holders[referrer.generations]
        is_current = (new > 0) & (generations[old] == beside[found])
        field[found] = np.where(is_current, new, 1)
        beside[found] = np.where(is_current, generations[new], state.room_for("items.rows")["generation"][1:2] - 1)
    else:
        field[found] = new * referrer.sign
    if referrer.array in state.caps:
        state.mark(referrer.array, found[0], UNSAVED)


def free_rows(state: State, pool: str) -> NDArray[np.bool_]:
    is_free = np.zeros(len(state.rows(pool)), np.bool_)
    _flag_chain(free_links(state.room_for(pool)), state.memory.part(pool).extent.free, is_free)
    return is_free


@kernel
def _flag_chain(links: NDArray[np.int32], first: int, is_free: NDArray[np.bool_]) -> None:
    while first:
        is_free[first] = True
        first = links[first]
