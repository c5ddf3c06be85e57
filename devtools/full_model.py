"""Fills every table of a new model at once, to the last row that it will take.

A model evicts as soon as one table is full, so an ordinary stream leaves the others part empty. This
one watches the tables, and stops short of each eviction. It runs on the code of format 1, whose tables
have fixed shares of the memory.
"""

import itertools
import random
from collections.abc import Callable
from typing import Any

from devtools.streams import GROUP_ITEMS, START_MS
from recsys_stream import Recommender

Event = dict[str, Any]

ID_SPILLS = 9  # the rows that the longest id takes, which a model keeps free for each id that an event may add
PADDING = "-" + "0123456789" * 24
STEP_MS = 10_000  # so that all is over before a visitor's idle limit
VISIT_EVENTS, REGULAR_EVENTS = 5, 20  # a user gets a long-term vector at 16
TRIMMED_EVENTS = 2300  # more than a history keeps
ALIASES = 300
TYPE_SHARES = {"click": 20, "cart": 2, "purchase": 2, "wish": 1, "dislike": 1, "rating": 4}


def rows_held(model: Recommender) -> dict[str, tuple[int, int, int]]:
    """For each table: its live rows, those that it ever handed out, and its cap. A ring counts none as live."""
    return {
        table: (_extent(model, table, "live"), _extent(model, table, "used") - 1, _cap(model, table))
        for table in model.engine.state.caps
    }


def _extent(model: Recommender, table: str, field: str) -> int:
    return int(model.engine.state.room_for(f"{table}.extent")[field][0])


def _cap(model: Recommender, table: str) -> int:
    return model.engine.state.caps[table] - 1  # row 0 is never used


def fill(model: Recommender) -> tuple[list[str], list[Event]]:
    """Returns the users, and some events that the model ignores for as long as it keeps its resends and tombstones."""
    shop = _Shop(model)
    shop.overflow_and_delete()
    shop.add_items()
    shop.add_users()
    shop.add_histories()
    return shop.users, shop.delete_a_few()


class _Shop:
    def __init__(self, model: Recommender) -> None:
        self._model, self._random = model, random.Random(0)
        self._times = itertools.count(START_MS, STEP_MS)
        self._items: list[str] = []
        self.users: list[str] = []
        self._described_users = 0
        self._last_interaction: Event = {}

    def overflow_and_delete(self) -> None:
        """Leaves the marks of eviction, rows that are used again, and more tombstones than are kept."""
        users = [f"gone{number}" for number in range(_cap(self._model, "deleted_users.rows") + 100)]
        items = [f"gone{number}" for number in range(_cap(self._model, "absent_items.rows") + 100)]
        for user, item in zip(users, itertools.cycle(items)):
            self._learn("click", user=user, item=item)
        for user in users:
            self._learn("delete_user", user=user)
        for item in items:
            self._learn("delete_item", item=item)

    def add_items(self) -> None:
        while self._spare("items.rows") > 1:
            number = len(self._items)
            self._items.append(_id("i", number, number % 3 == 2 and self._spare("items.spills") >= 2 * ID_SPILLS))
            self._learn("item", item=self._items[-1], available=number % 40 != 0)
        self._describe(
            "item",
            self._items,
            lambda number: {
                "features": {"group": f"g{number // GROUP_ITEMS}", "price": number % 50 + 0.5},
                "attributes": {"in": [["fr"], ["de", "fr"], []][number % 3]},
            },
            long_text=lambda number: {"title": f"Zelt für {number}{PADDING}"},
        )

    def add_users(self) -> None:
        """They take their rows here, and their histories later."""
        while self._spare("users.rows") > 2:
            number = len(self.users)
            self.users.append(_id("u", number, number % 3 == 2 and self._spare("users.spills") >= 3 * ID_SPILLS))
            self._learn("user", user=self.users[-1])
        self._described_users = self._describe(
            "user",
            self.users,
            lambda number: {"features": {"region": f"r{number % 12}", "likes": ["tents", f"g{number % 5}"]}},
            long_text=lambda number: {"attributes": {"note": f"{number}{PADDING}"}},
        )

    def _describe(
        self, side: str, ids: list[str], shared: Callable[[int], Event], long_text: Callable[[int], Event]
    ) -> int:
        """Each step leaves the room that the next one's events ask for. Returns how many ids are described."""

        def describe_while(table: str, spare: int, fields: Callable[[int], Event]) -> int:
            number = 0
            while self._spare(f"{side}_facts.{table}") > spare:
                self._learn(side, **{side: ids[number]}, **fields(number))
                number += 1
            return number

        described = describe_while("lists", 1, shared)
        describe_while("tokens.spills", 3 * ID_SPILLS - 1, long_text)
        describe_while("tokens.rows", self._spare(f"{side}_facts.parts"), lambda n: {"attributes": {"code": f"c{n}"}})
        describe_while("parts", 1, lambda number: {"features": {"own": f"o{number}"}})
        return described

    def add_histories(self) -> None:
        users, aliases = self.users[:-ALIASES], self.users[-ALIASES:]
        self._visit(users[0], TRIMMED_EVENTS)
        for alias in aliases:
            self._visit(alias, 2)
            self._learn("link", user=self._random.choice(users[:100]), alias=alias)
        visitors = iter(users[self._described_users :])
        while self._spare("tastes") > 1:
            self._visit(next(visitors), REGULAR_EVENTS)
        for user in users[1 : self._described_users]:
            self._visit(user, self._random.randint(1, REGULAR_EVENTS))
        for user in visitors:
            self._visit(user, self._random.randint(1, VISIT_EVENTS))
        while self._spare("history") > 1:
            self._visit(self._random.choice(users[: self._described_users]), 1)

    def _visit(self, user: str, events: int) -> None:
        for _ in range(events):
            kind = self._random.choices(list(TYPE_SHARES), list(TYPE_SHARES.values()))[0]
            context = {"device": self._random.choice(["phone", "desk"]), "page": self._random.randrange(200)}
            self._last_interaction = self._learn(
                kind,
                user=user,
                item=self._items[int(len(self._items) * self._random.random() ** 2)],
                id=self._random.getrandbits(48),
                **({"value": self._random.randint(2, 10) / 2} if kind == "rating" else {}),
                **({"context": context} if self._random.random() < 0.2 else {}),
            )

    def delete_a_few(self) -> list[Event]:
        """Each has a long id and fields of its own, and the item many neighbours, so no free list is empty."""
        user, item = self.users[101], self._items[5]
        self._learn("delete_user", user=user)
        self._learn("delete_item", item=item)
        return [
            self._last_interaction,
            {"type": "click", "user": user, "item": self._items[1], "timestamp": START_MS},
            {"type": "click", "user": self.users[0], "item": item},
        ]

    def _spare(self, table: str) -> int:
        return _cap(self._model, table) - _extent(self._model, table, "live")

    def _learn(self, kind: str, **fields: Any) -> Event:
        event = {"type": kind, "timestamp": next(self._times), **fields}
        self._model.learn([event])
        return event


def _id(letter: str, number: int, is_long: bool) -> str:
    return f"{letter}{number}{PADDING[: 20 + number % 200] if is_long else ''}"
