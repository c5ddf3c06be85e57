"""Turns a sample of finished baskets into the cart ranker's lessons: some items are the cart, and the rest is wanted.

An order's lines tend to be sorted, so a cart has to be drawn from the whole basket, which is learned by then.
So it is taken out of the counts again, and the signals that it cannot be taken out of are not taught.
"""

import numpy as np

from recsys_stream.events.schema import IGNORE
from recsys_stream.jit import routine, step
from recsys_stream.model.entities import baskets, history
from recsys_stream.model.entities.clock import date_of, draw_below
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.numeric.simd import first_lane_of
from recsys_stream.model.ranker import candidates, carts, signals, training
from recsys_stream.model.ranker.training import Trainer
from recsys_stream.model.storage import ranker_records as signal
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import READ_EVENTS
from recsys_stream.model.storage.table import at, clear, edit, edit_beside

LARGEST_CART = 6
GAPS = 16.0  # times that between the main ranker's lessons


@step
def is_due(model: Model) -> bool:
    is_new = model.baskets.extent.free != model.upkeep.taught_basket
    return bool(is_new and model.counts.learned >= model.cart_ranker.next_example)


@routine
def teach(model: Model, trainer: Trainer, subject: Subject) -> None:
    """From the newest basket. The subject's timeline is overwritten."""
    ranker, found, number = model.cart_ranker, trainer.candidates, int(model.baskets.extent.free)
    basket, timeline, lines = at(model.baskets, number), history.begin(subject.timeline), 1
    model.upkeep.taught_basket = number
    history.read_history(model, at(model.users.rows, registry.resolve(model.users, basket.user)), timeline, READ_EVENTS)
    if baskets.open_basket(model, basket.user, timeline) != number:
        return
    while lines < timeline.length and timeline.in_basket[lines - 1]:
        lines += 1
    training.put_off(model, ranker, GAPS)
    size, timeline.taste = _draw_cart(model, timeline, lines), 0
    clear(subject.query)  # not taught, but what is left of another's would be saved with the lesson
    found.usual_score = 0
    candidates.tally_own(model, found, timeline, int(basket.date), model.clock.now)
    carts.tally(model, found, timeline, size, int(basket.date), number)
    for own in range(1, found.own_items + 1):  # a regular's usual items would drown what goes with the cart
        at(found.tallies, own).is_chosen = True
    ranker.open_size = candidates.choose_companions(model, found, None, 0)
    for place in range(ranker.open_size):
        ranker.open_item[place], ranker.open_label[place] = found.rows[place], 0
        signals.gather(model, subject.query, found, found.rows[place], edit_beside(model.cart_signals, place + 1), True)
    for row in timeline.item[size:lines]:
        place = first_lane_of(ranker.open_item, row)
        if place < ranker.open_size and not ranker.open_label[place]:
            ranker.open_label[place] = 1
            _uncount(model, place, max(date_of(model.clock.latest) - basket.date, 0))
    training.close_example(model, trainer, True)


@step
def _draw_cart(model: Model, timeline: Timeline, lines: int) -> int:
    """Move some of the basket's items to the front of the timeline, and hide its others. Returns how many moved."""
    size = min(1 + draw_below(model, LARGEST_CART), max(lines // 2, 1))
    for place in range(lines):
        if place < size:
            other = place + draw_below(model, lines - place)
            timeline.item[place], timeline.item[other] = timeline.item[other], timeline.item[place]
            timeline.kind[place], timeline.kind[other] = timeline.kind[other], timeline.kind[place]
        else:
            timeline.kind[place] = IGNORE
    return size


@step
def _uncount(model: Model, place: int, seconds: int) -> None:
    counted = edit(model.cart_signals, place + 1).signals
    for count in range(len(model.settings.fading)):
        counted[signal.COUNT_12_HOURS + count] -= np.exp(model.settings.fading[count] * seconds)
    counted[signal.COUNT_EVER] -= 1
