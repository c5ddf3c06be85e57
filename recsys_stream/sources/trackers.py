"""The mappings that `--format` names, written as a `[mapping]` table would be."""

from typing import Any

from recsys_stream.events.type_names import USUAL_TYPES

TRACKERS: dict[str, dict[str, Any]] = {
    # A Measurement Protocol request, or a row of the BigQuery export.
    "ga4": {
        "events": "events[]",
        "type": ["name", "event_name"],
        "user": "user_id",
        "anonymous": ["client_id", "app_instance_id", "user_pseudo_id"],
        "item": ["params.items[].item_id", "items[].item_id"],
        "timestamp": ["params.timestamp_micros", "timestamp_micros", "event_timestamp"],
        "id": "params.transaction_id",
        "types": {"view_item": "click", "add_to_cart": "cart", "purchase": "purchase"},
    },
    # One call or a batch of them. RudderStack's have the same shape.
    "segment": {
        "events": "batch[]",
        "type": ["event", "type"],
        "user": "userId",
        "anonymous": ["previousId", "anonymousId"],
        "item": ["properties.products[].product_id", "properties.product_id"],
        "timestamp": ["timestamp", "originalTimestamp"],
        "id": "messageId",
        "value": "properties.rating",
        "types": {
            "Product Viewed": "click",
            "Product Added": "cart",
            "Order Completed": "purchase",
            "identify": "link",
            "alias": "link",
        },
    },
    # A PutEvents request. Each shop names its own types.
    "personalize": {
        "events": "eventList[]",
        "type": "eventType",
        "user": "userId",
        "anonymous": "sessionId",
        "item": "itemId",
        "timestamp": "sentAt",
        "id": "eventId",
        "value": "eventValue",
        "types": USUAL_TYPES,
    },
}
