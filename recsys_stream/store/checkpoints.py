"""Reading checkpoints from a store, and dropping what they no longer need."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from recsys_stream.errors import CheckpointError, OutageError
from recsys_stream.store.base import Store
from recsys_stream.store.format import REMEDY, Generation, Manifest, Segment, decode_piece

READ_ATTEMPTS = 10
Result = TypeVar("Result")


class PieceMissingError(CheckpointError):
    """Damage, unless a writer has moved on and dropped the piece since its manifest was read."""


def read_manifest(store: Store) -> Manifest | None:
    """None only for a store in which nothing was ever committed."""
    was_used = store.holds_traces()  # asked first: traces appear with the manifest, never before it
    encoded = store.read_manifest()
    if encoded is None and was_used:
        raise CheckpointError(f"{store} holds parts of a model, but its checkpoint's manifest is gone; {REMEDY}")
    return None if encoded is None else Manifest.decode(encoded, str(store))


def require_manifest(store: Store) -> Manifest:
    manifest = read_manifest(store)
    if manifest is None:
        raise CheckpointError(f"{store} holds no model; check the store and the prefix, or learn one with `run`")
    return manifest


def read_whole(store: Store, read: Callable[[Manifest], Result]) -> Result:
    """Call `read` with the newest manifest, and again if a writer drops one of its pieces meanwhile."""
    for _ in range(READ_ATTEMPTS):
        manifest = require_manifest(store)
        try:
            return read(manifest)
        except PieceMissingError:
            if store.head() == manifest.head:
                raise
    raise OutageError(f"the checkpoint in {store} is replaced faster than it can be read; try again")


def read_pieces(store: Store, generations: Iterable[Generation]) -> Iterator[tuple[str, bytes]]:
    for generation in generations:
        for name in generation.piece_names():
            piece = store.read_piece(name)
            if piece is None:
                raise PieceMissingError(f"piece {name} of the checkpoint in {store} is missing; {REMEDY}")
            yield name, piece


def read_segments(store: Store, generations: Iterable[Generation]) -> Iterator[Segment]:
    for name, piece in read_pieces(store, generations):
        yield from decode_piece(name, piece, str(store))


def drop_unused(store: Store, manifest: Manifest | None) -> set[str]:
    """Drop outdated and orphaned pieces, and return the names of those that stay."""
    present, needed = store.piece_names(), manifest.piece_names() if manifest else set()
    if present - needed:
        store.drop_pieces(present - needed)
    return present & needed


def erased_ids(store: Store) -> int:
    """How many its checkpoint holds, as far as that can be read."""
    with contextlib.suppress(CheckpointError):
        if manifest := read_manifest(store):
            return manifest.summary.get("erased_ids", manifest.arrays["deleted_users.rows"].rows - 1)
    return 0
