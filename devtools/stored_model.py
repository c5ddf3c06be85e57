"""Writes a small model of the current checkpoint format, with its answers, for every later version to open."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from devtools.streams import START_MS, shop_log
from recsys_stream import Recommender
from recsys_stream.store.format import FORMAT

FOLDER = Path(__file__).parent.parent / "tests" / "stored_models"
OBJECTIVES = ("softmax", "ratings")
LONG_ID = "customer-" + "0123456789" * 5
EVENTS: list[dict[str, Any]] = [
    {
        "type": "item",
        "item": "i1",
        "title": "Tent",
        "features": {"kind": "tents", "price": 9.5},
        "attributes": {"in": ["de"]},
    },
    {"type": "user", "user": LONG_ID, "features": {"region": "north"}},
    *shop_log(80, 6, 20, days=2).to_pylist(),
    {"type": "link", "user": LONG_ID, "alias": "u0"},
    {"type": "rating", "user": "u0", "item": "i1", "value": 4.5, "id": "once", "context": {"device": "phone"}},
    {"type": "wish", "user": "u0", "item": "i2"},
    {"type": "item", "item": "i0", "available": False},
    {"type": "delete_item", "item": "i3"},
    {"type": "delete_user", "user": "u1"},
]
# Each is ignored by a model that has kept its resends and tombstones.
STALE_EVENTS = [
    EVENTS[-5],
    {"type": "click", "user": "u1", "item": "i1", "timestamp": START_MS},
    {"type": "click", "user": "u2", "item": "i3"},
]


def answers(model: Recommender) -> dict[str, Any]:
    """What is stored, and does not depend on how a later version ranks."""
    held = model.inspect("u0") or {}
    ids, vectors = model.item_vectors()
    return {
        "status": model.status(),
        "user": {name: value for name, value in held.items() if name != "vector"},
        "items": [model.describe_item(item) for item in ids],
        "first_factors": [round(factor, 5) for factor in vectors[:, 0].tolist()],
    }


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as store:
        for objective in OBJECTIVES:
            model = Recommender(objective=objective, max_memory="8MiB", weights={"wish": 2})
            model.learn(EVENTS)
            model.save(store, prefix=objective)
            (Path(store) / f"{objective}.json").write_text(json.dumps(answers(model)))
        shutil.make_archive(str(FOLDER / f"format-{FORMAT}"), "zip", store)


if __name__ == "__main__":
    main()
