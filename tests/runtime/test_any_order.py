"""A shop's events come through files and a topic in any order, with restarts, restores and a second prefix."""

import contextlib
import gc
import random
import sys
import uuid
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from devtools.services import Redis
from devtools.streams import START_MS
from recsys_daemon.monitoring.vitals import Vitals
from recsys_stream import Recommender
from recsys_stream.persistence import PersistentModel
from recsys_stream.restoring import restore
from recsys_stream.sources.files import event_file
from recsys_stream.sources.kafka import merge
from recsys_stream.sources.reading import Reading
from recsys_stream.store import snapshot
from recsys_stream.store.backup import back_up
from recsys_stream.store.open import leased, open_store
from tests.harness import DAY, load, saved_as, send
from tests.runtime.reference import Reference

DAYS = 12  # the first half's purchases are in exports, and the others in the topic
ACCOUNTS, LEAVERS = [f"person{number}x" for number in range(6)], ["leaver0x", "leaver1x"]
ALIASES = {f"cookie{number}{letter}x": account for number, account in enumerate(ACCOUNTS) for letter in "ab"}
SOLD, LISTED = [f"sold{number}" for number in range(5)], ["listed0", "listed1"]

sides, stops = st.sampled_from([0, 0, 1]), st.sampled_from([None, 1, 3])


