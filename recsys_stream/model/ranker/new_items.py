"""Scores an item of which events say little. No lesson holds such items, so the network cannot."""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import terms
from recsys_stream.model.entities.terms import Terms
from recsys_stream.model.numeric.simd import f32
from recsys_stream.model.ranker.tallies import Candidates
from recsys_stream.model.records import F4, I4, Flag, Record
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage import recent_keys
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.row_sets import next_serial
from recsys_stream.model.storage.table import Table, at

TASTE_SLOTS = 1 << 15
FEW_HOLDERS = 4
WORD_POWER, FEATURE_POWER = f32(0.85), f32(0.62)  # a common word says less than a common category
USUAL_LIKING = 0.003


class TermTaste(Record):
    serial: I4
    check: I4
    worth: F4


class TermTastes(Record):
    """How much of each term's items the user has had. Worked out for the first item that needs it."""

    slots: Table[TermTaste]
    serial: I4
    is_tallied: Flag
    usual: F4
    terms: Terms


@step
def rarity(model: Model, of: Terms, place: int) -> float:
    key = of.key[place]
    holders = terms.holders_of(model, at(model.terms.rows, recent_keys.find(model.terms, key)))
    return float(f32(holders + FEW_HOLDERS) ** -(WORD_POWER if of.is_word[place] else FEATURE_POWER))


@step
def _slot(tastes: TermTastes, key: int) -> TermTaste:
    """A term's own, or a free one. There are more slots than terms are let in."""
    slot = key & (TASTE_SLOTS - 1)
    while at(tastes.slots, slot).serial == tastes.serial and at(tastes.slots, slot).check != key >> 32:
        slot = (slot + 1) & (TASTE_SLOTS - 1)
    return at(tastes.slots, slot)


@routine
def _tally(model: Model, found: Candidates, tastes: TermTastes) -> None:
    tastes.serial, tastes.is_tallied, mass, read = next_serial(tastes.serial), True, 0.0, 0
    for number in range(1, found.own_items + 1):
        own = at(found.tallies, number)
        worth = np.sqrt(own.own[signal.LAST_90_DAYS])
        terms.gather(model, int(own.item), tastes.terms, False)
        mass, read = mass + worth, read + tastes.terms.named
        if read > TASTE_SLOTS // 2:
            break
        for key in tastes.terms.key[: tastes.terms.named]:
            taste = _slot(tastes, key)
            if taste.serial != tastes.serial:
                taste.serial, taste.check, taste.worth = tastes.serial, key >> 32, 0
            taste.worth += worth
    tastes.usual = USUAL_LIKING * np.sqrt(mass + 1)


@routine
def taste_for(model: Model, found: Candidates, tastes: TermTastes, row: int) -> float:
    """As a log, and 0 if the user has had nothing that shares a term with it."""
    if not tastes.is_tallied:
        _tally(model, found, tastes)
    terms.gather(model, row, tastes.terms, False)
    liking = 0.0
    for place in range(tastes.terms.named):
        taste = _slot(tastes, tastes.terms.key[place])
        if taste.serial == tastes.serial:
            liking += taste.worth * rarity(model, tastes.terms, place)
    return float(np.log1p(liking / (tastes.terms.named + 1) / tastes.usual))
