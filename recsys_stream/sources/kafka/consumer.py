"""One kafka-python consumer of whole topics, which knows when they are no longer those that it opened."""

import time
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from recsys_stream.errors import OutageError
from recsys_stream.sources.kafka.address import CALL_TIMEOUT_MS, KafkaAddress
from recsys_stream.sources.kafka.clients import open_client
from recsys_stream.sources.kafka.merge import NO_EPOCH
from recsys_stream.sources.kafka.record_batches import Fetched, WholeBatches

WAIT_MS = 250
SILENCE_SECONDS = 10.0
PAUSE_SECONDS = 0.05  # too short to delete a topic, make it again and fill it
_OPTIONS = {
    "isolation_level": "read_committed",
    "auto_offset_reset": "none",
    "allow_auto_create_topics": False,
    "metadata_max_age_ms": 2000,
    "fetch_max_wait_ms": WAIT_MS,
    "fetch_max_bytes": 16 << 20,
    "max_partition_fetch_bytes": 2 << 20,
    "metrics_enabled": False,
}


class Consumer:
    def __init__(self, address: KafkaAddress) -> None:
        self._address, self._heard_at, self._looked_at = address, 0.0, time.monotonic()
        self._is_in_doubt = False
        self.client = open_client(KafkaConsumer, address.client_options() | _OPTIONS)
        try:
            self.client._fetcher.PartitionRecords = self._whole_batches
            self._cluster = cluster = self.client._cluster
            # The constructor passes neither on. The second is also how long it waits to first ask about the topics.
            cluster.config |= {"allow_auto_create_topics": False, "retry_backoff_ms": 10}
            cluster.add_listener(self._note_metadata)
            cluster.set_topics(address.topics)
            self._await_topics()
            self.partitions, self.identities = self._layout()
            self.client.assign(self.partitions)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.client.close(timeout_ms=1000)

    def fetch(self, paused: set[TopicPartition]) -> dict[TopicPartition, list[Fetched]]:
        """Ask `has_changed` before using what it gives."""
        self.client.resume(*(self.client.paused() - paused))
        self.client.pause(*paused)
        fetches: dict[TopicPartition, list[Fetched]] = self.client.poll(timeout_ms=WAIT_MS, max_records=1 << 30)
        # A fetch names its topic and not the topic's id, so one that was made anew in a pause answers it too.
        self._is_in_doubt |= time.monotonic() - self._looked_at > PAUSE_SECONDS
        moved = [part for part, fetched in fetches.items() if any(each.epochs for each in fetched)]
        if self._is_in_doubt and moved:
            self.client._manager.run(self._refresh, self._cluster.leader_for_partition(moved[0]))
            self._is_in_doubt = False
        self._looked_at = time.monotonic()
        return fetches

    def has_changed(self) -> bool:
        return self._layout() != (self.partitions, self.identities)

    def seek(self, part: TopicPartition, offset: int, epoch: int) -> None:
        self.client._subscription.seek(part, OffsetAndMetadata(offset, "", epoch))  # the client's own takes no epoch

    def check_log(self, part: TopicPartition, offset: int, epoch: int) -> None:
        """Raises LogTruncationError if a later leader's log parts from what was read before `offset`."""
        if epoch != NO_EPOCH and epoch < (self._cluster.leader_epoch_for_partition(part) or 0):
            self.seek(part, offset, epoch)
            for _ in range(2):  # the second call raises what the first has found
                self.client.position(part, CALL_TIMEOUT_MS)
            if not self.client._subscription.is_fetchable(part):
                raise OutageError(f"the leader of {part.topic} partition {part.partition} does not answer")

    def ends_before(self, part: TopicPartition, offset: int) -> bool:
        time.sleep(1)  # a new leader's end can trail for a moment
        return bool(self.client.end_offsets([part], CALL_TIMEOUT_MS)[part] < offset)

    def _whole_batches(self, offset: int, part: TopicPartition, *arguments: Any, **options: Any) -> WholeBatches:
        batches = WholeBatches(offset, part, *arguments, **options)
        # Or a fetch that brings nothing would leave the position with no epoch to check.
        batches.leader_epoch = self.client._subscription.assignment[part].position.leader_epoch
        return batches

    def _note_metadata(self, _: object) -> None:
        self._heard_at = time.monotonic()

    async def _refresh(self, broker: int | None) -> None:
        """The library's own way may give the answer to an earlier question."""
        manager = self.client._manager
        answer = manager.send(self._cluster.metadata_request(), broker)
        self._cluster.update_metadata(await manager.wait_for(answer, CALL_TIMEOUT_MS))

    def _await_topics(self) -> None:
        deadline = time.monotonic() + 1
        while not all(map(self._cluster.partitions_for_topic, self._address.topics)):
            if time.monotonic() > deadline + (0 if self._heard_at else CALL_TIMEOUT_MS / 1000):
                return
            time.sleep(0.005)

    def _layout(self) -> tuple[list[TopicPartition], dict[str, str]]:
        cluster = self._cluster
        if time.monotonic() - self._heard_at > SILENCE_SECONDS:
            raise OutageError(f"{self._address} does not answer")
        partitions, identities = [], {}
        for topic in self._address.topics:
            numbers = cluster.partitions_for_topic(topic)
            if not numbers:
                fault = "may not be read by this client" if topic in cluster.unauthorized_topics else "does not exist"
                raise OutageError(f"topic {topic} {fault} in {self._address}")
            partitions += [TopicPartition(topic, number) for number in sorted(numbers)]
            identities[topic] = f"{cluster.cluster_id}/{cluster.topic_id(topic)}"
        return partitions, identities
