"""How much memory a model may take here, when its settings do not say."""

import contextlib
from pathlib import Path

import psutil

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_max_memory() -> int:
    """Half of the machine or container, which leaves room for the interpreter and for checkpoints."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    return int(min(limits)) // 2


def _limit_files() -> list[Path]:
    """Of this process's cgroup and all above it, in v2 and v1. A container may see its own as the root."""
    groups = {"": "/", "memory": "/"}
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(groups.keys() & controllers.split(","), path)
    names = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    own = {controller: Path(path.lstrip("/")) for controller, path in groups.items()}
    return [_CGROUPS / each / level / names[each] for each, group in own.items() for level in (group, *group.parents)]
