"""Opens a model whose arrays have another layout than today's.

Fields are copied by name. New fields and tables start as zeros, as do those of another shape, and those that are
gone are dropped. A change for which that is not enough adds a step to the `STEPS` of the format that it leaves.
"""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from recsys_stream.model.storage.migrations import format_1
from recsys_stream.model.storage.state import State

Arrays = Mapping[str, NDArray[Any]]

# Later formats describe their own rows in each checkpoint.
FROZEN_LAYOUTS = {1: format_1.layouts}
# Each is given today's state with the fields copied, the stored arrays, and when they were written.
# Those from a model's format on are run.
STEPS: dict[int, Callable[[State, Arrays, int], None]] = {1: format_1.upgrade}


def migrate(state: State, version: int, stored: Arrays, written_at: int) -> None:
    """`stored` has the arrays whose layout differs. The others are in place."""
    for name in stored.keys() & state.arrays().keys():
        _copy_fields(stored[name], state.room_for(name)[: len(stored[name])])
    for left, step in STEPS.items():
        if left >= version:
            step(state, stored, written_at)


def _copy_fields(old: NDArray[Any], new: NDArray[Any]) -> None:
    for name in set(old.dtype.names or ()) & set(new.dtype.names or ()):
        if old[name].dtype.names:
            _copy_fields(old[name], new[name])
        elif old[name].shape == new[name].shape:
            new[name] = old[name]
