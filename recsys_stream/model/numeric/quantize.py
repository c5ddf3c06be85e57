"""Vectors rounded to bytes, and the dot products of one with many at a time.

Four factors make a 32-bit word. A block holds word k of all its vectors side by side, which is the
form that the CPU's byte dot product takes. The arithmetic is exact, so every CPU agrees on it.

A block with half as many words is coarse: each of its bytes holds two codes of four bits, the low one
from the first half of a vector and the high one from the second.
"""

from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from recsys_stream.jit import intrinsic, step
from recsys_stream.model.numeric.simd import (
    Vector,
    VectorType,
    call_llvm,
    f32,
    in_every_lane,
    largest,
    load,
    maximum,
    rounded,
    total,
)
from recsys_stream.model.records import F4, F4s, I4s, Record, Variant, width

LANES = 16
_FINE_ZERO, _COARSE_ZERO = 128, 8  # a block's codes are unsigned
_LOW_HALVES = 0x0F0F0F0F
_BYTE, _WORD = cgutils.int8_t, cgutils.int32_t
_SUMS = ir.VectorType(_WORD, LANES)


def coarse_words(variant: Variant) -> int:
    return -(-width(variant) // 8)


def fine_words(variant: Variant) -> int:
    return 2 * coarse_words(variant)


class Coded(Record):
    """One vector."""

    words: Annotated[I4s, fine_words]
    unit: F4  # what a code of 1 stands for
    sum: F4


class Block(Record):
    words: Annotated[I4s, coarse_words, LANES]
    unit: Annotated[F4s, LANES]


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
    for count in (4 * LANES, 2 * LANES):
        products = builder.add(*(_lanes(builder, products, range(start, count, 2)) for start in (0, 1)))
    return builder.add(sums, products)


@intrinsic
def _word_dots(_: Any, block: Any, words: Any) -> Any:
    height, lanes = block.shape

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        has_instruction = "+avx512vnni" in context.codegen().magic_tuple()[2]
        rows, query = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip((block, words), values, strict=True)
        )
        rows, groups = builder.bitcast(rows, _SUMS.as_pointer()), lanes // LANES

        def sum_up(group: int, first_word: int, mask: int) -> Any:
            sums = _SUMS(None)
            for word in range(height):
                signed = in_every_lane(builder, builder.load(builder.gep(query, [_WORD(first_word + word)])), LANES)
                unsigned = builder.load(builder.gep(rows, [_WORD(word * groups + group)]), align=4)
                sums = _add_products(builder, sums, builder.and_(unsigned, _SUMS(mask)), signed, has_instruction)
            return sums

        def coarse(group: int) -> Any:
            return builder.add(
                sum_up(group, 0, _LOW_HALVES), builder.ashr(sum_up(group, height, ~_LOW_HALVES), _SUMS(4))
            )

        sums = [coarse(group) if height < words.shape[0] else sum_up(group, 0, -1) for group in range(groups)]
        while len(sums) > 1:
            both = ir.VectorType(_WORD, 2 * sums[0].type.count)(list(range(2 * sums[0].type.count)))
            sums = [
                builder.shuffle_vector(left, right, both) for left, right in zip(sums[::2], sums[1::2], strict=True)
            ]
        return builder.sitofp(sums[0], ir.VectorType(ir.FloatType(), lanes))

    return VectorType(lanes)(block, words), build


@step
def _encode(coded: Coded, vector: Vector, largest_code: int) -> None:
    widest = max(largest(maximum(vector, vector * -1)), f32(1e-20))
    whole = rounded(vector * (f32(largest_code) / widest))
    _store_codes(coded.words, whole)
    coded.sum = total(whole)
    coded.unit = widest * (f32(1) / f32(largest_code))


@step
def encode(coded: Coded, vector: Vector) -> None:
    """As finely as its largest factor allows."""
    _encode(coded, vector, _FINE_ZERO - 1)


@step
def _is_coarse(block: Block, coded: Coded) -> bool:
    return len(block.words) < len(coded.words)


@step
def put(block: Block, lane: int, vector: Vector, coded: Coded) -> None:
    """`coded` is overwritten."""
    height, is_coarse = len(block.words), _is_coarse(block, coded)
    _encode(coded, vector, (_COARSE_ZERO if is_coarse else _FINE_ZERO) - 1)
    for word in range(height):
        if is_coarse:
            both = coded.words[word] & _LOW_HALVES | (coded.words[word + height] & _LOW_HALVES) << 4
            block.words[word, lane] = both ^ 0x88888888
        else:
            block.words[word, lane] = coded.words[word] ^ 0x80808080
    block.unit[lane] = coded.unit


@step
def dots(block: Block, coded: Coded) -> Vector:
    excess = coded.sum * f32(_COARSE_ZERO if _is_coarse(block, coded) else _FINE_ZERO)
    return (_word_dots(block.words, coded.words) - excess) * (load(block.unit) * coded.unit)
