"""Each endpoint of the API, as a function from its arguments to its answer."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.web import shapes
from recsys_stream import Recommender, Scored

if TYPE_CHECKING:
    from recsys_stream.segments import Segments

SEGMENTS_KEPT_SECONDS = 60
SEGMENTATIONS_KEPT = 4
RECENT_USERS = 6


class NotFoundError(Exception):
    pass


class Answers:
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._segments: dict[tuple[str, int], tuple[float, Segments]] = {}
        self._segmenting = threading.Lock()

    @property
    def _model(self) -> Recommender:
        assert self._vitals.current.model is not None  # requests are turned away until it is loaded
        return self._vitals.current.model

    def recommend(self, ask: shapes.Recommend) -> shapes.Items:
        arguments: dict[str, Any] = _filters(ask) | {
            "recent": ask.recent,
            "cart": ask.cart,
            "context": ask.context,
            "at": ask.at,
        }
        if not ask.explain:
            return self._items(self._model.recommend(**arguments, method=ask.method), ask.titles)
        explained = self._model.explain(**arguments, method=ask.method)
        items = [
            shapes.Item(each.item, each.score, None, shapes.Reason(each.reason, each.because_of)) for each in explained
        ]
        if ask.titles:
            self._add_titles([*items, *(item.reason for item in items if item.reason and item.reason.item)])
        return shapes.Items(items)

    def similar(self, ask: shapes.Similar) -> shapes.Items:
        return self._items(self._model.similar_items(ask.item, method=ask.method, **_filters(ask)), ask.titles)

    def trending(self, ask: shapes.Trending) -> shapes.Items:
        return self._items(self._model.recommend(method="popular", **_filters(ask)), ask.titles)

    def search(self, ask: shapes.Search) -> shapes.Items:
        return self._items(self._model.search_items(ask.q, ask.n), titles=True)

    def segments(self, ask: shapes.Segmentation) -> shapes.Groups:
        with self._segmenting:
            made, found = self._segments.pop((ask.of, ask.k), (0.0, None))
            if found is None or time.monotonic() - made > SEGMENTS_KEPT_SECONDS:
                found = self._model.segments(ask.of, ask.k)
                made = time.monotonic()
            self._segments = dict(
                [*list(self._segments.items())[1 - SEGMENTATIONS_KEPT :], ((ask.of, ask.k), (made, found))]
            )
        groups = []
        for group, position in zip(found.groups, found.map().tolist(), strict=True):
            # The groups may be a minute old, but no answer holds an item that has since gone.
            typical = self._model.recommend(candidates=group.typical_items, method="popular")
            typical.sort(key=lambda scored, order=group.typical_items: order.index(scored.item))  # type: ignore[misc]
            items = self._add_titles([shapes.Item(item) for item, _ in typical])
            groups.append(shapes.Group(group.id, group.size, items, group.features, position))
        is_known = (
            ask.id is not None
            and (self._model.user_vector if ask.of == "users" else self._model.describe_item)(ask.id) is not None
        )
        return shapes.Groups(groups, found.group_of(ask.id) if ask.id is not None and is_known else None)

    def user(self, ask: shapes.UserLookup) -> shapes.User:
        held = self._model.inspect(ask.user)
        if held is None:
            raise NotFoundError("user is unknown")
        history = self._add_titles([shapes.PastEvent(**event) for event in held["history"][: ask.n]])
        return shapes.User(held["user"], held["aliases"], held["features"], len(held["history"]), history)

    def status(self, _: shapes.NoArguments) -> shapes.Status:
        vitals, model, quality = self._vitals, self._model, self._vitals.learner.quality
        recent = [
            user for user in dict.fromkeys(reversed(quality.recent_users.copy())) if model.user_vector(user) is not None
        ]
        return shapes.Status(
            **model.status(),
            leader=vitals.current.leading,
            lag=vitals.feed.lag or 0,
            freshness_seconds=vitals.freshness,
            hit_rate=quality.hit_rate("ranker"),
            popular_hit_rate=quality.hit_rate("popular"),
            latest_event=latest if (latest := model.engine.model.clock.latest) >= 0 else None,
            recent_users=recent[:RECENT_USERS],
        )

    def _items(self, found: list[Scored], titles: bool) -> shapes.Items:
        items = [shapes.Item(*scored) for scored in found]
        return shapes.Items(self._add_titles(items) if titles else items)

    def _add_titles(self, named: list[Any]) -> list[Any]:
        for each, title in zip(named, self._model.titles([each.item for each in named]), strict=True):
            each.title = title
        return named


def _filters(ask: shapes.Filtered) -> dict[str, Any]:
    return {
        "user": ask.user,
        "n": ask.n,
        "exclude": ask.exclude,
        "exclude_seen": ask.exclude_seen,
        "candidates": ask.candidates,
        "where": ask.where and msgspec.to_builtins(ask.where),
        "max_per": ask.max_per,
    }


class Endpoint(NamedTuple):
    path: str
    takes: type[msgspec.Struct]
    gives: type[msgspec.Struct]
    answer: Callable[[Answers, Any], msgspec.Struct]
    is_slow: bool = False  # and so is answered off the event loop


ENDPOINTS = [
    Endpoint("/v1/recommend", shapes.Recommend, shapes.Items, Answers.recommend),
    Endpoint("/v1/rerank", shapes.Rerank, shapes.Items, Answers.recommend),
    Endpoint("/v1/similar", shapes.Similar, shapes.Items, Answers.similar),
    Endpoint("/v1/trending", shapes.Trending, shapes.Items, Answers.trending),
    Endpoint("/v1/segments", shapes.Segmentation, shapes.Groups, Answers.segments, is_slow=True),
    Endpoint("/v1/search", shapes.Search, shapes.Items, Answers.search, is_slow=True),
    Endpoint("/v1/user", shapes.UserLookup, shapes.User, Answers.user, is_slow=True),
    Endpoint("/v1/status", shapes.NoArguments, shapes.Status, Answers.status),
]
