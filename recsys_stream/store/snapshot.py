"""Which rows go into a checkpoint: the changed ones, and the next slice of a rolling copy of all.

The slice is at least as large as the changes, so a lap of it bounds what a restore must read, and
nothing is ever compacted.
"""

import functools
import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_stream.store.format import (
    FORMAT,
    PIECE_BYTES,
    Array,
    Branch,
    Cursor,
    Generation,
    Manifest,
    Segment,
    encode_piece,
)

LAP_SECONDS = 20 * 60
_NUMBER = np.dtype("<u4")

Selection = range | NDArray[np.intp]


@dataclass(frozen=True)
class Contents:
    """All that a checkpoint holds."""

    model: str
    arrays: Mapping[str, NDArray[Any]]  # the rows in use
    changed: Mapping[str, NDArray[np.intp]]  # row numbers, in order, since the previous snapshot
    settings: dict[str, Any]
    summary: dict[str, int]
    positions: dict[str, dict[str, Any]]
    lineage: Sequence[Branch] = ()

    @property
    def changed_bytes(self) -> int:
        return sum(len(numbers) * self.arrays[name].itemsize for name, numbers in self.changed.items())


class Snapshot:
    """One generation. It reads the live arrays: a row that changes before it is copied or written may come out torn."""

    def __init__(self, contents: Contents, previous: Manifest | None, sequence: int, rolls: bool = True) -> None:
        """With no `previous` manifest, it holds everything. Unless it `rolls`, it holds the changes alone."""
        self.contents = contents
        arrays = {
            name: Array(layout_of(rows.dtype), len(rows), _fields_of(rows.dtype))
            for name, rows in contents.arrays.items()
        }
        if previous and not can_build_on(previous, contents.arrays):
            previous, rolls = None, True
        now = int(time.time() * 1000)
        start = previous.cursor if previous else (0, 0, 0)
        lap_share = (now - previous.written_at) / 1000 / LAP_SECONDS if previous else 1.0
        selections: Sequence[tuple[str, Selection]]
        selections, end = _select(contents, start, lap_share) if rolls else ([*contents.changed.items()], start)
        self.size = sum(len(rows) * contents.arrays[name].itemsize for name, rows in selections)
        self._plan = list(_into_pieces(contents.arrays, selections))
        self._copy: list[list[Segment]] | None = None

        self._generation = Generation(secrets.token_hex(8), len(self._plan), start)
        generations = [*(previous.generations if previous else []), self._generation]
        a_lap_ago = (end[0] - 1, *end[1:])
        oldest_needed = max(number for number, generation in enumerate(generations) if generation.start <= a_lap_ago)
        self.manifest = Manifest(
            contents.model,
            sequence,
            now,
            generations[oldest_needed:],
            end,
            arrays,
            contents.settings,
            contents.summary,
            contents.positions,
            list(contents.lineage),
            FORMAT,
        )

    def copy(self) -> None:
        self._copy = list(self._segments())

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        for name, segments in zip(self._generation.piece_names(), self._copy or self._segments(), strict=True):
            yield name, encode_piece(name, segments)

    def _segments(self) -> Iterator[list[Segment]]:
        return ([_segment(name, self.contents.arrays[name], rows) for name, rows in parts] for parts in self._plan)


def can_build_on(previous: Manifest, arrays: Mapping[str, NDArray[Any]]) -> bool:
    """Not after an upgrade, and not once an array has shrunk: earlier generations would bring its rows back."""
    if previous.format != FORMAT or list(previous.arrays) != list(arrays):
        return False
    pairs = zip(previous.arrays.values(), arrays.values(), strict=True)
    return all(then.layout == layout_of(now.dtype) and then.rows <= len(now) for then, now in pairs)


@functools.cache
def _fields_of(dtype: np.dtype[Any]) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


@functools.cache
def layout_of(dtype: np.dtype[Any]) -> str:
    return hashlib.sha256(repr(dtype.descr).encode()).hexdigest()[:12]


