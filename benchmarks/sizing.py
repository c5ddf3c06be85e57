"""What each kind of thing costs, and whether large shops are kept whole at 2GiB.

python -m benchmarks.sizing
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.common import show, visits
from recsys_stream import Recommender
from recsys_stream.model.engine import EVICTED
from recsys_stream.model.storage import budget

COUNT, FEW_ITEMS, MANY_USERS = 100_000, 5000, 500_000
Events = list[dict[str, Any]]


def product(number: int) -> dict[str, Any]:
    """Ten columns, of which the barcode and two addresses are its own. All are features, as in a file."""
    features = {
        "category": f"category {number % 400}",
        "brand": f"brand {number % 5000}",
        "colour": f"colour {number % 23}",
        "size": f"size {number % 11}",
        "material": f"material {number % 37}",
        "price": number % 9000 / 20 + 0.99,
        "ean": str(4_000_000_000_000 + number),
        "url": f"https://www.example.org/products/product-name-{number}",
        "image": f"https://images.example.org/catalogue/large/{number}.jpg",
    }
    return {"type": "item", "item": f"i{number}", "title": f"Product of the line {number // 4}", "features": features}


def interactions(kind: str, users: Any, items: Any, label: str = "u") -> pa.Table:
    user, item = (
        pc.binary_join_element_wise(start, pa.array(numbers).cast(pa.string()), "")
        for start, numbers in ((label, users), ("i", items))
    )
    return pa.table({"user": user, "item": item, "type": pa.repeat(kind, len(user))})


def each_kind() -> Iterator[tuple[str, float]]:
    """The growth of `memory_used`. Neighbours and the bounded tables have lines of their own."""
    model, numbers, random = Recommender(max_memory="16GiB"), np.arange(COUNT), np.random.default_rng(0)
    few = random.integers(FEW_ITEMS, size=MANY_USERS)
    model.learn(interactions("click", np.arange(MANY_USERS) // 4, few, "first"))

    def used() -> int:
        state = model.engine.state
        apart = (*model.engine.description()["caps"], "neighbours", "long_neighbours")
        return int(model.status()["memory_used"] - sum(budget.memory_used(state.memory.part(name)) for name in apart))

    def cost(events: Any, count: int = COUNT) -> float:
        before = used()
        model.learn(events)
        return (used() - before) / count

    def described(side: str, label: str, features: Callable[[int], dict[str, str]]) -> Events:
        return [{"type": side, side: f"{label}{number}", "features": features(number)} for number in range(COUNT)]

    yield "A user with up to 5 events", cost(interactions("click", np.repeat(numbers, 5), few))
    yield "5 more events", cost(interactions("click", np.repeat(numbers, 5), few))
    model.learn(interactions("click", np.repeat(numbers, 5), few))
    model.learn(interactions("click", numbers, few[:COUNT]))
    yield "A user's own vector, from their 17th event on", cost(interactions("click", numbers, few[:COUNT]))
    yield "A user with a UUID and up to 5 events", cost(interactions("click", numbers, few[:COUNT], "0" * 31))
    yield "A user's description of up to 15 shared values", cost(described("user", "u", lambda n: {"a": f"{n % 9}"}))
    yield "An item", cost([{"type": "item", "item": f"bare{number}"} for number in range(COUNT)])
    yield "Its description of up to 15 shared values", cost(described("item", "bare", lambda n: {"a": f"{n % 9}"}))
    yield "A value of its own, such as a barcode", cost(described("item", "bare", lambda n: {"ean": f"{n:013}"}))
    yield "The same of 70 bytes, such as a URL", cost(described("item", "bare", lambda n: {"url": f"{n:070}"}))
    yield "A shared value", cost(described("item", "bare", lambda n: {"a": f"b{n // 2}"}), COUNT // 2)
    yield "A product of ten columns, three of them its own", cost(map(product, range(FEW_ITEMS, FEW_ITEMS + COUNT)))
    for neighbours, pool in (("up to 16", model.engine.model.neighbours), ("more", model.engine.model.long_neighbours)):
        yield f"An item's neighbours, if it has {neighbours}", pool.cost
    yield "The bounded tables, when they are full", bounded_bytes(model)


def bounded_bytes(model: Recommender) -> int:
    engine = model.engine
    return sum((rows - 1) * engine.state.memory.part(name).cost for name, rows in engine.description()["caps"].items())


def shop(parts: list[tuple[str, int]]) -> str:
    model, start = Recommender(max_memory="2GiB"), time.perf_counter()
    for part, count in parts:
        for first in range(0, count, COUNT):
            is_catalogue = part == "products"
            model.learn(map(product, range(first, first + COUNT)) if is_catalogue else visits(first, COUNT, FEW_ITEMS))
    status, process = model.status(), psutil.Process().memory_info().rss
    return (
        f"{status['items']:,} items, {status['users']:,} users, {sum(status[f'evicted_{kind}'] for kind in EVICTED)} "
        f"evicted, {status['memory_used'] >> 20:,} MiB used, {process >> 20:,} MiB of process, "
        f"{time.perf_counter() - start:.0f} s"
    )


if __name__ == "__main__":
    print("Bytes of max_memory")
    for kind, size in each_kind():
        show(kind, f"{size:,.0f}")
    print("At 2GiB")
    half = [("products", 400_000), ("users", 5_000_000)]
    for parts in ([("products", 800_000), ("users", COUNT)], [("users", 10_000_000)], half, half[::-1]):
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            show(", then ".join(f"{count:,} {part}" for part, count in parts), apart.submit(shop, parts).result())
