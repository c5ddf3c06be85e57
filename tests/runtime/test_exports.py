"""Files as a shop sends them night after night: tables of state, exports that overlap, and the hand-over to Kafka."""

import random
import time

import pytest

from devtools.streams import START_MS
from recsys_daemon.monitoring.vitals import Vitals
from recsys_stream import Recommender
from recsys_stream.errors import InputError, SettingsError
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.files import event_file
from recsys_stream.sources.reading import Reading
from tests.harness import DAY, click, command, history_of, load, saved_as, send

HOUR = DAY // 24
ITEMS, USERS = {"reading": Reading(type="item")}, {"reading": Reading(type="user")}


def now():
    return int(time.time() * 1000)


def orders(count, dated, seed=0):
    """A hundred a day, some of them alike."""
    dice, step = random.Random(seed), {"day": DAY, "second": 1000, None: 0}[dated]
    rows = [(f"u{dice.randrange(60)}", f"i{dice.randrange(60)}", START_MS + n * DAY // 100) for n in range(count)]
    return [f"{user},{item}" + (f",{time // step * step}" if dated else "") for user, item, time in rows]


@pytest.fixture
def export(tmp_path):
    def write(rows, name="orders.csv"):
        return saved_as(tmp_path / name, ["user,item" + ",timestamp" * (rows[0].count(",") == 2), *rows])

    return write


def events_in(model):
    return model.status()["events_learned"]


def test_a_stock_file_applies_each_night_and_not_again_after_a_restart(tmp_path):
    def available(name, stock, night):
        path = saved_as(tmp_path / name, ["sku,in_stock", f"tent,{stock}"], START_MS + night * DAY)
        return load(path, tmp_path / "store", **ITEMS).describe_item("tent")["available"]

    assert [available("stock.csv", *each) for each in (("no", 1), ("yes", 2), ("no", 3))] == [False, True, False]
    assert not available("forgotten.csv", "yes", 2)
    model = Recommender.load(tmp_path / "store")
    model.learn({"type": "item", "item": "tent", "available": True, "timestamp": START_MS + 4 * DAY})
    model.save(tmp_path / "store")
    assert available("stock.csv", "no", 3)


def test_a_catalogue_that_did_not_fit_is_loaded_again_under_a_higher_cap(tmp_path):
    path = saved_as(tmp_path / "products.csv", ["sku,ean", *(f"p{n},x{n}" for n in range(20_000))])
    assert load(path, tmp_path, model={"max_memory": "8MiB"}, **ITEMS).status()["items"] < 20_000
    assert load(path, tmp_path, model={"max_memory": "64MiB"}, **ITEMS).status()["items"] == 20_000


def test_a_row_of_totals_is_no_product(tmp_path):
    path = saved_as(tmp_path / "products.csv", ["sku,price", "sum,1", "tent,2", "Total:,3"])
    assert load(path, tmp_path, **ITEMS).item_vectors()[0] == ["sum", "tent"]


@pytest.mark.parametrize("dated", [None, "day", "second"])
@pytest.mark.parametrize("start", [None, "after"])
def test_an_export_that_has_grown_adds_its_new_rows(export, tmp_path, dated, start):
    rows = orders(1100, dated)
    assert [events_in(load(export(rows[:end]), tmp_path, start=start)) for end in (950, 960, 1100)] == [950, 960, 1100]


@pytest.mark.parametrize("dated", ["day", "second"])
def test_a_moving_window_adds_new_and_late_rows_though_others_have_gone(export, tmp_path, dated):
    rows = orders(1000, dated)
    load(export(rows[:450] + rows[460:730]), tmp_path)
    later = [row for row in rows[400:] if not row.startswith("u7,") or row not in rows[:730]]
    random.Random(0).shuffle(later)
    lost = sum(row.startswith("u7,") for row in rows[450:460])
    assert events_in(load(export(later), tmp_path)) == 1000 - lost


@pytest.mark.parametrize("dated", [None, "day", "second"])
def test_exports_that_are_read_together_overlap_too(export, tmp_path, dated):
    rows = orders(900, dated)
    assert events_in(load([export(rows[:end], f"{end}.csv") for end in (250, 620, 900)], tmp_path)) == 900


@pytest.mark.parametrize("dated", [None, "day", "second"])
def test_the_parts_of_one_export_lose_no_row_that_two_of_them_hold(export, tmp_path, dated):
    rows = orders(900, dated)
    parts = [export(rows[::2], "part-0.csv"), export([*rows[1:800:2], rows[800], *rows[801::2]], "part-1.csv")]
    assert events_in(load(parts, tmp_path)) == 901


def test_undated_files_of_other_days_are_learned_with_their_repeat_purchases(export, tmp_path):
    monday, tuesday = orders(500, None), orders(500, None, seed=1)
    assert set(monday) & set(tuesday)
    load(export(monday), tmp_path)
    assert events_in(load(export(tuesday), tmp_path)) == 1000


@pytest.mark.parametrize("dated", [None, "day"])
def test_growth_is_known_beyond_the_rows_that_are_remembered_one_by_one(export, tmp_path, dated):
    rows = [f"u{n % 500},i{n % 71}" + f",{START_MS + n // 3000 * DAY}" * bool(dated) for n in range(100_000)]
    for end in (70_000, 71_000, 100_000):
        model = load(export(rows[:end]), tmp_path, model={"max_memory": "8MiB"})
        assert events_in(model) == end
    assert model.engine.learned_rows().sums


def test_where_it_cannot_be_known_a_file_is_refused_with_the_reason(export, tmp_path, kafka):
    undated, dated = orders(1000, None), orders(1000, "second")
    load(export(undated[:600]), tmp_path, "a")
    with pytest.raises(SettingsError, match=r"has no times, and \d+ of its rows equal"):
        load(export(undated[500:]), tmp_path, "a")

    load(export(dated[:600]), tmp_path, "b")
    other_zone = [f"{row.rpartition(',')[0]},{int(row.rpartition(',')[2]) + HOUR}" for row in dated]
    with pytest.raises(SettingsError, match="only 0 are in a file that was learned"):
        load(export(other_zone), tmp_path, "b")

    topic = kafka.create_topic()
    send(topic, [click("ann", "tent", int(dated[row].rpartition(",")[2])) for row in (700, 799)])
    load(topic, tmp_path, "b")
    with pytest.raises(SettingsError, match=r"100 of its rows .* from elsewhere"):
        load(export(dated), tmp_path, "b")
    assert events_in(load(export(dated), tmp_path, "b", start="after")) == 802


@pytest.mark.parametrize("dated", [None, "day"])
@pytest.mark.parametrize("grows", [False, True])
def test_an_interrupted_load_goes_on_even_if_the_file_has_grown(export, tmp_path, monkeypatch, dated, grows):
    rows, vitals, record = orders(1000, dated), Vitals(), PersistentModel.record
    load(export(rows[:150]), tmp_path)
    monkeypatch.setattr(event_file, "BATCH_ROWS", 330)
    monkeypatch.setattr(
        PersistentModel, "record", lambda *arguments: (record(*arguments), vitals.supervisor.stop.set())
    )
    assert events_in(load(export(rows[:900]), tmp_path, vitals=vitals)) == 330
    assert events_in(load(export(rows[: 900 + 100 * grows]), tmp_path)) == 900 + 100 * grows


def test_a_file_that_taught_nothing_is_an_error_and_is_not_remembered(export, tmp_path):
    path = saved_as(tmp_path / "orders.csv", ["user,item,time,sold", f"ann,tent,{now() + 9 * DAY},{START_MS}"])
    place = ["run", "--source", path, "--store", tmp_path, "--until-end", "--http", "off"]
    assert "more than a day in the future" in command(*place, status=1).stderr
    assert "1 events learned" in command(*place, "--columns", "timestamp=sold,ignore=time").stderr

    older = export([f"bob,tent,{START_MS - DAY}"], "older.csv")
    with pytest.raises(InputError, match=r"in older\.csv, nothing is left to learn: 1 before --start"):
        load(older, tmp_path, start="after")
    assert events_in(load(older, tmp_path, start="earliest")) == 2
    with pytest.raises(InputError, match="holds no rows"):
        load(saved_as(tmp_path / "empty.csv", ["user,item"]), tmp_path)


def test_a_skipped_period_does_not_come_back_with_the_next_export(export, tmp_path):
    rows = orders(500, "second")
    load(export(rows[:400]), tmp_path, skip=((START_MS + DAY, START_MS + 2 * DAY - 1),))
    assert events_in(load(export(rows), tmp_path)) == 400


def test_an_undated_deletion_applies_once_and_after_the_history_that_is_read_with_it(export, tmp_path):
    history = export([f"ann,tent,{START_MS}", f"bob,tent,{START_MS}"])
    deletions = [{"type": "delete_user", "user": user} for user in ("ann", "bob")]
    model = load([saved_as(tmp_path / "deletions.jsonl", deletions[:1], START_MS - DAY), history], tmp_path)
    assert (model.inspect("ann"), history_of(model, "bob")) == (None, ["tent"])
    load(export([f"ann,stove,{START_MS + DAY}"], "later.csv"), tmp_path)
    model = load(saved_as(tmp_path / "deletions.jsonl", deletions), tmp_path)
    assert (history_of(model, "ann"), model.inspect("bob")) == (["stove"], None)


@pytest.mark.parametrize("way", ["loaded", "published"])
def test_an_undated_row_never_revives_an_erased_user(kafka, export, tmp_path, way):
    topic, table = kafka.create_topic(), ["customer_id,postcode", "ann,N1", "bob,E2"]
    load(saved_as(tmp_path / "customers.csv", table), tmp_path, **USERS)
    send(topic, [{"type": "delete_user", "user": "ann"}])
    load(topic, tmp_path)
    customers, undated = saved_as(tmp_path / "customers.csv", [*table, "cy,W3"]), export(["ann,tent", "bob,tent"])
    if way == "published":
        command("publish", customers, "--type", "user", "--to", topic)
        command("publish", undated, "--to", topic)
    else:
        load(customers, tmp_path, **USERS)
    model = load(topic if way == "published" else undated, tmp_path)
    assert (model.inspect("ann"), model.inspect("cy")["features"], events_in(model)) == (None, {"postcode": "W3"}, 1)


def test_a_row_from_the_future_costs_no_live_event(kafka, export, tmp_path, start, prefix):
    newest, topic = now() - HOUR, kafka.create_topic()
    load(export([f"ann,tent,{newest}", f"bob,tent,{now() + 20 * HOUR}"]), tmp_path, prefix)
    send(
        topic, [click("ann", "tent", newest - 1), click("ann", "tent", newest), click("cy", "mug"), click("bob", "mug")]
    )
    checked = command("check", "--source", topic, "--store", tmp_path, "--prefix", prefix, "--start", "after").stdout
    daemon = start(topic, tmp_path, "--start", "after").wait_for_metric("recsys_consumer_lag", 0)
    daemon.wait_for(lambda: daemon.metrics().get("recsys_events_learned_total") == 4, "the live events", 20)
    assert (
        daemon.wait_for_log("events left out: 2 before --start").metrics()["recsys_omissions_total:before_start"] == 2
    )
    assert "it would leave out 2 before --start" in checked


def test_old_messages_do_not_overrule_todays_files(kafka, export, tmp_path):
    topic, old = kafka.create_topic(), now() - 5 * DAY
    load(saved_as(tmp_path / "stock.csv", ["sku,in_stock", "tent,no"]), tmp_path, **ITEMS)
    load(export([f"ann,tent,{old - DAY}", f"ann,stove,{old + DAY}"]), tmp_path)
    stale = [{"type": "item", "item": "tent", "available": True}, {"type": "delete_user", "user": "ann"}]
    send(topic, [event | {"timestamp": old} for event in stale])
    model = load(topic, tmp_path, start="after")
    assert (model.describe_item("tent")["available"], history_of(model, "ann")) == (False, ["stove"])


def test_a_skipped_period_of_a_topic_holds_without_the_flag(kafka, tmp_path):
    topic = kafka.create_topic()
    load(topic, tmp_path, skip=((START_MS, START_MS + DAY),))
    send(topic, [click("bot", "junk", START_MS + 5), click("ann", "tent", START_MS + 2 * DAY)])
    assert load(topic, tmp_path).item_vectors()[0] == ["tent"]


def test_older_history_from_days_that_are_not_learned_needs_no_flag(export, tmp_path):
    rows = orders(1000, "second")
    load(export(rows[700:]), tmp_path)
    assert events_in(load(export(rows[:400]), tmp_path)) == 700


@pytest.mark.parametrize("dated", ["day", "second"])
@pytest.mark.parametrize("together", [False, True])
def test_an_overlap_is_known_beside_another_log_of_the_same_days(export, tmp_path, dated, together):
    rows, clicks = orders(1400, dated), [f"v{row}" for row in orders(1400, dated, seed=1) * 4]
    files = [export(clicks, "clicks.csv"), export(rows[:800], "orders-1.csv"), export(rows[700:], "orders-2.csv")]
    if not together:
        load(files[:2], tmp_path)
    assert events_in(load(files, tmp_path)) == 1400 * 5


def test_a_log_that_came_undated_is_known_again_with_its_times(export, tmp_path):
    load(export(orders(600, None)), tmp_path)
    rows = orders(800, "second")
    assert [events_in(load(export(part), tmp_path)) for part in (rows[:700], rows[300:])] == [700, 800]


def test_an_undated_day_of_regulars_who_buy_the_same_again_is_learned(export, tmp_path):
    rows = orders(3000, None)
    load(export(rows), tmp_path)
    assert events_in(load(export(random.Random(0).sample(rows, 100)), tmp_path)) == 3100


def test_a_list_of_erasures_that_drops_its_old_rows_erases_only_its_new_users(export, tmp_path):
    load(saved_as(tmp_path / "list.csv", ["type,user", *(f"delete_user,{user}" for user in "abc")], START_MS), tmp_path)
    load(export([f"{user},tent,{START_MS + DAY}" for user in "bd"]), tmp_path)
    model = load(saved_as(tmp_path / "list.csv", ["type,user", *(f"delete_user,{user}" for user in "bcd")]), tmp_path)
    assert [history_of(model, user) for user in "bd"] == [["tent"], None]


def test_a_file_with_nothing_to_learn_holds_up_no_other(export, tmp_path):
    files = [export([",tent"], "guests.csv"), export(["ann,tent"])]
    with pytest.raises(InputError, match=r"the other files are learned, but in guests\.csv, none of the 1 rows"):
        load(files, tmp_path)
    assert events_in(Recommender.load(tmp_path)) == 1


def test_rows_whose_type_was_unknown_are_learned_once_it_is_named(tmp_path):
    path = saved_as(
        tmp_path / "log.csv", ["user,item,type", *(f"u{n},tent,{'view' if n % 5 else 'Fav'}" for n in range(100))]
    )
    named = Reading(types={"fav": "cart"})
    assert [events_in(load(path, tmp_path, reading=each)) for each in (Reading(), named, named)] == [80, 100, 100]


def test_of_stock_files_with_one_time_the_last_wins(tmp_path):
    stocks = enumerate(["no", "yes", "no"])
    files = [
        saved_as(tmp_path / f"stock-{night}.csv", ["sku,in_stock", f"tent,{stock}"], START_MS)
        for night, stock in stocks
    ]
    assert not load(files, tmp_path, **ITEMS).describe_item("tent")["available"]


@pytest.mark.parametrize("grain", [DAY, 1000])
def test_the_hand_over_knows_events_whose_times_the_history_has_rounded(kafka, export, tmp_path, grain):
    events = [click(f"u{n}", "tent", START_MS + n * grain // 7 + 1) | {"type": "purchase"} for n in range(30)]
    rounded = [f"{each['user']},tent,{each['timestamp'] // grain * grain}" for each in events]
    topic, later = kafka.create_topic(), kafka.create_topic()
    send(topic, events)
    load(export(rounded[:18]), tmp_path)
    assert events_in(load(topic, tmp_path, start="after")) == 30

    send(later, events[17:])
    load(later, tmp_path, "b")
    with pytest.raises(SettingsError, match="cannot be known"):
        load(export(rounded[:18]), tmp_path, "b")
