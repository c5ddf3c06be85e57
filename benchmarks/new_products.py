"""Products that have never sold, by their words and by embeddings: `python -m benchmarks.new_products`.

A fifth of the products is described, and none of their events is learned. The model learns three quarters of
the log, and then the catalogue. It ranks the withheld products that sell in the next tenth for each known buyer.
"""

import collections
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

from benchmarks.common import described, log_argument, read_log
from recsys_daemon.cli import journey
from recsys_daemon.cli.output import show_rows
from recsys_stream import Recommender
from recsys_stream.events.times import DAY_MS

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOP, AUDIENCES = 20, 200


def embeddings(titles: list[str]) -> NDArray[np.float32]:
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json")).compile()
    encoder = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    means = []
    for start in range(0, len(titles), 256):
        texts = tokenizer.encode_batch(titles[start : start + 256], padding=Padding())
        ids, mask = np.array([text.ids for text in texts]), np.array([text.attention_mask for text in texts])
        states = encoder.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        means.append((states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True))
    return np.concatenate(means).astype(np.float32)


def grouped(log: pa.Table, by: str, of: str) -> dict[str, set[str]]:
    groups = log.group_by(by, use_threads=False).aggregate([(of, "distinct")]).to_pydict()
    return dict(zip(groups[by], map(set, groups[f"{of}_distinct"]), strict=True))


def hit_rate(model: Recommender, wanted: dict[str, set[str]], method: str) -> float:
    candidates = sorted(set().union(*wanted.values()))
    lists = {user: model.recommend(user, TOP, candidates=candidates, method=method) for user in wanted}
    return sum(item in wanted[user] for user in wanted for item, _ in lists[user]) / sum(map(len, wanted.values()))


def audience_shares(model: Recommender, past: pa.Table, month: pa.Table) -> list[float]:
    """Of the month's new buyers of a product: those in its audience's top tenth, and in the tenth who buy most."""
    counts, had = collections.Counter(past["user"].to_pylist()), grouped(past, "item", "user")
    new = {item: users - had.get(item, set()) for item, users in sorted(grouped(month, "item", "user").items())}
    asked = [item for item, users in new.items() if len(users) >= 3]
    asked, tenth = asked[:: len(asked) // AUDIENCES + 1], len(counts) // 10
    heaviest = {user for user, _ in counts.most_common(tenth)}
    ours = sum(user in new[item] for item in asked for user, _ in model.audience(item, tenth))
    theirs = sum(len(new[item] & heaviest) for item in asked)
    return [hits / sum(len(new[item]) for item in asked) for hits in (ours, theirs)]


@click.command()
@log_argument
@click.option("--titles", type=(Path, str, str), help="A Parquet file, and its columns of ids and of titles.")
def main(log: str, titles: tuple[Path, str, str] | None) -> None:
    events = read_log(log)
    print(described(log, events))
    if titles:
        ids, texts = pq.read_table(titles[0], columns=list(titles[1:])).drop_null().to_pydict().values()
        title_of = {str(item).strip(): text for item, text in zip(ids, texts, strict=True)}
    else:
        title_of = {product["item"]: product["title"] for product in journey.products()}
    items = [item for item in events["item"].unique().to_pylist() if item in title_of]
    withheld, cut = pa.array(np.random.default_rng(0).choice(items, len(items) // 5, False)), 3 * len(events) // 4
    past = events[:cut].filter(pc.invert(pc.is_in(events[:cut]["item"], withheld)))
    future = events[cut:].filter(pc.is_in(events[cut:]["user"], past["user"].unique()))
    is_new = pc.field("item").isin(withheld)
    wanted = grouped(future[: len(events) // 10].filter(is_new), "user", "item")
    month = future.filter(pc.field("timestamp") < events["timestamp"][cut].as_py() + 30 * DAY_MS)

    distinct, places = np.unique([title_of[item] for item in items], return_inverse=True)
    given: dict[str, Any] = {"title": distinct[places].tolist(), "embedding": embeddings(distinct.tolist())[places]}
    rows = [["", "ranker", "vectors alone", "audience, withheld", "heaviest", "audience, others", "heaviest"]]
    for fields in (["title"], ["embedding"], ["title", "embedding"]):
        model = Recommender()
        model.learn(past)
        model.learn(
            {"type": "item", "item": item} | {field: given[field][place] for field in fields}
            for place, item in enumerate(items)
        )
        figures = [hit_rate(model, wanted, method) for method in ("ranker", "factors")]
        for chosen in (is_new, ~is_new):
            figures += audience_shares(model, past, month.filter(chosen))
        rows.append([" and ".join(fields), *(f"{figure:.3f}" for figure in figures)])
    show_rows(rows)


if __name__ == "__main__":
    main()
