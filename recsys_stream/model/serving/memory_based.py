"""User-to-user and item-to-item cosine over the histories themselves, and recommendations from each.

With ratings, a cosine is over the entries that both have rated. Otherwise an entry is 1 for an
item that the user has shown interest in.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from recsys_stream.events.schema import LOW_RATING, RATING
from recsys_stream.jit import kernel, step
from recsys_stream.model.entities import history
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.fair_lock import FairLock
from recsys_stream.model.numeric.simd import f32
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving.workspace import ModelReader, Request
from recsys_stream.model.storage import row_sets
from recsys_stream.model.storage.layout import RATED, Model
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.rows import CHUNK_EVENTS
from recsys_stream.model.storage.table import at

NEIGHBOURS = 50
ITEMS_CONSULTED = 100  # a user's newest
# Two users with one rating in common have a cosine of 1, so a neighbour's say grows with the overlap.
OVERLAP_FOR_HALF_SAY = 5
ALWAYS_FRESH_ENTRIES, STALE_SHARE = 100_000, 0.01
_USERS_PER_TURN = 2000


class Matrix:
    """Users by items. A copy, so the model may change while it is used."""

    def __init__(self, reader: ModelReader, lock: FairLock) -> None:
        self.of_ratings = uses_ratings(reader)
        self._version = _version(reader)
        blocks, self._user_generations = [], []
        with lock:
            users, self._item_generations = (
                reader.users.extent(),
                reader.items.generations(slice(reader.items.extent())),
            )
        for first in range(0, users, _USERS_PER_TURN):
            rows = np.arange(first, min(first + _USERS_PER_TURN, users))
            with lock:
                self._user_generations.append(reader.users.generations(rows))
                most = int(np.minimum(reader.users.rows["events"][rows], TIMELINE_EVENTS).sum()) + CHUNK_EVENTS
                bounds, items, values = (
                    np.zeros(len(rows) + 1, np.intp),
                    np.empty(most, np.intp),
                    np.empty(most, np.float32),
                )
                _export(
                    reader.model,
                    reader.request,
                    rows,
                    self.of_ratings,
                    len(self._item_generations),
                    bounds,
                    items,
                    values,
                )
            entries = (values[: bounds[-1]], items[: bounds[-1]], bounds)
            blocks.append(sparse.csr_array(entries, shape=(len(rows), len(self._item_generations))))
        self.by_user = _Side(sparse.vstack(blocks, format="csr"))
        self.by_item = _Side(self.by_user.values.T.tocsr())

    def is_fresh(self, reader: ModelReader) -> bool:
        """A large matrix may trail the model by a hundredth of its entries."""
        changes, entries = abs(_version(reader) - self._version), self.by_user.values.nnz
        return changes <= (STALE_SHARE * entries if entries > ALWAYS_FRESH_ENTRIES else 0)

    def own_entries(self, reader: ModelReader) -> tuple[RowNumbers, Floats]:
        """Those of the open request's timeline, newest first. Hold the lock."""
        items, values = np.empty(TIMELINE_EVENTS, np.intp), np.empty(TIMELINE_EVENTS, np.float32)
        count = _timeline_entries(
            reader.model, reader.request, self.of_ratings, len(self._item_generations), items, values
        )
        is_same = reader.items.generations(items[:count]) == self._item_generations[items[:count]]
        return items[:count][is_same], values[:count][is_same]

    def still_there(self, reader: ModelReader, scores: Floats, of_users: bool) -> Floats:
        """With NaN for rows that have since been freed. Hold the lock."""
        names, then = (
            (reader.users, np.concatenate(self._user_generations))
            if of_users
            else (reader.items, self._item_generations)
        )
        return np.where(names.generations(slice(len(then))) == then, scores, f32(np.nan))

    def similar_users(self, items: RowNumbers, values: Floats) -> tuple[Floats, Floats]:
        """Each user's cosine with these entries, NaN if they share none, and the size of their overlap."""
        return self.by_item.cosines(items, values, None if self.of_ratings else self.by_user.lengths)

    def similar_items(self, item: int) -> tuple[Floats, Floats]:
        users = self.by_item.values[[item]] if item < len(self._item_generations) else sparse.csr_array((1, 1))
        return self.by_user.cosines(users.indices, users.data, None if self.of_ratings else self.by_item.lengths)

    def from_user_neighbours(self, user: int, items: RowNumbers, values: Floats) -> Floats:
        says = self._says(*self.similar_users(items, values), user)
        nearest = np.flatnonzero(says)
        votes, support = says[nearest] @ self.by_user.values[nearest], says[nearest] @ self.by_user.present[nearest]
        return self._tally(votes, support)

    def from_item_neighbours(self, items: RowNumbers, values: Floats) -> Floats:
        votes, support = np.zeros((2, len(self._item_generations)), np.float32)
        for item, value in zip(items[:ITEMS_CONSULTED].tolist(), values.tolist(), strict=False):
            says = self._says(*self.similar_items(item), item)
            votes += says * value
            support += says
        return self._tally(votes, support)

    def _says(self, cosines: Floats, overlaps: Floats, subject: int) -> Floats:
        says = np.nan_to_num(cosines * overlaps / (overlaps + OVERLAP_FOR_HALF_SAY) if self.of_ratings else cosines)
        says[subject : subject + 1] = 0
        near = np.flatnonzero(says > 0)
        kept = np.zeros_like(says)
        near = near[np.argsort(-says[near], kind="stable")[:NEIGHBOURS]]
        kept[near] = says[near]
        return kept

    def _tally(self, votes: Floats, support: Floats) -> Floats:
        if self.of_ratings:  # the neighbours' weighted mean, drawn towards everyone's where they are few
            votes = (votes + self.by_user.mean / 2) / (support + 0.5)
        return np.where(support > 0, votes, np.nan).astype(np.float32)


