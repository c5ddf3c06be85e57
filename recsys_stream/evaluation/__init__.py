"""Test-then-train on a shop's own log: each sampled event is asked about before its basket is learned."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from recsys_stream.errors import InputError
from recsys_stream.evaluation.baskets import BasketQuestions
from recsys_stream.evaluation.figures import TOP, Scoreboard
from recsys_stream.evaluation.log import Histories, Log
from recsys_stream.evaluation.new_products import NewProductQuestions
from recsys_stream.evaluation.next_events import NextEventQuestions
from recsys_stream.events.batch import Batch
from recsys_stream.recommender import Recommender

TASKS = {
    "next": "The next event",
    "discovery": "Items new to the user",
    "purchase": "Purchases",
    "cart": "Carts",
    "together": "Bought together",
    "new": "New products",
}
METHODS = {
    "ranker": "recsys-stream",
    "factors": "its vectors alone",
    "popular": "popularity",
    "recent": "recently viewed",
    "favourites": "own favourites",
    "without_cart": "without the cart",
    "shared_baskets": "shared baskets",
    "words": "word overlap",
    "chance": "chance",
}
LEAST_OF_OTHER_TASKS = 2000


def evaluate(
    batches: Iterable[Batch], model: Recommender, questions: int, report: Callable[[int, int], None] = lambda *_: None
) -> dict[str, Any]:
    """`model` is new, and has learned the whole log afterwards. The result is JSON."""
    engine = model.engine
    log = Log(list(batches), {engine.codes[name]: weight for name, weight in engine.settings.weights.items()})
    # A basket or a new product takes several times as long to ask about as an event.
    fewer = max(questions // 10, min(questions, LEAST_OF_OTHER_TASKS))
    askers = NextEventQuestions(log, questions), BasketQuestions(log, fewer), NewProductQuestions(log, fewer)
    starts = sorted({start for asker in askers for start in asker.due})
    if not starts:
        raise InputError("there is nothing to ask: no user in the log's second half has an earlier event")
    board, histories, learned = Scoreboard(log), Histories(log), 0
    for done, start in enumerate(starts):
        engine.learn(replace(log.batch, rows=log.batch.rows[learned:start]))
        histories.note(learned, start)
        learned, user = start, log.user_of(start)
        for asker in askers:
            if start in asker.due:
                asker.ask(model, start, histories[user], board)
        report(done + 1, len(starts))
    engine.learn(replace(log.batch, rows=log.batch.rows[learned:]))

    figures = board.figures(model)
    reasons = {task: reason for asker in askers for task, reason in asker.reasons_for_none().items()}
    return {name: model.status()[name] for name in ("events_learned", "events_rejected")} | {
        "top": TOP,
        "items": log.items_of_interest,
        "tasks": {task: figures[task] for task in TASKS if task in figures},
        "left_out": {task: reasons[task] for task in TASKS if task not in figures},
    }
