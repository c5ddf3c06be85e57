"""The record walker, against kafka-python's own reading of the same bytes."""

import contextlib
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from recsys_stream.sources.kafka.record_batches import split_records

maybe_bytes = st.none() | st.binary(max_size=200)
headers = st.lists(st.tuples(st.text(max_size=5), maybe_bytes), max_size=2)
records = st.lists(st.tuples(st.integers(0, 2**50), maybe_bytes, maybe_bytes, headers), min_size=1, max_size=10)


def build(fields):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for number, record in enumerate(fields):
        builder.append(number * 3, *record)  # with gaps, as after compaction
    batch = DefaultRecordBatch(builder.build())
    return batch, [batch.records_count, 0, batch.first_timestamp, -1], bytes(batch._buffer[batch._pos :])


@given(st.lists(records, max_size=4), st.integers(0, 12))
def test_the_walker_reads_what_the_library_reads(batches, first):
    built = [build(fields) for fields in batches]
    table = np.array([header for _, header, _ in built], np.int64).reshape(-1, 4)
    found = split_records(table, b"".join(body for _, _, body in built), first)
    kept = [record for batch, _, _ in built for record in batch if record.offset >= first]
    assert list(zip(*found, strict=True)) == [(each.offset, each.timestamp, each.value or b"") for each in kept]


def fuzz(rounds):
    dice = random.Random(0)
    _, header, body = build([(number, b"key", b"value" * number, [("h", b"v")]) for number in range(12)])
    refused = rounds
    for _ in range(rounds):
        damaged = bytearray(body[: dice.choice([len(body), dice.randrange(1, len(body))])])
        for _ in range(dice.randrange(1, 4)):
            at = dice.randrange(len(damaged))
            damaged[at : at + 1] = dice.choice(
                [dice.randbytes(1), b"\xff" * 9 + b"\x01", b"\xfe" + b"\xff" * 8 + b"\x01"]
            )
        count = dice.choice([header[0], header[0], -1, 2**31 - 1, dice.randrange(30)])
        with contextlib.suppress(CorruptRecordError):
            _, _, values = split_records(np.array([[count, *header[1:]]]), bytes(damaged), 0)
            assert sum(map(len, values)) <= len(damaged)
            refused -= 1
    assert 0 < refused < rounds


@pytest.mark.scales
def test_damaged_records_never_reach_out_of_bounds(long, tmp_path):
    script = f"from tests.sources.test_record_batches import fuzz; fuzz({2_000_000 if long else 30_000})"
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=checked, check=True)
