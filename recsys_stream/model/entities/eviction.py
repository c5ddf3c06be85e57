"""What gives way when the model reaches `max_memory`. docs/memory.md has the order and its reasons.

An exact order would cost every event a few cache misses. So a survey samples the tables, chooses what goes
and how stale it must be, and a hand then moves over the rows and takes those that are.
"""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import history, lifecycle
from recsys_stream.model.entities.clock import draw_below
from recsys_stream.model.storage import budget, registry
from recsys_stream.model.storage.layout import Model, by_objective
from recsys_stream.model.storage.rows import CHUNK_EVENTS, DESCRIBED, ESTABLISHED, REGULAR
from recsys_stream.model.storage.table import at

VISITORS, PASSING_ITEMS, OLD_EVENTS, USERS, ITEMS = range(5)

CHECK_EVERY = 16  # interactions
REPAID_BYTES = 16 << 10  # at each check, of what descriptions have borrowed
SMALL_SHARE, LARGE_SHARE = 1 / 16, 1 / 4  # of `max_memory`, down to which a kind gives way before the next does
PASSING_STALENESS = 16  # times that of a customer or an established item that is idle as long
GROUPS, GROUP_ROWS = 16, 32  # of a survey's sample; what goes is about as stale as the stalest of a group
SURVEYS_PER_LAP, LEAST_PLANNED, MOST_PLANNED = 256, 4, 1024
DESCRIPTION_SAMPLE = 16
NEW_ID_MARGIN = 1 / 512  # of `max_memory`


@step
def after_interaction(model: Model) -> bool:
    """Returns whether the tables must be compacted before the next event."""
    model.eviction.interactions += 1
    return model.eviction.interactions % CHECK_EVERY == 0 and _make_room(model)


@routine
def _make_room(model: Model) -> bool:
    plan, room = model.eviction, budget.room_for_events(model.settings.max_memory)
    while budget.held(model) > room + plan.borrowed and _evict(model, False):
        model.evicted.times += 1
    while plan.borrowed and budget.held(model) > room + max(plan.borrowed - REPAID_BYTES, 0) and _evict(model, True):
        model.evicted.times += 1
    plan.borrowed = max(min(plan.borrowed, budget.held(model) - room), 0)
    return budget.needs_compaction(model)


@step
def has_room_to_describe(model: Model) -> bool:
    """For a new id. What a displaced description leaves free is not enough, or bare ids would replace them all."""
    memory = model.settings.max_memory
    return budget.held(model) + memory * NEW_ID_MARGIN < budget.room_for_descriptions(memory)


@step
def note_refusal(model: Model) -> None:
    model.evicted.descriptions += 1
    model.evicted.times += 1


@routine
def after_description(model: Model, user: int, item: int, held_before: int) -> bool:
    """Of one user or item. Only descriptions give way, and only for what it added. Returns as `after_interaction`."""
    plan, memory = model.eviction, model.settings.max_memory
    room, limit = budget.room_for_events(memory), budget.room_for_descriptions(memory)
    while budget.held(model) > max(limit, held_before) and (
        at(model.users.rows, user).description or at(model.items.rows, item).description
    ):
        _evict_description(model, user, item)
        model.evicted.times += 1
    held = budget.held(model)
    plan.borrowed = max(min(plan.borrowed + held - held_before, min(held, limit) - room), 0)
    return budget.needs_compaction(model)


