"""An engine together with the checkpoint that it came from or was last saved as."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from recsys_stream.errors import CheckpointError, SettingsError
from recsys_stream.machine import default_max_memory
from recsys_stream.model.engine import Engine
from recsys_stream.model.settings import Settings
from recsys_stream.store import snapshot
from recsys_stream.store.backup import RESTORED
from recsys_stream.store.base import Store
from recsys_stream.store.checkpoints import PieceMissingError, read_segments, read_whole
from recsys_stream.store.format import REMEDY, Manifest, Segment
from recsys_stream.store.snapshot import Contents, layout_of


@dataclass
class PersistentModel:
    engine: Engine
    manifest: Manifest | None = None
    positions: dict[str, dict[str, Any]] = field(default_factory=dict)  # replaced, never changed in place

    @classmethod
    def new(cls, changes: Mapping[str, Any]) -> Self:
        settings = Settings().changed(changes)
        return cls(Engine(msgspec.structs.replace(settings, max_memory=settings.max_memory or default_max_memory())))

    @classmethod
    def load(cls, store: Store, changes: Mapping[str, Any]) -> "PersistentModel":
        """The stored model, with `changes` to its settings. A daemon may be writing meanwhile."""

        def read(manifest: Manifest) -> PersistentModel:
            settings = Settings().changed(manifest.settings["model"]).reopened(changes)
            loaded = cls(Engine(settings, manifest.settings["caps"]))
            loaded.engine.id = manifest.model
            loaded._check_fit(manifest, str(store))
            loaded._take_over(manifest, read_segments(store, manifest.generations))
            return loaded

        return read_whole(store, read)

    def follow(self, store: Store, newer: Manifest) -> bool:
        """Become `newer`, a checkpoint of the same model, unless that takes a new load."""
        ours = self.manifest
        if ours is None:
            return False
        self._check_fit(newer, str(store))
        if any(array.rows < ours.arrays[name].rows for name, array in newer.arrays.items()):
            return False
        arrays = {name: self.engine.state.room_for(name)[: array.rows] for name, array in newer.arrays.items()}
        generations = itertools.takewhile(lambda each: each.id != ours.head, reversed(newer.generations))
        try:
            # Read first, so that an outage cannot leave the model half updated.
            segments = list(snapshot.differences(read_segments(store, generations), arrays))
        except PieceMissingError:
            return False
        with self.engine.lock:
            self._take_over(newer, segments)
        return True

    def descends_from(self, stored: Manifest) -> bool:
        """Whether `stored` is this model as it was last saved, or as it was before that."""
        ours = self.manifest
        return (
            ours is not None
            and stored.model == ours.model
            and (stored.head == ours.head or stored.sequence < ours.sequence)
        )

    def next_sequence(self) -> int:
        return self.manifest.sequence + 1 if self.manifest else 1

    def contents(self) -> Contents:
        """For the next snapshot. Hold the engine's lock. The positions are right only between two batches."""
        engine, state = self.engine, self.engine.state
        return Contents(
            engine.id, state.arrays(), state.take_unsaved(), engine.description(), engine.summary(), self.positions
        )

    def _check_fit(self, manifest: Manifest, store: str) -> None:
        state = self.engine.state
        layouts = {name: layout_of(rows.dtype) for name, rows in state.arrays().items()}
        if layouts != {name: array.layout for name, array in manifest.arrays.items()}:
            raise CheckpointError(
                f"the checkpoint in {store} was not written by a release that this one knows; {REMEDY}"
            )
        for name, array in manifest.arrays.items():
            if array.rows > len(state.room_for(name)):
                needed = array.rows / len(state.room_for(name)) * int(self.engine.settings.max_memory or 0)
                raise SettingsError(
                    f"the model in {store} does not fit max_memory; it needs about {needed / 1e6:.0f}MB"
                )

    def _take_over(self, manifest: Manifest, segments: Iterable[Segment]) -> None:
        state = self.engine.state
        replaced: dict[str, NDArray[np.bool_]] = {}
        for segment in segments:
            if segment.array not in replaced:
                replaced[segment.array] = np.zeros(manifest.arrays[segment.array].rows, np.bool_)
            replaced[segment.array][snapshot.apply(segment, state.room_for(segment.array))] = True
        for name, rows in replaced.items():
            state.reindex(name, np.flatnonzero(rows))
        self.engine.sketch_is_current = False
        self.engine.notes = manifest.settings["notes"] | {
            name: note for name, note in self.engine.notes.items() if name != RESTORED
        }
        self.manifest, self.positions = manifest, manifest.positions
