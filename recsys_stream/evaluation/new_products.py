"""Is a described product in its first user's list, among others that have had no event either."""

import functools
import itertools
import re

import numpy as np
from scipy import sparse

from recsys_stream.evaluation.figures import TOP, Scoreboard
from recsys_stream.evaluation.log import Log, Numbers, spread
from recsys_stream.events.facts import LEARNED, TITLE, spelled
from recsys_stream.events.schema import CLICK, ITEM
from recsys_stream.recommender import Recommender

MOST_CANDIDATES, LEAST_CANDIDATES = 200, 2 * TOP
ITEMS_READ = 200  # by the rival, of the user's newest


class NewProductQuestions:
    def __init__(self, log: Log, count: int) -> None:
        self._log, self._random, rows = log, np.random.default_rng(0), log.batch.rows
        is_sound = rows["problem"] == 0
        self._descriptions = np.flatnonzero(is_sound & (rows["kind"] == ITEM) & (rows["facts_size"] > 0))
        self._described_at = self._first_of_each(self._descriptions)
        self._first_event = self._first_of_each(np.flatnonzero(is_sound & (rows["kind"] >= CLICK)))
        items, starts = log.items[log.askable], log.starts[log.askable]
        is_debut = (self._first_event[items] == log.askable) & (self._described_at[items] < starts)
        self.due = log.by_basket(spread(log.askable[is_debut], count).tolist())

    def ask(self, model: Recommender, start: int, history: dict[str, int], board: Scoreboard) -> None:
        log = self._log
        user, at = log.user_of(start), log.time_of(start)
        new = np.flatnonzero((self._described_at < start) & (self._first_event >= start))
        own = [log.numbers[item] for item in itertools.islice(reversed(history), ITEMS_READ)]
        taste = np.ones(len(own)) @ self._words[own]
        for row in self.due[start]:
            target, others = log.names[log.items[row]], new[new != log.items[row]]
            drawn = self._random.choice(others, min(len(others), MOST_CANDIDATES - 1), replace=False)
            candidates = [log.names[number] for number in self._random.permutation([*drawn, log.items[row]])]
            scores = {
                method: dict(model.recommend(user, len(candidates), candidates=candidates, at=at, method=method))
                for method in ("ranker", "factors")
            }
            # What the model may not offer, such as an item that is out of stock, no rival may.
            candidates = [item for item in candidates if item in scores["ranker"]]
            if len(candidates) >= LEAST_CANDIDATES and target in candidates:
                overlaps = self._words[[log.numbers[item] for item in candidates]] @ taste
                scores["words"] = dict(zip(candidates, overlaps.tolist(), strict=True))
                scores["chance"] = dict.fromkeys(candidates, 0)
                # Ties stay shuffled, since the order of a catalogue can tell which product is launched next.
                lists = {
                    method: sorted(candidates, key=found.__getitem__, reverse=True)[:TOP]
                    for method, found in scores.items()
                }
                board.add("new", row, {target: 1}, lists)

    def reasons_for_none(self) -> dict[str, str]:
        if not len(self._descriptions):
            return {"new": "no item is described; give a catalogue"}
        if not self.due:
            return {"new": "in the log's second half, no returning user is the first to have a described item"}
        return {"new": f"there are never {LEAST_CANDIDATES} described items without an event to choose among"}

    def _first_of_each(self, rows: Numbers) -> Numbers:
        """By item, the first of these rows, or the log's end."""
        firsts = np.full(len(self._log.names), len(self._log.items))
        np.minimum.at(firsts, self._log.items[rows], rows)
        return firsts

    @functools.cached_property
    def _words(self) -> sparse.csr_array:
        """Each item's title words and features, by TF-IDF, at a length of 1."""
        log, described = self._log, self._log.batch.rows[self._descriptions]
        sizes = described["facts_size"]
        places = np.repeat(described["facts_at"] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        facts, owners = log.batch.facts[places], np.repeat(log.items[self._descriptions], sizes)
        is_feature = facts["role"] & LEARNED > 0
        is_title = (facts["role"] == TITLE) & (facts["size"] > 0)
        features, columns = np.unique((facts["field"] ^ facts["value"])[is_feature], return_inverse=True)
        titles = [
            re.findall(r"\w+", spelled(log.text[at : at + size])[1].casefold())
            for at, size in facts[["at", "size"]][is_title].tolist()
        ]
        known: dict[str, int] = {}
        words = np.array(
            [known.setdefault(word, len(features) + len(known)) for title in titles for word in title], int
        )
        rows = np.concatenate([owners[is_feature], np.repeat(owners[is_title], np.array(list(map(len, titles)), int))])
        entries = np.ones(len(rows), np.bool_), (rows, np.concatenate([columns, words]))
        matrix = sparse.csr_array(entries, shape=(len(log.names), len(features) + len(known))).astype(np.float64)
        matrix.data = np.log1p(len(log.names) / np.bincount(matrix.indices)[matrix.indices])
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(1)), np.diff(matrix.indptr))
        return matrix
