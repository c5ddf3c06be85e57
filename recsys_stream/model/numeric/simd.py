"""A vector of float32 as a value in compiled code, so that kernels read like their equations.

Its width is part of its type, taken from the record field that it is loaded from. LLVM keeps it in
whatever vector registers the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from recsys_stream.jit import intrinsic, step

Vector = Any
f32 = cast(Callable[[float], float], np.float32)  # numba widens any arithmetic that holds a Python float
_FLOAT = ir.FloatType()
_FUSABLE = ("contract",)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _pointer(context: Any, builder: Any, field: Any, value: Any, row: Any = None) -> Any:
    width = field.shape[-1]
    data = context.make_array(field)(context, builder, value).data
    if row is not None:
        data = builder.gep(data, [builder.mul(row, row.type(width))])
    return builder.bitcast(data, ir.VectorType(_FLOAT, width).as_pointer())


def in_every_lane(builder: Any, scalar: Any, width: int) -> Any:
    vector, lanes = ir.VectorType(scalar.type, width), ir.VectorType(cgutils.int32_t, width)
    first = builder.insert_element(vector(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, vector(ir.Undefined), lanes(None))


def _spread(context: Any, builder: Any, kind: Any, value: Any, width: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    return in_every_lane(builder, context.cast(builder, value, kind, types.float32), width)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


@intrinsic
def load(_: Any, field: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, field, values[0]), align=4)

    return VectorType(field.shape[0])(field), build


@intrinsic
def load_row(_: Any, matrix: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, matrix, *values), align=4)

    return VectorType(matrix.shape[1])(matrix, types.intp), build


@intrinsic
def store(_: Any, field: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[1], _pointer(context, builder, field, values[0]), align=4)

    return types.void(field, VectorType(field.shape[0])), build


@intrinsic
def store_row(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, matrix, *values[:2]), align=4)

    return types.void(matrix, types.intp, VectorType(matrix.shape[1])), build


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """A vector as wide as the rows of the field `like`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _spread(context, builder, value, values[1], like.shape[-1])

    return VectorType(like.shape[-1])(like, value), build


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(vector, types.intp), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call_llvm(
            builder,
            f"llvm.vector.reduce.fadd.v{vector.width}f32",
            _FLOAT,
            _FLOAT(-0.0),
            values[0],
            fastmath=("reassoc",),
        )

    return types.float32(vector), build


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call_llvm(builder, f"llvm.vector.reduce.fmax.v{vector.width}f32", _FLOAT, values[0], fastmath=("nnan",))

    return types.float32(vector), build


def _lane_by_lane(operation: str, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call_llvm(builder, f"llvm.{operation}.v{vector.width}f32", values[0].type, values[0])

    return vector(vector), build


@intrinsic
def root(_: Any, vector: Any) -> Any:
    return _lane_by_lane("sqrt", vector)


@intrinsic
def first_lane_of(_: Any, field: Any, value: Any) -> Any:
    """The first place in a field of int32 or float32 that holds `value`, or the field's length."""
    width = field.shape[0]

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        wanted = in_every_lane(builder, context.cast(builder, values[1], value, field.dtype), width)
        data = context.make_array(field)(context, builder, values[0]).data
        held = builder.load(builder.bitcast(data, wanted.type.as_pointer()), align=4)
        is_equal = (builder.fcmp_ordered if field.dtype == types.float32 else builder.icmp_signed)("==", held, wanted)
        place = builder.cttz(builder.bitcast(is_equal, ir.IntType(width)), cgutils.false_bit)
        return place if width == 64 else (builder.trunc if width > 64 else builder.zext)(place, cgutils.intp_t)

    return types.intp(field, value), build


@intrinsic
def rounded(_: Any, vector: Any) -> Any:
    return _lane_by_lane("rint", vector)


@intrinsic
def _floats_as_bits(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], ir.VectorType(cgutils.int32_t, vector.width)), values[0].type)

    return vector(vector), build


@intrinsic
def _bits_as_floats(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(builder.fptosi(values[0], ir.VectorType(cgutils.int32_t, vector.width)), values[0].type)

    return vector(vector), build


def _lane_wise(function: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Give `function` a meaning for two vectors, or a vector and a number."""

    def result_type(left, right):  # type: ignore[no-untyped-def]
        return next((kind for kind in (left, right) if isinstance(kind, VectorType)), None)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands, width = zip(signature.args, values, strict=True), signature.return_type.width
        return instruction(builder, *(_spread(context, builder, *operand, width) for operand in operands))

    type_callable(function)(lambda _: result_type)
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(build)


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FUSABLE)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _lane_wise(getattr(operator, _name), _arithmetic(_instruction))
    _lane_wise(getattr(operator, f"i{_name}"), _arithmetic(_instruction))


def maximum(left: Vector, right: Vector) -> Vector:
    """In each lane."""


def minimum(left: Vector, right: Vector) -> Vector:
    """In each lane."""


def exceeds(left: Vector, right: Vector) -> Vector:
    """1 in the lanes where `left` is the greater, and 0 in the others."""


def differs(left: Vector, right: Vector) -> Vector:
    """1 in the lanes where they differ, and 0 in the others."""


def _choice(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _test(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.uitofp(builder.fcmp_ordered(comparison, left, right), left.type)


_lane_wise(maximum, _choice(">"))
_lane_wise(minimum, _choice("<"))
_lane_wise(exceeds, _test(">"))
_lane_wise(differs, _test("!="))


@step
def dot(left: Vector, right: Vector) -> float:
    return total(left * right)  # type: ignore[no-any-return]


@step
def inverse_length(vector: Vector) -> float:
    return f32(1) / np.sqrt(dot(vector, vector) + f32(1e-12))  # type: ignore[no-any-return]


@step
def unit(vector: Vector) -> Vector:
    return vector * inverse_length(vector)


@step
def exp(vector: Vector) -> Vector:
    """Within 4% from -60 to 60, by writing a float's exponent and mantissa as one integer (Schraudolph, 1999)."""
    return _bits_as_floats(minimum(maximum(vector, -60), 60) * 12102203.0 + 1064866805.0)


@step
def exact_exp(vector: Vector) -> Vector:
    """Within 0.005% for values up to 0, and exact near 0, so that it can be applied again and again."""
    exponent = rounded(maximum(vector, -60) * 1.442695)
    rest = maximum(vector, -60) - exponent * 0.6931472
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24))))
    return series * _bits_as_floats((exponent + 127) * 8388608.0)


@step
def log(vector: Vector) -> Vector:
    """Of positive values, within 0.001, and 0 at 1."""
    exponent = rounded(_floats_as_bits(vector) * (1 / 8388608) - 127)
    rest = vector * _bits_as_floats((127 - exponent) * 8388608.0) - 1
    ratio = rest / (rest + 2)
    return exponent * 0.6931472 + ratio * (2 + ratio * ratio * (2 / 3))
