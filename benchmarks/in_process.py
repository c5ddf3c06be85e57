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

from benchmarks.common import compare, described, log_argument, percentiles, read_log, seconds, show
from recsys_stream import Recommender
from recsys_stream.sources.event_file import EventFile, decode_chunk

FACTORS = 64
QUESTIONS = 200


def learned(log: pa.Table, **settings: Any) -> Recommender:
    model = Recommender(**settings)
    model.learn(log)
    return model


def learning(log: pa.Table, matrix: sparse.csr_matrix, repeats: int) -> tuple[Recommender, AlternatingLeastSquares]:
    for objective in ("softmax", "logistic"):
        learned(log[:100], objective=objective)  # compiles
    models: list[Recommender] = []
    als = AlternatingLeastSquares(FACTORS, num_threads=1)
    ours = seconds(lambda: models.__setitem__(slice(None), [learned(log)]), repeats)
    compare("learn, default model", ours, "implicit's ALS", seconds(lambda: als.fit(matrix, show_progress=False), 1))

    bpr, lightfm, entries = (
        BayesianPersonalizedRanking(FACTORS, iterations=2, num_threads=1),
        LightFM(FACTORS, loss="bpr"),
        matrix.tocoo(),
    )
    peers = {
        "implicit's BPR": seconds(lambda: bpr.fit(matrix, show_progress=False), repeats) / 2 / matrix.nnz,
        "LightFM": seconds(lambda: lightfm.fit_partial(entries), 1) / matrix.nnz,
    }
    update = seconds(lambda: learned(log, objective="logistic", replay=0), repeats) / len(log)
    for peer, theirs in peers.items():
        show(
            f"logistic updates, beside {peer}",
            f"{1e-6 / update:.1f}M/s; {1e-6 / theirs:.1f}M/s; {theirs / update:.1f}x",
        )
    return models[0], als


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


def reading(log: pa.Table, model: Recommender) -> None:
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
            compare(
                f"read, sort and check {suffix}",
                seconds(partial(read, path), 1),
                "pyarrow's read",
                seconds(partial(peer, path), 1),
            )
        started = time.perf_counter()
        model.save(folder)
        size = sum(rows.nbytes for rows in model.engine.state.arrays().values())
        show(
            f"save and load {size / 1e6:,.0f} MB",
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
        model, als = learning(events, matrix, repeats)
        one_at_a_time(events)
        asking(model, als, events, matrix)
    reading(events, model)


if __name__ == "__main__":
    main()
