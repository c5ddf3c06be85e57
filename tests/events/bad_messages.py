"""Messages that must each be rejected as exactly one event."""

import json
import random

import msgpack

SOUND = {"type": "click", "user": "intruder", "item": "poison"}


def _json(**changes):
    return json.dumps(SOUND | changes).encode()


MAKERS = [
    lambda _: None,
    lambda _: b"",
    lambda _: b" \n",
    lambda dice: _json()[: dice.randrange(1, len(_json()))],
    lambda dice: _json()[dice.randrange(1, len(_json())) :],
    lambda dice: msgpack.packb(SOUND)[: dice.randrange(1, 30)],
    lambda _: _json() + b"\n" + _json(),
    lambda _: b"[" + _json() + b",",
    lambda dice: b"\xc1" + dice.randbytes(dice.randrange(60)),
    lambda _: _json().replace(b"intruder", b"\xff\xfe"),
    lambda _: _json(user="\ud800"),
    lambda dice: dice.choice([b"null", b"7", b'"click"', b"true", b"{}", b"[7]", b"[[]]"]),
    lambda _: b'{"type": "click", "deep": ' + b"[" * 20_000 if _.random() < 0.02 else b"[" * 50,
    lambda dice: _json(type=dice.choice(["", "clack", 7, None])),
    lambda dice: _json(user=dice.choice(["", None, 1.5, True, [], {}])),
    lambda dice: _json(item=dice.choice(["", None, 1.5, False, ["a"]])),
    lambda dice: _json(**{dice.choice(["user", "item", "id"]): "é" * 129}),
    lambda dice: _json(item=None, items=dice.choice([[], "poison", [None], [[1]]])),
    lambda dice: _json(timestamp=dice.choice(["soon", "2026-13-45", -1, 1e30, 10**400, True, [], float("nan")])),
    lambda dice: msgpack.packb(SOUND | {"timestamp": dice.choice([float("inf"), b"1"])}),
]


def bad_messages(count, seed=0):
    dice = random.Random(seed)
    return [MAKERS[number % len(MAKERS)](dice) for number in range(count)]
