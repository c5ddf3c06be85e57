"""An engine together with the checkpoint that it came from or was last saved as."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.erasures import ERASURE, Erasures, Journal, as_events, read_journal
from recsys_stream.errors import CheckpointError, SettingsError
from recsys_stream.machine import default_max_memory
from recsys_stream.model.engine import Engine
from recsys_stream.model.settings import Settings
from recsys_stream.model.storage import budget, migrations
from recsys_stream.model.storage.capacity import ERASURES
from recsys_stream.model.storage.memory import reserve
from recsys_stream.model.storage.table import as_bytes
from recsys_stream.sources.base import Delivery, Past
from recsys_stream.store import snapshot
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import Store
from recsys_stream.store.checkpoints import PieceMissingError, drop_unused, erased_ids, read_segments, read_whole
from recsys_stream.store.format import FORMAT, REMEDY, Branch, Manifest, Segment
from recsys_stream.store.snapshot import Contents, Snapshot, layout_of

KEPT_BRANCHES = 100
UPGRADED_AT = "upgraded_at"  # a note on a model that was migrated from format 1


def stored_settings(manifest: Manifest) -> Settings:
    return Settings().changed(manifest.settings["model"])


@dataclass
class PersistentModel:
    engine: Engine
    manifest: Manifest | None = None
    positions: dict[str, dict[str, Any]] = field(default_factory=dict)  # replaced, never changed in place
    _copy: str = field(default_factory=lambda: secrets.token_hex(6))

    @classmethod
    def new(cls, changes: Mapping[str, Any]) -> Self:
        settings = Settings().changed(changes)
        return cls(Engine(msgspec.structs.replace(settings, max_memory=settings.max_memory or default_max_memory())))

    @classmethod
    def load(cls, store: Store, changes: Mapping[str, Any]) -> "PersistentModel":
        """The stored model, with `changes` to its settings. A daemon may be writing meanwhile."""

        def read(manifest: Manifest) -> PersistentModel:
            stored, rows = stored_settings(manifest), {name: array.rows for name, array in manifest.arrays.items()}
            loaded = cls(Engine(stored.reopened(changes), manifest.settings["caps"], rows))
            loaded.engine.id = manifest.model
            loaded._read(store, manifest)
            loaded._check_fit(stored, f"the model in {store}")
            return loaded

        return read_whole(store, read)

    def with_settings(self, changes: Mapping[str, Any]) -> "PersistentModel":
        """This model with `changes` to its settings, or a copy if `max_memory` is one. Nothing may be learning."""
        ours, arrays = self.engine, self.engine.state.arrays()
        settings = ours.settings.reopened(changes)
        if settings.max_memory == ours.settings.max_memory:
            with ours.lock:
                ours.configure(settings)
            return self
        engine = Engine(settings, ours.state.caps, {name: len(rows) for name, rows in arrays.items()})
        engine.id, engine.notes = ours.id, ours.notes
        for name, rows in arrays.items():
            as_bytes(engine.state.room_for(name))[: len(rows)] = as_bytes(rows)
        _index_all(engine)
        with ours.lock:
            unsaved = ours.state.take_unsaved()
            for each in (ours, engine):
                each.state.mark_unsaved(unsaved)
        copy = PersistentModel(engine, self.manifest, self.positions)
        copy._check_fit(ours.settings, "the model")
        return copy

    def follow(self, store: Store, newer: Manifest) -> bool:
        """Become `newer`, a checkpoint of the same model, with its settings, unless that takes a new load."""
        ours, state = self.manifest, self.engine.state
        if ours is None or not self._has_room_for(newer):
            return False
        arrays = {name: state.room_for(name)[: array.rows] for name, array in newer.arrays.items()}
        generations = itertools.takewhile(lambda each: each.id != ours.head, reversed(newer.generations))
        try:
            # Read first, so that an outage cannot leave the model half updated.
            segments = list(snapshot.differences(read_segments(store, generations), arrays))
        except PieceMissingError:
            return False
        with self.engine.lock:
            for name in state.caps:
                if len(arrays[name]) < len(state.rows(name)):
                    state.truncate(name, len(arrays[name]))
            for name, replaced in _apply(segments, arrays).items():
                state.reindex(name, np.flatnonzero(replaced))
            self.engine.configure(stored_settings(newer))
            self._take_over(newer)
        return True

    def record(self, delivery: Delivery) -> None:
        """Call once its batch is learned."""
        self.engine.list_rows(delivery.row_keys)
        self.positions = delivery.after(self.positions)

    def file_past(self) -> Past:
        evicted = self.engine.model.evicted
        return Past(
            self.engine.learned_rows(), evicted.descriptions + evicted.items, self.engine.notes.get(UPGRADED_AT, 0)
        )

    def write_whole(self, store: Store) -> None:
        """Replace what the store holds. Its lease is held. The prefix's erasures are applied first."""
        self.engine.learn(as_events(erasures_of(store)))
        with self.engine.lock:
            snapshot = Snapshot(self.contents(), None, self.next_sequence())
            store.write_pieces(snapshot.pieces())
        store.commit(snapshot.manifest.encode(), snapshot.manifest.head, store.head())
        self.manifest = snapshot.manifest
        drop_unused(store, snapshot.manifest)
        Journal(self.engine, store).catch_up(snapshot.manifest.arrays[ERASURES].rows)

    def descends_from(self, stored: Manifest) -> bool:
        """Whether `stored` is this model as it was last saved, or as it was before that."""
        return self.manifest is not None and self.manifest.descends_from(stored)

    def next_sequence(self) -> int:
        return self.manifest.sequence + 1 if self.manifest else 1

    def contents(self) -> Contents:
        """For the next snapshot. Hold the engine's lock. The positions are right only between two batches."""
        engine, state = self.engine, self.engine.state
        lineage, writer = self.manifest.lineage if self.manifest else [], f"{self._copy}-{os.getpid()}"
        if not lineage or lineage[-1].writer != writer:
            lineage = [*lineage[1 - KEPT_BRANCHES :], Branch(writer, self.next_sequence())]
        arrays, unsaved = state.arrays(), state.take_unsaved()
        return Contents(engine.id, arrays, unsaved, engine.description(), engine.summary(), self.positions, lineage)

    def _has_room_for(self, manifest: Manifest) -> bool:
        """Whether its arrays can be applied to ours as they are."""
        state = self.engine.state
        layouts = {name: layout_of(rows.dtype) for name, rows in state.arrays().items()}
        return (
            manifest.format == FORMAT
            and layouts == {name: array.layout for name, array in manifest.arrays.items()}
            and manifest.settings["model"]["max_memory"] == state.max_memory
            and manifest.settings["caps"] == self.engine.description()["caps"]
            and all(array.rows <= len(state.room_for(name)) for name, array in manifest.arrays.items())
        )

    def _read(self, store: Store, manifest: Manifest) -> None:
        state = self.engine.state
        today, frozen = state.arrays(), migrations.FROZEN_LAYOUTS.get(manifest.format)
        described = frozen(state.variant) if frozen else {}
        outdated: dict[str, NDArray[Any]] = {}
        for name, array in manifest.arrays.items():
            if name not in today or layout_of(today[name].dtype) != array.layout:
                layout = np.lib.format.descr_to_dtype(array.fields) if array.fields else described.get(name)
                if layout is None or layout_of(layout) != array.layout:
                    raise CheckpointError(
                        f"the checkpoint in {store} was not written by a release that this one knows; {REMEDY}"
                    )
                outdated[name] = reserve(array.rows, layout)
        in_place = {
            name: state.room_for(name)[: array.rows] for name, array in manifest.arrays.items() if name not in outdated
        }
        _apply(read_segments(store, manifest.generations), in_place | outdated)
        migrations.migrate(state, manifest.format, outdated, manifest.written_at)
        _index_all(self.engine)
        self._take_over(manifest)

    def _check_fit(self, before: Settings, subject: str) -> None:
        """A model always opens under the cap that it had. A lower one must not cost it anything."""
        memory, used = self.engine.state.max_memory, self.engine.summary()["memory_used"]
        room = budget.room_for_events(memory)
        if memory < int(before.max_memory or 0) and used > room:
            raise SettingsError(
                f"{subject} does not fit max_memory; it needs about {used * memory // room // 10**6 + 1}MB"
            )

    def _take_over(self, manifest: Manifest) -> None:
        self.engine.sketch_is_current = False
        self.engine.notes = manifest.settings["notes"] | {
            name: note for name, note in self.engine.notes.items() if name != RESTORED
        }
        if manifest.format == 1:
            self.engine.notes = self.engine.notes | {UPGRADED_AT: manifest.written_at}
        self.manifest, self.positions = manifest, manifest.positions


def erasures_of(store: Store) -> Erasures:
    """From its journal and, if that may lack some, from its checkpoint, unless that is damaged."""
    journal = read_journal(store)
    if erased_ids(store) > len(journal):
        with contextlib.suppress(CheckpointError):
            held = PersistentModel.load(store, {}).engine.erasures().astype(ERASURE)
            return np.concatenate([journal, held[held["value"] != 0]])
    return journal


def _apply(segments: Iterable[Segment], arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.bool_]]:
    """Returns which rows were replaced."""
    replaced: dict[str, NDArray[np.bool_]] = {}
    for segment in segments:
        if segment.array not in replaced:
            replaced[segment.array] = np.zeros(len(arrays[segment.array]), np.bool_)
        replaced[segment.array][snapshot.apply(segment, arrays[segment.array])] = True
    return replaced


def _index_all(engine: Engine) -> None:
    for name in engine.state.caps:
        engine.state.reindex(name, np.arange(len(engine.state.rows(name))))
