"""Kafka topics as a source. Positions come from the checkpoint, never from a consumer group."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, OffsetOutOfRangeError

from recsys_stream.errors import OutageError
from recsys_stream.events.messages import from_mapped, from_messages
from recsys_stream.events.times import NO_TIME
from recsys_stream.sources.base import Delivery, GapError, Positions, Start
from recsys_stream.sources.kafka.address import CALL_TIMEOUT_MS, KafkaAddress
from recsys_stream.sources.kafka.merge import Lane, take_earliest
from recsys_stream.sources.kafka.record_batches import WholeBatches
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)

BATCH_MESSAGES = 16384
PAUSE_ABOVE_MESSAGES = 2 * BATCH_MESSAGES
METADATA_EVERY_MS = 2000
SILENCE_SECONDS = 10.0


def position_key(topic: str) -> str:
    # Brokers move, so their address is no part of the key. The entry's `identity` names the topic exactly.
    return f"kafka:{topic}"


class KafkaSource:
    def __init__(
        self,
        address: KafkaAddress,
        codes: Mapping[str, int],
        stored: Positions,
        start: Start,
        accept_gap: bool = False,
        reading: Reading = NATIVE,
    ) -> None:
        self.lag: int | None = None
        self._address, self._start, self._accept_gap = address, start, accept_gap
        self._codes, self._mapping = reading.message_codes(codes), reading.knowing(codes).translation
        self._delivered = {key: stored[key] for key in map(position_key, address.topics) if key in stored}
        self._consumer: Any = None
        self._lanes: dict[TopicPartition, Lane] = {}
        self._identities: dict[str, str] = {}
        self._first_ends: dict[TopicPartition, int] | None = None
        # Topics that have yet to show an interaction, and how far the model had learned when it met them.
        self._unchecked: dict[str, int] = {}
        self._heard_at = 0.0

    def poll(self) -> Delivery | None:
        try:
            if self._consumer is None or self._layout_changed():
                self._connect()
            delivery = self._deliver()
            if delivery is None:
                self._fetch()
                delivery = self._deliver()
        except OffsetOutOfRangeError:
            self.close()  # connecting again measures the gap
            return None
        except KafkaError as error:
            self.close()
            raise self._address.outage(error) from error
        except BaseException:
            # The client does not recover from every fault, and a new one resumes from what was delivered.
            self.close()
            raise
        self.lag = sum(max(lane.end - lane.position, 0) for lane in self._lanes.values())
        return delivery

    def at_end(self) -> bool:
        return (
            self._consumer is not None
            and self._delivered == self._positions()
            and all(self._lanes[part].position >= end for part, end in (self._first_ends or {}).items())
        )

    def close(self) -> None:
        if self._consumer is not None:
            consumer, self._consumer = self._consumer, None
            consumer.close(timeout_ms=1000)

    def _connect(self) -> None:
        self.close()
        self._consumer = consumer = KafkaConsumer(
            **self._address.client_options(),
            isolation_level="read_committed",
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            metadata_max_age_ms=METADATA_EVERY_MS,
            fetch_max_wait_ms=250,
            fetch_max_bytes=16 << 20,
            max_partition_fetch_bytes=2 << 20,
            metrics_enabled=False,
        )
        consumer._fetcher.PartitionRecords = WholeBatches
        cluster = consumer._cluster
        # The constructor passes neither on. The second is also how long it waits to first ask about the topics.
        cluster.config |= {"allow_auto_create_topics": False, "retry_backoff_ms": 10}
        cluster.add_listener(self._note_metadata)
        self._heard_at = 0.0
        cluster.set_topics(self._address.topics)
        self._await_topics()
        partitions, self._identities = self._layout()
        consumer.assign(partitions)
        firsts = consumer.beginning_offsets(partitions, CALL_TIMEOUT_MS)
        ends = consumer.end_offsets(partitions, CALL_TIMEOUT_MS)
        self._lanes = {part: self._open_lane(part, firsts[part], ends[part]) for part in partitions}
        self._check_for_gaps(firsts)
        for part, lane in self._lanes.items():
            consumer.seek(part, lane.position)
        self._first_ends = {part: min(end, (self._first_ends or ends).get(part, 0)) for part, end in ends.items()}

    def _note_metadata(self, _: object) -> None:
        self._heard_at = time.monotonic()

    def _await_topics(self) -> None:
        deadline = time.monotonic() + 1
        cluster = self._consumer._cluster
        while not all(map(cluster.partitions_for_topic, self._address.topics)):
            if time.monotonic() > deadline + (0 if self._heard_at else CALL_TIMEOUT_MS / 1000):
                return
            time.sleep(0.005)

    def _layout(self) -> tuple[list[TopicPartition], dict[str, str]]:
        cluster = self._consumer._cluster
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

    def _layout_changed(self) -> bool:
        return self._layout() != (list(self._lanes), self._identities)

    def _open_lane(self, part: TopicPartition, first: int, end: int) -> Lane:
        entry = self._delivered.get(position_key(part.topic))
        if entry and entry["identity"] != self._identities[part.topic]:
            position, since = first, 0
        elif entry and "unchecked" not in entry:
            position, since = entry["offsets"].get(str(part.partition), 0), entry["since"]
        else:
            start = replace(self._start, learned_until=entry["unchecked"]) if entry else self._start
            position, since = entry["offsets"].get(str(part.partition), 0) if entry else first, start.since()
            if start.choice == "latest":
                position = max(end - start.back, first)
            elif start.choice is None and start.learned_until != NO_TIME:
                self._unchecked[part.topic] = start.learned_until
        return Lane(part.topic, part.partition, position, end, since)

    def _check_for_gaps(self, firsts: dict[TopicPartition, int]) -> None:
        faults, missing = [], 0
        for topic, identity in self._identities.items():
            if self._delivered.get(position_key(topic), {}).get("identity", identity) != identity:
                faults.append(
                    f"topic {topic} was created anew or is on another cluster, so what it held unread is unknown"
                )
        for part, lane in self._lanes.items():
            where = f"{lane.topic} partition {lane.partition}"
            if lane.position < firsts[part]:
                missing += firsts[part] - lane.position
                faults.append(f"{firsts[part] - lane.position:,} messages of {where} expired unread")
                lane.fetched_to = firsts[part]
            elif lane.position > lane.end and self._is_past_log_end(part, lane.position):
                faults.append(f"{where} has lost messages: it ends at {lane.end}, and was read to {lane.position}")
                lane.fetched_to = lane.end
        if faults and not self._accept_gap:
            raise GapError("; ".join(faults), missing)
        if faults:
            log.warning("accepting a gap: %s", "; ".join(faults))
        self._accept_gap = False  # consent at the start is not consent to a later gap

    def _is_past_log_end(self, part: TopicPartition, position: int) -> bool:
        # A new leader's end can trail for a moment.
        time.sleep(1)
        return bool(self._consumer.end_offsets([part], CALL_TIMEOUT_MS)[part] < position)

    def _fetch(self) -> None:
        full = {part for part, lane in self._lanes.items() if len(lane.offsets) > PAUSE_ABOVE_MESSAGES}
        self._consumer.resume(*(self._consumer.paused() - full))
        self._consumer.pause(*full)
        for part, fetches in self._consumer.poll(timeout_ms=250, max_records=1 << 30).items():
            lane = self._lanes[part]
            for fetched in fetches:
                lane.add(fetched)
            lane.end = max(lane.end, self._consumer.highwater(part) or 0)

    def _positions(self) -> Positions:
        positions: Positions = {}
        for lane in self._lanes.values():
            entry = {"identity": self._identities[lane.topic], "since": lane.since, "offsets": {}}
            if lane.topic in self._unchecked:
                entry["unchecked"] = self._unchecked[lane.topic]
            positions.setdefault(position_key(lane.topic), entry)["offsets"][str(lane.partition)] = lane.position
        return positions

    def _deliver(self) -> Delivery | None:
        lanes = list(self._lanes.values())
        merged = take_earliest(lanes, BATCH_MESSAGES)
        if merged is None:
            # Positions also move with no message: at a start, past a gap, and over transaction markers.
            if (positions := self._positions()) == self._delivered:
                return None
            self._delivered = positions
            return Delivery(from_messages([], self._codes), positions, str)

        if self._mapping:
            batch = from_mapped(merged.values, self._mapping, self._codes, merged.times)
        else:
            batch = from_messages(merged.values, self._codes, merged.times)
        if any(lane.since for lane in lanes):
            batch.skip_between(0, np.array([lane.since for lane in lanes])[merged.lanes[batch.rows["origin"]]])
        for topic, learned_until in list(self._unchecked.items()):
            in_topic = np.array([lane.topic == topic for lane in lanes])[merged.lanes[batch.rows["origin"]]]
            if replace(self._start, learned_until=learned_until).cleared_by(batch.select(in_topic), f"topic {topic}"):
                del self._unchecked[topic]
        self._delivered = positions = self._positions()
        names = [f"{lane.topic} partition {lane.partition}" for lane in lanes]

        def locate(origin: int) -> str:
            return f"{names[merged.lanes[origin]]} offset {merged.offsets[origin]}"

        return Delivery(batch, positions, locate, merged.values)
