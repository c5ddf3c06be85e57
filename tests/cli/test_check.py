"""`check` against real services."""

import json

import pytest
import redis

from devtools.services import Redis
from devtools.streams import shop_log
from tests.events.test_trackers import VISITS
from tests.harness import click, command, command_json, drain, learned, send


def findings(source, store, *flags, status=0):
    report = command_json("check", "--source", source, "--store", store, *flags, status=status)
    assert report["ok"] == (status == 0)
    return "\n".join("{level} {subject}: {message}".format(**finding) for finding in report["findings"])


@pytest.fixture
def orders(tmp_path):
    (tmp_path / "orders.csv").write_text("user,item\nann,tent\n")
    return tmp_path / "orders.csv"


def test_a_sound_setup_passes_on_the_newest_messages_and_nothing_is_written(kafka, tmp_path):
    topic = kafka.create_topic()
    send(topic, [b"old"] * 600 + [click("ann", "tent")] * 499 + [b"{"])
    (tmp_path / "password").write_text("p@ss/w:rd\n")
    with Redis("--appendonly", "yes", "--requirepass", "p@ss/w:rd") as store:
        said = findings(topic, store.url, "--store-password-file", tmp_path / "password", status=0)
        assert redis.Redis("127.0.0.1", store.port, password="p@ss/w:rd").dbsize() == 0
    assert "ok events: 499 click" in said
    assert "warning events: 1 rejected as malformed" in said
    assert "ok persistence" in said
    assert "p@ss" not in said


def test_eviction_is_found_where_config_is_blocked_and_the_tracker_is_named(kafka):
    topic = kafka.create_topic()
    send(topic, VISITS["segment"])
    with Redis("--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "") as store:
        said = findings(topic, store.url, status=1)
    assert "problem eviction: maxmemory-policy allkeys-lru" in said
    assert "CONFIG is blocked" in said
    assert "--format segment" in said


@pytest.mark.parametrize("tracker", VISITS)
def test_the_tracker_of_a_file_is_named(tracker, tmp_path):
    (tmp_path / "visit.jsonl").write_text("\n".join(map(json.dumps, VISITS[tracker])))
    assert f"--format {tracker}" in findings(tmp_path / "visit.jsonl", tmp_path / "store", status=1)


def test_a_file_of_no_tracker_gets_only_its_own_fault(tmp_path):
    (tmp_path / "orders.csv").write_text("buyer,item\nann,tent\n")
    said = findings(tmp_path / "orders.csv", tmp_path / "store", status=1)
    assert "--columns user=COLUMN" in said
    assert "problem format" not in said


def test_a_fault_in_the_store_does_not_hide_one_in_the_source(kafka):
    with Redis("--requirepass", "right") as store:
        said = findings(f"kafka://{kafka.address}/absent", store.url, "--store-password", "wrong", status=1)
    assert "refused the user name or password" in said
    assert "topic absent does not exist" in said


def test_a_full_redis_with_no_persistence_is_reported(orders):
    with Redis("--maxmemory", "1") as store:
        said = findings(orders, store.url, status=1)
    assert "problem store" in said
    assert "a restart of Redis loses the model" in said


def test_a_setting_that_the_stored_model_cannot_take_is_refused(orders, tmp_path):
    learned([click("ann", "tent")]).save(tmp_path / "store")
    (tmp_path / "shop.toml").write_text("[model]\nseed = 4\n")
    place = ["--source", orders, "--store", tmp_path / "store", "--config", tmp_path / "shop.toml"]
    assert "cannot change" in command("check", *place, status=2).stderr


def test_a_redis_user_who_may_not_run_transactions_is_a_problem(orders):
    with Redis() as store:
        store.client.execute_command("ACL", "SETUSER", "shop", "on", ">secret", "~*", "+@all", "-@transaction")
        said = findings(orders, f"redis://shop:secret@{store.address}", status=1)
    assert "problem store" in said
    assert "transactions" in said


def test_it_says_whether_a_file_fits_beside_the_stored_model(tmp_path):
    def export(name, kind, first, users):
        rows = (f"u{number},i{number % 50},{kind}\n" for number in range(first, first + users))
        (tmp_path / name).write_text("".join(["user,item,type\n", *rows]))
        return tmp_path / name

    store, buyers = tmp_path / "store", export("buyers.csv", "purchase", 0, 30_000)
    assert "the files fit" in findings(buyers, store, "--max-memory", "8MiB")
    drain(buyers, store, "recsys", "--max-memory", "8MiB")
    assert "the files fit" in findings(export("again.csv", "cart", 0, 30_000), store)
    assert "warning model: the files do not fit" in findings(export("visits.csv", "click", 30_000, 30_000), store)
    more = export("more.csv", "purchase", 30_000, 30_000)
    said = findings(more, store, status=1)
    assert "the files fit" in findings(more, store, "--max-memory", "16MiB")
    assert f"would evict {drain(more, store, 'recsys')['evicted_customers']:,} customers" in said


def test_a_cap_that_the_stored_model_does_not_fit_is_a_wrong_setting(kafka, tmp_path):
    learned(shop_log(150_000, 10**7, 100, days=1), max_memory="64MiB").save(tmp_path)
    place = ["--source", kafka.create_topic(), "--store", tmp_path]
    assert "does not fit max_memory" in command("check", *place, "--max-memory", "8MiB", status=2).stderr
