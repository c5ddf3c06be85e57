"""Each endpoint of the API, as a function from its arguments to its answer."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import msgspec

from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.web import shapes
from recsys_stream import Recommender, Scored
from recsys_stream.model.serving.request import FilterArguments

if TYPE_CHECKING:
    from recsys_stream.segments import Segments

SEGMENTS_KEPT_SECONDS = 60
SEGMENTATIONS_KEPT = 4
RECENT_USERS = 6
_UNUSED_FILTERS = [(name, getattr(shapes.Filtered(), name)) for name in FilterArguments.__annotations__]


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
        return self._answer(self._recommended(ask), ask)

    def rerank(self, ask: shapes.Rerank) -> shapes.Items:
        unknown = self._model.unknown_candidates(recent=ask.recent, cart=ask.cart, **_filters(ask))
        items = self._recommended(msgspec.structs.replace(ask, offset=0, n=len(ask.candidates)))
        lowest = min((item.score or 0 for item in items), default=0)
        known = {item.item for item in items}  # one may have been learned between the two questions
        items += [shapes.Item(item, lowest - 1) for item in unknown if item not in known]
        return self._answer(items[ask.offset : ask.offset + ask.n], ask)

    def _recommended(self, ask: shapes.Recommend) -> list[shapes.Item]:
        arguments: dict[str, Any] = {"recent": ask.recent, "cart": ask.cart, "context": ask.context, "at": ask.at}
        arguments |= _filters(ask)
        if not ask.explain:
            return _items(self._model.recommend(ask.user, ask.n, method=ask.method, **arguments))
        return [
            shapes.Item(each.item, each.score, None, shapes.Reason(each.reason, each.because_of))
            for each in self._model.explain(ask.user, ask.n, method=ask.method, **arguments)
        ]

    def similar(self, ask: shapes.Similar) -> shapes.Items:
        found = self._model.similar_items(ask.item, ask.n, ask.method, user=ask.user, at=ask.at, **_filters(ask))
        return self._answer(_items(found), ask)

    def trending(self, ask: shapes.Trending) -> shapes.Items:
        found = self._model.recommend(
            ask.user, ask.n, context=ask.context, at=ask.at, method="popular", **_filters(ask)
        )
        return self._answer(_items(found), ask)

    def together(self, ask: shapes.Together) -> shapes.Items:
        found = self._model.bought_together(ask.item, ask.n, user=ask.user, at=ask.at, **_filters(ask))
        return self._answer(_items(found), ask)

    def audience(self, ask: shapes.Audience) -> shapes.Users:
        return shapes.Users([shapes.ScoredUser(*found) for found in self._model.audience(**msgspec.to_builtins(ask))])

    def search(self, ask: shapes.Search) -> shapes.Items:
        return shapes.Items(self._add_titles(_items(self._model.search_items(ask.q, ask.n))))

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

    def _answer(self, items: list[shapes.Item], ask: shapes.Filtered) -> shapes.Items:
        if ask.titles:
            self._add_titles([*items, *(item.reason for item in items if item.reason and item.reason.item)])
        return shapes.Items(items, self._model.filter_warnings(ask.where, ask.max_per))

    def _add_titles(self, named: list[Any]) -> list[Any]:
        for each, title in zip(named, self._model.titles([each.item for each in named]), strict=True):
            each.title = title
        return named


def _items(found: list[Scored]) -> list[shapes.Item]:
    return [shapes.Item(*scored) for scored in found]


def _filters(ask: shapes.Filtered) -> FilterArguments:
    """Only those that are in use, since a list with none takes a shorter path."""
    used = {name: value for name, unused in _UNUSED_FILTERS if (value := getattr(ask, name)) != unused}
    if ask.where:
        used["where"] = msgspec.to_builtins(ask.where)
    return cast(FilterArguments, used)


class Endpoint(NamedTuple):
    path: str
    takes: type[msgspec.Struct]
    gives: type[msgspec.Struct]
    answer: Callable[[Answers, Any], msgspec.Struct]
    is_slow: bool = False  # and so is answered off the event loop


ENDPOINTS = [
    Endpoint("/v1/recommend", shapes.Recommend, shapes.Items, Answers.recommend),
    Endpoint("/v1/rerank", shapes.Rerank, shapes.Items, Answers.rerank),
    Endpoint("/v1/similar", shapes.Similar, shapes.Items, Answers.similar),
    Endpoint("/v1/trending", shapes.Trending, shapes.Items, Answers.trending),
    Endpoint("/v1/together", shapes.Together, shapes.Items, Answers.together),
    Endpoint("/v1/audience", shapes.Audience, shapes.Users, Answers.audience, is_slow=True),
    Endpoint("/v1/segments", shapes.Segmentation, shapes.Groups, Answers.segments, is_slow=True),
    Endpoint("/v1/search", shapes.Search, shapes.Items, Answers.search, is_slow=True),
    Endpoint("/v1/user", shapes.UserLookup, shapes.User, Answers.user, is_slow=True),
    Endpoint("/v1/status", shapes.NoArguments, shapes.Status, Answers.status),
]
