"""Kafka topics as a source. Positions come from the checkpoint, never from a consumer group."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from kafka import TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError

from recsys_stream.events.batch import MALFORMED, Batch
from recsys_stream.events.messages import TOO_LARGE as IS_TOO_LARGE
from recsys_stream.events.messages import from_mapped, from_messages
from recsys_stream.events.omissions import TOMBSTONE
from recsys_stream.events.row_keys import NO_KEYS, Keys
from recsys_stream.events.times import HOUR_MS, NO_TIME, format_time
from recsys_stream.sources.base import Delivery, GapError, Positions, Start, leave_out, leave_out_rounded
from recsys_stream.sources.kafka.address import CALL_TIMEOUT_MS, KafkaAddress, is_same_topic, position_key
from recsys_stream.sources.kafka.consumer import Consumer
from recsys_stream.sources.kafka.merge import NO_EPOCH, Lane, Merged, take_earliest
from recsys_stream.sources.kafka.records import NULL, OFFSET, SIZE, TIME, TOO_LARGE
from recsys_stream.sources.reading import NATIVE, Reading

log = logging.getLogger(__name__)


class KafkaSource:
    def __init__(
        self,
        address: KafkaAddress,
        codes: Mapping[str, int],
        stored: Positions,
        start: Start,
        accept_gap: bool = False,
        reading: Reading = NATIVE,
        file_rows: Keys = NO_KEYS,
    ) -> None:
        """`file_rows` are the learned rows of the day on which the topic takes over from files."""
        self.lag: int | None = None
        self.refusals: list[str] = []
        self._file_rows = file_rows
        self._address, self._start, self._accept_gap = address, start, accept_gap
        self._codes, self._mapping = reading.message_codes(codes), reading.knowing(codes).translation
        self._delivered = {key: stored[key] for key in map(position_key, address.topics) if key in stored}
        self._consumer: Consumer | None = None
        self._lanes: dict[TopicPartition, Lane] = {}
        # Each topic's position, but for its offsets. It has `unchecked` until the topic has shown an interaction.
        self._entries: dict[str, dict[str, Any]] = {}
        self._first_ends: dict[TopicPartition, int] | None = None

    def poll(self) -> Delivery | None:
        try:
            if self._consumer is None or self._consumer.has_changed():
                self._connect()
            delivery = self._deliver()
            if delivery is None and self._fetch():
                delivery = self._deliver()
        except (OffsetOutOfRangeError, LogTruncationError):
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
            consumer.close()

    def _connect(self) -> None:
        self.close()
        self._consumer = consumer = Consumer(self._address)
        firsts = consumer.client.beginning_offsets(consumer.partitions, CALL_TIMEOUT_MS)
        ends = consumer.client.end_offsets(consumer.partitions, CALL_TIMEOUT_MS)
        faults, known = [], {}
        for topic, identity in consumer.identities.items():
            entry = self._delivered.get(position_key(topic))
            if entry and is_same_topic(entry["identity"], identity):
                known[topic] = entry
            elif entry:
                faults.append(
                    f"topic {topic} was created anew or is on another cluster, so what it held unread is unknown"
                )
            self._entries[topic] = self._start.with_skips(self._open_entry(known.get(topic)) | {"identity": identity})
        self._lanes = {
            part: self._open_lane(part, known.get(part.topic), firsts[part], ends[part]) for part in consumer.partitions
        }
        self._heed_gaps(consumer, faults, firsts)
        for part, lane in self._lanes.items():
            consumer.seek(part, lane.position, lane.epoch)
        self._first_ends = {part: min(end, (self._first_ends or ends).get(part, 0)) for part, end in ends.items()}

    def _open_entry(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        kept: dict[str, Any] = {name: stored[name] for name in ("since", "skip") if name in stored} if stored else {}
        if stored and "unchecked" not in stored:
            if stored["since"] > max(time.time() * 1000 + HOUR_MS, self._start.since()):
                log.warning(
                    "the topic was to begin at %s, in the future; it is read from here", format_time(stored["since"])
                )
                return kept | {"since": 0}
            return kept
        start = replace(self._start, learned_until=stored["unchecked"]) if stored else self._start
        must_check = start.choice is None and start.learned_until != NO_TIME
        return kept | {"since": start.since()} | ({"unchecked": start.learned_until} if must_check else {})

    def _open_lane(self, part: TopicPartition, stored: dict[str, Any] | None, first: int, end: int) -> Lane:
        if self._start.choice == "latest" and (stored is None or "unchecked" in stored):
            return Lane(part.topic, part.partition, max(end - self._start.back, first), end)
        if stored is None:
            return Lane(part.topic, part.partition, first, end)
        position, epoch = (
            stored["offsets"].get(str(part.partition), 0),
            stored.get("epochs", {}).get(str(part.partition)),
        )
        return Lane(part.topic, part.partition, position, end, NO_EPOCH if epoch is None else epoch)

    def _heed_gaps(self, consumer: Consumer, faults: list[str], firsts: dict[TopicPartition, int]) -> None:
        missing = 0
        for part, lane in self._lanes.items():
            where = f"{lane.topic} partition {lane.partition}"
            if lane.position <= firsts[part]:
                if lane.position < firsts[part]:
                    missing += firsts[part] - lane.position
                    faults.append(f"{firsts[part] - lane.position:,} messages of {where} expired unread")
                lane.unpacked_to, lane.epoch = firsts[part], NO_EPOCH
                continue
            try:
                consumer.check_log(part, lane.position, lane.epoch)
            except LogTruncationError as truncation:
                if fork := truncation.divergent_offsets[part]:
                    log.warning(
                        "a new leader of %s has dropped %s messages that are learned; reading on from offset %d",
                        *(where, f"{lane.position - fork.offset:,}", fork.offset),
                    )
                    lane.unpacked_to, lane.epoch = fork.offset, fork.leader_epoch
                else:
                    faults.append(f"{where} has lost messages that were read, and it is unknown from where on")
                    lane.unpacked_to, lane.epoch = min(lane.position, lane.end), NO_EPOCH
            if lane.position > lane.end and consumer.ends_before(part, lane.position):
                faults.append(f"{where} has lost messages: it ends at {lane.end}, and was read to {lane.position}")
                lane.unpacked_to, lane.epoch = lane.end, NO_EPOCH
        if faults and not self._accept_gap:
            raise GapError("; ".join(faults), missing)
        if faults:
            log.warning("accepting a gap: %s", "; ".join(faults))
        self._accept_gap = False  # consent at the start is not consent to a later gap

    def _fetch(self) -> bool:
        """Returns whether the topics are still those that were opened."""
        assert self._consumer is not None
        fetches = self._consumer.fetch({part for part, lane in self._lanes.items() if lane.is_full})
        if self._consumer.has_changed():
            self.close()
            return False
        for part, fetched in fetches.items():
            lane = self._lanes[part]
            for each in fetched:
                lane.add(each)
            lane.end = max(lane.end, self._consumer.client.highwater(part) or 0)
        return True

    def _positions(self) -> Positions:
        positions: Positions = {
            position_key(topic): entry | {"offsets": {}, "epochs": {}} for topic, entry in self._entries.items()
        }
        for lane in self._lanes.values():
            entry = positions[position_key(lane.topic)]
            entry["offsets"][str(lane.partition)], entry["epochs"][str(lane.partition)] = lane.position, lane.epoch
        return positions

    def _deliver(self) -> Delivery | None:
        lanes = list(self._lanes.values())
        merged = take_earliest(lanes)
        if merged is None:
            # Positions also move with no message: at a start, past a gap, and over transaction markers.
            if (positions := self._positions()) == self._delivered:
                return None
            self._delivered = positions
            return Delivery(from_messages([], self._codes), positions, str)

        batch = self._decode(merged)
        for topic, entry in self._entries.items():
            if entry["since"] or entry.keys() & {"skip", "unchecked"}:
                in_topic = np.array([lane.topic == topic for lane in lanes])[merged.lanes[batch.rows["origin"]]]
                leave_out(batch, entry, in_topic)
                if entry["since"] and len(self._file_rows):
                    leave_out_rounded(batch, entry["since"], self._file_rows, in_topic)
                start = replace(self._start, learned_until=entry.get("unchecked", NO_TIME))
                if "unchecked" in entry and start.cleared_by(batch.select(in_topic), f"topic {topic}"):
                    del entry["unchecked"]
        self._delivered = positions = self._positions()
        names = [f"{lane.topic} partition {lane.partition}" for lane in lanes]

        def locate(origin: int) -> str:
            return f"{names[merged.lanes[origin]]} offset {merged.records[origin, OFFSET]}"

        return Delivery(batch, positions, locate, merged.values)

    def _decode(self, merged: Merged) -> Batch:
        values, sizes, times = merged.values, merged.records[:, SIZE], merged.records[:, TIME]
        has_no_value = (sizes == NULL) | (sizes == TOO_LARGE)
        if has_no_value.any():
            values = [b"" if is_absent else value for value, is_absent in zip(values, has_no_value, strict=True)]
        if self._mapping:
            batch = from_mapped(values, self._mapping, self._codes, times)
        else:
            batch = from_messages(values, self._codes, times)
        for row in np.flatnonzero(has_no_value[batch.rows["origin"]]).tolist():
            is_tombstone = sizes[batch.rows["origin"][row]] == NULL
            batch.rows["problem"][row], batch.notes[row] = TOMBSTONE if is_tombstone else MALFORMED, IS_TOO_LARGE
        return batch
