"""Generated shop logs with the skew of real ones, for tests and benchmarks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

START_MS = 1_700_000_000_000
GROUP_ITEMS = 20


def shop_log(
    events: int, users: int, items: int, *, days: float = 30, seed: int = 0, start: int = START_MS, label: str = ""
) -> pa.Table:
    """Items come in groups of `GROUP_ITEMS`, and a user mostly keeps to one group.

    Users, groups and the items in a group are all drawn with a long tail. Item `n` is in group
    `n // GROUP_ITEMS`. `label` starts every id.
    """
    random = np.random.default_rng(seed)
    groups = max(items // GROUP_ITEMS, 1)
    user = (users * random.random(events) ** 2).astype(np.int64)
    favourite = (groups * np.random.default_rng(0).random(users) ** 2).astype(np.int64)
    group = np.where(random.random(events) < 0.85, favourite[user], random.integers(0, groups, events))
    item = group * GROUP_ITEMS + (GROUP_ITEMS * random.random(events) ** 1.5).astype(np.int64)
    types = pa.array(["click", "cart", "purchase"]).take(random.choice(3, events, p=[0.9, 0.06, 0.04]))
    times = start + (np.arange(events) * (days * 86_400_000 / events)).astype(np.int64)
    return pa.table(
        {"timestamp": times, "user": _ids(f"{label}u", user), "item": _ids(f"{label}i", item), "type": types}
    )


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
