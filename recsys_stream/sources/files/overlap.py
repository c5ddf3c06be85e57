"""Which of a file's rows were learned from an export that it overlaps. docs/connecting.md has the rules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_stream.events.row_keys import (
    COUNT_MASK,
    FIRST_UNDATED,
    HASH_BITS,
    HASH_MASK,
    LAST_GROUP,
    Keys,
    LearnedRows,
    group_of,
    summand_of,
)
from recsys_stream.events.times import DAY_MS, grain_of

Flags = NDArray[np.bool_]

SAME_LOG = 0.5  # the share of rows that two exports of one log have in common, where both reach
GROWN, IN_ORDER = 0.9, 0.25  # of an undated file's rows, and of its neighbouring pairs, that a grown one holds
EDGE_ROWS = 8  # an undated file that holds so many from the start or the end of another may continue it


class Dated(NamedTuple):
    is_old: Flags
    is_unsure: Flags
    is_same_log: bool
    shared: int  # rows that equal learned ones


class Undated(NamedTuple):
    is_old: Flags
    is_repeat: Flags  # of the others, those that equal a learned row
    is_unsure: bool  # whether these are copies
    group: int


def among(keys: Keys, known: Keys) -> Flags:
    """Which keys are known. One that is known twice accounts for its first two occurrences."""
    order, known = np.argsort(keys, kind="stable"), np.sort(known)
    ordered, found = keys[order], np.empty(len(keys), np.bool_)
    times_known = np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    found[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered) < times_known
    return found


def match_dated(
    keys: Keys,
    times: Keys,
    learned: LearnedRows,
    learned_until: int,
    beside: Keys,
    reach: int,
    is_same_log: bool | None,
) -> Dated:
    """Rows are in time order. `beside` has the new rows of files that are read with this one, up to the time `reach`.

    An interrupted load says whether it `is_same_log`, since its own rows would sway that.
    """
    days = group_of(keys)
    is_old, is_unsure = np.zeros(len(keys), np.bool_), np.zeros(len(keys), np.bool_)
    for day in learned.sums.keys() & set(np.unique(days).tolist()):
        start, end = np.searchsorted(days, [day, day + 1])
        if _begins_with(keys[start:end], learned.sums[day]):
            is_old[start : start + (learned.sums[day] & COUNT_MASK)] = True
        else:
            is_unsure[start:end] = True
    known = np.concatenate([learned.keys, beside])
    known = known[(group_of(known) >= days[0]) & (group_of(known) <= days[-1])]
    reached = np.flatnonzero(~is_old & (days <= group_of(known).max(initial=0)))
    is_old[reached] = among(keys[reached], known)

    is_behind, shared = times <= learned_until, int(is_old.sum())
    if is_same_log is None:
        within = min(int(np.count_nonzero(times <= max(learned_until, reach))), len(known) or len(keys))
        is_same_log = shared >= max(SAME_LOG * within, 1) or _has_a_stretch_in_common(is_old)
    is_unsure |= (times + grain_of(times) > learned.unlisted[0]) & (times <= learned.unlisted[1])
    if not is_same_log:
        # Two logs can have a row in common by chance, if they are dated by the day or are parts of one export.
        taught = np.union1d(group_of(learned.keys), list(learned.sums))
        is_near = np.isin(days, np.concatenate([taught - 1, taught, taught + 1]))  # as in another time zone
        is_unsure |= is_behind & is_near & (is_old.any() or times[0] < learned_until)
        is_old &= is_behind & (times % DAY_MS != 0)
    return Dated(is_old, is_unsure & ~is_old, is_same_log, shared)


def _has_a_stretch_in_common(is_old: Flags) -> bool:
    """Whatever other logs have taught of the same days."""
    places = np.flatnonzero(is_old)
    if len(places) >= EDGE_ROWS:
        return bool(len(places) >= SAME_LOG * (places[-1] - places[0] + 1))
    return bool(len(places) and places[-1] == len(places) - 1 and len(places) > 1)


def match_undated(hashes: Keys, learned: LearnedRows, beside: Keys, are_deletions: bool) -> Undated:
    """Rows are in the file's order. Without times, only their order tells a copy from a repeated purchase."""
    known = np.concatenate([learned.keys, beside])
    known = known[group_of(known) >= FIRST_UNDATED]
    groups, known = group_of(known), known & HASH_MASK
    summed = {group for group in learned.sums if group >= FIRST_UNDATED}
    own = min(max(summed | {int(groups.max(initial=FIRST_UNDATED - 1))}) + 1, LAST_GROUP)
    is_old, is_unsure, pairs = np.zeros(len(hashes), np.bool_), False, _pairs(hashes)
    is_held = np.isin(known, hashes)
    for group in sorted(summed | set(np.unique(groups[is_held]).tolist())):
        rest, listed = np.flatnonzero(~is_old), known[groups == group]
        head, rest = np.split(rest, [learned.sums.get(group, 0) & COUNT_MASK])
        has_head = group not in summed or _begins_with(hashes[head], learned.sums[group])
        is_present = among(listed, hashes[rest])
        share = is_present.mean() if len(listed) else float(has_head)
        has_pair = np.isin(_pairs(listed), pairs)
        is_in_order = has_pair.mean() >= IN_ORDER if len(has_pair) else hashes[0] in listed
        has_grown = has_head and share >= GROWN and (is_in_order or are_deletions or group in summed)
        if has_grown or (
            are_deletions and has_head and is_present.sum() >= max(SAME_LOG * min(len(listed), len(hashes)), 2)
        ):
            is_old[head], is_old[rest], own = True, among(hashes[rest], listed), group
        elif not are_deletions:
            continues = len(has_pair) >= EDGE_ROWS and (has_pair[:EDGE_ROWS].all() or has_pair[-EDGE_ROWS:].all())
            is_copy = is_present.sum() >= max(SAME_LOG * len(listed), 2) or has_pair.sum() >= max(
                SAME_LOG * len(hashes), 2
            )
            is_unsure |= bool(continues or is_copy)
    return Undated(is_old, among(hashes, known) & ~is_old, is_unsure, own)


def in_group(hashes: Keys, groups: Keys | int) -> Keys:
    return np.asarray(hashes | np.asarray(groups, np.int64) << HASH_BITS)


def _begins_with(keys: Keys, total: int) -> bool:
    return bool(summand_of(keys[: total & COUNT_MASK]).sum() == total)


def _pairs(hashes: Keys) -> Keys:
    return np.asarray(hashes[:-1] * 0x10001 + hashes[1:])
