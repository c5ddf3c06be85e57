"""All that a model can be asked. Asking changes nothing."""

import functools
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.facts import field_key
from recsys_stream.events.schema import Id, id_bytes, id_list
from recsys_stream.model.engine import Engine
from recsys_stream.model.entities.history import TIMELINE_EVENTS
from recsys_stream.model.learning.profile import WIDE_EVENTS
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving import audience, descriptions, lists, queries, ranked, reasons, search, trending
from recsys_stream.model.serving.filters import allowed_unknown
from recsys_stream.model.serving.known_fields import KnownFields
from recsys_stream.model.serving.ordering import Method, Ranked
from recsys_stream.model.serving.request import (
    NO_FILTERS,
    Asker,
    FilterArguments,
    Filters,
    make_asker,
    make_filters,
    named_fields,
)
from recsys_stream.model.storage.names import Names
from recsys_stream.model.storage.ranker_records import READ_EVENTS
from recsys_stream.scored import Explained, Scored, checked_count

if TYPE_CHECKING:
    from recsys_stream.model.serving.memory_based import Matrix
    from recsys_stream.segments import Segments

METHODS = ("ranker", "factors", "item_neighbours", "user_neighbours", "popular")
SIMILARITY_METHODS = ("factors", "neighbours")
_ROWS_PER_TURN = 4096
_as_scored = functools.partial(tuple.__new__, Scored)  # a third of the cost of Scored(...)


