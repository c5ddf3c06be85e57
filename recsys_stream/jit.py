"""How functions are compiled: kernels are those that Python calls, steps and routines those that kernels call.

It subclasses private parts of numba, for our own functions alone. tests/model/test_jit.py names each of them.
"""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code never allocates, so it runs without numba's reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _compiled_sources() -> bytes:
    package = Path(__file__).parent
    paths = [Path(__file__), *sorted(package.glob("events/*.py")), *sorted(package.glob("model/**/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


@functools.cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "compiled code cannot be kept, so each start is slow; set NUMBA_CACHE_DIR to a writable directory"
    )


class _SelfContainedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A kernel with private copies of all that it calls.

    Shared, the copy in whichever kernel was loaded first would run, and copies can round differently.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _KernelCompiler(numba.core.compiler.Compiler):  # type: ignore[misc]
    library = _SelfContainedLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk. Other threads run meanwhile."""
    return cast(Function, _cached(numba.njit(pipeline_class=_KernelCompiler, nogil=True, **_OPTIONS)(function)))


def brief_kernel(function: Function) -> Function:
    """One that keeps the GIL, since getting it back could take longer than its work."""
    return cast(Function, _cached(numba.njit(pipeline_class=_KernelCompiler, **_OPTIONS)(function)))


def _cached(compiled: Any) -> Any:
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
        return compiled
    # numba's own stamp covers one file, and would miss a change to a step in another.
    index = compiled._cache._cache_file
    index._source_stamp = (index._source_stamp, _compiled_sources(), numba.config.BOUNDSCHECK)
    return compiled


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into kernels.

    numba would optimise it and make machine code of it, with all that it calls, and again at each
    level above. Leaving that to the kernel makes a first run several times quicker.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        return 0


class _PartCompiler(_KernelCompiler):
    library = _UnoptimisedLibrary


def _part(function: Function, inline: bool) -> Function:
    compiled = numba.njit(forceinline=inline, no_cpython_wrapper=True, pipeline_class=_PartCompiler, **_OPTIONS)(
        function
    )
    # Or it would be compiled again for each constant that it is called with.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda types, keywords: template_for(
        tuple(map(numba.types.unliteral, types)), keywords
    )
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """A small part of a kernel, inlined into it. Python cannot call it."""
    return _part(function, inline=True)


def routine(function: Function) -> Function:
    """As `step`, for a part that is large or rarely run, and so not worth inlining."""
    return _part(function, inline=False)


def by_field(field: str, with_field: Function, without_field: Function | None = None) -> Function:
    """One of two steps, or one or nothing, by whether the first argument has a field. Only that one is compiled."""

    def chosen(*_: Any) -> Any:
        raise TypeError("only compiled code can call this")

    def choose(*arguments):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        types = arguments[0] if isinstance(arguments[0], numba.types.BaseTuple) else arguments
        function = with_field if field in types[0].fields else without_field
        if function is None:
            return lambda *arguments: None
        return lambda *arguments: function(*arguments)

    numba.extending.overload(chosen, jit_options={"forceinline": True, "pipeline_class": _PartCompiler, **_OPTIONS})(
        choose
    )
    return cast(Function, chosen)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM instructions."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
