"""Reads a topic's newest messages, or all of the files, as the daemon would."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from recsys_daemon.cli.checks.findings import OK, PROBLEM, WARNING, Finding
from recsys_daemon.monitoring.omission_log import BY_A_FLAG
from recsys_daemon.runtime.feed import open_source
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.errors import RecsysError
from recsys_stream.events.messages import from_mapped
from recsys_stream.events.omissions import omissions_in_words
from recsys_stream.events.schema import LINK
from recsys_stream.events.times import NO_TIME
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Delivery, Start
from recsys_stream.sources.files.event_file import EventFile, decode_chunk
from recsys_stream.sources.files.formats import first_messages
from recsys_stream.sources.files.usable import check_usable
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.source import KafkaSource
from recsys_stream.sources.reading import NATIVE, Reading, mapping_for
from recsys_stream.sources.trackers import TRACKERS

SAMPLE_MESSAGES = 500  # of each partition
SAMPLE_SECONDS = 10
TOLERATED_SHARE = 0.1  # of rejected events


def check_source(options: RunOptions, model: PersistentModel) -> Iterator[Finding]:
    codes = model.engine.codes
    if options.kafka is None:
        yield from _check_files(options, codes)
        return
    sample = _newest(options.kafka, codes, options.reading)
    messages = [message for delivery in sample for message in delivery.messages]
    yield Finding(OK, "source", f"{options.kafka} answers; read the newest {len(messages):,} messages")
    findings = list(_judge(sample, codes))
    yield from findings
    yield from _check_start(options, model)
    if _may_be_another_format(findings, options.reading):
        yield _likely_format(messages, codes) or Finding(
            PROBLEM, "format", "for other names of types use --types, and for JSON of another shape a [mapping] table"
        )
    if options.dead_letters:
        _newest(options.dead_letters, codes, NATIVE)
        yield Finding(OK, "dead letters", f"topic {options.dead_letter_topic} exists")


def _check_start(options: RunOptions, model: PersistentModel) -> Iterator[Finding]:
    """Reads on from where the daemon would, for a while. A gap or a refusal is raised."""
    omitted: collections.Counter[int] = collections.Counter()
    with contextlib.closing(open_source(options, model)) as source:
        read, deadline = 0, math.inf
        while not source.at_end() and time.monotonic() < deadline:
            if delivery := source.poll():
                read, omitted = read + len(delivery.messages), omitted + delivery.batch.omissions()
            may_leave_out = options.start or options.skip or omitted.keys() & BY_A_FLAG
            deadline = min(deadline, time.monotonic() + (SAMPLE_SECONDS if may_leave_out or not read else 0))
        whole = "" if source.at_end() else "first "
    if omitted:
        level = WARNING if omitted.keys() & BY_A_FLAG else OK
        yield Finding(
            level, "events", f"of the {whole}{read:,} unread messages, it would leave out {omissions_in_words(omitted)}"
        )


def _check_files(options: RunOptions, codes: Mapping[str, int]) -> Iterator[Finding]:
    try:
        with EventFile(options.files, options.reading.knowing(codes)) as file:
            check_usable(file, codes)
            chunks = (
                Delivery(decode_chunk(each, codes), {}, functools.partial(file.locate, each)) for each in file.chunks()
            )
            findings = [Finding(OK, "source", f"read {file.rows:,} rows"), *_judge(chunks, codes)]
    except RecsysError as error:
        findings = [Finding(PROBLEM, "source", str(error))]
    yield from findings
    if _may_be_another_format(findings, options.reading):
        for path in options.files:
            with contextlib.suppress(RecsysError):  # the findings above say what is wrong with the file
                if finding := _likely_format(first_messages(path, options.reading, SAMPLE_MESSAGES), codes):
                    yield finding
                    return


def _may_be_another_format(findings: list[Finding], reading: Reading) -> bool:
    return not reading.mapping and any(finding.level == PROBLEM for finding in findings)


def _newest(address: KafkaAddress, codes: Mapping[str, int], reading: Reading) -> list[Delivery]:
    sample, start = [], Start("latest", NO_TIME, back=SAMPLE_MESSAGES)
    with contextlib.closing(KafkaSource(address, codes, {}, start, reading=reading)) as source:
        sample.append(source.poll())  # connects, and may have to compile
        deadline = time.monotonic() + SAMPLE_SECONDS
        while not source.at_end() and time.monotonic() < deadline:
            sample.append(source.poll())
    return list(filter(None, sample))


def _judge(deliveries: Iterable[Delivery], codes: Mapping[str, int]) -> Iterator[Finding]:
    names = {code: name for name, code in reversed(list(codes.items()))}
    sound: collections.Counter[str] = collections.Counter()
    rejected: collections.Counter[str] = collections.Counter()
    examples: dict[str, str] = {}
    ignored = 0
    for delivery in deliveries:
        rows = delivery.batch.rows
        kinds, counts = np.unique(rows["kind"][rows["problem"] == 0], return_counts=True)
        sound.update({names[kind]: count for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True)})
        ignored += delivery.batch.omissions().total()
        for origin, reason, explanation in delivery.batch.rejections():
            rejected[reason] += 1
            if reason not in examples:
                examples[reason] = f"{delivery.locate(origin)}: {explanation}"
    if sound.keys() - {"link"}:
        counted = ", ".join(f"{count:,} {name}" for name, count in sound.most_common())
        yield Finding(OK, "events", f"{counted}; {ignored:,} ignored")
    elif ignored:
        yield Finding(WARNING, "events", f"all {ignored:,} are of ignored types; name those to learn with --types")
    elif not rejected:
        yield Finding(WARNING, "events", "there are none yet")
    level = PROBLEM if rejected.total() > TOLERATED_SHARE * (sound + rejected).total() else WARNING
    for reason, count in rejected.most_common():
        yield Finding(level, "events", f"{count:,} rejected as {reason}, first {examples[reason]}")


def _likely_format(messages: list[bytes], codes: Mapping[str, int]) -> Finding | None:
    for tracker in TRACKERS:
        if mapping := mapping_for(tracker, {}):
            rows = from_mapped(messages, mapping, codes).rows
            if ((rows["problem"] == 0) & (rows["kind"] != LINK)).any():
                return Finding(PROBLEM, "format", f"the messages can be read with --format {tracker}")
    return None
