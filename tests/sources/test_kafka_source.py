"""The Kafka source against a real broker. These also notice a change in the private parts of kafka-python."""

import contextlib
import gc
import json
import threading

import msgpack
import numpy as np
import psutil
import pytest
from kafka import TopicPartition

from devtools.servers import free_port, wait_until
from devtools.streams import START_MS
from recsys_stream.errors import OutageError
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.events.times import NO_TIME
from recsys_stream.sources.base import GapError, Start
from recsys_stream.sources.kafka import address
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.group import Group
from recsys_stream.sources.kafka.source import KafkaSource
from tests.events.test_events import pairs
from tests.harness import click, producer, send


def read(topic, positions=None, start=None, accept_gap=False):
    """The items of all events that the topic holds, their times, and the positions after them."""
    items, times, positions = [], [], positions or {}
    source = KafkaSource(KafkaAddress.parse(topic), BUILT_IN_TYPES, positions, Start(start, NO_TIME), accept_gap)
    with contextlib.closing(source):
        while not source.at_end():
            if delivery := source.poll():
                items += [int(item) for _, item in pairs(delivery.batch)]
                times += delivery.batch.rows["time"].tolist()
                positions = delivery.positions
    return items, times, positions


def message(number):
    return json.dumps(click("u", number)).encode()


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read_also_from_the_middle_of_a_batch(kafka, codec):
    topic = kafka.create_topic()
    with producer(topic, compression_type=codec, batch_size=4000) as (client, name):
        for number in range(500):
            value = msgpack.packb(click("u", number)) if number % 3 else message(number)
            client.send(name, value, b"key" if number % 2 else None, [("trace", b"x")], timestamp_ms=START_MS - number)
    items, times, positions = read(topic)
    assert (items, times) == (list(range(500)), [START_MS - number for number in range(500)])

    positions[f"kafka:{name}"]["offsets"]["0"] = 123
    assert read(topic, positions)[0] == list(range(123, 500))


def test_only_committed_transactions_are_read(kafka, prefix):
    topic = kafka.create_topic()
    with producer(topic, transactional_id=prefix) as (client, name):
        client.init_transactions()
        for number in range(6):
            client.begin_transaction()
            client.send(name, message(number)).get()
            client.abort_transaction() if number in (1, 2, 5) else client.commit_transaction()
        client.begin_transaction()
        client.send(name, message(6)).get()
        items, _, positions = read(topic)
        assert items == [0, 3, 4]
        assert positions[f"kafka:{name}"]["offsets"] == {"0": 12}  # past the markers
        client.commit_transaction()
    wait_until(lambda: read(topic, positions)[0] == [6])


def test_a_backlog_in_many_partitions_and_topics_comes_in_time_order(kafka):
    first, second = kafka.create_topic(3), kafka.create_topic(2)
    count, padding = 12_000, "." * 600  # several fetches' worth
    lanes = np.random.default_rng(0).choice(5, count, p=[0.6, 0.2, 0.1, 0.09, 0.01]).tolist()
    with producer(first) as (client, name):
        other = second.rpartition("/")[2]
        for number, lane in enumerate(lanes):
            value = json.dumps(click("u", number, pad=padding)).encode()
            client.send(name if lane < 3 else other, value, partition=lane % 3, timestamp_ms=START_MS + number)
    assert read(f"{first},{other}")[0] == list(range(count))


def test_start_latest_is_remembered_before_any_message_comes(kafka):
    topic = kafka.create_topic()
    send(topic, [message(0)])
    items, _, positions = read(topic, start="latest")
    send(topic, [message(1)])
    assert (items, read(topic, positions, "latest")[0]) == ([], [1])


def test_expired_messages_are_not_skipped_without_consent(kafka):
    topic = kafka.create_topic()
    send(topic, [message(0)])
    positions = read(topic)[2]
    send(topic, map(message, range(1, 10)))
    with kafka.admin() as admin:
        admin.delete_records({TopicPartition(topic.rpartition("/")[2], 0): 7})
    with pytest.raises(GapError, match=r"6 messages .* expired unread.*--accept-gap") as gap:
        read(topic, positions)
    assert gap.value.missing == 6
    assert read(topic, positions, accept_gap=True)[0] == [7, 8, 9]


def test_a_topic_created_anew_is_not_taken_for_the_old_one(kafka, prefix):
    topic = kafka.create_topic(1, prefix)
    send(topic, [message(0)])
    positions = read(topic)[2]
    with kafka.admin() as admin:
        admin.delete_topics([prefix])
        wait_until(lambda: prefix not in admin.list_topics())
    send(kafka.create_topic(1, prefix), map(message, range(5)))
    with pytest.raises(GapError, match="created anew"):
        read(topic, positions)
    assert read(topic, positions, accept_gap=True)[0] == list(range(5))


def test_attempts_in_an_outage_leave_no_thread_or_descriptor_behind(monkeypatch):
    monkeypatch.setattr(address, "CALL_TIMEOUT_MS", 100)
    away, process = KafkaAddress.parse(f"kafka://127.0.0.1:{free_port()}/events"), psutil.Process()
    attempts = [KafkaSource(away, BUILT_IN_TYPES, {}, Start(None, NO_TIME)).poll, Group(away, "shop").has_offsets]
    threads, descriptors = threading.active_count(), process.num_fds()
    for attempt in attempts * 3:
        with pytest.raises(OutageError, match="no broker answers"):
            attempt()
    gc.collect()
    assert threading.active_count() <= threads
    assert process.num_fds() <= descriptors
