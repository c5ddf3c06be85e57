"""Messages, dicts and tables become the same rows."""

import json
import time
import uuid
from datetime import UTC, datetime

import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.errors import InputError, RejectedEventsWarning
from recsys_stream.events.messages import from_dicts, from_messages
from recsys_stream.events.schema import BUILT_IN_TYPES, MAX_BASKET_ITEMS, MAX_MESSAGE_BYTES
from recsys_stream.events.tables import column_stamps
from recsys_stream.events.times import stamps_of
from tests.events.bad_messages import bad_messages
from tests.harness import click, fingerprint, learned


def decode(*messages, received=None):
    encoded = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    return from_messages(encoded, BUILT_IN_TYPES, received and np.full(len(messages), received))


def pairs(batch):
    text = batch.text.tobytes()
    return [
        (text[row["user_at"] :][: row["user_size"]].decode(), text[row["item_at"] :][: row["item_size"]].decode())
        for row in batch.rows
        if not row["problem"]
    ]


def reasons(batch):
    return [(rejection.origin, rejection.reason) for rejection in batch.rejections()]


def test_json_msgpack_arrays_and_baskets_mix_in_one_batch():
    batch = decode(
        json.dumps(click("a", "x"), indent=2).encode(),
        msgpack.packb(click(7, 8)),
        [click("b", "y"), {"type": "purchase", "user": "b", "items": ["y", 9]}],
        msgpack.packb([click("c", "z")]),
        [],
    )
    assert pairs(batch) == [("a", "x"), ("7", "8"), ("b", "y"), ("b", "y"), ("b", "9"), ("c", "z")]
    assert batch.rows["origin"].tolist() == [0, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("pack", [lambda events: json.dumps(events).encode(), msgpack.packb])
def test_a_bad_event_in_an_array_leaves_the_others(pack):
    batch = decode(pack([click("a", "x"), {"type": 5}, click("b", None), click("c", "z")]))
    assert pairs(batch) == [("a", "x"), ("c", "z")]
    assert reasons(batch) == [(0, "malformed"), (0, "no_item")]


def test_each_bad_message_is_one_rejection():
    messages = [message or b"" for message in bad_messages(2000)]
    assert [origin for origin, _ in reasons(decode(*messages))] == list(range(2000))


@given(st.lists(st.binary(max_size=40) | st.text('{}[]",: \n', max_size=12).map(str.encode), max_size=8))
def test_no_bytes_reach_into_the_next_message(noise):
    batch = decode(*(message for number, bad in enumerate(noise) for message in (bad, click(number, "x"))))
    assert pairs(batch) == [(str(number), "x") for number in range(len(noise))]


def test_limits_are_named():
    huge, crowded = click("a", "x", pad="." * MAX_MESSAGE_BYTES), click("a", None, items=[1] * (MAX_BASKET_ITEMS + 1))
    batch = decode(huge, crowded, click("é" * 129, "x"), click("é" * 128, "x"))
    for rejection, limit in zip(batch.rejections(), ["4 MiB", "5000", "256 bytes"], strict=True):
        assert limit in rejection.explanation
    assert pairs(batch) == [("é" * 128, "x")]


@pytest.mark.parametrize(
    "timestamp",
    [
        1700000000.123,
        1700000000123,
        1700000000123456,
        1700000000123456789,
        "1700000000123",
        "2023-11-14T22:13:20.123Z",
        "2023-11-14 22:13:20.123",
        "2023-11-15T00:13:20.123+02:00",
        datetime(2023, 11, 14, 22, 13, 20, 123000, UTC),
        datetime(2023, 11, 14, 22, 13, 20, 123000),
        pd.Timestamp("2023-11-14 22:13:20.123"),
        np.int64(1700000000123),
    ],
)
def test_every_spelling_of_a_time_is_one_time(timestamp):
    assert from_dicts([click("a", "x", timestamp)], BUILT_IN_TYPES).rows["time"].tolist() == [1700000000123]


def test_the_kafka_record_stands_in_for_a_missing_or_future_time():
    batch = decode(click("a", "x"), click("a", "x", "2099-01-01"), click("a", "x", START_MS - 5), received=START_MS)
    assert batch.rows["time"].tolist() == [START_MS, START_MS, START_MS - 5]


def test_a_future_time_with_nothing_to_stand_in_is_rejected():
    future = int(time.time() * 1000) + 10**11
    assert reasons(decode(click("a", "x", future))) == [(0, "future_timestamp")]
    assert reasons(decode(click("a", "x", future), received=future)) == [(0, "future_timestamp")]


def test_dicts_and_every_kind_of_table_give_one_model():
    log = shop_log(3000, 100, 60)
    dated = log.set_column(0, "timestamp", log["timestamp"].cast(pa.timestamp("ms", "Asia/Tokyo")))
    categories = dated.to_pandas().astype({"type": "category", "item": "category"})
    chunked = pa.concat_tables([log[:7], log[7:]])
    expected = fingerprint(learned(log.to_pylist()))
    for events in (log, chunked, dated, pl.from_arrow(dated), categories, iter(log.to_pylist())):
        assert fingerprint(learned(events)) == expected


def test_ids_are_text_however_they_are_typed():
    token = uuid.uuid4()
    model = learned([click(7, "007"), click("7", 7), click(np.int64(7), token)])
    with pytest.warns(RejectedEventsWarning, match="1 no_user"):
        model.learn(pd.DataFrame({"type": "click", "user": [7.0, None], "item": [7, 8]}))
    assert model.status()["users"] == 1
    assert model.item_vectors()[0] == ["007", "7", str(token)]


def test_learn_names_the_first_bad_event_and_keeps_the_rest():
    model = Recommender()
    with pytest.warns(RejectedEventsWarning, match="event 1: its type .*'tap'"):
        model.learn([click("a", "x"), {"type": "tap", "user": "a", "item": "y"}, object(), click("b", "y")])
    assert (model.status()["events_learned"], model.status()["events_rejected"]) == (2, 2)


def test_a_table_without_the_columns_is_refused():
    with pytest.raises(InputError, match="found a, b"):
        learned(pa.table({"a": [1], "b": [2]}))


def test_columns_that_may_have_been_meant_as_the_time_are_named():
    with pytest.warns(UserWarning, match="event_time are not used"):
        learned(pa.table({"type": ["click"], "user": ["a"], "item": ["x"], "event_time": [START_MS]}))


@pytest.mark.parametrize(
    "written",
    [
        "1741082400",
        "1741082400123456789",
        "20250304",
        "2025-03-04",
        "2025-03-04 10",
        "2025-03-04T10:00:00.25",
        "2025-03-04T10:00:00.123456789Z",
        "2025-03-04T10:00:00-03:30",
        "2025-02-30",
        "2025-03-04T24:00:00",
    ],
)
@pytest.mark.parametrize("other", [None, "", "soon", "2025-03-04T10:00:00Z"])
def test_many_timestamps_are_read_as_each_one_alone(written, other):
    alone = np.concatenate([stamps_of([written]).repeat(200), stamps_of([other])])
    np.testing.assert_array_equal(stamps_of([written] * 200 + [other]), alone)
    np.testing.assert_array_equal(column_stamps(pa.array([written] * 200 + [other])), alone)


def test_only_contexts_that_are_the_same_share_their_facts():
    contexts = ['{"a": 1}', '{"a": true}', '{"a": 1}', '{"a": 123456789012345678901234567890}', "null"]
    messages = [f'{{"type": "click", "user": "u", "item": "i", "context": {each}}}'.encode() for each in contexts]

    def values(batch):
        return [batch.facts["value"][row["facts_at"] :][: row["facts_size"]].tolist() for row in batch.rows]

    alone = [values(from_messages([message], BUILT_IN_TYPES))[0] for message in messages]
    assert values(from_messages(messages, BUILT_IN_TYPES)) == alone
    assert alone[0] != alone[1]
