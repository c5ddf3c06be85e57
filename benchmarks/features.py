"""What product and household features add on Complete Journey: `python -m benchmarks.features`.

Test-then-train. Each sampled basket of a returning household in the log's second half is asked about
before it is learned, and every item in it is a question.
"""

import collections
import time
from collections.abc import Iterator
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa

from recsys_daemon.cli import journey
from recsys_daemon.cli.output import show_rows
from recsys_stream import Recommender

TOP = 20
COLD_BELOW = 5  # earlier events
METHODS = ("ranker", "factors")


class Basket(NamedTuple):
    start: int
    user: str
    at: int
    items: list[str]
    seen: list[str]  # by the household, before
    cold: set[str]  # of its items


def baskets_to_ask(log: pa.Table, every: int) -> Iterator[Basket]:
    users, items, times = (log[column].to_pylist() for column in ("user", "item", "timestamp"))
    starts = [row for row in range(len(log)) if not row or (users[row], times[row]) != (users[row - 1], times[row - 1])]
    seen: dict[str, set[str]] = collections.defaultdict(set)
    events: collections.Counter[str] = collections.Counter()
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(log)], strict=True)):
        user, bought = users[start], items[start:end]
        if 2 * start >= len(log) and seen[user] and number % every == 0:
            cold = {item for item in bought if events[item] < COLD_BELOW}
            yield Basket(start, user, times[start], bought, list(seen[user]), cold)
        seen[user].update(bought)
        events.update(bought)


def measure(model: Recommender, log: pa.Table, every: int) -> dict[str, list[float]]:
    """For each figure, what each of its questions scored."""
    gains: dict[str, list[float]] = collections.defaultdict(list)
    learned = 0
    for basket in baskets_to_ask(log, every):
        model.learn(log[learned : basket.start])
        learned, new = basket.start, set(basket.items).difference(basket.seen)
        for method in METHODS:
            ranks, new_ranks = (
                {
                    item: rank
                    for rank, (item, _) in enumerate(
                        model.recommend(basket.user, TOP, exclude=exclude, at=basket.at, method=method), 1
                    )
                }
                for exclude in ((), basket.seen)
            )
            gains[f"{method}: next hit rate"] += [item in ranks for item in basket.items]
            gains[f"{method}: next MRR"] += [1 / ranks.get(item, np.inf) for item in basket.items]
            gains[f"{method}: next hit rate, cold items"] += [item in ranks for item in basket.cold]
            gains[f"{method}: discovery hit rate"] += [item in new_ranks for item in new]
            gains[f"{method}: discovery hit rate, cold items"] += [item in new_ranks for item in new & basket.cold]
    return gains


def new_model(with_features: bool, seed: int) -> Recommender:
    model = Recommender(seed=seed)
    if with_features:
        model.learn(journey.products() + journey.households())
    return model


def microseconds_per_event(model: Recommender, log: pa.Table) -> float:
    started = time.process_time()
    model.learn(log)
    return (time.process_time() - started) / len(log) * 1e6


@click.command(help=__doc__)
@click.option("--every", type=click.IntRange(1), default=3, show_default=True, help="Ask about one basket in so many.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The model's.")
def main(every: int, seed: int) -> None:
    log = journey.purchases().combine_chunks()
    plain, featured = (measure(new_model(with_features, seed), log, every) for with_features in (False, True))
    rows = [["", "questions", "without", "with", "ratio"]]
    for name, gains in plain.items():
        before, after = np.mean(gains), np.mean(featured[name])
        rows.append(
            [name, f"{len(gains):,}", f"{before:.5f}", f"{after:.5f}", f"{after / before:.2f}" if before else ""]
        )
    costs = [microseconds_per_event(new_model(with_features, seed), log) for with_features in (False, True)]
    rows.append(["learning, µs per event", "", *(f"{cost:.2f}" for cost in costs), f"{costs[1] / costs[0]:.2f}"])
    show_rows(rows)


if __name__ == "__main__":
    main()
