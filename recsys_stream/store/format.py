"""The bytes of a checkpoint: a manifest, and pieces that hold rows of named arrays. See docs/checkpoints.md."""

import itertools
from typing import Any, Self

import crc32c
import msgspec

from recsys_stream.errors import CheckpointError

FORMAT = 2
PIECE_BYTES = 1_040_000  # with its framing just under 1 MiB, above which Redis would allocate a quarter more
ERASURE_BYTES = 24  # of a record in the journal
REMEDY = "restore a backup, or learn anew under another --prefix"

# How far the rolling copy of all rows has come: laps done, the array's number, and the row.
Cursor = tuple[int, int, int]


class NewerFormatError(CheckpointError):
    """The checkpoint is sound, for all we know, and must not be written over."""


class Generation(msgspec.Struct, array_like=True, frozen=True):
    id: str
    pieces: int
    start: Cursor

    def piece_names(self) -> list[str]:
        return [f"{self.id}-{number}" for number in range(self.pieces)]


class Array(msgspec.Struct, frozen=True):
    layout: str  # a digest of the rows' fields
    rows: int
    fields: Any = None  # as numpy describes them; not in format 1


class Branch(msgspec.Struct, array_like=True, frozen=True):
    """A run of checkpoints by one copy of the model."""

    writer: str
    first: int  # sequence number


class Manifest(msgspec.Struct, frozen=True):
    model: str  # a random id, kept for the model's life
    sequence: int  # counts the model's checkpoints
    written_at: int
    generations: list[Generation]  # oldest first; later rows replace earlier ones
    cursor: Cursor
    arrays: dict[str, Array]
    settings: dict[str, Any]
    summary: dict[str, int]
    positions: dict[str, dict[str, Any]]
    lineage: list[Branch] = []  # the latest that led here, oldest first
    format: int = 1  # a copy keeps it

    @property
    def head(self) -> str:
        return self.generations[-1].id

    def descends_from(self, other: "Manifest") -> bool:
        """Whether `other` is this checkpoint, or an earlier state of the model on the way to it."""
        if other.model != self.model or other.head == self.head:
            return other.model == self.model
        writer = other.lineage[-1].writer if other.lineage else ""
        branches = itertools.pairwise([Branch("", 0), *self.lineage, Branch("", self.sequence)])
        return any(run.writer == writer and run.first <= other.sequence < then.first for run, then in branches)

    def piece_names(self) -> set[str]:
        return {name for generation in self.generations for name in generation.piece_names()}

    def encode(self) -> bytes:
        body = msgspec.json.encode(self)
        return msgspec.json.encode(_Envelope(self.format, crc32c.crc32c(body), msgspec.Raw(body)))

    @classmethod
    def decode(cls, encoded: bytes, store: str) -> Self:
        try:
            version = msgspec.json.decode(encoded, type=_Versioned).format
            if version > FORMAT:
                raise NewerFormatError(
                    f"the checkpoint in {store} has format {version}, and this version reads up to {FORMAT}; "
                    "upgrade recsys-stream"
                )
            envelope = msgspec.json.decode(encoded, type=_Envelope)
            if crc32c.crc32c(envelope.manifest) != envelope.checksum:
                raise msgspec.DecodeError("its checksum is wrong")
            return msgspec.json.decode(envelope.manifest, type=cls)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise CheckpointError(f"the checkpoint's manifest in {store} is damaged ({error}); {REMEDY}") from error


class _Versioned(msgspec.Struct):
    format: int


class _Envelope(_Versioned):
    checksum: int
    manifest: msgspec.Raw


class Segment(msgspec.Struct, array_like=True):
    array: str
    first: int  # the rows run on from here, unless `numbers` lists them
    numbers: memoryview  # little-endian uint32
    rows: memoryview


_decode_segments = msgspec.msgpack.Decoder(list[Segment]).decode


def encode_piece(name: str, segments: list[Segment]) -> bytes:
    body = msgspec.msgpack.encode(segments)
    return _checksum(name, body) + body


def decode_piece(name: str, piece: bytes, store: str) -> list[Segment]:
    body = memoryview(piece)[4:]
    if piece[:4] != _checksum(name, body):
        raise CheckpointError(f"piece {name} of the checkpoint in {store} is damaged; {REMEDY}")
    return _decode_segments(body)


def _checksum(name: str, body: bytes | memoryview) -> bytes:
    # It covers the name too, so that one piece cannot pass for another.
    return crc32c.crc32c(body, crc32c.crc32c(name.encode())).to_bytes(4, "little")
