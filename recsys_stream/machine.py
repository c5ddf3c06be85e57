"""How much memory a model may take here, when its settings do not say."""

import contextlib
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def default_max_memory() -> int:
    """Half of the machine or container, which leaves room for the interpreter and for checkpoints."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    return int(min(limits)) // 2


def _limit_files() -> list[Path]:
    files = [_CGROUPS / "memory.max", _CGROUPS / "memory" / "memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":/")[2])
        files += [_CGROUPS / level / "memory.max" for level in (group, *group.parents)]
    return files