@routine
def _evict(model: Model, is_repaying: bool) -> bool:
    """Returns whether anything was left to evict."""
    plan = model.eviction
    if plan.left <= 0:
        _survey(model)
    plan.left -= 1
    if plan.kind > PASSING_ITEMS:
        share = _description_bytes(model) / model.settings.max_memory
        is_due = share > LARGE_SHARE and (is_repaying or not plan.is_mostly_history)
        if is_due and _evict_description(model, 0, 0):
            return True
        if is_repaying:
            return False
    row = _next_stale(model)
    if not row:
        plan.left = 0
        return bool(model.users.rows.extent.live or model.items.rows.extent.live)
    if plan.kind == OLD_EVENTS:
        user = at(model.users.rows, row)
        model.evicted.history_events += history.trim(model, user, history.count_chunks(model, user) // 2)
    elif _is_of_users(plan.kind):
        is_customer = at(model.users.rows, row).flags & REGULAR != 0
        model.evicted.customers += is_customer
        model.evicted.visitors += not is_customer
        lifecycle.retire_user(model, row)
    else:
        item = at(model.items.rows, row)
        model.evicted.items += item.flags & ESTABLISHED != 0
        model.evicted.passing_items += item.flags & ESTABLISHED == 0
        model.evicted.descriptions += item.flags & DESCRIBED != 0
        lifecycle.remove_item(model, row)
    return True


@step
def _is_of_users(kind: int) -> bool:
    return kind != PASSING_ITEMS and kind != ITEMS


@step
def _rows(model: Model, kind: int) -> int:
    return (model.users.rows.extent.used if _is_of_users(kind) else model.items.rows.extent.used) - 1


@step
def _staleness(model: Model, kind: int, row: int) -> int:
    """0 for a row that is not of this kind."""
    if _is_of_users(kind):
        user = at(model.users.rows, row)
        idle, is_passing = (model.counts.touches + 1 - user.touched) * (user.name.size > 0), not user.flags & REGULAR
        if kind == OLD_EVENTS:
            return idle * (history.count_chunks(model, user) - 1) if user.events > CHUNK_EVENTS else 0
    else:
        item = at(model.items.rows, row)
        idle, is_passing = (
            (model.counts.touches + 1 - item.touched) * (item.name.size > 0),
            not item.flags & ESTABLISHED,
        )
        if kind == PASSING_ITEMS and item.flags & DESCRIBED:
            return 0
    return idle * PASSING_STALENESS if is_passing else idle * (kind > PASSING_ITEMS)


@routine
def _survey(model: Model) -> None:
    plan, memory = model.eviction, model.settings.max_memory
    users = budget.held(model.users) + budget.held(model.history) + budget.held(model.tastes)
    items = budget.held(model.items) + _neighbour_bytes(model)
    plan.is_mostly_history = False
    for kind in (VISITORS, PASSING_ITEMS, OLD_EVENTS):
        size = _sample(model, kind)
        if size > SMALL_SHARE * memory:
            plan.is_mostly_history = kind == OLD_EVENTS and size > LARGE_SHARE * memory
            return
    items += budget.held(model.item_facts) + budget.held(model.feature_sums)
    _sample(
        model,
        USERS
        if (users + budget.held(model.user_facts) > items and users) or not model.items.rows.extent.live
        else ITEMS,
    )


@routine
def _sample(model: Model, kind: int) -> float:
    """Plan to evict the stalest of a kind. Returns about how many bytes all of that kind hold."""
    plan, rows = model.eviction, _rows(model, kind)
    size = stalest_sum = groups = 0
    for _group in range(GROUPS if rows else 0):
        stalest = 0
        for _ in range(GROUP_ROWS):
            row = 1 + draw_below(model, rows)
            staleness = _staleness(model, kind, row)
            stalest = max(stalest, staleness)
            size += _bytes_of(model, kind, row) if staleness else 0
        stalest_sum, groups = stalest_sum + stalest, groups + (stalest > 0)
    plan.kind, plan.least_staleness = kind, max(stalest_sum // max(groups, 1), 1)
    plan.left = min(max(rows // SURVEYS_PER_LAP, LEAST_PLANNED), MOST_PLANNED)
    return size * rows / (GROUPS * GROUP_ROWS)


@step
def _bytes_of(model: Model, kind: int, row: int) -> int:
    if not _is_of_users(kind):
        return (
            model.items.rows.cost + registry.spills_for(at(model.items.rows, row).name.size) * model.items.spills.cost
        )
    user = at(model.users.rows, row)
    chunks = history.count_chunks(model, user)
    if kind == OLD_EVENTS:
        return (chunks - 1) * model.history.cost
    own = model.users.rows.cost + registry.spills_for(user.name.size) * model.users.spills.cost
    return own + chunks * model.history.cost + (user.taste != 0) * model.tastes.cost


@step
def _bytes_of_neighbours(model: Model) -> int:
    return budget.held(model.neighbours) + budget.held(model.long_neighbours)


@step
def _no_bytes(model: Model) -> int:
    return 0


_neighbour_bytes = by_objective(_bytes_of_neighbours, _no_bytes)


@step
def _next_stale(model: Model) -> int:
    """0 after a whole lap without one."""
    plan = model.eviction
    kind, rows = plan.kind, _rows(model, plan.kind)
    hand = plan.hands[kind]
    for _ in range(rows):
        hand = hand + 1 if hand < rows else 1
        if _staleness(model, kind, hand) >= plan.least_staleness:
            plan.hands[kind] = hand
            return int(hand)
    return 0


@step
def _description_bytes(model: Model) -> int:
    return budget.held(model.user_facts) + budget.held(model.item_facts) + budget.held(model.feature_sums)


@routine
def _evict_description(model: Model, user: int, item: int) -> bool:
    """From the side that holds more, the least of a sample and of these two. Returns whether it found one."""
    users, items = model.user_facts.descriptions, model.item_facts.descriptions
    of_users = 2 * budget.held(model.user_facts) > _description_bytes(model)
    least = user if of_users else item
    for _ in range(DESCRIPTION_SAMPLE):
        number = 1 + draw_below(model, (users.extent.used if of_users else items.extent.used) - 1)
        owner = int(at(users, number).owner if of_users else at(items, number).owner)
        if owner and (not least or _worth(model, of_users, owner) < _worth(model, of_users, least)):
            least = owner
    if not least:
        of_users, least = user != 0, user or item
    if least and of_users:
        lifecycle.lose_user_description(model, least)
    elif least:
        lifecycle.lose_item_description(model, least)
    model.evicted.descriptions += least != 0
    return least != 0


@step
def _worth(model: Model, of_users: bool, row: int) -> float:
    """An item's popularity, and a user's latest event. Describing them again changes neither."""
    if not of_users:
        return at(model.items.rows, row).popularity
    user = at(model.users.rows, row)
    return float(history.latest_date(model, user) if user.events else history.NEVER)
