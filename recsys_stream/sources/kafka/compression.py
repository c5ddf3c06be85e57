"""Unpacks a record batch a little at a time, since a few kB can stand for gigabytes."""

from collections.abc import Iterator

import cramjam
import pyarrow as pa
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch

BLOCK_BYTES = 256 << 10
_STREAMS = {
    DefaultRecordBatch.CODEC_GZIP: "gzip",
    DefaultRecordBatch.CODEC_LZ4: "lz4",
    DefaultRecordBatch.CODEC_ZSTD: "zstd",
}
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
_MOST_SNAPPY_GROWTH = 22  # its longest copy is 64 bytes for 3


def unpacked(codec: int, packed: memoryview) -> Iterator[bytes | memoryview]:
    try:
        if codec == DefaultRecordBatch.CODEC_NONE:
            yield packed
        elif codec == DefaultRecordBatch.CODEC_SNAPPY:
            yield from map(_from_snappy, _snappy_blocks(packed))
        else:
            stream = pa.CompressedInputStream(pa.BufferReader(packed), _STREAMS[codec])
            while block := stream.read(BLOCK_BYTES):
                yield block
    except (OSError, KeyError, cramjam.DecompressionError) as error:
        raise CorruptRecordError(f"a batch cannot be unpacked: {error}") from error


def _snappy_blocks(packed: memoryview) -> Iterator[memoryview]:
    """Java frames them, and librdkafka sends a single one."""
    if packed[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield packed
        return
    end = _XERIAL_HEADER_BYTES
    while end < len(packed):
        start, end = end + 4, end + 4 + int.from_bytes(packed[end : end + 4])
        yield packed[start:end]


def _from_snappy(block: memoryview) -> memoryview:
    if cramjam.snappy.decompress_raw_len(block) > _MOST_SNAPPY_GROWTH * len(block):
        raise CorruptRecordError("a batch claims a size that snappy cannot reach")
    return memoryview(cramjam.snappy.decompress_raw(block))