class _Side:
    def __init__(self, values: sparse.csr_array) -> None:
        self.values = values
        self.present = sparse.csr_array((np.ones_like(values.data), values.indices, values.indptr), values.shape)
        self.lengths = np.sqrt(np.diff(values.indptr)).astype(np.float32)  # of rows of ones
        self.mean = float(values.data.mean()) if values.nnz else 0.0

    def cosines(self, rows: RowNumbers, values: Floats, lengths: Floats | None) -> tuple[Floats, Floats]:
        """Of a vector with `values` at `rows`, and each column. Without `lengths`, over shared entries alone."""
        chosen, present, ones = self.values[rows], self.present[rows], np.ones(len(rows), np.float32)
        dots, overlaps = values @ chosen, ones @ present
        norms = (
            np.sqrt((values**2 @ present) * (ones @ chosen.power(2))) if lengths is None else lengths * len(rows) ** 0.5
        )
        return np.divide(dots, norms, out=np.full_like(dots, np.nan), where=(overlaps > 0) & (norms > 0)), overlaps


def uses_ratings(reader: ModelReader) -> bool:
    return reader.model.settings.objective == RATED or 0 < reader.model.ratings.count == reader.model.counts.learned


def _version(reader: ModelReader) -> int:
    """Moves with every event, every removal and every compaction."""
    return (reader.state.truncations << 40) + reader.model.counts.touches * 4 - len(reader.users) - len(reader.items)


@kernel
def _export(
    model: Model,
    request: Request,
    users: RowNumbers,
    of_ratings: bool,
    item_count: int,
    bounds: NDArray[np.intp],
    items: RowNumbers,
    values: Floats,
) -> None:
    for number in range(len(users)):
        timeline = history.begin(request.subject.timeline)
        history.read_history(model, at(model.users.rows, users[number]), timeline, TIMELINE_EVENTS)
        start = bounds[number]
        bounds[number + 1] = start + _entries(model, request, of_ratings, item_count, items[start:], values[start:])


@kernel
def _timeline_entries(
    model: Model, request: Request, of_ratings: bool, item_count: int, items: RowNumbers, values: Floats
) -> int:
    return _entries(model, request, of_ratings, item_count, items, values)


@step
def _entries(
    model: Model, request: Request, of_ratings: bool, item_count: int, items: RowNumbers, values: Floats
) -> int:
    """The newest word on each item counts."""
    timeline, met, count = request.subject.timeline, request.scan.met, 0
    row_sets.empty(met)
    for place in range(timeline.length):
        item, kind = timeline.item[place], timeline.kind[place]
        is_rating, weight = RATING <= kind <= LOW_RATING, model.settings.weights[kind]
        if item < item_count and not row_sets.holds(met, item) and (is_rating if of_ratings else weight != 0):
            row_sets.add(met, item)
            if of_ratings or weight > 0:
                items[count], values[count] = item, model.ratings.values[timeline.rating[place]] if of_ratings else 1
                count += 1
    return count
