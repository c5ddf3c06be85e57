"""Sends files' events to a topic, in time order and keyed by user."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa

from recsys_daemon.monitoring.logs import Throttle
from recsys_stream.errors import InputError
from recsys_stream.events.schema import BUILT_IN_TYPES, FIRST_CUSTOM
from recsys_stream.sources.files.event_file import EventFile, chunk_events, decode_chunk
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.producer import BUFFER_BYTES, Producer
from recsys_stream.sources.kafka.send_queue import MESSAGE_OVERHEAD
from recsys_stream.sources.reading import Reading

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 1


def publish_files(
    paths: Iterable[Path],
    reading: Reading,
    address: KafkaAddress,
    rate: float | None,
    report: Callable[[int, int], None],
) -> dict[str, int]:
    """Sends native events, whatever the files' format."""
    sent, samples = 0, Throttle(SAMPLE_SECONDS)

    def skip(where: str, why: object) -> None:
        if samples.ready():
            log.warning("skipped %s: %s", where, why)

    producer = Producer(address, linger_ms=10, compression_type="lz4")
    try:
        with EventFile(paths, reading) as file:
            started, done, unflushed = time.monotonic(), 0, 0
            for chunk in file.chunks():
                for origin, message, key in _messages(file, chunk, skip):
                    if rate and (early := started + sent / rate - time.monotonic()) > 0.002:
                        report(done + origin, file.rows)
                        time.sleep(early)
                    try:
                        producer.send(message, key)
                        sent += 1
                    except InputError as error:
                        skip(file.locate(chunk, origin), error)
                    if (unflushed := unflushed + len(message) + MESSAGE_OVERHEAD) > BUFFER_BYTES // 4:
                        producer.flush()  # so that an outage never fills the buffer
                        unflushed = 0
                done += len(chunk)
                report(done, file.rows)
        producer.flush()
    finally:
        producer.abandon()
    return {"sent": sent, "skipped": file.rows - sent}


def _messages(
    file: EventFile, chunk: pa.RecordBatch, skip: Callable[[str, str], None]
) -> Iterator[tuple[int, bytes, bytes]]:
    # Only the daemon knows which types its weights add, so any type may pass.
    batch = decode_chunk(chunk, dict.fromkeys(file.types, FIRST_CUSTOM) | BUILT_IN_TYPES)
    for origin, _, explanation in batch.rejections():
        skip(file.locate(chunk, origin), explanation)
    sound = set(batch.rows["origin"][batch.rows["problem"] == 0].tolist())
    for origin, event in enumerate(chunk_events(chunk)):
        if origin in sound:
            if "timestamp" in event and event["timestamp"].is_integer():
                event["timestamp"] = int(event["timestamp"])
            if event["type"] == "delete_user":  # it is as of now, like any other that is published
                event.pop("as_of", None)
            yield origin, msgspec.json.encode(event), (event.get("user") or event["item"]).encode()
