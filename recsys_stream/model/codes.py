"""Vectors rounded to bytes, and the dot products of one with many at a time.

Four factors make a 32-bit word. A block holds word k of all its vectors side by side, which is the
form that the CPU's byte dot product takes. The arithmetic is exact, so every CPU agrees on it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from recsys_stream.jit import intrinsic, step
from recsys_stream.model.simd import (
    Vector,
    VectorType,
    call_llvm,
    in_every_lane,
    largest,
    load,
    maximum,
    rounded,
    total,
)
from recsys_stream.model.table import Record

LANES = 16
LARGEST_CODE = np.float32(127)
_UNSIGNED_ZERO = 128
_BYTE, _WORD = cgutils.int8_t, cgutils.int32_t
_SUMS = ir.VectorType(_WORD, LANES)


def words_for(factors: int) -> int:
    return -(-factors // 4)


def _lanes(builder: Any, vector: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_WORD, len(places))(places))


@intrinsic
def _store_codes(_: Any, words: Any, vector: Any) -> Any:
    """Whole numbers within ±127, as signed bytes."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        whole = builder.fptosi(values[1], ir.VectorType(_WORD, vector.width))
        codes = builder.trunc(whole, ir.VectorType(_BYTE, vector.width))
        padded = _lanes(builder, codes, (min(place, vector.width) for place in range(4 * words.shape[0])))
        data = context.make_array(words)(context, builder, values[0]).data
        builder.store(padded, builder.bitcast(data, padded.type.as_pointer()), align=4)

    return types.void(words, vector), build


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any, has_instruction: bool) -> Any:
    """To each lane of `sums`, add the four products of its bytes."""
    as_bytes = [builder.bitcast(words, ir.VectorType(_BYTE, 4 * LANES)) for words in (unsigned, signed)]
    if has_instruction:
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *as_bytes)
    wide = ir.VectorType(_WORD, 4 * LANES)
    products = builder.mul(builder.zext(as_bytes[0], wide), builder.sext(as_bytes[1], wide))
    for width in (4 * LANES, 2 * LANES):
        products = builder.add(*(_lanes(builder, products, range(start, width, 2)) for start in (0, 1)))
    return builder.add(sums, products)


@intrinsic
def _word_dots(_: Any, block: Any, words: Any) -> Any:
    height, width = block.shape

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        has_instruction = "+avx512vnni" in context.codegen().magic_tuple()[2]
        rows, query = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip((block, words), values, strict=True)
        )
        rows, groups = builder.bitcast(rows, _SUMS.as_pointer()), width // LANES
        sums = [_SUMS(None)] * groups
        for word in range(height):
            signed = in_every_lane(builder, builder.load(builder.gep(query, [_WORD(word)])), LANES)
            for group in range(groups):
                unsigned = builder.load(builder.gep(rows, [_WORD(word * groups + group)]), align=4)
                sums[group] = _add_products(builder, sums[group], unsigned, signed, has_instruction)
        while len(sums) > 1:
            both = ir.VectorType(_WORD, 2 * sums[0].type.count)(list(range(2 * sums[0].type.count)))
            sums = [
                builder.shuffle_vector(left, right, both) for left, right in zip(sums[::2], sums[1::2], strict=True)
            ]
        return builder.sitofp(sums[0], ir.VectorType(ir.FloatType(), width))

    return VectorType(width)(block, words), build


@step
def encode(coded: Record, vector: Vector) -> None:
    """As finely as its largest factor allows."""
    widest = max(largest(maximum(vector, vector * -1)), np.float32(1e-20))
    whole = rounded(vector * (LARGEST_CODE / widest))
    _store_codes(coded.words, whole)
    coded.excess = _UNSIGNED_ZERO * total(whole)
    coded.unit = widest / LARGEST_CODE


@step
def put(block: Record, lane: int, coded: Record) -> None:
    for word in range(len(coded.words)):
        block.words[word, lane] = coded.words[word] ^ 0x80808080  # a block's codes are unsigned
    block.unit[lane] = coded.unit


@step
def dots(block: Record, coded: Record) -> Vector:
    return (_word_dots(block.words, coded.words) - coded.excess) * coded.unit * load(block.unit)
