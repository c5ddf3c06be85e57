"""The daemon's model, in process."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recsys_stream.errors import CheckpointError, InputError, RejectedEventsWarning, SettingsError
from recsys_stream.events.batch import Batch
from recsys_stream.events.messages import from_dicts
from recsys_stream.events.schema import Id, id_bytes, id_list
from recsys_stream.events.tables import COLUMNS, check_columns, from_table
from recsys_stream.model.layout import MOST_RECENT
from recsys_stream.model.search import Floats
from recsys_stream.persistence import Durable
from recsys_stream.publishing import Publication
from recsys_stream.scored import Scored, checked_count
from recsys_stream.store.base import DEFAULT_PREFIX, Location
from recsys_stream.store.checkpoints import commit, drop_unused, read_manifest
from recsys_stream.store.open import leased, open_store
from recsys_stream.store.redis import RedisStore
from recsys_stream.store.snapshot import Snapshot
from recsys_stream.store.vectors import VectorWriter

_BATCH_EVENTS = 16_384


class Recommender:
    """Learns from events as they come. One thread may learn while others ask.

    >>> model = Recommender()
    >>> model.learn([{"type": "purchase", "user": "u1", "items": ["tent", "stove"]}])
    >>> [found.item for found in model.recommend("u1", exclude=["tent"])]
    ['stove']
    """

    def __init__(self, **settings: Any) -> None:
        self._durable = Durable.new(settings)

    @classmethod
    def over(cls, durable: Durable) -> Self:
        model = cls.__new__(cls)
        model._durable = durable
        return model

    @classmethod
    def load(cls, store: Location, *, prefix: str = DEFAULT_PREFIX, **settings: Any) -> Self:
        """The model in a Redis URL or a directory. Settings that are not given stay as stored."""
        with contextlib.closing(open_store(store, prefix)) as opened:
            return cls.over(Durable.load(opened, settings))

    def save(self, store: Location, *, prefix: str = DEFAULT_PREFIX, overwrite: bool = False) -> None:
        """Write a checkpoint and, in Redis, the vectors.

        Without `overwrite`, it replaces only an earlier state of this same model.
        """
        durable, engine = self._durable, self._durable.engine
        with leased(store, prefix) as opened:
            parent = None if overwrite else read_manifest(opened)
            if parent and not durable.descends_from(parent):
                raise CheckpointError(
                    f"{opened} holds a model that has learned other events; use another prefix, or overwrite=True"
                )
            with engine.still:
                snapshot = Snapshot(durable.contents(), None, durable.next_sequence())
                commit(opened, snapshot.manifest, snapshot.pieces(), opened.head())
            durable.manifest = snapshot.manifest
            drop_unused(opened, snapshot.manifest)
            if isinstance(opened, RedisStore):
                Publication(engine, VectorWriter(opened)).finish(durable.positions)

    def learn(self, events: Any, passes: int = 1) -> None:
        """Learn dicts, or an Arrow, Polars or pandas table, in the order given.

        Bad events are left out, counted, and named in a `RejectedEventsWarning`.
        Further passes train the vectors again and count nothing twice.
        """
        if checked_count(passes, "passes") < 1:
            raise SettingsError("passes must be at least 1")
        engine, kept = self._durable.engine, []
        reasons: collections.Counter[str] = collections.Counter()
        first_fault = ""
        for number, batch in enumerate(self._batches(events)):
            engine.learn(batch)
            for rejection in batch.rejections():
                reasons[rejection.reason] += 1
                first_fault = (
                    first_fault or f"event {number * _BATCH_EVENTS + rejection.origin}: {rejection.explanation}"
                )
            if passes > 1:
                kept.append(batch)
        for batch in kept * (passes - 1):
            engine.learn(batch, rehearsal=True)
        if reasons:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            warnings.warn(f"events were rejected ({counts}), first {first_fault}", RejectedEventsWarning, stacklevel=2)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 20,
        *,
        recent: Iterable[Id] = (),
        exclude: Iterable[Id] = (),
        at: int | None = None,
        method: str = "ranker",
    ) -> list[Scored]:
        engine = self._durable.engine
        with engine.still:
            user_row = 0 if user is None else int(engine.users.find([id_bytes(user)])[0])
            seen = engine.items.find(id_list(recent, "recent"))
            excluded = engine.items.find(id_list(exclude, "exclude"))
            rows, scores = engine.best_items(user_row, seen[seen > 0][-MOST_RECENT:], excluded, checked_count(n, "n"))
            ids = engine.items.spell(rows)
        return list(map(Scored, map(bytes.decode, ids), scores.tolist()))

    def user_vector(self, user: Id) -> Floats | None:
        """As published to Redis, or None for an unknown user."""
        engine = self._durable.engine
        with engine.still:
            rows = engine.users.find([id_bytes(user)])
            return engine.user_vectors(rows)[0] if rows[0] else None

    def item_vectors(self) -> tuple[list[str], Floats]:
        """Every item's id, unavailable ones too, and their vectors as published to Redis."""
        engine = self._durable.engine
        with engine.still:
            rows = engine.items.live(np.arange(engine.items.extent()))
            return list(map(bytes.decode, engine.items.spell(rows))), engine.item_vectors(rows)

    def status(self) -> dict[str, int]:
        """Counts of events learned, rejected and ignored, and of users and items."""
        return self._durable.engine.summary()

    def _batches(self, events: Any) -> Iterator[Batch]:
        codes = self._durable.engine.codes
        if hasattr(events, "__arrow_c_stream__"):
            table = _as_arrow(events)
            for start in range(0, len(table), _BATCH_EVENTS):
                yield from_table(table.slice(start, _BATCH_EVENTS).combine_chunks().to_batches()[0], codes)
        elif isinstance(events, Mapping):
            yield from_dicts([events], codes)
        elif isinstance(events, Iterable) and not isinstance(events, str | bytes):
            remaining = iter(events)
            while chunk := list(itertools.islice(remaining, _BATCH_EVENTS)):
                yield from_dicts(chunk, codes)
        else:
            raise InputError(f"learn takes dicts or an Arrow, Polars or pandas table, not {type(events).__name__}")


def _as_arrow(events: Any) -> pa.Table:
    try:
        table = events if isinstance(events, pa.Table) else pa.table(events)
    except pa.ArrowException as error:
        raise InputError(f"each column of the table must hold one type of value: {error}") from error
    check_columns(table.schema.names, "the table")
    return table.select([name for name in table.schema.names if name in COLUMNS])
