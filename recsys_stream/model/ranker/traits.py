"""What an item's features tell the ranker.

The first few fields in which items share a value each get a place, and an item's trait in that place is its first
shared value there. Items with all the same traits, such as the flavours of one yoghurt, are a family.
"""

import numpy as np

from recsys_stream.events.facts import RANGE
from recsys_stream.events.hashing import scramble
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import activity
from recsys_stream.model.entities.fields import description_of
from recsys_stream.model.numeric.simd import first_lane_of, lane_of
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker.tallies import TRAIT_TALLIES, Candidates, Tally
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import TRAITS
from recsys_stream.model.storage.rows import Family, ItemDescription
from recsys_stream.model.storage.table import at, clear, edit, edit_beside, prefetch


@routine
def assign(model: Model, row: int) -> None:
    """From the item's facts as they are now."""
    facts, fields, description = (
        model.item_facts,
        model.ranker.trait_fields,
        edit(model.item_facts.descriptions, at(model.items.rows, row).description),
    )
    for place in range(TRAITS):
        description.traits[place] = 0
    number, family = description.facts, 0
    while number:
        for held in at(facts.lists, number).token:
            token = at(facts.tokens.rows, held)
            field = int(np.int32(token.field + (token.flags & RANGE))) or 1  # a number's range is apart from its value
            place = min(first_lane_of(fields, field), first_lane_of(fields, 0))
            if token.part > 0 and place < TRAITS and not description.traits[place]:
                fields[place], description.traits[place] = field, held
                family += scramble(token.value + field)
        number = at(facts.lists, number).next
    description.family = family


@step
def family_row(model: Model, family: int) -> int:
    return int(1 + (family & 0xFFFFFFFF) % (model.families.capacity - 1))


@step
def _family_of(model: Model, description: ItemDescription) -> Family:
    """The blank row 0, if it has had no event or another has taken its row."""
    row = family_row(model, description.family)
    return at(model.families, row if at(model.families, row).key == description.family else 0)


@routine
def count(model: Model, row: int) -> None:
    description = description_of(model, row)
    if not description.family:
        return
    family = edit_beside(model.families, family_row(model, description.family))
    if family.key != description.family:
        clear(family)
        family.key = description.family
    activity.count(model, family.activity, model.clock.now, False)


@step
def _family_place(description: ItemDescription) -> int:
    return int(description.family >> 32) & (TRAIT_TALLIES - 1)


@step
def _worth(tally: Tally) -> float:
    """A root, so that many items with a trait say more than one item bought many times."""
    return np.sqrt(tally.own[signal.LAST_90_DAYS])  # type: ignore[no-any-return]


@routine
def tally(model: Model, found: Candidates) -> None:
    """Add up the user's own items by trait and by family."""
    clear(found.tastes)
    for number in range(1, found.own_items + 1):
        own = at(found.tallies, number)
        prefetch(
            model.item_facts.descriptions,
            at(model.items.rows, at(found.tallies, min(number + 8, found.own_items)).item).description,
        )
        description, worth = description_of(model, own.item), _worth(own)
        for held in description.traits:
            found.tastes.trait[held % TRAIT_TALLIES] += worth
        kin = found.tastes.family[_family_place(description)]
        kin[0] += own.own[signal.LAST_90_DAYS]
        kin[1] += own.own[signal.LAST_14_DAYS]


@step
def gather(model: Model, found: Candidates, row: int, own: Tally, signals: Floats) -> None:
    """The user's taste leaves out the item itself, which other signals cover."""
    description, worth = description_of(model, row), _worth(own)
    if not description.family:
        return
    for place in range(TRAITS):
        held = description.traits[place]
        if held:
            signals[signal.TRAIT_TASTE + place] = found.tastes.trait[held % TRAIT_TALLIES] - worth
    kin, family = found.tastes.family[_family_place(description)], _family_of(model, description)
    signals[signal.FAMILY_90_DAYS] = 2 * (kin[0] - own.own[signal.LAST_90_DAYS])
    signals[signal.FAMILY_14_DAYS] = kin[1] - own.own[signal.LAST_14_DAYS]
    counts = activity.counts_at(model, family.activity, found.now)
    signals[signal.FAMILY_12_HOURS] = lane_of(counts, activity.HOURS_12)
    signals[signal.FAMILY_7_DAYS] = lane_of(counts, activity.DAYS_7)
