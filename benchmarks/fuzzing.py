"""Coverage-guided fuzzing of what reads bytes from Kafka, with bounds checks on.

python -m benchmarks.fuzzing [walker | decoder] [--seconds 600]

atheris sees Python alone. So the walker's inputs also run through its kernel's source, which guides the search and
must agree with the compiled one. What the decoder gives is learned by a model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import atheris
import msgspec
import numpy as np

Target = tuple[Callable[[bytes], None], list[bytes]]  # and its first inputs

EVENTS = [
    {
        "type": "purchase",
        "user": "u1",
        "items": ["a", 2],
        "id": "o",
        "timestamp": 1.7e9,
        "context": {"d": "m", "n": 2.5},
    },
    {
        "type": "item",
        "item": "a",
        "title": "T",
        "available": False,
        "features": {"p": 5.5, "c": ["x", None]},
        "as_of": 1e12,
    },
    {"type": "user", "user": 7, "features": None, "attributes": {"k": True}, "timestamp": "2025-03-14T09:30:00+01:00"},
    {"type": "link", "user": "u1", "alias": "c"},
    {"type": "rating", "user": "c", "item": "a", "value": 4},
    {"type": "delete_user", "user": "c", "timestamp": "1700000000"},
    {"type": "delete_item", "item": "a"},
    {
        "batch": [{"event": "Order Completed", "properties": {"products": [{"product_id": 1}]}}],
        "userId": 1,
        "anonymousId": "c",
    },
    {
        "client_id": "c",
        "events": [{"name": "view_item", "params": {"items": [{"item_id": "a"}], "timestamp_micros": 1e15}}],
    },
    {
        "sessionId": "s",
        "eventList": [{"eventType": "rate", "itemId": "a", "eventValue": 3, "sentAt": 1.7e9, "eventId": "e"}],
    },
]


def walker() -> Target:
    from kafka.errors import CorruptRecordError
    from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

    from recsys_stream.sources.kafka import compression, records

    # Small limits, so that short inputs reach them.
    vars(records).update(MAX_MESSAGE_BYTES=100, TOO_LARGE=101, MOST_RECORD_BYTES=200, HEAD_BYTES=40, RUN_BYTES=64)
    compression.BLOCK_BYTES = 48

    def varint(body: Any, at: int) -> tuple[int, int]:
        value, end = read_varint(bytes(body[at : at + 10]), 0)
        return (
            (int(np.uint64(value % 2**64).astype(np.int64)), at + end)
            if end <= min(len(body) - at, 10)
            else (0, len(body) + 1)
        )

    def walk(data: bytes) -> Any:
        codec, count, first, body = data[0] % 5, data[1] - 8, data[2], memoryview(data[3:])
        batches = [
            records.PackedBatch((count, 10 * number, 0, -1), codec, body) for number in range(1 + data[0] // 128)
        ]
        try:
            return [(run.records.tolist(), run.values.tolist()) for run in records.runs_of(batches, first)]
        except CorruptRecordError:
            return None

    def run(data: bytes) -> None:
        if len(data) > 3:
            compiled = walk(data)
            assert all(len(value) <= 100 for _, values in compiled or () for value in values)
            with mock.patch.multiple(records, _walk=source, _varint=varint), np.errstate(over="ignore"):
                assert walk(data) == compiled

    def seed(codec: int) -> bytes:
        builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 20)
        for number, size in enumerate([5, None, 150, 0, 300, 30]):
            builder.append(number, number, b"key", None if size is None else b"v" * size, [("h", b"v")])
        batch = DefaultRecordBatch(builder.build())
        return bytes([batch.compression_type, 8 + batch.records_count, 0]) + bytes(batch._buffer[batch._pos :])

    # Copies, since numba cannot compile what atheris has marked.
    source, read_varint = (
        atheris.instrument_func(types.FunctionType(kernel.py_func.__code__, vars(records)))
        for kernel in (vars(records)["_walk"], vars(records)["_varint"])
    )
    for function in (records._Walker.take, records._Walker.walk, records.runs_of, compression.unpacked):
        atheris.instrument_func(function)
    return run, list(map(seed, range(5)))


def decoder() -> Target:
    from recsys_stream import Recommender
    from recsys_stream.events import facts, mapping, messages, schema, times
    from recsys_stream.sources.reading import mapping_for
    from recsys_stream.sources.trackers import TRACKERS

    for module in (facts, mapping, messages, schema, times):
        for holder in (module, *(kind for kind in vars(module).values() if isinstance(kind, type))):
            for function in list(vars(holder).values()):
                if isinstance(function, types.FunctionType) and function.__module__ == module.__name__:
                    atheris.instrument_func(function)
    model, mappings = Recommender(max_memory="8MiB"), [mapping_for(name, {}) for name in ("native", *TRACKERS)]
    sound = json.dumps({"type": "click", "user": "u", "item": "i"}).encode()

    def run(data: bytes) -> None:
        for shape in mappings:
            given, codes = [data, sound], model.engine.codes
            found = messages.from_mapped(given, shape, codes) if shape else messages.from_messages(given, codes)
            assert shape or found.rows[["origin", "problem"]][-1].tolist() == (1, 0), "it cost its neighbour"
            assert len(found.rows) <= len(data) + 4
            list(found.rejections())
            model.engine.learn(found)

    encoders = (msgspec.json.encode, msgspec.msgpack.encode)
    return run, [encode(event) for encode in encoders for event in (*EVENTS, EVENTS)]


TARGETS = {"walker": walker, "decoder": decoder}


def fuzz(name: str, seconds: int, corpus: Path) -> None:
    run, seeds = TARGETS[name]()
    corpus.mkdir()
    for number, data in enumerate(seeds):
        run(data)  # compiles, which would count as a hang
        (corpus / str(number)).write_bytes(data)
    options = [f"-max_total_time={seconds}", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *options], run)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    for name in arguments.targets:
        # In a process of its own, with a cache of its own: numba reads both settings as it is imported.
        with tempfile.TemporaryDirectory() as folder:
            call = f"fuzz({name!r}, {arguments.seconds}, Path({folder!r}, 'corpus'))"
            checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": folder}
            subprocess.run([sys.executable, "-c", f"from benchmarks.fuzzing import *; {call}"], env=checked, check=True)
