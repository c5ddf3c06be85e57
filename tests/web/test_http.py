"""The API and the console, served by a daemon that has learned a file."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from devtools import install
from devtools.daemon import Daemon
from devtools.streams import shop_log
from recsys_daemon.web.guard import Guard
from tests.harness import catalogue, checkpointed, click, learned

MARKUP = '<img src=x onerror="document.title=1">'
EVENTS = [
    *catalogue(400),
    *shop_log(20_000, 500, 400).to_pylist(),
    click("007", MARKUP, context={"market": "is"}),
    {"type": "item", "item": MARKUP, "title": f"Trap {MARKUP}"},
    {"type": "item", "item": "i0", "available": False},
]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "events.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(EVENTS))
    return ["--source", folder / "events.jsonl", "--store", folder]


@pytest.fixture(scope="module")
def daemon(place):
    daemon = Daemon(*place)
    yield daemon.wait_for(lambda: checkpointed(place[-1], "recsys").get("events_learned") == 20_001)
    daemon.stop()


@pytest.fixture(scope="module")
def model():
    return learned(EVENTS)


def post(daemon, path, status=200, **body):
    code, text = daemon.get(f"/v1/{path}", json.dumps(body).encode())
    assert code == status, text
    return json.loads(text)


def as_items(found):
    return {"items": [each._asdict() for each in found]}


def test_get_and_post_give_the_models_answers(daemon, model):
    ask = {
        "n": 7,
        "recent": ["i61", "i62"],
        "exclude_seen": {"click": "5d"},
        "where": {"price": {"not": {"max": 70}}},
        "max_per": {"group": 2},
    }
    query = urlencode(
        {name: json.dumps(value) if isinstance(value, dict) else value for name, value in ask.items()}, doseq=True
    )
    expected = as_items(model.recommend("u1", **ask))
    assert (
        json.loads(daemon.get(f"/v1/recommend?user=u1&{query}")[1])
        == post(daemon, "recommend", user="u1", **ask)
        == expected
    )
    assert (
        json.loads(daemon.get("/v1/recommend?user=007&n=1")[1])
        == as_items(model.recommend("007", 1))
        != as_items(model.recommend(7, 1))
    )
    assert post(daemon, "similar", item="i5", where={"markets": "fr"}) == as_items(
        model.similar_items("i5", where={"markets": "fr"})
    )
    assert (
        post(daemon, "trending", n=5)
        == post(daemon, "recommend", user="stranger", n=5)
        == as_items(model.recommend(n=5, method="popular"))
    )
    assert post(daemon, "recommend", user="u1", method="user_neighbours") == as_items(
        model.recommend("u1", method="user_neighbours")
    )


def test_together_and_audience_give_the_models_answers(daemon, model):
    expected = as_items(model.bought_together(["i61", "i62"], 5, exclude=["i63"]))
    assert json.loads(daemon.get("/v1/together?item=i61&item=i62&n=5&exclude=i63")[1]) == expected
    assert post(daemon, "together", item=["i61", "i62"], n=5, exclude=["i63"]) == expected
    assert post(daemon, "together", item="i61") == as_items(model.bought_together(["i61"]))
    found = model.audience("i61", 5, offset=2, exclude_seen=True)
    expected = {"users": [{"user": user, "score": score} for user, score in found]}
    assert len(found) == 5
    assert json.loads(daemon.get("/v1/audience?item=i61&n=5&offset=2&exclude_seen=true")[1]) == expected
    assert post(daemon, "trending", context={"market": "is"}, n=1)["items"][0]["item"] == MARKUP


def test_rerank_orders_all_the_candidates_that_can_be_sold_and_then_the_unknown(daemon, model):
    candidates = ["new 2", *(f"i{number}" for number in range(60)), "new 1", "new 2"]
    ask = {"user": "u1", "candidates": candidates}
    items = post(daemon, "rerank", **ask)["items"]
    assert {"items": items[:59]} == as_items(model.recommend("u1", 59, candidates=candidates))
    assert [each["item"] for each in items[59:]] == ["new 2", "new 1"]
    assert items[58]["score"] > items[59]["score"] == items[60]["score"]
    assert post(daemon, "rerank", **ask, offset=58, n=2)["items"] == items[58:60]
    assert post(daemon, "rerank", **ask, exclude=["new 2"])["items"] == items[:59] + items[60:]
    assert len(post(daemon, "rerank", **ask, where={"group": "g1"})["items"]) == 20
    assert post(daemon, "rerank", **ask, explain=True, titles=True)["items"][-1] == items[-1]
    assert [each["item"] for each in post(daemon, "rerank", candidates=[7])["items"]] == ["7"]


@pytest.mark.parametrize(
    "filters",
    [
        {"offset": 7, "diversity": 0.5, "max_seen": 2},
        {"max_seen": 0, "where": {"group": {"not": {"same": "i61"}}, "markets": {"same": "i1"}}},
        {"only_seen": {"click": "20d"}, "newer_than": "9999w"},
    ],
)
def test_every_list_takes_pages_and_every_filter(daemon, model, filters):
    query = urlencode(
        {name: json.dumps(value) if isinstance(value, dict) else value for name, value in filters.items()}
    )
    for path, expected in {
        "recommend?": model.recommend("u1", **filters),
        "trending?": model.recommend("u1", method="popular", **filters),
        "similar?item=i5&": model.similar_items("i5", user="u1", **filters),
    }.items():
        assert expected
        assert json.loads(daemon.get(f"/v1/{path}user=u1&{query}")[1]) == as_items(expected)


def test_a_field_that_no_item_has_is_warned_of(daemon):
    assert post(daemon, "trending", where={"grup": "g1"}) == {
        "items": [],
        "warnings": ["where names the field 'grup', which no item has"],
    }
    assert "max_per" in post(daemon, "similar", item="i5", max_per={"style": 1})["warnings"][0]
    assert post(daemon, "recommend", where={"group": "none"}) == {"items": []}


def test_reasons_titles_segments_users_and_status(daemon):
    first = post(daemon, "recommend", cart=["i61"], explain=True, titles=True)["items"][0]
    assert first["title"] == f"Product {first['item'][1:]}"
    assert (first["reason"]["item"], first["reason"]["title"]) == ("i61", "Product 61")
    segments = post(daemon, "segments", of="items", k=20, id="i61")
    assert "group=g3" in segments["groups"][segments["group"]]["features"]
    assert post(daemon, "user", user="007")["history"][0]["item"] == MARKUP
    assert post(daemon, "user", 404, user="stranger")
    assert [each["item"] for each in post(daemon, "search", q="product 399")["items"]] == ["i399"]
    assert post(daemon, "status")["events_learned"] == 20_001


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"n": 1001}, 400, "`n`"),
        ({"n": "five"}, 400, "`n`"),
        ({"offset": 5001}, 400, "`offset`"),
        ({"diversity": 2}, 400, "`diversity`"),
        ({"newer_than": "new"}, 400, "`newer_than`"),
        ({"only_seen": {"clack": True}}, 422, "only_seen"),
        ({"usr": "u1"}, 400, "`usr`"),
        ({"exclude": [1] * 5001}, 400, "`exclude`"),
        ({"where": {"price": {"above": 1}}}, 400, "where"),
        ({"exclude_seen": {"clack": True}}, 422, "exclude_seen"),
        ({"user": "." * (1 << 20)}, 413, "1,048,576"),
    ],
)
def test_a_bad_request_names_its_field(daemon, body, status, named):
    assert named in post(daemon, "recommend", status, **body)["error"]


def test_on_loopback_a_foreign_host_header_is_refused(daemon):
    assert daemon.get("/v1/status", Host="shop.example")[0] == 403
    assert daemon.get("/v1/status", Host="localhost:8750")[0] == 200


def test_beyond_loopback_only_the_probes_are_open_without_a_token():
    guard = Guard("0.0.0.0", None)
    assert guard.refusal({b"host": b"localhost"}, holds_data=True)[0] == 403
    assert guard.refusal({b"host": b"pod"}, holds_data=False) is None


def test_a_standby_answers_and_with_a_token_only_to_those_who_hold_it(daemon, place, model):
    standby = Daemon(*place, env={"RECSYS_TOKEN": "sesame"}).wait_for_log("standing by")
    try:
        assert [standby.get("/v1/status", **headers)[0] for headers in ({}, {"Authorization": "Bearer guess"})] == [
            401,
            401,
        ]
        assert json.loads(standby.get("/v1/recommend?user=u1", Authorization="Bearer sesame")[1]) == as_items(
            model.recommend("u1")
        )
        assert [standby.get(path)[0] for path in ("/healthz", "/readyz", "/metrics", "/")] == [200] * 4
        assert "sesame" not in standby.log + standby.get("/metrics")[1]
    finally:
        standby.stop()


def test_overload_is_shed_with_503(daemon):
    body = json.dumps({"user": "u1", "n": 400, "explain": True, "titles": True}).encode()
    request = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    clients = [socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2]))) for _ in range(600)]
    for client in clients:
        client.sendall(request)
    statuses = {client.recv(12)[-3:] for client in clients}
    for client in clients:
        client.close()
    assert statuses == {b"200", b"503"}
    assert daemon.metrics()["recsys_requests_total:503"] > 0


def test_the_api_keeps_to_its_openapi_document(daemon, tmp_path):
    checker = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{daemon.url}/openapi.json",
        "--seed",
        "1",
        "--max-examples",
        "15",
    ]
    # A 422 is for a request that fits the document and not this model, such as more groups than users.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.positive_data_acceptance]\nexpected-statuses = ["2xx", 404, 422]\n'
    )
    run = subprocess.run([*checker, "--generation-database", "none"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, "\n".join(line[:300] for line in run.stdout.splitlines())


def test_the_console(daemon, model):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=install.program("chromium", apt="chromium", brew="chromium")
        )
        page, faults, requests = browser.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(daemon.url)
        expect.set_options(timeout=60_000)
        expect(page.locator("#charts")).to_contain_text("20,001 in all")

        page.fill("#customer input", "u1")
        page.keyboard.press("Enter")
        expect(page.locator("#recommended button")).to_have_text(
            model.titles([item for item, _ in model.recommend("u1", 12)])
        )
        expect(page.locator("#recommended .reason")).to_have_count(12)
        page.fill("#customer input", "007")
        page.keyboard.press("Enter")
        expect(page.locator("#history button")).to_have_text([f"Trap {MARKUP}"])

        page.click('nav a[href="#visitor"]')
        page.fill("#visitor input", "product 361")
        page.keyboard.press("Enter")
        page.click('#shelf button:text-is("Product 361")')
        for_visitor = model.recommend(recent=["i361"], n=12, exclude_seen=True)
        expect(page.locator("#for-visitor button")).to_have_text(model.titles([item for item, _ in for_visitor]))
        expect(page.locator("#similar button").first).to_have_text(
            model.titles([model.similar_items("i361")[0].item])[0]
        )

        page.click('nav a[href="#products"]')
        expect(page.locator("#map circle")).to_have_count(28)
        page.click('nav a[href="#segments"]')
        expect(page.locator("#segment-cards .card")).to_have_count(8)
        assert (faults, page.title()) == ([], "recsys-stream")
        assert all(url.startswith(daemon.url) for url in requests)
        browser.close()
