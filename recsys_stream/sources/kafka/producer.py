"""Sends messages to a topic from any process, and does not let a lost one pass unnoticed. Does not import numba."""

import os
import time
import weakref
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.send_queue import MESSAGE_OVERHEAD, SendQueue

BUFFER_BYTES = 32 << 20
_DEFAULTS = {
    "linger_ms": 2,
    "batch_size": 256 << 10,
    "max_block_ms": 5000,
    "max_request_size": 1_040_000,  # Azure Event Hubs takes under 1,046,528 bytes
    "delivery_timeout_ms": 15 * 60_000,
    "metrics_enabled": False,
}


class Producer:
    """Nothing connects until the first message. Any thread may call it, also in a child after a fork."""

    def __init__(self, address: KafkaAddress, buffer_bytes: int = BUFFER_BYTES, **options: Any) -> None:
        if len(address.topics) != 1:
            raise SettingsError(f"events are published to one topic, not to {', '.join(address.topics)}")
        for name in options.keys() - KafkaProducer.DEFAULT_CONFIG.keys() - set(KafkaProducer.DEPRECATED_CONFIGS):
            raise SettingsError(f"kafka-python's producer has no option {name!r}")
        self._address, self._buffer_bytes = address, buffer_bytes
        self._options = address.client_options() | _DEFAULTS | options
        self._queues: dict[int, SendQueue] = {}  # by process; a child leaves its parent's alone

    @property
    def lost(self) -> int:
        return self._queue().lost

    def send(self, message: bytes, key: bytes | None, headers: Sequence[tuple[str, bytes]] = ()) -> None:
        size = len(message) + len(key or b"") + MESSAGE_OVERHEAD
        if headers:
            size += sum(len(name) + len(value) + MESSAGE_OVERHEAD for name, value in headers)
        if size > self._options["max_request_size"]:
            raise InputError(f"an event of {len(message):,} bytes is larger than Kafka takes")
        self._queue().put((size, message, key, headers, int(time.time() * 1000)))

    def flush(self, timeout: float | None = None) -> None:
        """Wait until Kafka has all that was sent, and raise if it does not."""
        self._queue().flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        self._queue().close(timeout)

    def abandon(self) -> None:
        self._queue().abandon()

    def _queue(self) -> SendQueue:
        if (queue := self._queues.get(os.getpid())) is None:
            queue = self._queues.setdefault(os.getpid(), SendQueue(self._address, self._buffer_bytes, self._options))
            weakref.finalize(self, queue.end_when_empty).atexit = False
        return queue
