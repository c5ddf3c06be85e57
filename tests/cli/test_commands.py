"""The commands that ask a stored model, `evaluate` and `demo`."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from devtools.streams import START_MS, shop_log
from recsys_daemon.monitoring.live_quality import LiveQuality
from recsys_stream import Recommender
from recsys_stream.events.tables import from_table
from tests.harness import catalogue, click, command, command_json, drain, fingerprint, items_of, learned

LOG = shop_log(12_000, 400, 200)
FORMULA = "=cmd|' /C calc'!A0"


@pytest.fixture(scope="module")
def model():
    return learned([*catalogue(200), *LOG.to_pylist(), click("007", FORMULA), click("007", "\x1b[31mred")])


@pytest.fixture(scope="module")
def stored(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return ["--store", folder]


def test_recommend_and_similar_take_the_filters(model, stored):
    found = command_json("recommend", "u1", *stored, "-n", 3, "--exclude-seen", "--where", '{"markets": "fr"}')
    assert found == {
        "items": [each._asdict() for each in model.recommend("u1", 3, exclude_seen=True, where={"markets": "fr"})]
    }
    lines = command("similar", "i5", *stored, "--max-per", '{"group": 1}', "-n", 3).stdout.splitlines()
    assert [line.split()[0] for line in lines] == items_of(model.similar_items("i5", 3, max_per={"group": 1}))
    assert "Product" in lines[0]
    assert "method must be one of" in command("recommend", "u1", *stored, "--method", "best", status=2).stderr


def test_pages_and_seen_items_and_a_warning(model, stored, tmp_path):
    flags = ["--offset", 2, "-n", 3, "--diversity", 0.5, "--newer-than", "9999w"]
    filters = {"offset": 2, "n": 3, "diversity": 0.5, "newer_than": "9999w"}
    found = command_json("similar", "i5", *stored, *flags, "--user", "u1", "--max-seen", 1)["items"]
    assert found == [each._asdict() for each in model.similar_items("i5", user="u1", max_seen=1, **filters)]

    (tmp_path / "users.txt").write_text("u1\nstranger\n")
    files = ["--users", tmp_path / "users.txt", "--to", tmp_path / "lists.csv"]
    run = command("recommend", *stored, *files, *flags, "--only-seen", "--max-per", '{"style": 1}')
    assert "max_per names the field 'style', which no item has" in run.stderr
    rows = [(row["rank"], row["item"]) for row in csv.DictReader((tmp_path / "lists.csv").open())]
    assert rows == list(zip("345", items_of(model.recommend("u1", only_seen=True, **filters)), strict=True))
    assert "newer_than must be" in command("recommend", "u1", *stored, "--newer-than", "new", status=2).stderr


def test_together_and_audience(model, stored, tmp_path):
    found = command_json("together", "i1", "i2", *stored, "-n", 3)["items"]
    assert found == [each._asdict() for each in model.bought_together(["i1", "i2"], 3)]
    assert command_json("audience", "i1", *stored, "-n", 7, "--to", tmp_path / "users.jsonl") == {"users": 7}
    written = [json.loads(line) for line in (tmp_path / "users.jsonl").read_text().splitlines()]
    assert [(row["rank"], row["user"]) for row in written] == list(enumerate(dict(model.audience("i1", 7)), 1))
    for name in ("together", "audience"):
        assert "unknown" in command(name, "nothing", *stored, status=1).stderr


def test_a_catalogues_embeddings_are_read_from_text_and_from_lists(tmp_path):
    embeddings = {"a": [1.0, 0.1, 0], "b": [0, 1.0, 0.5], "c": [0.9, 0.1, 0], "d": [0.1, 1.0, 0.4]}
    rows = "".join(f'{item},"{embedding}"\n' for item, embedding in embeddings.items())
    (tmp_path / "items.csv").write_text(f"sku,embedding\n{rows}e,\nf,0.3 0.4\n")
    pq.write_table(pa.table({"sku": [*embeddings], "embedding": [*embeddings.values()]}), tmp_path / "items.parquet")
    for name, items, rejected in (("items.csv", 5, 1), ("items.parquet", 4, 0)):
        status = drain(tmp_path / name, tmp_path / "store", name[-3:], "--type", "item")
        assert (status["items"], status["events_rejected"]) == (items, rejected)
        model = Recommender.load(tmp_path / "store", prefix=name[-3:])
        assert [model.similar_items(item, 1)[0].item for item in "ab"] == ["c", "d"]


def test_inspect_shows_what_is_held_and_keeps_it_text(model, stored):
    assert command_json("inspect", "007", *stored) == json.loads(json.dumps(model.inspect("007")))
    assert r"\x1b[31mred" in command("inspect", "007", *stored).stdout


def test_bulk_lists_mark_fallbacks_and_hold_no_formula(model, stored, tmp_path):
    (tmp_path / "users.csv").write_text("\ufeffname;customer_id\r\nBond;007\r\nNobody;stranger\r\nAgain;007\r\n")
    counts = command_json(
        "recommend", *stored, "--users", tmp_path / "users.csv", "--to", tmp_path / "lists.csv", "-n", 202
    )
    assert counts == {"users": 2, "fallbacks": 1, "rows": 404}
    rows = list(csv.DictReader((tmp_path / "lists.csv").open()))
    assert {(row["user"], row["fallback"]) for row in rows} == {("007", "false"), ("stranger", "true")}
    assert [row["item"].removeprefix("'") for row in rows[:202]] == items_of(model.recommend("007", 202))
    assert f"'{FORMULA}" in [row["item"] for row in rows]


def test_segments_keep_the_numbers_in_their_file(stored, tmp_path):
    target = tmp_path / "segments.parquet"
    groups = command_json("segments", *stored, "--of", "items", "-k", 10, "--to", target)["groups"]
    table = pq.read_table(target)
    assert np.bincount(table["group"]).tolist() == [group["size"] for group in groups]
    renumbered = table.set_column(1, "group", [9 - table["group"].to_numpy()])
    pq.write_table(renumbered, target)
    command("segments", *stored, "--of", "items", "-k", 10, "--to", target)
    assert np.mean(pq.read_table(target)["group"].to_numpy() == renumbered["group"].to_numpy()) > 0.95


def test_export_writes_the_published_vectors(model, stored, tmp_path):
    assert command_json("export", *stored, "--to", tmp_path) == {"users": model.status()["users"], "items": 202}
    users = pq.read_table(tmp_path / "users.parquet").to_pydict()
    np.testing.assert_array_equal(users["vector"][users["id"].index("007")], model.user_vector("007"))


def test_evaluate_agrees_with_asking_before_each_event(tmp_path):
    log = LOG[:3000]
    pq.write_table(log, tmp_path / "<log>.parquet")
    result = command_json("evaluate", tmp_path / "<log>.parquet", "--html", tmp_path / "report.html")

    model, seen, ranks = Recommender(), {}, {"next": [], "discovery": [], "purchase": []}
    for number, event in enumerate(log.to_pylist()):
        user, item = event["user"], event["item"]
        tasks = {"next": True, "discovery": item not in seen.get(user, ()), "purchase": event["type"] == "purchase"}
        for task in (task for task, applies in tasks.items() if applies and number >= 1500 and user in seen):
            answer = items_of(
                model.recommend(user, at=event["timestamp"], exclude=seen[user] if task == "discovery" else ())
            )
            ranks[task].append(answer.index(item) + 1 if item in answer else np.inf)
        model.learn([event])
        seen.setdefault(user, set()).add(item)

    for task, found in ranks.items():
        figures, found = result["tasks"][task]["ranker"], np.array(found)
        expected = [len(found), np.isfinite(found).mean(), (1 / found).mean(), (1 / np.log2(found + 1)).mean()]
        assert [figures[name] for name in ("questions", "hit_rate", "mrr", "ndcg")] == pytest.approx(expected, abs=1e-4)
        assert figures["hit_rate_interval"][0] < figures["hit_rate"] < figures["hit_rate_interval"][1]
    assert result["tasks"]["next"]["ranker"]["hit_rate"] > result["tasks"]["next"]["popular"]["hit_rate"]
    assert result["tasks"]["next"]["popular"]["coverage"] < result["tasks"]["next"]["recent"]["coverage"]
    report = (tmp_path / "report.html").read_text()
    assert "&lt;log&gt;" in report
    assert report.count("<polyline") == 13


def test_evaluate_follows_links_and_asks_only_about_high_ratings(tmp_path):
    events = []
    for number in range(300):
        item, account = f"i{number % 50}", f"account{number % 20}"
        events += [
            click(f"cookie{number}", item),
            {"type": "link", "user": account, "alias": f"cookie{number}"},
            click(account, item) | {"type": "rating", "value": 5},
            click(account, "awful") | {"type": "rating", "value": 1},
        ]
    lines = (json.dumps(event | {"timestamp": START_MS + 1000 * second}) for second, event in enumerate(events))
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    tasks = command_json("evaluate", tmp_path / "log.jsonl")["tasks"]
    assert "discovery" not in tasks
    assert (tasks["next"]["recent"]["questions"], tasks["next"]["recent"]["mrr"]) == (150, 1)


@pytest.mark.parametrize(
    "place", ["redis:/:hunter2@host:1", ":hunter2@host:1", "redis://:hunter2@host:1?socket_timeout=-1"]
)
def test_a_mistyped_url_does_not_show_its_password(place, stored):
    assert "hunter2" not in command("status", "--store", place, status=2).stderr
    assert "hunter2" not in command("backup", *stored, "--to", place, status=2).stderr


def test_the_live_hit_rate_tells_a_good_model_from_a_spoiled_one_and_changes_neither(monkeypatch):
    monkeypatch.setattr("recsys_daemon.monitoring.live_quality.MOST_PER_SECOND", 1e9)
    monkeypatch.setattr("recsys_daemon.monitoring.live_quality.TIME_SHARE", 1e9)
    model, quality = Recommender(), LiveQuality()
    noise = LOG.set_column(2, "item", shop_log(12_000, 400, 4000, seed=5)["item"])
    rates = []
    for log in (LOG, noise):
        for chunk in log.to_batches(10):
            quality.learn(model, from_table(chunk, model.engine.codes))
        rates.append(quality.hit_rate("ranker"))
        assert log is noise or rates[0] > 1.5 * quality.hit_rate("popular")
    assert rates[1] < rates[0] / 2
    assert fingerprint(model) == fingerprint(learned(LOG.to_pylist() + noise.to_pylist()))


def test_the_demo_recommends_named_products_to_real_households():
    households = command_json("demo")["households"]
    assert len(households) == 3
    for household in households:
        lists = {name: {each["item"]: each["title"] for each in items} for name, items in household["lists"].items()}
        assert [len(items) for items in lists.values()] == [6, 6, 6]
        assert lists["new_to_them"].keys().isdisjoint(lists["buys_most"])
        assert len(set(lists["recommended"].values()) - {"Unlisted product"}) >= 3


def test_files_of_customers_are_for_their_owner_alone(tmp_path):
    learned(shop_log(2000, 50, 40)).save(tmp_path / "store")
    (tmp_path / "users.txt").write_text("u1\n")
    place = ["--store", tmp_path / "store"]
    command("export", *place, "--to", tmp_path / "vectors")
    command("segments", *place, "--of", "users", "-k", 2, "--to", tmp_path / "segments.csv")
    command("recommend", *place, "--users", tmp_path / "users.txt", "--to", tmp_path / "lists.jsonl")
    modes = [
        (tmp_path / name).stat().st_mode & 0o777 for name in ("vectors/users.parquet", "segments.csv", "lists.jsonl")
    ]
    assert modes == [0o600] * 3
