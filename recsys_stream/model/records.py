"""Records, declared once as annotated classes for the type checker, for numpy and for numba.

    class Chunk(Record):
        next: I4
        item: Annotated[I4s, 5]

Kernels take a record as one pointer, and know its layout when they are compiled.
"""

import functools
import hashlib
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar

import numba
import numpy as np
from numba import extending, types
from numpy.typing import NDArray

CACHE_LINE = 64

Flag = Annotated[bool, np.bool_]
U1 = Annotated[int, np.uint8]
U2 = Annotated[int, np.uint16]
I2 = Annotated[int, np.int16]
I4 = Annotated[int, np.int32]
I8 = Annotated[int, np.int64]
F4 = Annotated[float, np.float32]
F8 = Annotated[float, np.float64]
# Arrays take their shape as further annotations: numbers, or functions of the `Variant`.
U1s = Annotated[NDArray[np.uint8], np.uint8]
U2s = Annotated[NDArray[np.uint16], np.uint16]
I4s = Annotated[NDArray[np.int32], np.int32]
I8s = Annotated[NDArray[np.int64], np.int64]
F4s = Annotated[NDArray[np.float32], np.float32]


class Record:
    """Its fields are its annotations. It is never instantiated: see `view`."""


R = TypeVar("R", bound=Record)


class Variant(NamedTuple):
    """The settings that a layout depends on. Kernels are compiled for each."""

    factors: int
    softmax: bool


@dataclass(frozen=True)
class Only:
    """Marks a field that exists under the softmax objective alone, or under the others alone."""

    softmax: bool


SOFTMAX_ONLY, TEXTBOOK_ONLY = Only(True), Only(False)


def width(variant: Variant) -> int:
    """With no factors, every vector is a single zero."""
    return max(variant.factors, 1)


Factors = Annotated[F4s, width]


class Field(NamedTuple):
    name: str
    kind: Any
    notes: tuple[Any, ...]


def fields_of(kind: Any, variant: Variant) -> Iterator[Field]:
    """Of a record, which may be generic in one other."""
    for name, hint in typing.get_type_hints(typing.get_origin(kind) or kind, include_extras=True).items():
        if isinstance(hint, TypeVar):
            hint = typing.get_args(kind)[0]
        elif typing.get_origin(hint) and hint.__parameters__:
            hint = hint[typing.get_args(kind)]
        inner, *notes = typing.get_args(hint) if typing.get_origin(hint) is Annotated else (hint,)
        if Only(not variant.softmax) not in notes:
            yield Field(name, inner, tuple(notes))


def is_a(kind: Any, base: type) -> bool:
    origin = typing.get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, base)


@functools.cache
def dtype_of(kind: Any, variant: Variant) -> np.dtype[Any]:
    return aligned({field.name: _format(field, variant) for field in fields_of(kind, variant)})


def aligned(formats: dict[str, np.dtype[Any]]) -> np.dtype[Any]:
    """A record type whose vectors and large parts start on cache lines."""
    offsets, end, widest = [], 0, 1
    for each in formats.values():
        alignment = CACHE_LINE if each.itemsize >= CACHE_LINE and each.base != np.int64 else each.alignment
        offsets.append(-(-end // alignment) * alignment)
        end, widest = offsets[-1] + each.itemsize, max(widest, alignment)
    size = -(-end // widest) * widest
    return np.dtype({"names": [*formats], "formats": [*formats.values()], "offsets": offsets, "itemsize": size}, True)


def _format(field: Field, variant: Variant) -> np.dtype[Any]:
    if is_a(field.kind, Record):
        return dtype_of(field.kind, variant)
    scalar, *rest = field.notes
    sizes: list[int | Callable[[Variant], int]] = [note for note in rest if isinstance(note, int) or callable(note)]
    return np.dtype((scalar, tuple(size if isinstance(size, int) else size(variant) for size in sizes)))


class _RecordType(types.Record):  # type: ignore[misc]
    """Named by a digest of its layout.

    numba would spell out every nested field in each name, which is a fifth of a compile. In symbols it would
    use a counter that differs between processes, so that cached code for two layouts could share one.
    """

    def __init__(self, *layout: Any) -> None:
        super().__init__(*layout)
        self.name: str = f"Record_{next(iter(self.fields))}_{hashlib.sha1(self.name.encode()).hexdigest()}"

    def __repr__(self) -> str:
        return self.name

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()

    def can_convert_to(self, *_: Any) -> None:
        """numba would take a record for any other that its first fields match."""


extending.register_model(_RecordType)(extending.models.RecordModel)


@functools.cache
def _numba_type(dtype: np.dtype[Any]) -> Any:
    if not dtype.fields:
        return numba.from_dtype(dtype)
    fields = [(name, {"type": _numba_type(field[0]), "offset": field[1]}) for name, field in dtype.fields.items()]
    return _RecordType(fields, dtype.itemsize, True)


class _View:
    """Each record type has a subclass, with a property for each field."""

    def __init__(self, cell: NDArray[Any]) -> None:
        self._address, self._fields = cell.ctypes.data, {name: cell[name] for name in cell.dtype.names or ()}


@functools.cache
def _view_class(dtype: np.dtype[Any]) -> type[_View]:
    def accessor(name: str, kind: np.dtype[Any]) -> Any:
        if kind.fields:
            return functools.cached_property(lambda view: _view_class(kind)(view._fields[name]))
        if kind.shape:
            return functools.cached_property(lambda view: view._fields[name][0])
        return property(lambda view: view._fields[name].item(), lambda view, value: view._fields[name].fill(value))

    accessors = {name: accessor(name, dtype[name]) for name in dtype.names or ()}
    return type("View", (_View,), accessors | {"_numba_type_": _numba_type(dtype)})


@extending.unbox(_RecordType)  # type: ignore[untyped-decorator]
def _unbox(kind: Any, record: Any, call: Any) -> Any:
    """For a numpy record, numba would have every nested field described anew: 50 µs a call for a model."""
    number = call.pyapi.object_getattr_string(record, "_address")
    address = call.pyapi.long_as_voidptr(number)
    call.pyapi.decref(number)
    return extending.NativeValue(call.builder.bitcast(address, call.context.get_value_type(kind)))


def view(_: type[R], cell: NDArray[Any]) -> R:
    """The record in an array of one, for Python to use as kernels do, and to hand to them."""
    return typing.cast(R, _view_class(cell.dtype)(cell))
