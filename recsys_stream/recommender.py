"""The daemon's model, in process."""

import contextlib
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import pyarrow as pa

from recsys_stream.errors import CheckpointError, InputError, RejectedEventsWarning
from recsys_stream.events.batch import Batch
from recsys_stream.events.messages import from_dicts
from recsys_stream.events.tables import COLUMNS, check_columns, from_table
from recsys_stream.evictions import EvictionLog
from recsys_stream.persistence import PersistentModel
from recsys_stream.questions import Questions
from recsys_stream.scored import checked_count
from recsys_stream.store.base import DEFAULT_PREFIX, Location
from recsys_stream.store.checkpoints import read_manifest
from recsys_stream.store.open import leased, open_store
from recsys_stream.store.redis import RedisStore
from recsys_stream.store.vectors import VectorWriter
from recsys_stream.vector_sync import VectorSync

_BATCH_EVENTS = 16_384


class Recommender(Questions):
    """Learns from events as they come. One thread may learn while others ask.

    >>> model = Recommender()
    >>> model.learn([{"type": "purchase", "user": "u1", "items": ["tent", "stove"]}])
    >>> [found.item for found in model.recommend("u1", exclude=["tent"])]
    ['stove']
    """

    def __init__(self, **settings: Any) -> None:
        self._adopt(PersistentModel.new(settings))

    def _adopt(self, persistent: PersistentModel) -> None:
        super().__init__(persistent.engine)
        self._persistent, self._evictions = persistent, EvictionLog(persistent.engine)

    @classmethod
    def over(cls, persistent: PersistentModel) -> Self:
        model = cls.__new__(cls)
        model._adopt(persistent)
        return model

    @classmethod
    def load(cls, store: Location, *, prefix: str = DEFAULT_PREFIX, **settings: Any) -> Self:
        """The model in a Redis URL or a directory. Settings that are not given stay as stored."""
        with contextlib.closing(open_store(store, prefix)) as opened:
            return cls.over(PersistentModel.load(opened, settings))

    def save(self, store: Location, *, prefix: str = DEFAULT_PREFIX, overwrite: bool = False) -> None:
        """Write a checkpoint and, in Redis, the vectors.

        Without `overwrite`, it replaces only an earlier state of this same model.
        """
        persistent, engine = self._persistent, self.engine
        with leased(store, prefix) as opened:
            parent = None if overwrite else read_manifest(opened)
            if parent and not persistent.descends_from(parent):
                raise CheckpointError(
                    f"{opened} holds a model that has learned other events; use another prefix, or overwrite=True"
                )
            persistent.write_whole(opened)
            if isinstance(opened, RedisStore):
                VectorSync(engine, VectorWriter(opened)).finish(persistent.positions)

    def learn(self, events: Any, passes: int = 1) -> None:
        """Learn dicts, or an Arrow, Polars or pandas table, in the order given.

        Bad events are left out, counted, and named in a `RejectedEventsWarning`.
        Further passes train the vectors again and count nothing twice.
        """
        checked_count(passes, "passes", least=1)
        engine, kept = self.engine, []
        reasons: dict[str, int] = {}
        first_fault = ""
        for number, batch in enumerate(self._batches(events)):
            engine.learn(batch)
            for rejection in batch.rejections():
                reasons[rejection.reason] = reasons.get(rejection.reason, 0) + 1
                first_fault = (
                    first_fault or f"event {number * _BATCH_EVENTS + rejection.origin}: {rejection.explanation}"
                )
            if passes > 1:
                kept.append(batch)
        for batch in kept * (passes - 1):
            engine.learn(batch, rehearsal=True)
        self._evictions.report()
        if reasons:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            warnings.warn(f"events were rejected ({counts}), first {first_fault}", RejectedEventsWarning, stacklevel=2)

    def _batches(self, events: Any) -> Iterator[Batch]:
        codes = self.engine.codes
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
    unused = [name for name in table.schema.names if name not in COLUMNS and not name.startswith("__index")]
    if unused and ("timestamp" not in table.schema.names or not {"user", "item"} <= {*table.schema.names}):
        advice = "time goes in `timestamp`, and what describes a user or an item in `features`"
        warnings.warn(f"the columns {', '.join(unused)} are not used; {advice}", stacklevel=4)
    return table.select([name for name in table.schema.names if name in COLUMNS])
