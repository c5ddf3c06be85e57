"""An even sample of the model's whole life, replayed between new events so that it is not forgotten."""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import baskets
from recsys_stream.model.entities.clock import draw_share
from recsys_stream.model.learning import objective
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model, by_objective
from recsys_stream.model.storage.rows import CONTEXT_ITEMS, REMEMBERED, Example, User
from recsys_stream.model.storage.table import at, clear, edit, prefetch, prefetch_to_edit

_hand_over_baskets = by_objective(baskets.hand_over)


@step
def offer(model: Model, user: User, example: Example) -> None:
    reservoir, upkeep = model.reservoir, model.upkeep
    if not model.settings.replay:
        return
    upkeep.offered += 1
    slot = upkeep.offered if upkeep.offered < reservoir.capacity else 1 + int(draw_share(model) * upkeep.offered)
    if slot < reservoir.capacity:
        reservoir.extent.used = max(reservoir.extent.used, slot + 1)
        kept = edit(reservoir, slot)
        kept.user, kept.target, kept.rating, kept.kind = example.user, example.target, example.rating, example.kind
        for place in range(CONTEXT_ITEMS):
            kept.context[place] = example.context[place]
        user.flags |= REMEMBERED
    upkeep.owed += model.settings.replay


@step
def replay_due(model: Model, work: Workspace) -> None:
    upkeep = model.upkeep
    work.subject.context_parts.length = 0
    while upkeep.owed >= 1:
        upkeep.owed -= 1
        example = at(model.reservoir, upkeep.next_replay)
        if registry.resolve(model.items, example.target):
            objective.replay(model, work, example)
        # Chosen now, so that it and its rows are loaded by its turn.
        upkeep.next_replay = 1 + int(draw_share(model) * (model.reservoir.extent.used - 1))
        prefetch(model.reservoir, upkeep.next_replay)
    if upkeep.owed + model.settings.replay >= 1:
        coming = at(model.reservoir, upkeep.next_replay)
        prefetch(model.users.rows, coming.user & 0xFFFFFFFF)
        prefetch_to_edit(model.items.rows, coming.target & 0xFFFFFFFF)
        for stored in coming.context:
            prefetch_to_edit(model.items.rows, stored & 0xFFFFFFFF)


@routine
def hand_over(model: Model, user: int, heir: int) -> None:
    """Make a user's examples and baskets another's, or erase them if `heir` is 0."""
    _hand_over_baskets(model, user, heir)
    if not at(model.users.rows, user).flags & REMEMBERED:
        return
    stored = registry.reference(model.users, user)
    for slot in range(1, model.reservoir.extent.used):
        if at(model.reservoir, slot).user == stored:
            if heir:
                edit(model.reservoir, slot).user = registry.reference(model.users, heir)
                edit(model.users.rows, heir).flags |= REMEMBERED
            else:
                clear(edit(model.reservoir, slot))
