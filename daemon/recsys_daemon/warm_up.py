"""Compiles or loads the kernels before the daemon takes the lease, and says so when that is slow."""

import logging
from typing import Any

import numpy as np
from numba.core import event

from recsys_stream import Recommender
from recsys_stream.events.messages import from_messages
from recsys_stream.model.numeric.top_k import sort_best
from recsys_stream.model.serving import lists, queries, ranked, search, trending
from recsys_stream.model.serving.diversity import diversified
from recsys_stream.model.serving.filters import is_withdrawn
from recsys_stream.model.serving.ordering import NOTHING
from recsys_stream.model.serving.quotas import Quotas
from recsys_stream.model.serving.request import Filters
from recsys_stream.model.storage.names import NO_ROWS

log = logging.getLogger(__name__)

SLOW_TO_COMPILE = ("learn_interactions", "open_request")


class _CompileNotice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].py_func.__name__ in SLOW_TO_COMPILE:
            self.given = True
            log.info("compiling for this CPU, which takes about a minute and is kept for later runs")

    def on_end(self, _: Any) -> None:
        pass


def announce_compiling() -> None:
    event.register("numba:compile", _CompileNotice())


def warm_up(model: Recommender) -> None:
    """Of all that learning, publishing and the usual requests run. Changes nothing."""
    engine = model.engine
    model.explain("", recent=[""], exclude=[""], exclude_seen=True, where={"": {"same": ""}}, method="factors")
    model.filter_warnings({"": ""})
    model.knows("")
    model.titles([""])
    engine.prepare_for_search()
    reader, request = engine.reader, engine.reader.request
    with engine.lock:
        engine.compile(from_messages([], engine.codes))
        engine.user_vectors(np.zeros(1, np.intp))
        lists.trending(reader, 1)
        search.best_items(engine.model, request, False, np.empty(1, np.intp), np.empty(1, np.float32))
        search.score_items(engine.model, request, False, NO_ROWS, np.empty(0, np.float32))
        sort_best(NO_ROWS, np.empty(0, np.float32), 0)
        queries.ask_for_similar(engine.model, request.subject.query, request.rules, 0)
        Quotas(reader, Filters(most_per_field={1: 1}), NO_ROWS).pick(NO_ROWS, 1)
        queries.ask_for_cart(engine.model, request.subject, 0)
        trending.by_context(reader, {"": ""})
        diversified(engine.model, NOTHING, 0, 1.0)
        is_withdrawn(engine.model, b"")
        if engine.settings.objective == "softmax":
            for candidates in (None, NO_ROWS):
                lists.by_ranker(reader, 0, 0)(1, candidates)
            ranked.explain(engine.model, request, NO_ROWS, NO_ROWS, NO_ROWS)
        for names in (engine.users, engine.items):
            names.find([b""])
            names.spell(NO_ROWS)
            names.texts(np.zeros(1, np.intp))
            names.take_touched(0)
        for name in engine.state.arrays():
            engine.state.reindex(name, NO_ROWS)
