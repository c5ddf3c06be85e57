"""Sends messages to a topic, and does not let a failed one pass unnoticed. Does not import numba."""

import logging
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError

from recsys_stream.errors import InputError, OutageError, SettingsError
from recsys_stream.sources.kafka.address import KafkaAddress

log = logging.getLogger(__name__)

BLOCK_MS = 5000


class Producer:
    def __init__(self, address: KafkaAddress, **options: Any) -> None:
        if len(address.topics) != 1:
            raise SettingsError(f"events are published to one topic, not to {', '.join(address.topics)}")
        self._address, self._topic = address, address.topics[0]
        self._failures = 0
        self._last_failure: BaseException | None = None
        defaults = {"linger_ms": 2, "batch_size": 256 << 10, "max_block_ms": BLOCK_MS, "metrics_enabled": False}
        try:
            self._client = KafkaProducer(**address.client_options() | defaults | options)
        except KafkaError as error:
            raise address.outage(error) from error

    def send(self, message: bytes, key: bytes | None, headers: Sequence[tuple[str, bytes]] = ()) -> None:
        try:
            self._client.send(self._topic, message, key, list(headers)).add_errback(self._note_failure)
        except MessageSizeTooLargeError as error:
            raise InputError(f"an event of {len(message):,} bytes is larger than Kafka takes") from error
        except KafkaError as error:
            raise OutageError(f"cannot send to topic {self._topic} in {self._address}: {error}") from error

    def flush(self, timeout: float | None = None) -> None:
        """Wait until Kafka has all that was sent, and raise if any of it failed."""
        try:
            self._client.flush(timeout)
        except KafkaError as error:
            raise self._address.outage(error) from error
        failures, self._failures = self._failures, 0
        if failures:
            raise OutageError(f"{failures:,} messages did not reach {self._address}: {self._last_failure}")

    def close(self, timeout: float | None = None) -> None:
        try:
            self.flush(timeout)
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._client.close(0)

    def _note_failure(self, error: BaseException) -> None:
        if not self._failures:
            log.error("a message did not reach %s: %s", self._address, error)
        self._failures += 1
        self._last_failure = error
