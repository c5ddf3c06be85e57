"""Sends a file's events to a topic, in time order and keyed by user."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa

from recsys_stream.errors import InputError
from recsys_stream.events.messages import from_messages
from recsys_stream.events.schema import plain_value
from recsys_stream.events.tables import as_dicts
from recsys_stream.sources.address import KafkaAddress
from recsys_stream.sources.event_file import EventFile
from recsys_stream.sources.file_formats import FAULT, LINE
from recsys_stream.sources.producer import Producer

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder(enc_hook=plain_value).encode


def publish_file(
    path: Path, address: KafkaAddress, rate: float | None, report: Callable[[int, int], None]
) -> dict[str, int]:
    """Events are not judged here: the daemon knows which types it takes, and counts what it rejects."""
    sent = skipped = 0
    producer = Producer(address, linger_ms=10, compression_type="lz4")
    try:
        with EventFile(path) as file:
            started = time.monotonic()
            for chunk in file.chunks():
                for origin, (message, key) in enumerate(_messages(chunk)):
                    if rate and (early := started + sent / rate - time.monotonic()) > 0.002:
                        report(sent + skipped, file.rows)
                        time.sleep(early)
                    try:
                        if FAULT in chunk.schema.names and key is None and chunk[FAULT][origin].is_valid:
                            raise InputError(chunk[FAULT][origin].as_py())
                        producer.send(message, key)
                        sent += 1
                    except InputError as error:
                        skipped += 1
                        log.warning("skipped %s: %s", file.locate(chunk, origin), error)
                producer.flush()  # the client's own queue has no bound
                report(sent + skipped, file.rows)
    finally:
        producer.abandon()
    return {"sent": sent, "skipped": skipped}


def _messages(chunk: pa.RecordBatch) -> Iterator[tuple[bytes, bytes | None]]:
    messages = chunk[LINE].to_pylist() if LINE in chunk.schema.names else list(map(_encode, as_dicts(chunk)))
    batch = from_messages(messages, {})
    text, keys = batch.text.tobytes(), {}
    for origin, user_at, user_size, item_at, item_size in batch.rows[
        ["origin", "user_at", "user_size", "item_at", "item_size"]
    ].tolist():
        keys[origin] = text[user_at : user_at + user_size] or text[item_at : item_at + item_size] or None
    return ((message, keys.get(origin)) for origin, message in enumerate(messages))