class Shop:
    """Links are made on the first day. Cookies are used, and deletions name them, only before an account's deletion."""

    def __init__(self, dice):
        self.dice, self._used = dice, set()
        erasures = {account: self.time(2, DAYS) for account in dice.sample(ACCOUNTS, 4)}
        self.statements = [
            {"type": "link", "user": user, "alias": alias, "timestamp": self.time(0, 1)}
            for alias, user in ALIASES.items()
        ]
        for account, time in erasures.items():
            named = dice.choice([account, account.replace("person", "cookie").replace("x", "ax")])
            self.statements.append({"type": "delete_user", "user": named, "timestamp": time})
        self.statements += [self.statement() for _ in range(50)]
        purchases = [self.purchase(day) for day in range(DAYS) for _ in range(12)]
        purchases = [each for each in purchases if each["timestamp"] < erasures.get(ALIASES.get(each["user"]), 2**62)]
        self.exported = sorted(
            (each for each in purchases if day_of(each) < DAYS // 2), key=lambda each: each["timestamp"]
        )
        self.unsent = [each for each in purchases if day_of(each) >= DAYS // 2] + self.statements
        dice.shuffle(self.unsent)

    def time(self, first, end):
        while (time := START_MS + self.dice.randrange(first * DAY, end * DAY, 1000)) in self._used:
            pass
        self._used.add(time)
        return time

    def purchase(self, day):
        user = self.dice.choice([*ACCOUNTS, *ACCOUNTS, *LEAVERS, *ALIASES])
        return {"type": "purchase", "user": user, "item": self.dice.choice(SOLD), "timestamp": self.time(day, day + 1)}

    def statement(self):
        dice, item = self.dice, self.dice.choice(SOLD + LISTED)
        choices = [
            {"type": "item", "item": item, "available": dice.random() < 0.5},
            {"type": "item", "item": item, "features": {dice.choice("ab"): dice.choice([None, "red", "blue"])}},
            {"type": "user", "user": dice.choice(ACCOUNTS + LEAVERS), "features": {dice.choice("pq"): self.secret()}},
            {"type": "delete_item", "item": dice.choice(LISTED)},
        ]
        return dice.choice(choices) | {"timestamp": self.time(0, DAYS)}

    def secret(self):
        return f"s{self.dice.getrandbits(36):09x}"


def day_of(event):
    return (event["timestamp"] - START_MS) // DAY


class TwoModels(RuleBasedStateMachine):
    def __init__(self, kafka, redis, folder):
        super().__init__()
        gc.collect()  # the last example's models would otherwise use up the process's memory mappings
        self.redis, self.topic, self.folder = redis, kafka.create_topic(), folder / uuid.uuid4().hex
        self.folder.mkdir()
        self.prefixes, self.references = [f"{self.folder.name}{side}" for side in "ab"], [Reference(), Reference()]
        self.sent, self.backups, self.secrets = [], [], set()

    @initialize(seed=st.integers(0, 2**32))
    def open_shop(self, seed):
        self.shop = Shop(random.Random(seed))
        for side in (0, 1):
            self.export(side, 0, 1, None)

    def run(self, side, source, events, stop=None, **options):
        """After so many batches it is stopped, and started again."""
        ours, other = self.references[side], self.references[1 - side]
        is_first = source == self.topic and ours.state["offset"] is None
        if is_first:
            ours.state["offset"] = 0
        shares_the_topic = ours.state["offset"] is not None and other.state["offset"] is not None
        if shares_the_topic and (is_first or ours.state["is_restored"]):
            ours.inherit(other)
        for event in events:
            ours.learn(event)
            self.secrets |= set(event["features"].values()) if event["type"] == "user" else set()
        if shares_the_topic:
            ours.inherit(other)
        ours.state["is_restored"] = False

        options |= {"model": {"max_memory": "16MiB"}}
        if stop:
            vitals, record, calls = Vitals(), PersistentModel.record, iter(range(1, 10**6))

            def record_and_stop(*arguments):
                record(*arguments)
                if next(calls) == stop:
                    vitals.supervisor.stop.set()

            with mock.patch.object(PersistentModel, "record", record_and_stop):
                load(source, self.redis.url, self.prefixes[side], vitals, **options)
        self.compare(side, load(source, self.redis.url, self.prefixes[side], **options))

    def compare(self, side, model):
        reference = self.references[side]
        assert model.status()["events_learned"] == reference.state["learned"]
        for user in (*ACCOUNTS, *LEAVERS, *ALIASES):
            held = model.inspect(user)
            history = held and sorted(
                ((each["item"], each["timestamp"]) for each in held["history"]), key=lambda each: each[1]
            )
            assert (held and (history, held["features"])) == reference.user(user), user
        for item in SOLD + LISTED:
            held, expected = model.describe_item(item), reference.item(item)
            found = held and (held["available"], held["features"])
            assert found == expected or (item in SOLD and expected is None and found == (True, {})), item

    @rule(side=sides, back=st.integers(0, 3), more=st.integers(0, 2), stop=stops)
    def export(self, side, back, more, stop):
        """Whole days, from one that was learned on."""
        rows = self.references[side].state["rows"]
        last = max((day_of(each) for each in self.shop.exported if each["timestamp"] in rows), default=0)
        window = [each for each in self.shop.exported if last - back <= day_of(each) <= last + more]
        new = [each for each in window if each["timestamp"] not in rows]
        rows |= {each["timestamp"] for each in new}
        lines = [
            f"{each['user']},{each['item']},{each['timestamp']}" for each in self.shop.dice.sample(window, len(window))
        ]
        self.run(side, saved_as(self.folder / "orders.csv", ["user,item,timestamp", *lines]), new, stop)

    @rule(side=sides, count=st.integers(1, 25), stop=stops)
    def dated_statements(self, side, count, stop):
        events = self.shop.dice.sample(self.shop.statements, count)
        self.run(side, saved_as(self.folder / "statements.jsonl", events), events, stop)

    @rule(side=sides, of_users=st.booleans())
    def table(self, side, of_users):
        shop, time = self.shop, self.shop.time(0, DAYS)
        if of_users:
            events = [{"type": "user", "user": user, "features": {"t": shop.secret()}} for user in ACCOUNTS + LEAVERS]
            lines = ["user,t", *(f"{each['user']},{each['features']['t']}" for each in events)]
        else:
            events = [
                {"type": "item", "item": item, "available": shop.dice.random() < 0.5} for item in (SOLD[0], LISTED[0])
            ]
            lines = ["sku,in_stock", *(f"{each['item']},{each['available']}" for each in events)]
        events = [event | {"timestamp": time, "is_undated": True} for event in events]
        self.run(
            side, saved_as(self.folder / "table.csv", lines, time), events, reading=Reading(type=events[0]["type"])
        )

    @rule(side=sides, count=st.integers(1, 2))
    def erasure_list(self, side, count):
        events, time = [{"type": "delete_user", "user": user} for user in LEAVERS[:count]], START_MS + DAYS * DAY
        self.run(
            side, saved_as(self.folder / "list.jsonl", events, time), [each | {"timestamp": time} for each in events]
        )

    @rule(side=sides, count=st.integers(0, 40), stop=stops)
    def read_topic(self, side, count, stop):
        events, self.shop.unsent = self.shop.unsent[:count], self.shop.unsent[count:]
        send(self.topic, events)
        self.sent += events
        state = self.references[side].state
        self.run(side, self.topic, self.sent[state["offset"] or 0 :], stop)
        state["offset"] = len(self.sent)

    @rule(side=sides)
    def take_backup(self, side):
        folder = self.folder / f"backup{len(self.backups)}"
        with contextlib.closing(open_store(self.redis.url, self.prefixes[side])) as store, leased(folder) as target:
            back_up(store, target)
        self.backups.append((side, folder, self.references[side].backup()))

    @precondition(lambda self: self.backups)
    @rule(number=st.integers(0, 9))
    def restore_backup(self, number):
        side, folder, state = self.backups[number % len(self.backups)]
        with leased(self.redis.url, self.prefixes[side]) as target:
            restore(open_store(folder), target)
        self.references[side].restore(state)
        self.compare(side, Recommender.load(self.redis.url, prefix=self.prefixes[side]))

    def teardown(self):
        if sys.exception() or not hasattr(self, "shop"):
            return
        for side, (prefix, reference) in enumerate(zip(self.prefixes, self.references, strict=True)):
            self.read_topic(side, 10, None)
            with mock.patch.object(snapshot, "LAP_SECONDS", 1e-6):
                self.read_topic(side, 0, None)
            stored, known = (
                self.bytes_of(prefix),
                {user: reference.user(user) for user in (*ACCOUNTS, *LEAVERS, *ALIASES)},
            )
            kept = {value for held in known.values() if held for value in held[1].values()}
            assert {user for user in known if user.encode() in stored} == {user for user, held in known.items() if held}
            assert {value for value in self.secrets if value.encode() in stored} == kept

    def bytes_of(self, prefix):
        client = self.redis.client
        readers = {b"string": client.get, b"hash": client.hgetall, b"set": client.smembers, b"stream": client.xrange}
        found = [
            (key, readers.get(client.type(key), lambda key: client.zrange(key, 0, -1))(key))
            for key in client.scan_iter(f"{prefix}:*")
        ]
        return b"|".join(key + (value if isinstance(value, bytes) else repr(value).encode()) for key, value in found)


@pytest.mark.scales
def test_two_models_agree_with_the_reference(kafka, tmp_path, long, monkeypatch):
    monkeypatch.setattr(event_file, "BATCH_ROWS", 7)
    monkeypatch.setattr(merge, "BATCH_MESSAGES", 7)
    with Redis() as redis:
        chosen = settings(max_examples=80 if long else 4, stateful_step_count=25, phases=[Phase.generate])
        run_state_machine_as_test(lambda: TwoModels(kafka, redis, tmp_path), settings=chosen)
