"""A vector of float32 as a value in compiled code, so that kernels read like their equations.

Its width is part of its type, taken from the record field that it is loaded from. LLVM keeps it in
whatever vector registers the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from recsys_stream.jit import intrinsic, step

Vector = Any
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


def _spread(context: Any, builder: Any, kind: Any, value: Any, width: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    vector, lanes = ir.VectorType(_FLOAT, width), ir.VectorType(cgutils.int32_t, width)
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(vector(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, vector(ir.Undefined), lanes(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{arguments[-1].type.count}f32")
    return builder.call(function, arguments, **options)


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
def total(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, "llvm.vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), values[0], fastmath=("reassoc",))

    return types.float32(vector), build


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, "llvm.vector.reduce.fmax", _FLOAT, values[0], fastmath=("nnan",))

    return types.float32(vector), build


@intrinsic
def root(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, "llvm.sqrt", values[0].type, values[0])

    return vector(vector), build


@intrinsic
def _bits_as_floats(_: Any, vector: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(builder.fptosi(values[0], ir.VectorType(cgutils.int32_t, vector.width)), values[0].type)

    return vector(vector), build


def _lane_wise(instruction: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An operation on two vectors, or on a vector and a number."""

    def define(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, VectorType) else right

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = zip((left, right), values, strict=True)
            return instruction(builder, *(_spread(context, builder, *operand, vector.width) for operand in operands))

        return vector(left, right), build

    return intrinsic(define)


def _define_operator(name: str, instruction: str) -> None:
    apply = _lane_wise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FUSABLE))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply(left, right)
        return None

    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        overload(function, jit_options={"forceinline": True, "_nrt": False})(choose)


_define_operator("add", "fadd")
_define_operator("sub", "fsub")
_define_operator("mul", "fmul")
_define_operator("truediv", "fdiv")

maximum = _lane_wise(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
exceeds = _lane_wise(lambda builder, left, right: builder.uitofp(builder.fcmp_ordered(">", left, right), left.type))


@step
def dot(left: Vector, right: Vector) -> float:
    return total(left * right)  # type: ignore[no-any-return]


@step
def inverse_length(vector: Vector) -> float:
    return np.float32(1) / np.sqrt(dot(vector, vector) + np.float32(1e-12))  # type: ignore[no-any-return]


@step
def exp(vector: Vector) -> Vector:
    """Within 6% for values up to 0, by writing a float's exponent and mantissa as one integer (Schraudolph, 1999)."""
    return _bits_as_floats(maximum(vector, -60) * 12102203.0 + 1065353216.0)
