"""Copies a whole checkpoint from one store to another, while a daemon may be writing to the first."""

import secrets
from collections.abc import Callable

import msgspec

from recsys_stream.errors import CheckpointError
from recsys_stream.store.base import Store
from recsys_stream.store.checkpoints import drop_unused, read_manifest, read_pieces, read_whole, require_manifest
from recsys_stream.store.format import Manifest, decode_piece

RESTORED = "restored"  # a note that stays on the model until it has caught up

Report = Callable[[int, int], None]  # pieces done, and in all


def back_up(source: Store, target: Store, report: Report = lambda *_: None) -> Manifest:
    """The lease on `target` is held."""
    kept = read_manifest(target)
    if kept and kept.model != require_manifest(source).model:
        raise CheckpointError(f"{target} holds another model; back up to an empty directory")
    return _commit(target, _copy_pieces(source, target, report))


def restore(source: Store, target: Store, report: Report = lambda *_: None) -> Manifest:
    """Replace whatever `target` holds. Its lease is held."""
    manifest = _copy_pieces(source, target, report)
    settings = manifest.settings | {"notes": manifest.settings["notes"] | {RESTORED: True}}
    # A new id, so that a standby which holds the later state cannot take the store for one that fell behind.
    return _commit(target, msgspec.structs.replace(manifest, model=secrets.token_hex(8), settings=settings))


def _copy_pieces(source: Store, target: Store, report: Report) -> Manifest:
    copied: set[str] = set()

    def copy(manifest: Manifest) -> Manifest:
        wanted = manifest.piece_names()
        uncopied = [each for each in manifest.generations if not copied.issuperset(each.piece_names())]
        for name, piece in read_pieces(source, uncopied):
            decode_piece(name, piece, str(source))
            target.write_pieces([(name, piece)])
            copied.add(name)
            report(len(copied & wanted), len(wanted))
        return manifest

    return read_whole(source, copy)


def _commit(target: Store, manifest: Manifest) -> Manifest:
    target.commit(manifest.encode(), manifest.head, target.head())
    drop_unused(target, manifest)
    return manifest
