"""Whom a list or a training step is for: their events and features, and the query that these make."""

from typing import Annotated

from recsys_stream.jit import step
from recsys_stream.model.entities.fields import Parts, gather_parts
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.records import F4, F4s, Factors, Record, width
from recsys_stream.model.storage.layout import LONG, Model
from recsys_stream.model.storage.rows import User


class Query(Record):
    """score = vector · the item's + its bias and popularity by their weights + its trend, if wanted + constant"""

    vector: Factors
    bias_weight: F4
    popularity_weight: F4
    trend_weight: F4
    constant: F4


class Subject(Record):
    timeline: Timeline
    user_parts: Parts
    context_parts: Parts
    query: Query
    browsing: F4  # how far the query goes by the latest clicks alone
    blend_parts: Annotated[F4s, LONG + 1, width]  # what the query was blended from


@step
def gather_user_parts(model: Model, user: User, parts: Parts) -> None:
    parts.length = 0
    if user.description:
        gather_parts(model.user_facts, int(user.description), parts)


@step
def has_features(subject: Subject) -> bool:
    return bool(subject.user_parts.length or subject.context_parts.length)
