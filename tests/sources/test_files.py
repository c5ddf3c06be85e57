"""Files as people export them."""

import gzip
import json
import logging
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from devtools.streams import shop_log
from recsys_stream import Recommender
from recsys_stream.errors import InputError, RecsysError, SettingsError
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.events.times import NO_TIME
from recsys_stream.sources.base import Start
from recsys_stream.sources.files import event_file
from recsys_stream.sources.files.event_file import EventFile, decode_chunk
from recsys_stream.sources.files.paths import find_files
from recsys_stream.sources.files.source import FileSource
from recsys_stream.sources.files.user_list import read_users
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.reading import Reading
from tests.harness import command_json, drain, fingerprint, learned
from tests.shop_files import events_of, file_events, topic_events

HEADER = "user,item,type,timestamp\n"
ROWS = ["13085,007,click,2025-03-04 10:00:00\n", "13085,é,cart,2025-03-14 15:30:00\n", "9,7,purchase,2025-04-01\n"]
CLEAN = HEADER + "".join(ROWS)
EVENTS = [
    ("click", "13085", "007", "2025-03-04T10:00:00Z"),
    ("cart", "13085", "é", "2025-03-14T15:30:00Z"),
    ("purchase", "9", "7", "2025-04-01T00:00:00Z"),
]
OBJECTS = [dict(zip(["Event", "userId", "SKU", "ts"], event, strict=True)) for event in EVENTS]


def dated(*dates):
    return HEADER + "".join(f'{row.rpartition(",")[0]},"{date}"\n' for row, date in zip(ROWS, dates, strict=True))


SAME = {
    "clean.csv": CLEAN,
    "semicolons.CSV": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed-line-ends.csv": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "gaps.csv": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title.csv": 'sep=,\n"Sales, March"\nCustomer,All\n\n' + CLEAN,
    "spaces.csv": CLEAN.replace(",", " , "),
    "trailing.csv": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "joined.csv": "".join(HEADER + row for row in ROWS),
    "reversed.csv": HEADER + "".join(reversed(ROWS)),
    "floats.csv": CLEAN.replace("13085", "13085.0").replace("9,", "9.0,"),
    "names.csv": "CustomerID,StockCode,Event Type,InvoiceDate\n" + "".join(ROWS),
    "types.csv": CLEAN.replace("click", "PV").replace("cart", "addtocart").replace("purchase", "Transaction"),
    "unused-bytes.csv": CLEAN.replace("\n", ",~\n").encode().replace(b"~", b"caf\xe9"),
    "stray-quote.csv": CLEAN.replace("\n", ',"Big" mug\n'),
    "day-first.csv": dated("04/03/2025 10:00", "14/03/2025 15:30", "01/04/2025"),
    "month-first.csv": dated("3/4/25 10:00 AM", "3/14/25 3:30 PM", "4/1/25 12:00 AM"),
    "dots.csv": dated("04.03.2025 10:00:00", "14.03.2025 15:30:00", "01.04.2025"),
    "words.csv": dated("March 4, 2025 at 10:00", "14-Mar-2025 15:30", "Tue Apr 1 00:00:00 2025"),
    "zones.csv": dated("2025-03-04 10:00:00 UTC", "2025/03/14 17:30:00 +0200", "Mon, 31 Mar 2025 19:00:00 GMT-0500"),
    "serial.csv": dated("45720.41666667", "45730.64583333", "45748"),
    "epoch.csv": dated("1741082400", "1741966200000", "1743465600.0"),
    "two-columns.csv": CLEAN.replace("timestamp", "Date,Time").replace("-01", "-01 00:00").replace(" ", ","),
    "compact.csv": dated("202503041000", "20250314153000", "20250401"),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps(OBJECTS, indent=2),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="orders.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", SAME)
def test_each_way_of_saving_gives_the_same_events(name, saved):
    assert file_events(saved(SAME[name], name)) == EVENTS


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        (CLEAN.replace("user", "Buyer"), r"no user column \(found Buyer.*--columns", {"columns": [("user", "buyer")]}),
        (CLEAN.encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.replace("click", "k").replace("cart", "c"), "'k', 'c'.*--types", {"types": {"k": "click", "c": "cart"}}),
    ],
)
def test_a_refusal_names_the_flag_that_mends_it(content, message, fix, saved):
    def read(**reading):
        source = FileSource([saved(content)], BUILT_IN_TYPES, {}, Start(None, NO_TIME), reading=Reading(**reading))
        return events_of(source.poll().batch)

    with pytest.raises(SettingsError, match=message):
        read()
    assert read(**fix) == EVENTS


