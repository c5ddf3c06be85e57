"""Writes the leader's checkpoints, each with the positions of exactly the events that it holds."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from recsys_daemon.monitoring.figures import CheckpointerFigures, FeedFigures
from recsys_daemon.monitoring.outages import Outages
from recsys_stream.erasures import Journal
from recsys_stream.errors import CheckpointError
from recsys_stream.model.fair_lock import FairLock
from recsys_stream.model.storage.capacity import ERASURES
from recsys_stream.persistence import PersistentModel
from recsys_stream.store.base import FencedError, Store
from recsys_stream.store.checkpoints import drop_unused
from recsys_stream.store.format import Manifest, NewerFormatError
from recsys_stream.store.snapshot import Snapshot, can_build_on

log = logging.getLogger(__name__)

EVERY_SECONDS = 1.0
IDLE_SECONDS = 10.0  # the rolling copy goes on with no events, which gives erasure its deadline
LONGEST_SECONDS = 60.0
TIME_SHARE = 0.1
USUAL_BYTES_PER_SECOND = 1e9
REST_SECONDS = 0.002
CATCHING_UP = 0.75  # of the changes that a head start wrote, the most that may come anew for another to be worth it
MOST_HEAD_STARTS, QUICKLY_COPIED_BYTES = 8, 4 << 20
ALWAYS_COPIED_BYTES = 64 << 20


class Checkpointer:
    def __init__(
        self,
        persistent: PersistentModel,
        store: Store,
        figures: CheckpointerFigures,
        feed: FeedFigures,
        outages: Outages,
    ) -> None:
        self._persistent, self._store = persistent, store
        self._figures, self._feed, self._outages = figures, feed, outages
        self._between_batches, self._is_torn = FairLock(), False
        self._journal = Journal(persistent.engine, store)
        self.overtaken = False
        self._in_doubt: Manifest | None = None
        self._ending = threading.Event()
        self._rested = 0.0

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """From a batch's first event until its positions are set. After a fault in it, nothing is written again."""
        with self._between_batches:
            self._is_torn = True
            yield
            self._is_torn = False

    def keep_writing(self, ending: threading.Event) -> None:
        self._ending, pause = ending, EVERY_SECONDS
        while not ending.wait(pause):
            pause = EVERY_SECONDS
            if self._feed.in_backlog and not self._is_worth_a_pause():
                continue
            started, self._rested = time.monotonic(), 0.0
            with self._outages.riding_out("checkpointing"):
                self.write(if_due=True)
                pause = min(max((time.monotonic() - started - self._rested) / TIME_SHARE, pause), LONGEST_SECONDS)

    def _is_worth_a_pause(self) -> bool:
        """In a backlog a growing model changes most of its rows, so the last checkpoint says little of the next."""
        persistent = self._persistent
        with persistent.engine.lock:
            size = 2 * persistent.engine.state.unsaved_bytes()
        age = _age(persistent.manifest) if persistent.manifest else LONGEST_SECONDS
        return age >= LONGEST_SECONDS or size <= age * TIME_SHARE * USUAL_BYTES_PER_SECOND

    def write(self, if_due: bool = False) -> None:
        persistent, store = self._persistent, self._store
        # 1. See what the store holds. It may have been emptied, or have failed over to an older copy.
        head = store.head()
        previous = self._to_build_on(head)
        if if_due and previous and previous.positions == persistent.positions and _age(previous) < IDLE_SECONDS:
            return
        taken: list[Snapshot] = []
        try:
            # 2. Write most rows while learning goes on. One that changes meanwhile is marked, and written again.
            while self._gains_from_a_head_start(previous, taken):
                taken.append(self._snapshot(previous))
                self._write_pieces(taken[-1], gently=True)
                previous = taken[-1].manifest
            with contextlib.ExitStack() as learner_held:
                # 3. Between two batches, choose the rest. Copy it so that learning can go on, if memory allows.
                learner_held.enter_context(self._between_batches)
                if self._is_torn:
                    raise FencedError("the model holds a part of a batch, and is not saved")
                taken.append(last := self._snapshot(previous, rolls=not taken))
                model_bytes = sum(rows.nbytes for rows in last.contents.arrays.values())
                goes_on = last.size <= max(ALWAYS_COPIED_BYTES, model_bytes // 8)
                if goes_on:
                    last.copy()
                    learner_held.close()
                self._write_pieces(last, gently=goes_on)
            # 4. Swap the manifest. As with each piece, the store refuses unless the lease is ours.
            self._in_doubt = last.manifest
            store.commit(last.manifest.encode(), last.manifest.head, head)
        except BaseException:
            with persistent.engine.lock:
                for snapshot in taken:
                    persistent.engine.state.mark_unsaved(snapshot.contents.changed)
            raise
        persistent.manifest, self._in_doubt = last.manifest, None
        self._figures.committed_positions = last.manifest.positions
        self._journal.catch_up(last.manifest.arrays[ERASURES].rows)

    def _gains_from_a_head_start(self, previous: Manifest | None, taken: list[Snapshot]) -> bool:
        if self._feed.in_backlog or len(taken) == MOST_HEAD_STARTS:
            return False
        with self._persistent.engine.lock:
            unsaved = self._persistent.engine.state.unsaved_bytes()
        is_catching_up = not taken or unsaved < CATCHING_UP * taken[-1].contents.changed_bytes
        return previous is None or (unsaved > QUICKLY_COPIED_BYTES and is_catching_up)

    def _snapshot(self, previous: Manifest | None, rolls: bool = True) -> Snapshot:
        with self._persistent.engine.lock:
            contents = self._persistent.contents()
        return Snapshot(contents, previous, self._persistent.next_sequence(), rolls)

    def _write_pieces(self, snapshot: Snapshot, gently: bool) -> None:
        self._store.write_pieces(self._with_rests(snapshot.pieces()) if gently else snapshot.pieces())
        self._figures.bytes_written += snapshot.size

    def _with_rests(self, pieces: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        """At full speed, this thread and a Redis beside it would leave requests no core."""
        for piece in pieces:
            yield piece
            self._ending.wait(REST_SECONDS)
            self._rested += REST_SECONDS

    def _to_build_on(self, head: str | None) -> Manifest | None:
        """Our last checkpoint if the store has it whole, and None if everything must be written."""
        persistent, store = self._persistent, self._store
        if self._in_doubt and self._in_doubt.head == head:  # the commit went through, and only its answer was lost
            persistent.manifest = self._in_doubt
        ours = persistent.manifest
        stored = ours if ours and ours.head == head else self._read_manifest()
        if stored and not persistent.descends_from(stored):
            self.overtaken = True
            raise FencedError(f"another process has written to {store}")
        # What the last commit outdated was kept until now, for readers that were in the middle of it.
        present = drop_unused(store, stored)
        if stored and stored is ours and present == stored.piece_names():
            return stored if can_build_on(stored, persistent.engine.state.arrays()) else None
        if ours and "checkpointing" not in self._outages:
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
