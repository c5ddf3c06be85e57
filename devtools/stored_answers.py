"""What a model holds, in a small form, taken through the public interface of this version or of a release.

None of it depends on how a version ranks. Only named fields are read, since later versions add others.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recsys_stream import Recommender

VECTOR_DECIMALS = 4
FILTER = {"in": "de"}
_USER_FIELDS = ("user", "aliases", "features", "attributes", "history")
_EVENT_FIELDS = ("type", "item", "timestamp", "value")
_ITEM_FIELDS = ("item", "available", "title", "features", "attributes")


def answers(model: Recommender, users: Iterable[str]) -> dict[str, Any]:
    """Each known user and each item has a digest of its description, and then two projections of its vector."""
    held = {user: report for user in users if (report := model.inspect(user))}
    items, item_vectors = model.item_vectors()
    return {
        "status": model.status(),
        "replay_examples": sum(report["replay_examples"] for report in held.values()),
        "filtered": filtered(model),
        "users": {user: [_user_digest(report), *_projections(report["vector"])] for user, report in held.items()},
        "items": {
            item: [_digest(model.describe_item(item) or {}, _ITEM_FIELDS), *_projections(vector)]
            for item, vector in zip(items, item_vectors, strict=True)
        },
    }


def filtered(model: Recommender, user: str | None = None) -> list[str]:
    """Filters go by hashes of the values, which no description shows."""
    return sorted(item for item, _ in model.recommend(user, model.status()["items"], where=FILTER))


def _user_digest(report: dict[str, Any]) -> str:
    history = [[event.get(name) for name in _EVENT_FIELDS] for event in report["history"]]
    return _digest(report | {"aliases": sorted(report["aliases"]), "history": history}, _USER_FIELDS)


def _digest(report: Mapping[str, Any], fields: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps([report[name] for name in fields], sort_keys=True).encode()).hexdigest()[:8]


def _projections(vector: ArrayLike) -> list[float]:
    """Every factor counts in them and, unlike a digest, they can be compared with a tolerance."""
    factors = np.asarray(vector, np.float64)
    angles = np.arange(1, len(factors) + 1) ** 2
    return [round(float(factors @ wave(angles)), VECTOR_DECIMALS) for wave in (np.cos, np.sin)]