def test_the_order_of_day_and_month_is_never_guessed(saved):
    path = saved("user,item,date\na,x,01/01/2025\na,x,03/04/2025\n")
    with pytest.raises(SettingsError, match=r"03/04/2025 \(orders.csv line 3\).*--date-order"):
        file_events(path)
    assert [file_events(path, date_order=order)[1][3][:10] for order in ("dmy", "mdy")] == ["2025-04-03", "2025-03-04"]
    with pytest.raises(SettingsError, match=r"13/04/2025 .* has the day first, and 04/13/2025"):
        file_events(saved("user,item,date\na,x,13/04/2025\na,x,04/13/2025\n"))


def test_one_late_date_settles_the_order_of_all_before_it(saved):
    events = file_events(saved("user,item,date\n" + "a,x,03/04/2025\n" * 20_000 + "a,x,03/25/2025\n"))
    assert events[0][3] == "2025-03-04T00:00:00Z"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + '1,"open,click,2025-04-02\n' + ROWS[0], "line 5 opens a quote"),
        ("a.csv", "user,item,user\n1,2,3\n", "two columns named user"),
        ("a.csv", "user,item,time\n1,2,10:00\n", "cannot be read as dates"),
        ("a.csv", "1,2,3\n", "no user or item column"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        ("a.parquet", CLEAN, "cannot be read"),
        ("a.jsonl", CLEAN, "line 1 cannot be read"),
        ("a.xlsx", CLEAN, "no known format"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(name, content, message, saved):
    with pytest.raises(RecsysError, match=message):
        file_events(saved(content, name))


def test_a_bad_row_is_located_and_costs_only_itself(saved):
    bad = ["1,2\n", "1,1.23457E+11,click,2025-03-04\n", "1,2,click,soon\n", "1,,click,\n"]
    with EventFile(saved("Report\n" + HEADER + ROWS[0] + "".join(bad) + ROWS[1])) as file:
        (chunk,) = file.chunks()
        batch = decode_chunk(chunk, BUILT_IN_TYPES)
        assert {file.locate(chunk, origin)[-6:]: reason for origin, reason, _ in batch.rejections()} == {
            "line 4": "malformed",
            "line 5": "malformed",
            "line 6": "bad_timestamp",
            "line 7": "no_item",
        }
    assert [event for event in events_of(batch) if isinstance(event, tuple)] == EVENTS[:2]


def test_ids_that_are_text_stay_as_written(saved):
    events = file_events(saved("user,item\nNone,10.0\nnan,10.5\nbob,1e5\n"))
    assert [event[1:3] for event in events] == [("None", "10.0"), ("nan", "10.5"), ("bob", "1e5")]


@pytest.mark.parametrize("name", ["export.csv", "export.parquet", "export.jsonl"])
def test_guests_and_returns_are_skipped_and_reported(name, tmp_path, caplog):
    table = pd.DataFrame({"StockCode": ["007", "8", "9"], "Quantity": [2, 1, -1], "CustomerID": [13085, None, 12]})
    table = table.assign(InvoiceDate=datetime(2025, 3, 4, 10), Country="Peru")
    table.to_csv(tmp_path / "export.csv")
    table.to_parquet(tmp_path / "export.parquet")
    table.to_json(tmp_path / "export.jsonl", orient="records", lines=True, date_format="iso")
    with caplog.at_level(logging.INFO, "recsys_stream"):
        assert file_events(tmp_path / name) == [("purchase", *EVENTS[0][1:]), "ignored", "ignored"]
    for said in ("CustomerID -> user", "Country -> unused", "as a purchase", "1 with no user, 1 returns"):
        assert said in caplog.text
    assert file_events(tmp_path / name, type="click")[0] == EVENTS[0]


AS_OF = 1_750_000_000_000


def model_of_rows(events):
    return learned([event | {"as_of": AS_OF} for event in events])


def model_of(paths, **reading):
    model = Recommender()
    with EventFile(paths, Reading(**reading), [AS_OF] * len(find_files([paths]))) as file:
        for chunk in file.chunks():
            model.engine.learn(decode_chunk(chunk, model.engine.codes))
    return model


def test_a_catalogue_or_customer_table_gives_its_other_columns_as_features(saved):
    catalogue = "ID;Name;In stock;Type;Price;Code;Cost\n007;Tent;yes;camping;59,90;042;1\n8;1984;no;book;;7;2\n"
    items = [
        {
            "item": "007",
            "title": "Tent",
            "available": True,
            "features": {"Type": "camping", "Price": 59.9, "Code": "042"},
        },
        {"item": "8", "title": "1984", "available": False, "features": {"Type": "book", "Code": 7}},
    ]
    model = model_of(saved(catalogue), type="item", columns=[("ignore", "cost")])
    assert fingerprint(model) == fingerprint(model_of_rows([item | {"type": "item"} for item in items]))
    customer = {"type": "user", "user": "ann", "features": {"age": 31, "region": "north"}}
    model = model_of(saved("customer_id,age,region\nann,31,north\n"), type="user")
    assert fingerprint(model) == fingerprint(model_of_rows([customer]))
    with pytest.raises(SettingsError, match="--type item"):
        file_events(saved("sku,colour\n1,red\n"))


@pytest.mark.parametrize(
    ("separator", "written", "value"),
    [(",", "1,259.90", 1259.9), (";", "1.259,90", 1259.9), ("\t", "1 259,90", 1259.9), (",", "1.2599E+03", 1259.9)]
    + [(",", text, text) for text in ("40,42", "123 456", "007", "1e5")],
)
def test_a_feature_is_a_number_however_its_digits_are_grouped(separator, written, value, saved):
    with EventFile(saved(f'sku{separator}price\na{separator}"{written}"\n'), Reading(type="item")) as file:
        assert event_file.chunk_events(next(file.chunks()))[0]["features"] == {"price": value}


def test_a_decimal_mark_in_doubt_is_never_guessed(saved):
    path = saved("sku;stock\na;1.200\n")
    with pytest.raises(SettingsError, match=r"column stock, line 2, 1\.200 .*--decimal"):
        file_events(path, type="item")
    expected = model_of_rows([{"type": "item", "item": "a", "features": {"stock": 1200}}])
    assert fingerprint(model_of(path, type="item", decimal="comma")) == fingerprint(expected)


@pytest.mark.parametrize(
    "spelling",
    ["Tue {}/03/2025 09:00", "{}/03/2025 - 09:00", "{}/03/2025 9 AM", "{}.03.2025. 09:00", "{} 03 2025 9:00"],
)
def test_day_and_month_are_settled_whatever_surrounds_them(spelling, saved):
    def first_time(*days, **reading):
        path = saved("user,item,date\n" + "".join(f"a,x,{spelling.format(day)}\n" for day in days))
        return file_events(path, **reading)[0][3]

    assert first_time("04", date_order="dmy") == first_time("04", "14") == "2025-03-04T09:00:00Z"
    assert first_time("04", date_order="mdy") == "2025-04-03T09:00:00Z"
    if "." not in spelling:
        with pytest.raises(SettingsError, match="--date-order"):
            first_time("04")


@pytest.mark.parametrize("date", ["Tue 2025/03/04 9 AM", "9 AM 2025/03/04", "2025 03 04 09:00", "4 March 2025 9 AM"])
@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_a_leading_year_or_a_named_month_leaves_no_choice(date, order, saved):
    assert file_events(saved(f"user,item,date\na,x,{date}\n"), date_order=order)[0][3] == "2025-03-04T09:00:00Z"


@pytest.mark.parametrize("names", ["order_date,order_time", "event_date,event_time", "date,time", "date,order_time"])
@pytest.mark.parametrize(
    "cells",
    [
        "2025-03-14,09:30",
        "2025-03-14 00:00:00,09:30:00",
        "2025-03-14T00:00:00+01:00,10:30",
        "3/14/2025 12:00:00 AM,9:30 AM",
        "2025-03-14 09:30,",
        "2025-03-14 09:30,11:00",
        "2025-03-14,2025-03-14 09:30:00",
        "20250314,1741944600",
    ],
)
def test_a_date_and_a_time_column_are_read_together(names, cells, saved):
    assert file_events(saved(f"user,item,{names}\na,x,{cells}\n"))[0][3] == "2025-03-14T09:30:00Z"


def test_typed_dates_and_times_are_read_as_their_text_is(tmp_path):
    moment, path = datetime(2025, 3, 14, 9, 30), tmp_path / "orders.parquet"
    for times in ({"date": [datetime(2025, 3, 14)], "time": [moment.time()]}, {"date": [202503140930]}):
        pq.write_table(pa.table({"user": ["a"], "item": ["x"]} | times), path)
        assert file_events(path)[0][3] == "2025-03-14T09:30:00Z"


def test_long_numbers_are_dates_only_where_most_spell_one(saved):
    assert file_events(saved(dated(202503041000, 202503141530, 202502300000))) == [*EVENTS[:2], "bad_timestamp"]
    assert {event[3][:4] for event in file_events(saved(dated(202503041000, 202503049999, 202599990000)))} == {"1976"}


def products_of(path):
    with EventFile(path, Reading(type="item")) as file:
        return [event for chunk in file.chunks() for event in event_file.chunk_events(chunk)]


def test_a_product_that_can_be_ordered_is_available(saved):
    products = products_of(saved("sku,availability\na,preorder\nb,Back order\nc,discontinued\nd,N/A\n"))
    assert [product.get("available") for product in products] == [True, True, False, None]


def test_the_whole_column_tells_whether_na_is_an_empty_cell(saved):
    products = products_of(saved("sku,price,region\n" + "a,NaN,NA\n" * 20_000 + "b,N/A,NA\nc,3.5,EU\n"))
    assert products[0]["features"] == products[-2]["features"] == {"region": "NA"}
    assert products[-1]["features"] == {"price": 3.5, "region": "EU"}


def test_single_precision_features_are_the_decimals_that_were_saved(tmp_path):
    prices = pa.array([59.9, float("nan")], pa.float32())
    table = {"sku": ["a", "b"], "price": prices, "sizes": pa.array([[0.1], None], pa.list_(pa.float32()))}
    table["features"] = pa.StructArray.from_arrays([prices], ["cost"])
    pq.write_table(pa.table(table), tmp_path / "products.parquet")
    features = [product["features"] for product in products_of(tmp_path / "products.parquet")]
    assert features == [{"price": 59.9, "sizes": [0.1], "cost": 59.9}, {}]


def test_stray_quotes_lose_no_row_silently(saved, caplog):
    text = 'user,item,name,date\na,x,"Big mug,2025-01-01\nb,y,cup,2025-01-02\nc,z,pipe 12",2025-01-03\n'
    text += 'd,x,"Two\nlines",2025-01-04\n'
    assert [event[1] for event in file_events(saved(text.replace(",", "\t"), "orders.tsv"))] == list("abcd")
    assert "quotes join" not in caplog.text
    assert [event[1] for event in file_events(saved(text))] == list("ad")
    assert "quotes join lines 2 to 4" in caplog.text


USER_LISTS = {
    "plain.txt": "13085\n\n007\n13085\n9",
    "no-suffix": "13085\r\n007\r\n9\r\n".encode("utf-16"),
    "headerless.csv": '"13085"\n"007"\n"9"\n',
    "floats.csv": "CustomerID\n13085.0\nNaN\n007\n9.0\n",
    "two-columns.txt": "user,email\n13085,a@b\n007,a@b\n9,a@b\n",
    "semicolons.csv": "Spring campaign\nname;customer_id\nJosé;13085\nB;007\nC;\nD;9\n".encode("cp1252"),
    "objects.jsonl": '{"userId": 13085.0}\n{"userId": "007"}\n{"userId": 9}\n',
    "table.parquet": pd.DataFrame({"id": ["13085", "007", None, "9"], "age": 3}).to_parquet(),
}


@pytest.mark.parametrize("name", USER_LISTS)
def test_each_way_of_listing_users_gives_the_same_ids_in_order(name, saved):
    assert read_users(saved(USER_LISTS[name], name)) == ["13085", "007", "9"]


@pytest.mark.parametrize("ids", [[], ["ann", "user", "Smith, J", "1.0"]])
def test_a_plain_list_of_users_loses_none(ids, saved):
    assert read_users(saved("\n".join(ids), "users.txt")) == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("13085,a@b\n9,c@d\n", "no column of users"),
        ("user\n1\n1.23E+11\n", "line 3 .*rounded"),
        ("user,email\n1,a@b\n2,c,d\n", "line 3 .*3 cells"),
        ("José\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_list_of_users_that_would_be_misread_is_refused(content, message, saved):
    with pytest.raises(InputError, match=message):
        read_users(saved(content, "users.txt"))


def test_a_model_of_ratings_reads_rows_with_no_type_as_ratings(saved, tmp_path, prefix):
    header, store = "userId,movieId,rating,timestamp\n", tmp_path / "store"
    config = saved('[model]\nobjective = "ratings"\n', "shop.toml")
    drain(saved(header + "1,a,4.5,1741082400\n"), store, prefix, "--config", config)
    later = saved(header + "1,b,2,1741082500\n")
    assert "1 rating" in str(command_json("check", "--source", later, "--store", store, "--prefix", prefix))
    drain(later, store, prefix)
    held = command_json("inspect", 1, "--store", store, "--prefix", prefix)
    assert sorted((event["type"], event["item"]) for event in held["history"]) == [("rating", "a"), ("rating", "b")]
    with pytest.raises(SettingsError, match=r"no column of ratings.*--columns value="):
        file_events(saved("user,item,marks\n1,a,4\n"), objective="ratings")


def test_a_file_of_native_events_gives_the_model_that_its_messages_do(saved):
    events = [
        {"type": "item", "item": "a", "title": "Tent", "features": {"size": 2}, "attributes": {"markets": ["de"]}},
        {"type": "purchase", "user": 7, "items": ["a", "b"], "id": "o1", "context": {"device": "tv"}},
        {"type": "rating", "user": "7", "item": "a", "value": 4.5, "timestamp": 1741082400123},
        {"type": "link", "user": "7", "alias": "cookie"},
        {"type": "item", "item": "a", "title": None, "features": {"size": None}, "available": False},
        {"type": "delete_item", "item": "b"},
    ]
    path = saved("\n".join(map(json.dumps, events)), "events.jsonl")
    assert fingerprint(model_of(path)) == fingerprint(model_of_rows(events))


def test_shuffled_files_of_several_formats_give_the_model_of_the_sorted_log(tmp_path):
    log = shop_log(40_000, 300, 100)
    shuffled = log.take(np.random.default_rng(0).permutation(len(log)))
    pyarrow.csv.write_csv(shuffled[:20_000], tmp_path / "a.csv")
    pq.write_table(shuffled[20_000:], tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert fingerprint(model_of(tmp_path)) == fingerprint(model_of(tmp_path / "?.*")) == fingerprint(learned(log))


def test_a_file_larger_than_the_memory_for_sorting_comes_in_time_order(tmp_path, monkeypatch):
    monkeypatch.setattr(event_file, "SORT_MEMORY", "100MB")
    log = shop_log(500_000, 1000, 100, label="x" * 120)
    assert log.nbytes > 120e6
    pq.write_table(log.take(np.arange(len(log))[::-1]), tmp_path / "large.parquet")
    with EventFile(tmp_path / "large.parquet") as file:
        times = pa.chunked_array([chunk["timestamp"] for chunk in file.chunks()])
    assert np.array_equal(times, log["timestamp"])


def test_a_growing_directory_is_learned_once(saved, tmp_path, prefix):
    saved(HEADER + ROWS[0], "1.csv")
    saved(HEADER + ROWS[1], "2.csv")
    assert drain(tmp_path, tmp_path / "store", prefix)["events_learned"] == 2
    saved(HEADER + ROWS[2], "3.csv")
    saved(HEADER + ROWS[0], "copy of 1.csv")
    assert drain(tmp_path, tmp_path / "store", prefix)["events_learned"] == 3


def test_a_type_of_the_models_own_beats_a_usual_name(saved):
    source = FileSource([saved("user,item,type\na,x,View\n")], BUILT_IN_TYPES | {"view": 32}, {}, Start(None, NO_TIME))
    assert source.poll().batch.rows["kind"].tolist() == [32]


@pytest.mark.parametrize(("row", "why"), [(",x", "1 with no user"), ("a;x", "line 2: .*1 cells")])
def test_a_file_with_no_usable_row_does_not_count_as_learned(row, why, saved):
    with pytest.raises(InputError, match=f"none of the 1 rows can be used: .*{why}"):
        FileSource([saved(f"user,item\n{row}\n")], BUILT_IN_TYPES, {}, Start(None, NO_TIME)).poll()


def test_publish_sends_what_run_would_learn_and_counts_the_rest(kafka, saved):
    topic, unsent = kafka.create_topic(), ",x,click,2025-03-05\n1,x,click,soon\n1,2\n"
    files = (
        saved(SAME["day-first.csv"].replace("user", "Buyer")),
        saved(HEADER.replace("user", "Buyer") + unsent, "b.csv"),
    )
    counts = command_json("publish", *files, "--to", topic, "--columns", "user=Buyer", "--rate", 100)
    assert counts == {"sent": 3, "skipped": 3}
    assert topic_events(KafkaAddress.parse(topic)) == EVENTS


def test_publish_keeps_each_users_events_in_one_partition(kafka, saved):
    topic = kafka.create_topic(4)
    command_json("publish", saved("user,item\n" + "".join(f"ann,{item}\n" for item in range(50))), "--to", topic)
    assert [event[2] for event in topic_events(KafkaAddress.parse(topic))] == list(map(str, range(50)))
