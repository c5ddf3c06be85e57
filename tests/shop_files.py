"""Reads files and topics as the daemon does, and gives their events in a form that a test can spell out."""

import contextlib

from recsys_stream.events.omissions import FIRST_OMISSION
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.events.times import NO_TIME, format_time
from recsys_stream.sources.base import Start
from recsys_stream.sources.files.event_file import EventFile, decode_chunk
from recsys_stream.sources.kafka.source import KafkaSource
from recsys_stream.sources.reading import Reading

_NAMES = {code: name for name, code in BUILT_IN_TYPES.items()}


def events_of(batch):
    """Each sound row as (type, user, item, time), and each other row as "ignored" or its reason."""
    text, reasons = batch.text.tobytes(), (rejection.reason for rejection in batch.rejections())

    def spelled(row):
        if row["problem"]:
            return "ignored" if row["problem"] >= FIRST_OMISSION else next(reasons)
        user, item = (text[row[f"{name}_at"] :][: row[f"{name}_size"]].decode() for name in ("user", "item"))
        return _NAMES[row["kind"]], user, item, None if row["time"] == NO_TIME else format_time(row["time"])

    return list(map(spelled, batch.rows))


def file_events(paths, **reading):
    with EventFile(paths, Reading(**reading)) as file:
        return [event for chunk in file.chunks() for event in events_of(decode_chunk(chunk, BUILT_IN_TYPES))]


def topic_events(address, **reading):
    events, start = [], Start("earliest", NO_TIME)
    with contextlib.closing(KafkaSource(address, BUILT_IN_TYPES, {}, start, reading=Reading(**reading))) as source:
        while not source.at_end():
            if delivery := source.poll():
                events += events_of(delivery.batch)
    return events
