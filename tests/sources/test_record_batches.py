"""The record walker, against kafka-python's own reading of the same bytes."""

import contextlib
import os
import random
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from recsys_stream.sources.kafka import compression, records
from recsys_stream.sources.kafka.records import NULL, PackedBatch, runs_of

maybe_bytes = st.none() | st.binary(max_size=200)
headers = st.lists(st.tuples(st.text(max_size=5), maybe_bytes), max_size=2)
batches = st.lists(st.tuples(st.integers(0, 2**50), maybe_bytes, maybe_bytes, headers), min_size=1, max_size=10)


def build(fields, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 20)
    for number, record in enumerate(fields):
        builder.append(number * 3, *record)  # with gaps, as after compaction
    batch = DefaultRecordBatch(builder.build())
    header = (batch.records_count, 0, batch.first_timestamp, -1)
    return batch, PackedBatch(header, batch.compression_type, memoryview(bytes(batch._buffer[batch._pos :])))


def walked(packed, first=0):
    return [
        (*record, value)
        for run in runs_of(packed, first)
        for record, value in zip(run.records.tolist(), run.values, strict=True)
    ]


@given(st.lists(st.tuples(batches, st.integers(0, 4)), max_size=4), st.integers(0, 12), st.sampled_from([1, 7, 10**6]))
def test_the_walker_reads_what_the_library_reads(batches, first, size):
    built = [build(*batch) for batch in batches]
    with mock.patch.object(compression, "BLOCK_BYTES", size), mock.patch.object(records, "RUN_BYTES", size):
        found = walked([packed for _, packed in built], first)
    kept = [record for batch, _ in built for record in batch if record.offset >= first]
    sizes = [NULL if each.value is None else len(each.value) for each in kept]
    assert found == [
        (each.offset, each.timestamp, size, each.value or b"") for each, size in zip(kept, sizes, strict=True)
    ]


def fuzz(rounds):
    dice = random.Random(0)
    _, (header, _, body) = build([(number, b"key", b"value" * number, [("h", b"v")]) for number in range(12)])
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
            found = walked([PackedBatch((count, *header[1:]), 0, memoryview(bytes(damaged)))])
            assert sum(len(value) for *_, value in found) <= len(damaged)
            refused -= 1
    assert 0 < refused < rounds


@pytest.mark.scales
def test_damaged_records_never_reach_out_of_bounds(long, tmp_path):
    script = f"from tests.sources.test_record_batches import fuzz; fuzz({2_000_000 if long else 30_000})"
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=checked, check=True)
