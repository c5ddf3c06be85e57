"""The records of checkpoint format 1, which may never change, and the way from them to format 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.schema import CLICK, FIRST_CUSTOM
from recsys_stream.model.records import Variant, aligned, width
from recsys_stream.model.storage.ranker_records import BIAS_ROW, LEAST_DEVIATION, OUTPUT_ROW, PLAIN_SIGNALS
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.rows import ALIAS, AUDIENCE_BITS, DESCRIBED, ESTABLISHED, HAS_FEATURES, IN_BASKET
from recsys_stream.model.storage.state import State
from recsys_stream.model.storage.table import free_links

_DATE_OF_1970 = -1_500_000_000
_PRIOR = {3: 0.5, 11: 0.3, 28: 1.0, 31: 2.0}


def layouts(variant: Variant) -> dict[str, np.dtype[Any]]:
    vector = ("f4", (width(variant),))
    name = _record(spill="i4", size="i2", text="14u1")
    identity = {"name": name, "seen": "i4", "touched": "i8", "next": "i4", "generation": "u2", "flags": "u2"}
    trained, described = {"bias": "f4", "squares": "f4"}, {"facts": "i4", "described_at": "i4"}
    own = {"in_window": "i4", "neighbours": "i4"} if variant.softmax else {"bias_squares": "f4"}
    part = _record(vector=vector, **trained, bias_squares="f4", next="i4", **described, burst="f4", burst_at="i4")
    spill = _record(next="i4", text="28u1")
    activity = _record(
        counts="4f4",
        counted_at="i4",
        first_at="i4",
        total="f4",
        repeats="f4",
        last_event="i8",
        shelf_place="i4",
        audience="2i8",
    )
    block = _record(words=("i4", (-(-width(variant) // 8), 16)), unit="16f4", offset="16f4", row="16f4", item="16i8")
    network = _record(matrix="(50,32)f4", linear="48f4")
    tables = {
        "users.rows": _record(**identity, **_all("i4", "first_seen stamp events history taste linked")),
        "items.rows": _record(vector=vector, **identity, **trained, popularity="f8", **own),
        "users.spills": spill,
        "items.spills": spill,
        "history": _record(next="i4", item="5i4", time="5i4", generation="5u2", kind="5u1", rating="5u1"),
        "tastes": part,
        "folds": _record(vector=vector, bias="f4", **described, length="f4"),
        "activity": activity,
        "reservoir": _record(user="i8", target="i8", context="8i8", rating="f4", kind="i4"),
        "recent_targets": _record(item="i8"),
        "pool": block,
        "shelf": block,
        "neighbours": _record(item="16i4", weight="16f4", generation="16u2", next="i4"),
        "long_neighbours": _record(item="64i4", weight="64f4", generation="64u2", next="i4"),
        "traits": _record(token="8i4", family="i8"),
        "families": _record(key="i8", activity=activity),
        "open_signals": _record(signals="48f4"),
        "lessons": _record(signals="(64,48)f4", label="64f4", stands_for="64f4", size="i8"),
    }
    for keys in ("resends", "deleted_users", "absent_items"):
        tables[f"{keys}.rows"] = _record(key="i8", value="i8")
    for store in ("user_facts", "item_facts", "contexts"):
        tables[f"{store}.tokens.rows"] = _record(
            **identity, field="i8", value="i8", number="f8", holders="i4", part="i4"
        )
        tables |= {
            f"{store}.tokens.spills": spill,
            f"{store}.lists": _record(next="i4", token="15i4"),
            f"{store}.parts": part,
        }
    return {
        **tables,
        **{f"{table}.extent": _record(**_all("i8", "used live free")) for table in tables},
        **{
            f"{of}_sweep": _record(**_all("i8", "hand swept_at victim threshold")) for of in ("user", "item", "context")
        },
        "clock": _record(**_all("i8", "latest elapsed now")),
        "counts": _record(**_all("i8", "learned rejected ignored touches draws")),
        "upkeep": _record(
            offered="i8", owed="f8", **_all("i8", "next_replay refolded pool_turn"), drawn_places="4i8", coming="4i8"
        ),
        "ratings": _record(values="256f4", distinct="i8", count="i8", **_all("f8", "sum lowest highest")),
        "blend": _record(weight="(12,3)f4", squares="(12,3)f4", steps="12i8"),
        "ranker": _record(
            **_all(network, "weights squares averaged"),
            **_all("48f4", "mean variance"),
            **_all("i8", "examples steps"),
            **_all("f8", "next_example log_gap"),
            **_all("i8", "gaps shelf_turn"),
            trait_fields="8i4",
            **_all("i8", "open_user open_size"),
            open_item="688i4",
            open_label="680f4",
        ),
    }


def _record(**fields: Any) -> np.dtype[Any]:
    return aligned({name: np.dtype(kind) for name, kind in fields.items()})


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


def upgrade(state: State, old: Mapping[str, NDArray[Any]], written_at: int) -> None:
    for name, rows in old.items():
        if name in state.caps and "next" in (rows.dtype.names or ()):  # it linked the freed rows
            freed = np.flatnonzero(rows["next"])
            free_links(state.rows(name))[freed] = rows["next"][freed]
    _upgrade_users(state, old["tastes"])
    _upgrade_items(state, old["folds"], old.get("traits"))
    model = state.model
    model.deleted_users.rows.extent.free = model.deleted_users.rows.extent.used - 1  # a ring no longer
    settled = model.clock.latest
    if settled > written_at:  # a row from the future; the histories have the others' times, to the second
        history = state.rows("history")
        times = (history["time"][history["item"] > 0].astype(np.int64) - _DATE_OF_1970) * 1000
        settled = int(times[times <= written_at].max(initial=-1000)) + 999
    model.clock.settled, model.unlisted.first, model.unlisted.last = settled, 0, settled
    _date_items(state, settled)
    model.counts.active_items = int(np.count_nonzero(state.rows("activity")["total"][1:]))
    kinds = state.rows("history")["kind"][state.rows("history")["item"] > 0] % IN_BASKET
    model.counts.browsed = (
        model.counts.learned * int(np.count_nonzero((kinds == CLICK) | (kinds >= FIRST_CUSTOM))) // max(len(kinds), 1)
    )
    if state.variant.softmax:
        _upgrade_ranker(state, old)


def _upgrade_users(state: State, tastes: NDArray[Any]) -> None:
    users = state.rows("users.rows")
    live = np.flatnonzero(users["name"]["size"])
    users["audience_bit"][live] = live % AUDIENCE_BITS
    users["stamp"][np.flatnonzero(users["flags"] & ALIAS)] = _DATE_OF_1970  # any link is newer
    owners = np.flatnonzero(tastes["facts"][users["taste"]])
    descriptions = _describe(state, "user_facts", users, owners)
    for field in ("facts", "described_at"):
        descriptions[field] = tastes[field][users["taste"][owners]]


def _upgrade_items(state: State, folds: NDArray[Any], traits: NDArray[Any] | None) -> None:
    items, activity = state.rows("items.rows"), state.rows("activity")
    items["flags"] &= ~np.uint8(DESCRIBED)
    items["flags"][1 + np.flatnonzero(activity["total"][1:])] |= ESTABLISHED  # what was bought is not known
    owners = np.flatnonzero(folds["facts"])
    items["flags"][owners] |= DESCRIBED
    descriptions = _describe(state, "item_facts", items, owners)
    for field in ("facts", "bias"):
        descriptions[field] = folds[field][owners]
    featured = np.flatnonzero(items["flags"][owners] & HAS_FEATURES)
    if traits is None:
        descriptions["feature_sum"][featured] = np.arange(1, len(featured) + 1)
        _fill(state, "feature_sums", len(featured))["vector"] = folds["vector"][owners[featured]]
    else:
        descriptions["traits"][featured] = traits["token"][owners[featured]]
        descriptions["family"][featured] = traits["family"][owners[featured]]


def _upgrade_ranker(state: State, old: Mapping[str, NDArray[Any]]) -> None:
    """Its signals move to their new places, and it goes on ordering as it did."""
    places, ranker, stored = (
        [*range(36), *range(PLAIN_SIGNALS, PLAIN_SIGNALS + 12)],
        state.model.ranker,
        old["ranker"][0],
    )
    for name in ("open_signals", "lessons"):
        state.rows(name)["signals"][..., places] = old[name]["signals"]
    ranker.variance[36:PLAIN_SIGNALS] = 0.25
    ranker.mean[places], ranker.variance[places] = stored["mean"], stored["variance"]
    prior = -state.model.settings.prior
    prior[list(_PRIOR)] += list(_PRIOR.values())
    for name in ("weights", "squares", "averaged"):
        network = getattr(ranker, name)
        network.matrix[[*places, BIAS_ROW, OUTPUT_ROW]], network.linear[places] = (
            stored[name]["matrix"],
            stored[name]["linear"],
        )
        if name != "squares" and ranker.examples:
            network.linear[:] += prior * (np.sqrt(ranker.variance) + LEAST_DEVIATION)


def _date_items(state: State, settled: int) -> None:
    """Format 1 has an item's first event by the model's clock. One without any is taken to be old."""
    items, clock = state.rows("items.rows"), state.model.clock
    state.model.activity.extent.used = len(items)
    activity, live = state.rows("activity"), np.flatnonzero(items["name"]["size"])
    dates = max(settled, 0) // 1000 + _DATE_OF_1970 - (clock.now - activity["first_at"][live].astype(np.int64))
    activity["first_date"][live] = np.where(activity["total"][live] > 0, dates, _DATE_OF_1970)


def _describe(state: State, store: str, rows: NDArray[Any], owners: RowNumbers) -> NDArray[Any]:
    descriptions = _fill(state, f"{store}.descriptions", len(owners))
    rows["description"][owners], descriptions["owner"] = np.arange(1, len(owners) + 1), owners
    return descriptions


def _fill(state: State, pool: str, count: int) -> NDArray[Any]:
    """The first rows of an empty pool."""
    extent = state.memory.part(pool).extent
    extent.used, extent.live = count + 1, count
    return state.rows(pool)[1:]
