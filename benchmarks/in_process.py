"""`Recommender` beside implicit, LightFM and River, each on one core.

python -m benchmarks.in_process [LOG]
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from lightfm import LightFM
from river import reco
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.common import array_bytes, compare, described, log_argument, percentiles, read_log, seconds, show
from recsys_stream import Recommender
from recsys_stream.sources.files.event_file import EventFile, decode_chunk

FACTORS = 64
QUESTIONS = 200
MOST_REFITTED_EVENTS = 2_000_000  # beyond this, one fit of ALS takes minutes


def learned(log: pa.Table, passes: int = 1, **settings: Any) -> Recommender:
    model = Recommender(**settings)
    model.learn(log, passes)
    return model


def logistic(log: pa.Table, matrix: sparse.csr_matrix, repeats: int) -> None:
    """The peers are given a matrix of row numbers. Ours also looks up ids, and in a first pass keeps histories."""
    learn = partial(learned, objective="logistic", replay=0)
    learn(log[:100], passes=2)  # compiles
    first = seconds(partial(learn, log), repeats)
    further = (seconds(partial(learn, log, passes=3), repeats) - first) / 2
    bpr = BayesianPersonalizedRanking(FACTORS, iterations=0, num_threads=1)
    setting_up = seconds(partial(bpr.fit, matrix, show_progress=False), 2)
    bpr.iterations = 2
    theirs = (seconds(partial(bpr.fit, matrix, show_progress=False), repeats) - setting_up) / 2
    del bpr
    lightfm, entries = LightFM(FACTORS, loss="bpr").fit_partial(matrix.tocoo(), epochs=0), matrix.tocoo()
    rates = matrix.nnz / np.array([theirs, seconds(partial(lightfm.fit_partial, entries), repeats)])
    for name, taken in (("first pass", first), ("further passes", further)):
        ours = len(log) / taken
        show(
            f"logistic updates, {name}",
            f"{ours / 1e6:.1f}M/s; BPR {rates[0] / 1e6:.1f}M/s, LightFM {rates[1] / 1e6:.1f}M/s; "
            f"{ours / max(rates):.1f}x",
        )


def learning(
    log: pa.Table, matrix: sparse.csr_matrix, repeats: int
) -> tuple[Recommender, AlternatingLeastSquares, float]:
    learned(log[:100])  # compiles
    ours, als = seconds(partial(learned, log), repeats), AlternatingLeastSquares(FACTORS, num_threads=1)
    fits = repeats if len(log) < MOST_REFITTED_EVENTS else 1
    compare(
        "learn, default model", ours, "implicit's ALS", seconds(partial(als.fit, matrix, show_progress=False), fits)
    )
    return learned(log), als, ours


def one_at_a_time(log: pa.Table) -> None:
    events, model, river = log[:20_000].to_pylist(), Recommender(), reco.BiasedMF(n_factors=FACTORS)
    ours = seconds(lambda: [model.learn([event]) for event in events]) / len(events)  # type: ignore[func-returns-value]
    theirs = seconds(lambda: [river.learn_one(event["user"], event["item"], 1.0) for event in events]) / len(events)
    compare("learn one event", ours, "River", theirs)


def asking(model: Recommender, als: AlternatingLeastSquares, log: pa.Table, matrix: sparse.csr_matrix) -> None:
    rows = np.linspace(len(log) * 0.9, len(log) - 1, QUESTIONS).astype(int)
    users, items = (log[side].take(rows).to_pylist() for side in ("user", "item"))
    numbers = np.linspace(0, min(matrix.shape) - 1, QUESTIONS).astype(int).tolist()

    def each(ask: Any, subjects: list[Any]) -> float:
        ask(subjects[0])
        return seconds(lambda: list(map(ask, subjects))) / len(subjects)

    theirs = each(lambda number: als.recommend(number, None, 20, filter_already_liked_items=False), numbers)
    compare(
        'recommend(method="factors")',
        each(lambda user: model.recommend(user, method="factors"), users),
        "implicit",
        theirs,
    )
    compare(
        "similar_items",
        each(model.similar_items, items),
        "implicit",
        each(lambda number: als.similar_items(number, 21), numbers),
    )
    model.recommend(users[0])
    show("recommend, ranked", percentiles([seconds(lambda user=user: model.recommend(user), 1) for user in users * 5]))  # type: ignore[misc]

    ids, vectors = model.item_vectors()
    shares = []
    for user in users[:50]:
        exact = {ids[row] for row in np.argpartition(vectors @ model.user_vector(user), -20)[-20:]}  # type: ignore[operator]
        shares.append(len(exact.intersection(item for item, _ in model.recommend(user, method="factors"))) / 20)
    show("share of the exact top 20 that is found", f"{np.mean(shares):.1%}")


def reading(log: pa.Table, model: Recommender, learning_seconds: float, repeats: int) -> None:
    def read(path: Path) -> None:
        with EventFile(path) as file:
            for chunk in file.chunks():
                decode_chunk(chunk, model.engine.codes)

    log = log.set_column(0, "timestamp", log["timestamp"].cast(pa.int64(), safe=False))  # or a CSV gets exponents
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write, peer in (
            (".csv", pyarrow.csv.write_csv, pyarrow.csv.read_csv),
            (".parquet", pq.write_table, pq.read_table),
        ):
            path = Path(folder) / f"log{suffix}"
            write(log, path)
            ours, theirs = (seconds(partial(reader, path), repeats) for reader in (read, peer))
            show(
                f"read, check and decode {suffix}",
                f"{ours:.2f} s, {ours / learning_seconds:.0%} of learning's time; pyarrow's read {theirs:.2f} s",
            )
        started = time.perf_counter()
        model.save(folder)
        show(
            f"save and load {array_bytes(model) / 1e6:,.0f} MB",
            f"{time.perf_counter() - started:.2f} s; {seconds(lambda: Recommender.load(folder), 1):.2f} s",
        )


@click.command()
@log_argument
@click.option("--repeats", default=3)
def main(log: str, repeats: int) -> None:
    events = read_log(log)
    places = [events[side].combine_chunks().dictionary_encode().indices.to_numpy() for side in ("user", "item")]
    matrix = sparse.csr_matrix((np.ones(len(events), np.float32), places))
    print(f"In process: {described(log, events)}")
    with threadpool_limits(1):
        logistic(events, matrix, repeats)
        model, als, learning_seconds = learning(events, matrix, repeats)
        one_at_a_time(events)
        asking(model, als, events, matrix)
    reading(events, model, learning_seconds, repeats)


if __name__ == "__main__":
    main()
