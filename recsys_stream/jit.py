"""How functions are compiled: `kernel` for those that Python calls, `step` for those that kernels call."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code never allocates, so it runs without numba's reference counting.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# numba names a record type in symbols by a counter that differs between processes, so cached code
# for two vector widths could share a symbol. A digest of the layout cannot.
numba.types.Record.mangling_args = property(
    lambda record: ("Record", (hashlib.sha1(record.name.encode()).hexdigest(),))
)


@functools.cache
def _compiled_sources() -> bytes:
    package = Path(__file__).parent
    paths = [Path(__file__), *sorted(package.glob("events/*.py")), *sorted(package.glob("model/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk."""
    compiled = numba.njit(cache=True, **_OPTIONS)(function)
    # numba's own stamp covers one file, and would miss a change to a step in another.
    index = compiled._cache._cache_file
    index._source_stamp = (index._source_stamp, _compiled_sources(), numba.config.BOUNDSCHECK)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """A small part of a kernel, inlined into it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """A large or rarely run part of a kernel, which is not worth inlining."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM instructions."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
