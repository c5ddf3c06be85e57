"""Trackers' messages, written to the shapes that their vendors document, and mappings for any other JSON."""

import json

import msgpack
import pytest

from recsys_stream.errors import SettingsError
from recsys_stream.events.messages import from_mapped, from_messages
from recsys_stream.events.schema import BUILT_IN_TYPES
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.reading import Reading, mapping_for
from tests.harness import click, drain, learned, send
from tests.shop_files import events_of, file_events, topic_events

AT, SECONDS = "2025-03-14T10:00:00Z", 1741946400
FRAME = b"\0\0\0\0\x2a"


def ga4(name, items=(), user=None, **params):
    event = {"name": name, "params": {"currency": "EUR", "items": [{"item_id": item} for item in items]} | params}
    return {"client_id": "77.1", "user_id": user, "timestamp_micros": SECONDS * 10**6, "events": [event]}


def segment(kind, event=None, **fields):
    return {"type": kind, "event": event, "anonymousId": "77.1", "userId": None, "timestamp": AT} | fields


def personalize(*events, **ids):
    entries = [{"eventType": kind, "itemId": item, "sentAt": SECONDS, "properties": "{}"} for kind, item in events]
    return {"trackingId": "t-1", "sessionId": "77.1", "eventList": entries} | ids


# One visit in each tracker's words: a guest looks and adds, does something else, logs in and buys two items.
VISITS = {
    "ga4": [
        ga4("view_item", ["tent"]),
        {"event_name": "add_to_cart", "user_pseudo_id": "77.1", "event_timestamp": str(SECONDS * 10**6)}
        | {"items": [{"item_id": "tent", "quantity": 1}]},
        ga4("click", link_url="https://example.org"),
        ga4("purchase", ["tent", 9], "ann", transaction_id="T1"),
    ],
    "segment": [
        segment("track", "Product Viewed", properties={"product_id": "tent", "price": 9.5}, messageId="m1"),
        {"batch": [segment("track", "Product Added", properties={"product_id": "tent"}), segment("page")]},
        {"type": "alias", "previousId": "77.1", "userId": "ann", "timestamp": AT},
        segment("track", "Order Completed", userId="ann", anonymousId=None)
        | {"properties": {"order_id": "T1", "products": [{"product_id": "tent"}, {"product_id": 9}]}},
    ],
    "personalize": [
        personalize(("View", "tent"), ("AddToCart", "tent"), ("Watch", "tent")),
        personalize(("Purchase", "tent"), userId="ann"),
        personalize(("Purchase", "9"), userId="ann", sessionId="ann"),
    ],
}
VISIT = [
    ("click", "77.1", "tent", AT),
    ("cart", "77.1", "tent", AT),
    "ignored",
    ("link", "ann", "77.1", AT),
    ("purchase", "ann", "tent", AT),
    ("purchase", "ann", "9", AT),
]


def mapped(messages, format="native", table=None, **reading):
    encoded = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    return from_mapped(encoded, Reading(mapping_for(format, table or {}), **reading).translation, BUILT_IN_TYPES)


@pytest.mark.parametrize("tracker", VISITS)
def test_a_visit_is_the_same_events_from_a_topic_or_a_file(tracker, kafka, tmp_path):
    topic, file, mapping = kafka.create_topic(), tmp_path / "visit.jsonl", mapping_for(tracker, {})
    send(topic, VISITS[tracker])
    file.write_text("\n".join(map(json.dumps, VISITS[tracker])))
    assert topic_events(KafkaAddress.parse(topic), mapping=mapping) == VISIT
    assert file_events(file, mapping=mapping) == VISIT


def test_the_daemon_counts_other_types_apart_from_bad_messages_and_drops_a_resent_order(kafka, tmp_path, prefix):
    topic = kafka.create_topic()
    send(topic, [*VISITS["ga4"], VISITS["ga4"][-1], b"{", ga4("view_item")])
    status = drain(topic, tmp_path, prefix, "--format", "ga4")
    assert [status[f"events_{name}"] for name in ("learned", "ignored", "rejected")] == [4, 3, 2]


def test_a_link_gives_the_guests_history_to_the_account():
    model = learned([])
    model.engine.learn(
        mapped([ga4("view_item", ["stove"]), ga4("view_item", ["mug"]), ga4("login", user="ann")], "ga4")
    )
    model.learn([click("bob", "tent")])
    assert [found.item for found in model.recommend("ann", exclude_seen=True)] == ["tent"]


def test_identify_links_only_when_it_names_a_user():
    batch = mapped([segment("identify", userId="ann"), segment("identify")], "segment")
    assert events_of(batch) == [("link", "ann", "77.1", AT), "ignored"]


@pytest.mark.parametrize("name", ["delete_user", "delete_item", "item"])
def test_a_browser_cannot_delete_or_describe_by_the_name_of_its_event(name):
    assert events_of(mapped([personalize((name, "tent"))], "personalize")) == ["ignored"]


def test_a_preset_takes_other_paths_and_more_types():
    message = segment("track", "Product Added to Wishlist", properties={"sku": "tent"})
    batch = mapped([message], "segment", {"item": "properties.sku"}, types={"product added to wishlist": "cart"})
    assert events_of(batch) == [("cart", "77.1", "tent", AT)]


def test_a_mapping_reads_any_json_and_a_bad_message_costs_only_itself():
    table = {"type": "what", "user": "who.id", "item": "lines[].sku", "timestamp": "at", "types": {"paid": "purchase"}}
    order = {"what": "paid", "who": {"id": 7}, "lines": [{"sku": "007"}, {"note": "gift"}, {"sku": "b"}], "at": AT}
    bad = [b"", b"[7]", {"who": 1}, order | {"who": {"id": {}}}, order | {"who": "7"}, order | {"at": "soon"}]
    assert events_of(mapped([*bad, FRAME + json.dumps(order).encode(), msgpack.packb(order)], table=table)) == [
        *["malformed"] * 4,
        *["no_user"] * 2,
        *["bad_timestamp"] * 2,
        *[("purchase", "7", "007", AT), ("purchase", "7", "b", AT)] * 2,
    ]


@pytest.mark.parametrize("table", [{"usr": "a"}, {"user": 7}, {"item": "lines[0].sku"}])
def test_a_wrong_mapping_is_refused(table):
    with pytest.raises(SettingsError, match=next(iter(table))):
        mapping_for("native", table)


@pytest.mark.parametrize("frames", [(FRAME, FRAME), (FRAME, b""), (b"", FRAME)])
def test_schema_registry_framing_is_accepted(frames):
    messages = [frame + json.dumps(click("ann", "tent", AT)).encode() for frame in frames]
    assert events_of(from_messages(messages, BUILT_IN_TYPES)) == [("click", "ann", "tent", AT)] * 2


def test_native_messages_may_name_types_in_the_shops_words(kafka):
    topic = kafka.create_topic()
    send(topic, [click("ann", "tent", AT, type=name) for name in ("view", "scroll", "other")])
    events = topic_events(KafkaAddress.parse(topic), types={"view": "click", "scroll": "ignore"})
    assert events == [("click", "ann", "tent", AT), "ignored", "unknown_type"]
