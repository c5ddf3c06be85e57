"""What compiling asks of numba, and that it leaves numba as it was for the rest of the process."""

import inspect
import subprocess
import sys
from typing import Annotated

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from recsys_stream.jit import kernel, step
from recsys_stream.model.records import F4, I8, Factors, Record, Variant, dtype_of, view

HOST = """
import numba, numpy as np
from numba.core import boxing, caching, codegen, compiler, dispatcher, pythonapi

def seen():
    classes = numba.types.Record, codegen.JITCodeLibrary, compiler.Compiler, dispatcher.Dispatcher, caching.Cache
    return [dict(vars(each)) for each in classes], dict(pythonapi._unboxers.functions)

first = numba.njit(lambda record: record.a)
assert first(np.ones(1, [("a", "i8")])[0]) == 1
classes, unboxers = seen()
from recsys_stream import Recommender
Recommender().learn([{"type": "click", "user": "u", "item": "i"}])
assert seen()[0] == classes
assert unboxers.items() <= seen()[1].items()
"""


def test_the_host_processs_numba_is_not_patched():
    subprocess.run([sys.executable, "-c", HOST], check=True)


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (JITCodeLibrary, "_optimize_final_module", ["self"]),
        (JITCodeLibrary, "_finalize_final_module", ["self"]),
        (JITCodeLibrary, "get_pointer_to_function", ["self", "name"]),
        (JITCodeLibrary, "enable_object_caching", ["self"]),
        (Compiler, "compile_extra", ["self", "func"]),
        (numba.core.dispatcher.Dispatcher, "get_call_template", ["self", "args", "kws"]),
        (numba.types.Record, "__init__", ["self", "fields", "size", "aligned"]),
        (numba.types.Record, "can_convert_to", ["self", "typingctx", "other"]),
    ],
)
def test_numba_still_has_the_private_methods_that_are_overridden(owner, name, parameters):
    found = hasattr(owner, name) and list(inspect.signature(getattr(owner, name)).parameters)
    assert found == parameters, f"numba {numba.__version__} has changed {owner.__name__}.{name}; see jit.py"


class Point(Record):
    vector: Factors
    count: I8
    weight: Annotated[F4, "a note"]


@step
def doubled(number):
    return 2 * number


@kernel
def count_up(point):
    point.count += doubled(1) + doubled(2)
    return len(point.vector)


def test_numba_still_heeds_the_private_attributes_that_are_set():
    advice = f"numba {numba.__version__} compiles differently; see jit.py and model/records.py"
    for factors in (3, 5):
        cell = np.zeros(1, dtype_of(Point, Variant(factors, True)))
        assert (count_up(view(Point, cell)), cell["count"][0]) == (factors, 6), advice
    assert len(doubled.signatures) <= 1, advice
    index = count_up._cache._cache_file
    assert len(index._load_index()) >= 2, advice
    index._source_stamp = "another step's source"
    assert not index._load_index(), advice
    first, second = (signature[0].mangling_args for signature in count_up.signatures)
    assert first != second
    assert first[0] in next(iter(count_up.overloads.values())).fndesc.mangled_name, advice
