"""Given a part of a basket, is the rest in the list: with the user, as in a cart, and without, as on a product page."""

import numpy as np
from scipy import sparse

from recsys_stream.evaluation.figures import TOP, Scoreboard, filled, items_of
from recsys_stream.evaluation.log import Log, Numbers, spread
from recsys_stream.events.schema import CLICK, RATING
from recsys_stream.recommender import Recommender

MOST_IN_CART = 5
SMOOTHING = 10  # baskets, added to an item's own so that a rare one does not outweigh the rest
BASKETS_READ = 1000  # by the rival, of each given item's newest


class BasketQuestions:
    """A basket is one user's events at one time, other than clicks and ratings."""

    def __init__(self, log: Log, count: int) -> None:
        self._log, self._random = log, np.random.default_rng(0)
        rows = log.interest[~np.isin(log.batch.rows["kind"][log.interest], [CLICK, RATING])]
        starts, baskets = np.unique(log.starts[rows], return_inverse=True)
        entries = np.ones(len(rows), np.bool_), (baskets, log.items[rows])
        self._by_basket = sparse.csr_array(entries, shape=(len(starts), len(log.names)))
        self._by_item = self._by_basket.T.tocsr()
        self._counts, self._counted = np.full(len(log.names), float(SMOOTHING)), 0
        eligible = np.flatnonzero((np.diff(self._by_basket.indptr) > 1) & (starts >= log.middle))
        self.due = {int(starts[basket]): int(basket) for basket in spread(eligible, count)}

    def ask(self, model: Recommender, start: int, history: dict[str, int], board: Scoreboard) -> None:
        log, basket = self._log, self.due[start]
        np.add.at(self._counts, self._items_in(self._counted, basket), 1)
        self._counted = basket
        # Shuffled, since an export often sorts an order's lines by product.
        numbers = self._random.permutation(self._items_in(basket, basket + 1))
        items = [log.names[number] for number in numbers]

        # A bestseller is in many baskets whatever else is, so finding it earns little.
        worth = dict(zip(items[1:], (self._counts[numbers[1:]] ** -0.5).tolist(), strict=True))
        lists = {"ranker": items_of(model.bought_together(items[:1], TOP))}
        board.add("together", start, worth, lists | self._rivals(model, basket, items[:1], []))

        size, had = min(MOST_IN_CART, len(items) // 2), list(history)
        if wanted := {item: 1 for item in items[size:] if item not in history}:
            user, at, cart = log.user_of(start), log.time_of(start), items[:size]
            lists = {
                "ranker": items_of(model.recommend(user, TOP, cart=cart, exclude=had, at=at)),
                "without_cart": items_of(model.recommend(user, TOP, exclude=had + cart, at=at)),
            }
            board.add("cart", start, wanted, lists | self._rivals(model, basket, cart, had))

    def reasons_for_none(self) -> dict[str, str]:
        no_baskets = "in the log's second half, no user buys two items at one time"
        return {
            "cart": "the baskets hold nothing that is new to their users" if self.due else no_baskets,
            "together": no_baskets,
        }

    def _items_in(self, first: int, end: int) -> Numbers:
        bounds = self._by_basket.indptr
        return np.asarray(self._by_basket.indices[bounds[first] : bounds[end]])

    def _rivals(self, model: Recommender, basket: int, given: list[str], had: list[str]) -> dict[str, list[str]]:
        """One goes by the earlier baskets that two items share, over the root of each one's own."""
        log, by_item, scores = self._log, self._by_item, np.zeros(len(self._counts))
        for number in map(log.numbers.__getitem__, given):
            holding = by_item.indices[by_item.indptr[number] : by_item.indptr[number + 1]]
            holding = holding[: np.searchsorted(holding, basket)]
            if len(read := holding[-BASKETS_READ:]):
                shared = np.bincount(self._by_basket[read].indices, minlength=len(scores))
                scores += shared * (len(holding) / len(read) / np.sqrt(self._counts[number]))
        scores[[log.numbers[item] for item in given + had]] = 0
        found = np.flatnonzero(scores)
        scores = scores[found] / np.sqrt(self._counts[found])
        best = np.argpartition(-scores, TOP)[:TOP] if len(found) > TOP else np.arange(len(found))
        shared_baskets = [log.names[number] for number in found[best[np.argsort(-scores[best], kind="stable")]]]
        popular = items_of(model.recommend(n=TOP, exclude=given + had, method="popular"))
        return {"shared_baskets": filled(shared_baskets, popular), "popular": popular}