def apply(segment: Segment, array: NDArray[Any]) -> NDArray[np.intp]:
    """Put a segment's rows in their places, and return their numbers."""
    numbers, rows = _unpack(segment, array)
    _as_bytes(array)[numbers if len(segment.numbers) else slice(segment.first, segment.first + len(rows))] = rows
    return numbers


def differences(newest_first: Iterable[Segment], arrays: Mapping[str, NDArray[Any]]) -> Iterator[Segment]:
    """The newest form of each row, if it is not the one that `arrays` hold. Most of a rolling copy is."""
    met = {name: np.zeros(len(array), np.bool_) for name, array in arrays.items()}
    for segment in newest_first:
        array = arrays[segment.array]
        numbers, rows = _unpack(segment, array)
        is_news = ~met[segment.array][numbers] & (_as_bytes(array)[numbers] != rows).any(axis=1)
        met[segment.array][numbers] = True
        if is_news.any():
            yield _listed(segment.array, numbers[is_news], rows[is_news])


def _unpack(segment: Segment, array: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    rows = np.frombuffer(segment.rows, np.uint8).reshape(-1, array.itemsize)
    if len(segment.numbers):
        return np.frombuffer(segment.numbers, _NUMBER).astype(np.intp), rows
    return np.arange(segment.first, segment.first + len(rows)), rows


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    # numpy copies records field by field, which is slow and leaves their padding undefined.
    return array.view(np.uint8).reshape(len(array), array.itemsize)


def _segment(name: str, array: NDArray[Any], rows: Selection) -> Segment:
    if isinstance(rows, range):
        return Segment(name, rows.start, memoryview(b""), _as_bytes(array)[rows.start : rows.stop].flatten().data)
    return _listed(name, rows, _as_bytes(array).take(rows, axis=0))


def _listed(name: str, numbers: NDArray[np.intp], rows: NDArray[np.uint8]) -> Segment:
    return Segment(name, 0, numbers.astype(_NUMBER).view(np.uint8).data, rows.ravel().data)


def _select(contents: Contents, start: Cursor, lap_share: float) -> tuple[list[tuple[str, Selection]], Cursor]:
    arrays = contents.arrays
    total = sum(rows.nbytes for rows in arrays.values())
    changed = contents.changed_bytes
    budget = max(changed, int(total * lap_share), 1)
    if changed + budget >= total:
        return [(name, range(len(rows))) for name, rows in arrays.items()], (start[0] + 1, *start[1:])

    names = list(arrays)
    selections: list[tuple[str, Selection]] = []
    left_over = dict(contents.changed)
    lap, number, row = start
    while budget > 0:
        name = names[number]
        stop = min(len(arrays[name]), row - budget // -arrays[name].itemsize)
        selections.append((name, range(row, stop)))
        left_over[name] = left_over[name][(left_over[name] < row) | (left_over[name] >= stop)]
        budget -= (stop - row) * arrays[name].itemsize
        row = stop
        if stop == len(arrays[name]):
            lap, number, row = lap + (number + 1) // len(names), (number + 1) % len(names), 0
    return [*selections, *left_over.items()], (lap, number, row)


def _into_pieces(
    arrays: Mapping[str, NDArray[Any]], selections: Sequence[tuple[str, Selection]]
) -> Iterator[list[tuple[str, Selection]]]:
    piece: list[tuple[str, Selection]] = []
    room = PIECE_BYTES
    for name, rows in selections:
        row_bytes = arrays[name].itemsize + (0 if isinstance(rows, range) else _NUMBER.itemsize)
        while len(rows):
            fitting = max(room // row_bytes, 1)
            piece.append((name, rows[:fitting]))
            room -= len(rows[:fitting]) * row_bytes
            rows = rows[fitting:]
            if len(rows) or room <= 0:
                yield piece
                piece, room = [], PIECE_BYTES
    if piece:
        yield piece