class Questions:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._matrix: Matrix | None = None
        self._matrix_lock = threading.Lock()
        self._fields = KnownFields(engine.reader)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 20,
        *,
        recent: Iterable[Id] = (),
        cart: Iterable[Id] = (),
        context: Mapping[str, Any] | None = None,
        at: int | None = None,
        method: str = "ranker",
        **filter_arguments: Unpack[FilterArguments],
    ) -> list[Scored]:
        """The best `n` items, best first. An unknown user gets a guest's list. See docs/python.md."""
        asker, filters = make_asker(user, recent, cart, context, at), self._filters(filter_arguments)
        neighbours = self._from_neighbours(asker, method)
        with self.engine.lock:
            used, chosen = self._open(asker, filters, method, neighbours)
            return self._list(chosen, filters, checked_count(n, "n"), used == "ranker")

    def explain(
        self,
        user: Id | None = None,
        n: int = 20,
        *,
        recent: Iterable[Id] = (),
        cart: Iterable[Id] = (),
        context: Mapping[str, Any] | None = None,
        at: int | None = None,
        method: str = "ranker",
        **filter_arguments: Unpack[FilterArguments],
    ) -> list[Explained]:
        """`recommend`'s list for the same arguments, with why each item is there."""
        engine, asker = self.engine, make_asker(user, recent, cart, context, at)
        filters, neighbours = self._filters(filter_arguments), self._from_neighbours(asker, method)
        with engine.lock:
            used, chosen = self._open(asker, filters, method, neighbours)
            rows, scores = lists.top(engine.reader, chosen, filters, checked_count(n, "n"), used == "ranker")
            codes, causes = np.full(len(rows), reasons.TRENDING), np.zeros(len(rows), np.intp)
            if used == "ranker":
                ranked.explain(engine.model, engine.reader.request, rows, codes, causes)
            elif used == "factors":
                search.explain(engine.model, engine.reader.request.subject.timeline, rows, codes, causes)
            elif neighbours:
                codes[scores > 0] = reasons.GOES_WITH
            found = zip(_named(engine.items, (rows, scores)), codes.tolist(), engine.items.spell(causes), strict=True)
        return [Explained(*scored, reasons.NAMES[code], cause.decode() or None) for scored, code, cause in found]

    def _open(
        self, asker: Asker, filters: Filters, method: str, neighbours: "tuple[Matrix, Floats] | None"
    ) -> tuple[str, Method]:
        """Returns the method that is really used, too."""
        engine = self.engine
        if method == "ranker" and engine.settings.objective != "softmax":
            method = "factors"  # a textbook objective is there to be the textbook's
        if filters.candidates is None:
            engine.update_sketch()
        opened = lists.open_request(engine.reader, asker, filters, READ_EVENTS if method == "ranker" else WIDE_EVENTS)
        if neighbours:
            return method, lists.by_scores(
                engine.reader, neighbours[0].still_there(engine.reader, neighbours[1], of_users=False)
            )
        if method == "popular" or (method == "ranker" and queries.is_guest(engine.reader.request.subject)):
            return "popular", trending.by_context(engine.reader, asker.context)
        return method, lists.by_ranker(engine.reader, *opened) if method == "ranker" else lists.by_query(engine.reader)

    def similar_items(
        self,
        item: Id,
        n: int = 20,
        method: str = "factors",
        *,
        user: Id | None = None,
        at: int | None = None,
        **filter_arguments: Unpack[FilterArguments],
    ) -> list[Scored]:
        """By cosine, best first. `user` is whom the filters on seen items are about. An unknown item has none."""
        engine, n, subject = self.engine, checked_count(n, "n"), id_bytes(item)
        asker, filters = make_asker(user, (), (), None, at), self._filters(filter_arguments)
        matrix = self._fresh_matrix() if _checked(method, SIMILARITY_METHODS) == "neighbours" else None
        with engine.lock:
            row = engine.items.find_one(subject)
            if not row:
                return []
            lists.open_request(engine.reader, asker, filters)
            queries.ask_for_similar(engine.model, engine.reader.request.subject.query, engine.reader.request.rules, row)
            if matrix is None:
                engine.update_sketch()
                return self._list(lists.by_query(engine.reader, cosine=True), filters, n)
            cosines = matrix.still_there(engine.reader, matrix.similar_items(row)[0], of_users=False)
            return self._list(lists.by_scores(engine.reader, cosines, fill=False), filters, n)

    def bought_together(
        self,
        items: Iterable[Id] | Id,
        n: int = 20,
        *,
        user: Id | None = None,
        at: int | None = None,
        **filter_arguments: Unpack[FilterArguments],
    ) -> list[Scored]:
        """What goes into a basket with these, and not merely into every basket. Unknown items have none.

        `user` is whom the filters on seen items are about.
        """
        engine, n, given = (
            self.engine,
            checked_count(n, "n"),
            items if isinstance(items, Iterable) and not isinstance(items, str) else [items],
        )
        asker, filters = make_asker(user, (), given, None, at), self._filters(filter_arguments)
        with engine.lock:
            date, known = lists.open_request(engine.reader, asker, filters)
            if not known:
                return []
            engine.update_sketch()
            queries.ask_for_cart(engine.model, engine.reader.request.subject, known)
            if engine.settings.objective != "softmax":
                return self._list(lists.by_query(engine.reader), filters, n)
            return self._list(lists.by_ranker(engine.reader, date, known, together=True), filters, n, True)

    def audience(
        self,
        item: Id,
        n: int = 20,
        *,
        at: int | None = None,
        offset: int = 0,
        exclude: Iterable[Id] = (),
        exclude_seen: bool | Mapping[str, str | bool] = False,
        only_seen: bool | Mapping[str, str | bool] = False,
        candidates: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> list[Scored]:
        """The users most likely to want an item, best first, as (user, score). The filters are on users."""
        engine, time = self.engine, make_asker(None, (), (), None, at).at
        filters = make_filters(
            engine.codes,
            offset=offset,
            exclude=exclude,
            exclude_seen=exclude_seen,
            only_seen=only_seen,
            candidates=candidates,
            where=where,
        )
        found = audience.best_users(engine.reader, engine.lock, id_bytes(item), checked_count(n, "n"), filters, time)
        return list(map(_as_scored, found))

    def unknown_candidates(
        self, *, recent: Iterable[Id] = (), cart: Iterable[Id] = (), **filter_arguments: Unpack[FilterArguments]
    ) -> list[str]:
        """The `candidates` that a list leaves out only because the model has never met them, in the order given."""
        asker, filters = make_asker(None, recent, cart, None, None), self._filters(filter_arguments)
        with self.engine.lock:
            return [item.decode(errors="surrogatepass") for item in allowed_unknown(self.engine.reader, asker, filters)]

    def filter_warnings(
        self, where: Mapping[str, Any] | None = None, max_per: Mapping[str, int] | None = None
    ) -> list[str]:
        """A line for each field of these filters that no item has, which is most often a slip of the pen."""
        if not (named := named_fields(where, max_per)):
            return []
        with self.engine.lock:
            missing = [(name, field) for name, field in named if not self._fields.has(field_key(field))]
        return [f"{name} names the field {field!r:.110}, which no item has" for name, field in missing]

    def similar_users(self, user: Id, n: int = 20, method: str = "factors") -> list[Scored]:
        """By cosine, best first, as (user, score). An unknown user has none."""
        engine, n, subject = self.engine, checked_count(n, "n"), id_bytes(user)
        matrix = self._fresh_matrix() if _checked(method, SIMILARITY_METHODS) == "neighbours" else None
        with engine.lock:
            row = engine.users.find_one(subject)
            if not row:
                return []
            account = descriptions.ring_of(engine.reader, row)[0]
            if matrix:
                lists.open_request(engine.reader, Asker(subject, [], []), None, TIMELINE_EVENTS)
                cosines, overlaps = matrix.similar_users(*matrix.own_entries(engine.reader))
                return self._best_users(matrix.still_there(engine.reader, cosines, of_users=True), overlaps, account, n)
            own, generations = (
                _directions(engine, np.array([row], np.intp))[0],
                engine.users.generations(slice(engine.users.extent())),
            )
        cosines = np.full(len(generations), np.nan, np.float32)
        for first in range(0, len(generations), _ROWS_PER_TURN):
            with engine.lock:
                rows = engine.accounts(np.arange(first, min(first + _ROWS_PER_TURN, len(generations))))
                cosines[rows] = _directions(engine, rows) @ own
        with engine.lock:
            cosines[engine.users.generations(slice(len(generations))) != generations] = np.nan
            return self._best_users(cosines, np.zeros_like(cosines), account, n)

    def predict(self, user: Id, item: Id, context: Mapping[str, Any] | None = None) -> float:
        """The expected rating. Of an unknown user or item, what is known of the other still counts."""
        engine = self.engine
        if engine.settings.objective != "ratings":
            raise SettingsError('predict needs a model with objective="ratings"')
        with engine.lock:
            lists.open_request(engine.reader, make_asker(user, (), (), context, None), None)
            request, row = engine.reader.request, engine.items.find_one(id_bytes(item))
            return queries.predict(engine.model, request.subject, request.item_parts, row)

    def segments(self, of: str, k: int, *, like: Mapping[Id, int] | None = None) -> "Segments":
        """K-means over "users" or "items". Groups keep their numbers from the last call, or from `like`."""
        from recsys_stream.segments import segment  # scikit-learn is slow to import

        return segment(self.engine, of, checked_count(k, "k", least=1), like)

    def user_vector(self, user: Id) -> Floats | None:
        """As published to Redis, or None for an unknown user."""
        with self.engine.lock:
            row = self.engine.users.find_one(id_bytes(user))
            return self.engine.user_vectors(np.array([row], np.intp))[0] if row else None

    def item_vectors(self) -> tuple[list[str], Floats]:
        """Every item's id, unavailable ones too, and their vectors as published to Redis."""
        engine = self.engine
        with engine.lock:
            rows = engine.items.live(np.arange(engine.items.extent()))
            return list(map(bytes.decode, engine.items.spell(rows))), engine.item_vectors(rows)

    def inspect(self, user: Id) -> dict[str, Any] | None:
        """All that is held on a user, or None."""
        with self.engine.lock:
            return descriptions.user_report(self.engine.reader, id_bytes(user), self.engine.codes)

    def describe_item(self, item: Id) -> dict[str, Any] | None:
        """An item's availability, title, features and attributes, or None."""
        with self.engine.lock:
            return descriptions.item_report(self.engine.reader, id_bytes(item))

    def knows(self, user: Id) -> bool:
        """Whether a user has any event or feature."""
        with self.engine.lock:
            reader = self.engine.reader
            lists.open_request(reader, Asker(id_bytes(user), [], []), None)
            if not queries.is_guest(reader.request.subject):
                return True
            account = descriptions.ring_of(reader, reader.users.find_one(id_bytes(user)))[0]
            return bool(descriptions.learned_features(reader, True, account))

    def search_items(self, text: str, n: int = 20) -> list[Scored]:
        """The most popular items whose title or id holds all of these words. It reads the whole catalogue."""
        engine, found = self.engine, []
        for first in range(0, engine.items.extent(), _ROWS_PER_TURN):
            with engine.lock:
                rows = engine.items.live(np.arange(first, min(first + _ROWS_PER_TURN, engine.items.extent())))
                found += descriptions.matching(engine.reader, rows, text)
        return self.recommend(n=n, candidates=found, method="popular")

    def titles(self, items: Iterable[Id]) -> list[str | None]:
        ids = id_list(items, "items")
        with self.engine.lock:
            return descriptions.titles(self.engine.reader, self.engine.items.find(ids))

    def status(self) -> dict[str, int]:
        """Counts of events, users and items, the memory in use, and what its cap has evicted."""
        return self.engine.summary()

    def _filters(self, arguments: FilterArguments) -> Filters:
        return make_filters(self.engine.codes, **arguments) if arguments else NO_FILTERS

    def _list(self, method: Method, filters: Filters, n: int, is_ranker: bool = False) -> list[Scored]:
        return _named(self.engine.items, lists.top(self.engine.reader, method, filters, n, is_ranker))

    def _best_users(self, cosines: Floats, overlaps: Floats, subject: int, n: int) -> list[Scored]:
        cosines[subject : subject + 1] = np.nan
        rows = np.flatnonzero(~np.isnan(cosines))
        if len(rows) > n > 0:
            rows = rows[cosines[rows] >= np.partition(cosines[rows], -n)[-n]]
        rows = rows[np.lexsort((-overlaps[rows], -cosines[rows]))[:n]]
        return _named(self.engine.users, (rows, cosines[rows]))

    def _from_neighbours(self, asker: Asker, method: str) -> "tuple[Matrix, Floats] | None":
        """Scores by row, if the method is memory-based."""
        if not _checked(method, METHODS).endswith("neighbours"):
            return None
        engine, matrix = self.engine, self._fresh_matrix()
        with engine.lock:
            lists.open_request(engine.reader, asker, None, TIMELINE_EVENTS)
            entries = matrix.own_entries(engine.reader)
            row = 0 if asker.user is None else engine.users.find_one(asker.user)
            account = descriptions.ring_of(engine.reader, row)[0]
        if method == "item_neighbours":
            return matrix, matrix.from_item_neighbours(*entries)
        return matrix, matrix.from_user_neighbours(account, *entries)

    def _fresh_matrix(self) -> "Matrix":
        from recsys_stream.model.serving.memory_based import Matrix  # scipy is slow to import

        with self._matrix_lock:
            if self._matrix is None or not self._matrix.is_fresh(self.engine.reader):
                self._matrix = Matrix(self.engine.reader, self.engine.lock)
            return self._matrix


def _checked(method: str, known: tuple[str, ...]) -> str:
    if method not in known:
        raise InputError(f"method must be one of {', '.join(known)}, not {method!r}")
    return method


def _named(names: Names, best: Ranked) -> list[Scored]:
    return list(map(_as_scored, zip(names.texts(best[0]), best[1].tolist(), strict=True)))


def _directions(engine: Engine, users: Any) -> Floats:
    factors = engine.user_vectors(users)[:, : engine.settings.factors]
    return np.asarray(factors / np.maximum(np.linalg.norm(factors, axis=1, keepdims=True), 1e-12))
