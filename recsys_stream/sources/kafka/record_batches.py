"""Takes whole record batches from kafka-python and walks them in numba.

The library builds a Python object per record, which costs more than learning the event does. Its
fetching, checksums, decompression and knowledge of transactions are all still used.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from numpy.typing import NDArray

from recsys_stream.errors import InputError
from recsys_stream.events.hashing import Bytes
from recsys_stream.jit import kernel, step

Integers = NDArray[np.int64]
DAMAGED = -1
_SMALLEST_RECORD = 7


class Fetched(NamedTuple):
    """The records that one fetch brought from one partition."""

    offset: int  # where the next fetch starts; the library reads it to tell that this is not old
    offsets: Integers
    times: Integers
    values: NDArray[np.object_]


class WholeBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Makes `poll` return one `Fetched` per partition. Reads committed records only."""

    def _unpack_records(self, partition: Any, records: Any, *_: object) -> Iterator[Fetched]:
        headers, bodies, next_offset, epoch = [], [], self.fetch_offset, -1
        for batch in records:
            if batch.magic < 2:
                raise InputError(
                    f"topic {partition.topic} holds records in the format of Kafka 0.10, which is not read"
                )
            if not batch.validate_crc():
                raise CorruptRecordError(f"the batch at offset {batch.base_offset} of {partition} fails its checksum")
            next_offset, epoch = batch.next_offset, batch.leader_epoch
            if batch.is_transactional and self._is_aborted_or_marker(batch):
                continue
            batch._maybe_uncompress()
            bodies.append(memoryview(batch._buffer)[batch._pos :])
            broker_time = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else -1
            headers.append((batch.records_count, batch.base_offset, batch.first_timestamp, broker_time))
        found = split_records(np.array(headers, np.int64).reshape(-1, 4), b"".join(bodies), self.fetch_offset)
        self.next_fetch_offset, self.leader_epoch = max(next_offset, self.fetch_offset), epoch
        yield Fetched(self.next_fetch_offset, *found)
        self.drain()

    def _is_aborted_or_marker(self, batch: Any) -> bool:
        self._consume_aborted_transactions_up_to(batch.last_offset)
        if batch.is_control_batch:
            self.aborted_producer_ids.discard(batch.producer_id)
            return True
        return bool(self._is_batch_aborted(batch))


def split_records(headers: Integers, body: bytes, first_offset: int) -> tuple[Integers, Integers, NDArray[np.object_]]:
    """The offsets, times and values of the records from `first_offset` on.

    A row of `headers` is a batch's record count, base offset, first timestamp, and the broker's
    timestamp or -1. `body` is the batches' records, joined.
    """
    most = len(body) // _SMALLEST_RECORD
    most = min(most, int(headers[:, 0].clip(0, most).sum()))
    offsets, times, bounds = np.empty(most, np.int64), np.empty(most, np.int64), np.zeros(most + 1, np.int64)
    joined = np.empty(len(body), np.uint8)
    count = _walk(headers, np.frombuffer(body, np.uint8), first_offset, offsets, times, bounds, joined)
    if count == DAMAGED:
        raise CorruptRecordError(f"the records from offset {first_offset} do not fit their batches")
    values = pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(bounds), pa.py_buffer(joined)])
    return offsets[:count], times[:count], values.to_numpy(zero_copy_only=False)


@kernel
def _walk(
    headers: Integers,
    body: Bytes,
    first_offset: int,
    offsets: Integers,
    times: Integers,
    bounds: Integers,
    joined: Bytes,
) -> int:
    at = count = 0
    for batch in range(len(headers)):
        for _ in range(headers[batch, 0]):
            size, at = _varint(body, at)
            if not 0 < size <= len(body) - at or count == len(offsets):
                return DAMAGED
            end = at + size
            time_delta, at = _varint(body, at + 1)  # past the attributes
            offset_delta, at = _varint(body, at)
            key_size, at = _varint(body, at)
            if key_size > end - at:
                return DAMAGED
            value_size, at = _varint(body, at + max(key_size, 0))
            value_size = max(value_size, 0)
            if value_size > end - at:
                return DAMAGED
            offsets[count] = headers[batch, 1] + offset_delta
            times[count] = headers[batch, 3] if headers[batch, 3] >= 0 else headers[batch, 2] + time_delta
            if offsets[count] >= first_offset:
                source, target = body[at : at + value_size], joined[bounds[count] :]
                for byte in range(value_size):
                    target[byte] = source[byte]
                bounds[count + 1] = bounds[count] + value_size
                count += 1
            at = end
    return count if at == len(body) else DAMAGED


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
