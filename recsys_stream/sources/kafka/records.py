"""Walks the records of Kafka's batches in numba, a bounded run of them at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from kafka.errors import CorruptRecordError
from numpy.typing import NDArray

from recsys_stream.events.hashing import Bytes
from recsys_stream.events.schema import MAX_MESSAGE_BYTES
from recsys_stream.jit import kernel, step
from recsys_stream.sources.kafka.compression import unpacked

Integers = NDArray[np.int64]

RUN_BYTES = 2 << 20
MOST_RECORD_BYTES = MAX_MESSAGE_BYTES + (1 << 20)  # with its key and headers
HEAD_BYTES = 900_000  # that are kept of a value which is too large, for its dead letter
NULL, TOO_LARGE = -1, MAX_MESSAGE_BYTES + 1  # as sizes
OFFSET, TIME, SIZE = range(3)  # the columns of records

_DAMAGED = -1
_SMALLEST_RECORD, _LONGEST_VARINT = 7, 10


class PackedBatch(NamedTuple):
    header: tuple[int, int, int, int]  # its count of records, base offset, first timestamp, and the broker's or -1
    codec: int
    body: memoryview


class Run(NamedTuple):
    records: Integers
    values: NDArray[np.object_]


def runs_of(batches: Iterable[PackedBatch], first_offset: int) -> Iterator[Run]:
    """The records from `first_offset` on. One that is too large is passed over without being held."""
    walker = _Walker(first_offset)
    for header, codec, body in batches:
        walker.headers.append(header)
        for block in unpacked(codec, body):
            if walker.take(block) >= max(RUN_BYTES, walker.wanted):
                yield walker.walk()
    yield walker.walk()
    if walker.held or walker.skipping or any(count > 0 for count, *_ in walker.headers):
        raise walker.fault()


class _Walker:
    def __init__(self, first_offset: int) -> None:
        self.headers: list[Any] = []  # of the batches that have records left
        self.held = self.wanted = self.skipping = 0
        self._blocks: list[bytes | memoryview] = []
        self._first_offset = first_offset

    def take(self, block: bytes | memoryview) -> int:
        if self.skipping:
            block, self.skipping = block[self.skipping :], max(self.skipping - len(block), 0)
        self._blocks.append(block)
        self.held += len(block)
        return self.held

    def walk(self) -> Run:
        body, headers = b"".join(self._blocks), np.array(self.headers, np.int64).reshape(-1, 4)
        most = len(body) // _SMALLEST_RECORD
        most = min(most, int(headers[:, 0].clip(0, most).sum()))
        records, bounds, joined = (
            np.empty((most, 3), np.int64),
            np.zeros(most + 1, np.int64),
            np.empty(len(body), np.uint8),
        )
        count, end, self.wanted = _walk(
            headers, np.frombuffer(body, np.uint8), self._first_offset, records, bounds, joined
        )
        self.headers = headers[headers[:, 0] > 0].tolist()
        if count == _DAMAGED or (end < len(body) and not self.headers):
            raise self.fault()
        self._blocks, self.held = [body[end:]], max(len(body) - end, 0)
        self.skipping += max(end - len(body), 0)
        values = pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(bounds), pa.py_buffer(joined)])
        return Run(records[:count], values.to_numpy(zero_copy_only=False))

    def fault(self) -> CorruptRecordError:
        return CorruptRecordError(f"the records from offset {self._first_offset} do not fit their batches")


@kernel
def _walk(
    headers: Integers, body: Bytes, first_offset: int, records: Integers, bounds: Integers, joined: Bytes
) -> tuple[int, int, int]:
    """Counts each batch's records down as it reads them.

    Returns how many it kept, where the next begins, which may be past the end, and how much of that one it needs.
    """
    start = count = 0
    for batch in range(len(headers)):
        while headers[batch, 0] > 0:
            size, at = _varint(body, start)
            if at > len(body) and len(body) - start < _LONGEST_VARINT:
                return count, start, 0
            if not 0 < size < 2**31 or at > len(body):
                return _DAMAGED, 0, 0
            is_too_large = size > MOST_RECORD_BYTES
            needed, end = at + (HEAD_BYTES if is_too_large else size), at + size
            if needed > len(body):
                return count, start, needed - start
            time_delta, at = _varint(body, at + 1)  # past the attributes
            offset_delta, at = _varint(body, at)
            key_size, at = _varint(body, at)
            if key_size > end - at or count == len(records):
                return _DAMAGED, 0, 0
            value_size, at = _varint(body, at + max(key_size, 0))
            if is_too_large or (MAX_MESSAGE_BYTES < value_size <= end - at):
                kept, value_size = max(min(value_size, HEAD_BYTES, needed - at), 0), TOO_LARGE
            elif max(value_size, 0) > end - at:
                return _DAMAGED, 0, 0
            else:
                kept, value_size = max(value_size, 0), max(value_size, NULL)
            records[count, OFFSET], records[count, SIZE] = headers[batch, 1] + offset_delta, value_size
            records[count, TIME] = headers[batch, 3] if headers[batch, 3] >= 0 else headers[batch, 2] + time_delta
            if records[count, OFFSET] >= first_offset:
                source, target = body[at : at + kept], joined[bounds[count] :]
                for byte in range(kept):
                    target[byte] = source[byte]
                bounds[count + 1] = bounds[count] + kept
                count += 1
            headers[batch, 0], start = headers[batch, 0] - 1, end
    return count, start, 0


@step
def _varint(body: Bytes, at: int) -> tuple[int, int]:
    """A zigzag varint and the position after it, which is past the end if the varint is cut off."""
    value = 0
    for shift in range(0, 64, 7):
        if at >= len(body):
            break
        value |= int(body[at] & 0x7F) << shift
        at += 1
        if body[at - 1] < 0x80:
            return ((value >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1), at
    return 0, len(body) + 1
