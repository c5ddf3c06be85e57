"""Takes whole record batches from kafka-python, still packed.

The library builds a Python object per record, which costs more than learning the event does. Its
fetching, checksums and knowledge of transactions are all still used.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError

from recsys_stream.errors import InputError
from recsys_stream.sources.kafka.records import PackedBatch


class Fetched(NamedTuple):
    """What one fetch brought from one partition."""

    offset: int  # where the next fetch starts; the library reads it to tell that this is not old
    batches: list[PackedBatch]
    epochs: list[tuple[int, int]]  # each leader's first offset among them, and its epoch


class WholeBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Makes `poll` return one `Fetched` per partition. Reads committed records only."""

    leader_epoch: int

    def _unpack_records(self, partition: Any, records: Any, *_: object) -> Iterator[Fetched]:
        epochs: list[tuple[int, int]] = []
        batches, next_offset, epoch = [], self.fetch_offset, self.leader_epoch
        for batch in records:
            if batch.magic < 2:
                raise InputError(
                    f"topic {partition.topic} holds records in the format of Kafka 0.10, which is not read"
                )
            if not batch.validate_crc():
                raise CorruptRecordError(f"the batch at offset {batch.base_offset} of {partition} fails its checksum")
            if batch.leader_epoch != epoch or not epochs:
                epochs.append((batch.base_offset, batch.leader_epoch))
            next_offset, epoch = batch.next_offset, batch.leader_epoch
            if batch.is_transactional and self._is_aborted_or_marker(batch):
                continue
            broker_time = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else -1
            header = (batch.records_count, batch.base_offset, batch.first_timestamp, broker_time)
            batches.append(PackedBatch(header, batch.compression_type, memoryview(batch._buffer)[batch._pos :]))
        self.next_fetch_offset, self.leader_epoch = max(next_offset, self.fetch_offset), epoch
        yield Fetched(self.next_fetch_offset, batches, epochs)
        self.drain()

    def _is_aborted_or_marker(self, batch: Any) -> bool:
        self._consume_aborted_transactions_up_to(batch.last_offset)
        if batch.is_control_batch:
            self.aborted_producer_ids.discard(batch.producer_id)
            return True
        return bool(self._is_batch_aborted(batch))
