"""Puts a backup in a store's place, without the users who have been erased since."""

import secrets

from recsys_stream.store import backup
from recsys_stream.store.base import Store
from recsys_stream.store.checkpoints import erased_ids
from recsys_stream.store.format import Manifest


def restore(source: Store, target: Store, report: backup.Report = lambda *_: None) -> Manifest:
    """Replace whatever `target` holds. Its lease is held."""
    journal = source.read_erasures() + target.read_erasures()
    if not journal and not erased_ids(target):
        return backup.restore(source, target, report)  # which needs no model in memory

    from recsys_stream.erasures import add_to_journal, read_journal
    from recsys_stream.persistence import PersistentModel, erasures_of

    for erasures in (erasures_of(target), read_journal(source)):
        add_to_journal(target, erasures)
    persistent = PersistentModel.load(source, {})
    persistent.engine.id, persistent.engine.notes = (
        secrets.token_hex(8),
        persistent.engine.notes | {backup.RESTORED: True},
    )
    persistent.write_whole(target)
    assert persistent.manifest is not None
    return persistent.manifest
