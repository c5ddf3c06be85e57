"""Writes the leader's checkpoints, each with the positions of exactly the events that it holds."""

import contextlib
import logging
import threading
import time

from recsys_daemon.vitals import Vitals
from recsys_stream.errors import CheckpointError
from recsys_stream.model.turnstile import Turnstile
from recsys_stream.persistence import Durable
from recsys_stream.store.base import FencedError, Store
from recsys_stream.store.checkpoints import drop_unused
from recsys_stream.store.format import Manifest, NewerFormatError
from recsys_stream.store.snapshot import Snapshot

log = logging.getLogger(__name__)

EVERY_SECONDS = 1.0
IDLE_SECONDS = 10.0  # the rolling copy goes on with no events, which gives erasure its deadline
LONGEST_SECONDS = 60.0
TIME_SHARE = 0.1
MOST_HEAD_STARTS, QUICKLY_COPIED_BYTES = 3, 8 << 20
ALWAYS_COPIED_BYTES = 64 << 20


class Checkpointer:
    def __init__(self, durable: Durable, store: Store, vitals: Vitals) -> None:
        self._durable, self._store, self._vitals = durable, store, vitals
        self.between_batches = (
            Turnstile()
        )  # the learner is inside from a batch's first event until its positions are set
        self.overtaken = False
        self._in_doubt: Manifest | None = None

    def keep_writing(self, ending: threading.Event) -> None:
        pause = EVERY_SECONDS
        while not ending.wait(pause):
            started = time.monotonic()
            with self._vitals.riding_out("checkpointing"):
                self.write(if_due=True)
            failed = "checkpointing" in self._vitals.outages
            pause = (
                EVERY_SECONDS
                if failed
                else min(max((time.monotonic() - started) / TIME_SHARE, EVERY_SECONDS), LONGEST_SECONDS)
            )

    def write(self, if_due: bool = False) -> None:
        durable, store = self._durable, self._store
        # 1. See what the store holds. It may have been emptied, or have failed over to an older copy.
        head = store.head()
        previous = self._to_build_on(head)
        if if_due and previous and previous.positions == durable.positions and _age(previous) < IDLE_SECONDS:
            return
        taken: list[Snapshot] = []
        try:
            # 2. Write most rows while learning goes on. One that changes meanwhile is marked, and written again.
            for _ in range(0 if self._vitals.in_backlog else MOST_HEAD_STARTS):
                with durable.engine.still:
                    if previous and durable.engine.state.unsaved_bytes() <= QUICKLY_COPIED_BYTES:
                        break
                taken.append(self._snapshot(previous))
                self._write_pieces(taken[-1])
                previous = taken[-1].manifest
            with contextlib.ExitStack() as learner_held:
                # 3. Between two batches, choose the rest. Copy it so that learning can go on, if memory allows.
                learner_held.enter_context(self.between_batches)
                taken.append(last := self._snapshot(previous))
                if last.size <= max(
                    ALWAYS_COPIED_BYTES, sum(rows.nbytes for rows in last.contents.arrays.values()) // 5
                ):
                    last.copy()
                    learner_held.close()
                self._write_pieces(last)
            # 4. Swap the manifest. As with each piece, the store refuses unless the lease is ours.
            self._in_doubt = last.manifest
            store.commit(last.manifest.encode(), last.manifest.head, head)
        except BaseException:
            with durable.engine.still:
                for snapshot in taken:
                    durable.engine.state.mark_unsaved(snapshot.contents.changed)
            raise
        durable.manifest, self._in_doubt = last.manifest, None
        self._vitals.committed_positions = last.manifest.positions

    def _snapshot(self, previous: Manifest | None) -> Snapshot:
        with self._durable.engine.still:
            contents = self._durable.contents()
        return Snapshot(contents, previous, self._durable.next_sequence())

    def _write_pieces(self, snapshot: Snapshot) -> None:
        self._store.write_pieces(snapshot.pieces())
        self._vitals.totals["checkpoint_bytes"] += snapshot.size

    def _to_build_on(self, head: str | None) -> Manifest | None:
        """Our last checkpoint if the store has it whole, and None if everything must be written."""
        durable, store = self._durable, self._store
        if self._in_doubt and self._in_doubt.head == head:  # the commit went through, and only its answer was lost
            durable.manifest = self._in_doubt
        stored = durable.manifest if durable.manifest and durable.manifest.head == head else self._read_manifest()
        if stored and not durable.descends_from(stored):
            self.overtaken = True
            raise FencedError(f"another process has written to {store}")
        # What the last commit outdated was kept until now, for readers that were in the middle of it.
        present = drop_unused(store, stored)
        if stored and stored is durable.manifest and present == stored.piece_names():
            return stored
        if durable.manifest and "checkpointing" not in self._vitals.outages:
            log.warning("%s has lost all or a part of the checkpoint; writing it again from memory", store)
        return None

    def _read_manifest(self) -> Manifest | None:
        encoded = self._store.read_manifest()
        try:
            return None if encoded is None else Manifest.decode(encoded, str(self._store))
        except NewerFormatError:
            raise
        except CheckpointError:
            return None


def _age(manifest: Manifest) -> float:
    return time.time() - manifest.written_at / 1000
