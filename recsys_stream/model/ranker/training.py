"""Turns a sample of live baskets into lessons.

An example is opened just before a basket, from what a request would have seen. The basket's items
label it as they come, and it becomes a lesson when the next example opens.
"""

import numpy as np

from recsys_stream.jit import routine, step
from recsys_stream.model.entities import history
from recsys_stream.model.entities.clock import draw_below, draw_share
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.numeric.simd import f32, filled, first_lane_of, load, maximum, store, store_row
from recsys_stream.model.ranker import candidates, network, seasons, signals
from recsys_stream.model.ranker.network import Backward, Scorer
from recsys_stream.model.ranker.tallies import Candidates
from recsys_stream.model.records import Record
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import LESSON_CANDIDATES, Candidate, Lesson, Ranker
from recsys_stream.model.storage.rows import Example, User
from recsys_stream.model.storage.table import SavedTable, at, edit, edit_beside, next_in_ring

# An example costs a whole request, so they thin out: one in √events / DENSITY, down to one in LONGEST_GAP.
DENSITY, LONGEST_GAP, MOST_OWED = 8, 2000, 1000
VISIT_GAPS = 1.5  # short visits are much alike, so fewer of them will do
MOST_POSITIVES = 24
SAMPLING_TEMPERATURE = 0.5
CART_REVISIONS = 3  # earlier lessons for each new one, which costs far more
PAUSED_PER_REPLAY = 1.0  # the share of revised visits that are put out of season, for each unit of `replay`
SLOWEST_STANDARDISING, SLOWEST_GAP_AVERAGING = 1 / 5000, 1 / 1000


class Trainer(Record):
    candidates: Candidates
    scorer: Scorer
    backward: Backward
    revised: Lesson


@step
def note_basket(model: Model, user: User, reference: int, date: int, has_context: bool) -> bool:
    """Call before a basket's first event is learned. Returns whether an example is due."""
    ranker = model.ranker
    if ranker.open_user == reference:
        ranker.open_user = 0  # that basket is over
    if user.events:
        ranker.gaps += 1
        log_gap = np.log(f32(max(date - history.latest_date(model, user), 1)))
        ranker.log_gap += (log_gap - ranker.log_gap) * max(1 / ranker.gaps, SLOWEST_GAP_AVERAGING)
    return bool(user.events or user.description or has_context) and model.counts.learned >= ranker.next_example


@step
def label_example(model: Model, example: Example) -> None:
    ranker = model.ranker
    if ranker.open_user == example.user:
        place = first_lane_of(ranker.open_item, example.target & 0xFFFFFFFF)
        if place < ranker.open_size:  # repeats within a basket add up as squares
            ranker.open_label[place] = np.hypot(ranker.open_label[place], model.settings.weights[example.kind])


@step
def put_off(model: Model, ranker: Ranker, gaps: float) -> None:
    """Its next example."""
    gap = min(np.sqrt(model.counts.learned) / DENSITY, LONGEST_GAP) * gaps
    ranker.next_example = max(ranker.next_example + gap, model.counts.learned - MOST_OWED)


@routine
def open_example(model: Model, found: Candidates, subject: Subject, reference: int, date: int) -> None:
    ranker = model.ranker
    put_off(model, ranker, VISIT_GAPS if subject.timeline.events < seasons.VISIT_EVENTS else 1.0)
    candidates.tally_all(model, subject, found, date, model.clock.now)
    ranker.open_user, ranker.open_size = reference, candidates.choose(model, found, None)
    for place in range(ranker.open_size):
        ranker.open_item[place], ranker.open_label[place] = found.rows[place], 0
        signals.gather(
            model, subject.query, found, found.rows[place], edit_beside(model.open_signals, place + 1), False
        )


@routine
def close_example(model: Model, trainer: Trainer, for_cart: bool) -> None:
    ranker, lessons, positives = (
        network.ranker_for(model, for_cart),
        model.cart_lessons if for_cart else model.lessons,
        0,
    )
    for place in range(ranker.open_size):
        positives += ranker.open_label[place] > 0
    if not positives:
        return
    if not ranker.examples:
        network.start(model, ranker)
    _standardise(model, ranker, _open_signals(model, for_cart))
    network.prepare(model, trainer.scorer, for_cart)
    lesson = edit(lessons, next_in_ring(lessons))
    _sample(model, trainer, lesson, positives)
    network.learn(model, trainer.scorer, lesson, trainer.backward)
    for _ in range(CART_REVISIONS if for_cart else 1):
        earlier = at(lessons, 1 + draw_below(model, lessons.extent.used - 1))
        if not for_cart and seasons.is_visit(earlier) and draw_share(model) < model.settings.replay * PAUSED_PER_REPLAY:
            earlier = seasons.out_of_season(model, earlier, trainer.revised)
        network.learn(model, trainer.scorer, earlier, trainer.backward)


@step
def _open_signals(model: Model, for_cart: bool) -> SavedTable[Candidate]:
    return model.cart_signals if for_cart else model.open_signals


@step
def _standardise(model: Model, ranker: Ranker, opened: SavedTable[Candidate]) -> None:
    """Settle the open example's signals, and move their running means and variances."""
    sums = squares = filled(ranker.mean, 0)
    for place in range(ranker.open_size):
        candidate = edit(opened, place + 1)
        signals.settle(model, candidate)
        deviations = load(candidate.signals) - load(ranker.mean)
        sums += deviations
        squares += deviations * deviations
    ranker.examples += 1
    rate = max(2 / (ranker.examples + 1), SLOWEST_STANDARDISING)
    shift = sums * (rate / ranker.open_size)
    store(ranker.mean, load(ranker.mean) + shift)
    store(
        ranker.variance,
        maximum(load(ranker.variance) * (1 - rate) + squares * (rate / ranker.open_size) - shift * shift, 0),
    )


@step
def _sample(model: Model, trainer: Trainer, lesson: Lesson, positives: int) -> None:
    """Keep the positives, and of the others more of those that score high, each with how many it stands for."""
    for_cart, chances = trainer.scorer.for_cart, trainer.candidates.scores
    ranker, opened = network.ranker_for(model, for_cart), _open_signals(model, for_cart)
    top, mass = f32(-1e30), 1e-30
    for place in range(ranker.open_size):
        chances[place] = network.score(model, trainer.scorer, at(opened, place + 1))
        top = max(top, chances[place])
    for place in range(ranker.open_size):
        chances[place] = (
            0 if ranker.open_label[place] else np.exp(max(chances[place] - top, f32(-30)) * f32(SAMPLING_TEMPERATURE))
        )
        mass += chances[place]
    room = LESSON_CANDIDATES - min(positives, MOST_POSITIVES)
    lesson.size, due_positive, due_other = 0, draw_share(model), draw_share(model)
    for place in range(ranker.open_size):
        label = ranker.open_label[place]
        chance = min(MOST_POSITIVES / positives if label else room * chances[place] / mass, 1.0)
        chance = 1.0 if ranker.open_size <= LESSON_CANDIDATES else chance
        due = (due_positive if label else due_other) + chance
        if due >= 1 and lesson.size < LESSON_CANDIDATES:
            store_row(lesson.signals, lesson.size, load(at(opened, place + 1).signals))
            lesson.label[lesson.size], lesson.stands_for[lesson.size] = label / chance, 1 / chance
            lesson.size += 1
        due_positive, due_other = (due % 1, due_other) if label else (due_positive, due % 1)
