"""The daemon's life: load the model, then lead or stand by until stopped."""

import contextlib
import gc
import logging
import time
from collections.abc import Callable

from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.inheritance import check_donor
from recsys_daemon.runtime.leader import Leader
from recsys_daemon.runtime.lease import Lease
from recsys_daemon.runtime.offset_committer import OffsetCommitter
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.setting_changes import SettingChanges
from recsys_daemon.runtime.topics import topics_left_out
from recsys_daemon.warm_up import warm_up
from recsys_stream import Recommender
from recsys_stream.errors import CheckpointError, OutageError, RecsysError, SettingsError
from recsys_stream.persistence import PersistentModel, stored_settings
from recsys_stream.store.checkpoints import read_manifest
from recsys_stream.store.format import FORMAT, Manifest
from recsys_stream.store.open import open_store
from recsys_stream.store.redis import LEASE_MS

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
FOLLOW_SECONDS = 0.1
LOADING_TIME_SHARE = 0.25


class Worker:
    def __init__(self, options: RunOptions, vitals: Vitals) -> None:
        self._options, self._vitals = options, vitals
        self._supervisor, self._outages, self._current = vitals.supervisor, vitals.outages, vitals.current
        self._store = open_store(options.store, options.prefix)
        self._offset_committer = OffsetCommitter(options, vitals.checkpointer, vitals.supervisor, vitals.outages)
        self._has_strayed = False  # whether the model holds events that no checkpoint does
        self._changes: SettingChanges | None = None  # once there is a stored model
        self._next_load = 0.0

    def run(self, on_loaded: Callable[[], None] = lambda: None) -> None:
        with contextlib.closing(self._store):
            persistent = self._load()
            if persistent is None:
                return
            self._adopt(persistent)
            del persistent  # or it would stay in memory beside any that replaces it
            gc.freeze()
            on_loaded()
            lease = Lease(self._store, self._supervisor, self._outages)
            self._offset_committer.start()
            try:
                self._take_turns(lease)
            finally:
                lease.release()
            self._offset_committer.finish()
        if self._supervisor.failure:
            raise self._supervisor.failure

    def _load(self) -> PersistentModel | None:
        options, store = self._options, self._store
        blank = PersistentModel.new(options.model)  # so that a wrong setting is named before any wait
        while not self._supervisor.stop.is_set():
            with contextlib.nullcontext() if options.until_end else self._outages.riding_out("the start"):
                is_stored = store.read_manifest() if options.fresh else read_manifest(store)
                persistent = PersistentModel.load(store, options.model) if is_stored else blank
                for prefix in options.erasures_from:
                    check_donor(store, prefix, persistent.positions)
                if is_stored:
                    self._note_settings(persistent)
                    log.info("loaded from %s: %s", store, describe(persistent.engine.summary()))
                    return persistent
                if not options.fresh and self._offset_committer.shows_a_model():
                    raise OutageError(
                        f"{store} is empty, but consumer group {options.group_name} shows that it held a model; "
                        "let a running instance write it again, `restore` a backup, or start anew with --fresh"
                    )
                return blank
            self._supervisor.stop.wait(RETRY_SECONDS)
        return None

    def _adopt(self, persistent: PersistentModel) -> None:
        model = Recommender.over(persistent)
        warm_up(model)
        self._current.persistent, self._current.model = persistent, model

    def _take_turns(self, lease: Lease) -> None:
        started, announced = time.monotonic(), False
        while not self._supervisor.stop.is_set():
            held, has_followed = lease.held, False
            with self._outages.riding_out("following"):
                self._follow(held)
                has_followed = True
            if has_followed and held:
                if self._lead(self._with_own_settings(), lease):
                    return
                announced = False
            elif self._options.until_end and not held and time.monotonic() - started > LEASE_MS / 1000 + 2:
                raise RecsysError(f"cannot get the lease on {self._store}; stop the daemon that writes to it")
            else:
                unread = [] if held or self._options.until_end else self._topics_left_out()
                if unread and "the lease" not in self._outages and time.monotonic() - started > LEASE_MS / 1000 + 1:
                    raise SettingsError(
                        f"the leader on {self._store} reads topic {', '.join(unread)}, and this instance would not; "
                        "correct --source or --prefix or, to move the model to another topic, stop the others first"
                    )
                if not announced and not held and not unread:
                    announced = True
                    log.info("standing by until the lease on %s is free", self._store)
                self._supervisor.stop.wait(FOLLOW_SECONDS)

    def _topics_left_out(self) -> list[str]:
        address, persistent = self._options.kafka, self._current.persistent
        return topics_left_out(address.topics if address else [], persistent.manifest if persistent else None)

    def _lead(self, persistent: PersistentModel, lease: Lease) -> bool:
        """Returns whether the daemon is done."""
        log.info("leading: learning from %s into %s", self._options.source, self._store)
        if self._options.kafka and (unread := self._topics_left_out()):
            log.warning("topic %s is no longer read, and what is left in it is not learned", ", ".join(unread))
        leader = Leader(self._options, persistent, self._store, lease, self._vitals)
        self._current.leading = True
        try:
            leader.lead()
        finally:
            self._vitals.end_term()
        if leader.finished:
            log.info("stopped at a checkpoint: %s", describe(persistent.engine.summary()))
        elif not self._supervisor.stop.is_set():
            log.warning("another instance has taken over %s", self._store)
            self._has_strayed = True
        return leader.finished

    def _follow(self, is_about_to_lead: bool) -> None:
        """Bring the model up to the store's checkpoint, unless the store is the one that is behind."""
        persistent, store = self._current.persistent, self._store
        assert persistent is not None
        head = store.head()
        if head is None or (persistent.manifest and persistent.manifest.head == head and not self._has_strayed):
            return
        stored = Manifest.decode(store.read_manifest() or b"", str(store))
        if persistent.manifest and stored.model != persistent.manifest.model:
            raise CheckpointError(f"{store} now holds another model, or a restored one; start again to load it")
        if persistent.descends_from(stored):
            return
        if self._has_strayed or not persistent.follow(store, stored):
            started = time.monotonic()
            if started < self._next_load and not is_about_to_lead:
                return
            persistent = PersistentModel.load(store, {})
            self._adopt(persistent)
            self._has_strayed = False
            if stored.format != FORMAT:  # under a leader of an older release, each checkpoint takes a new load
                self._next_load = started + (time.monotonic() - started) / LOADING_TIME_SHARE
        self._note_settings(persistent)
        persistent.engine.prepare_for_search()

    def _note_settings(self, persistent: PersistentModel) -> None:
        if persistent.manifest:
            stored = stored_settings(persistent.manifest)
            self._changes = self._changes or SettingChanges(stored, self._options.model)
            self._changes.note(stored)

    def _with_own_settings(self) -> PersistentModel:
        persistent = self._current.persistent
        assert persistent is not None
        self._note_settings(persistent)
        self._changes = self._changes or SettingChanges(persistent.engine.settings, {})  # it founds the model
        changes = self._changes.pending()
        try:
            changed = persistent.with_settings(changes)
        except SettingsError as error:  # the model has grown since the start, and a shop needs its leader
            log.error("max_memory stays as it was: %s", error)
            changed = persistent.with_settings(changes | {"max_memory": None})
        if changed is not persistent:
            self._adopt(changed)
        return changed


def describe(summary: dict[str, int]) -> str:
    return "{events_learned:,} events learned, {events_rejected:,} rejected, {users:,} users, {items:,} items".format(
        **summary
    )
