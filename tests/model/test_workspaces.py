"""A request only reads the model, and the type checker knows a model's parts."""

import ctypes
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from devtools.streams import shop_log
from recsys_stream.model.serving import lists
from recsys_stream.model.serving.request import make_asker, make_filters
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.ranker_records import READ_EVENTS
from tests.harness import catalogue, click, learned

LONG_ID = "a-customer-with-a-long-id-" * 3
EVENTS = [*catalogue(2000), *shop_log(30_000, 1500, 2000).to_pylist(), click(LONG_ID, "i1", context={"on": "phone"})]


def ask_with_the_model_write_protected():
    model = learned([])
    model.engine.model.head.most = 200  # so that searches walk the neighbours too
    model.learn(EVENTS)
    model.engine.update_sketch()
    state = model.engine.state
    for memory in (state.memory.cell, *state.memory.tables.values(), *state._marks.values()):
        address, size = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.nbytes)
        assert ctypes.CDLL(None).mprotect(address, size, mmap.PROT_READ) == 0
    for method in ("ranker", "factors", "popular", "item_neighbours", "user_neighbours"):
        assert model.explain(LONG_ID, method=method, recent=["i2"], cart=["i3"], context={"on": "phone"})
        assert model.recommend("u1", method=method, exclude_seen=True, where={"markets": "de"}, max_per={"group": 1})
        assert model.recommend("u1", method=method, candidates=["i1", "i2"])
    for method in ("factors", "neighbours"):
        assert model.similar_items("i1", method=method)
        assert model.similar_users("u1", method=method)
    assert model.inspect(LONG_ID)
    assert model.search_items("product 7")
    assert model.segments("users", 3).groups
    print("asked", flush=True)
    model.learn([click("u1", "i1")])


def test_no_question_writes_to_the_model():
    script = f"from {__name__} import ask_with_the_model_write_protected as ask; ask()"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.returncode < 0) == ("asked\n", True), run.stderr  # only learning meets the protection


def test_readers_with_a_workspace_each_need_no_lock_between_them():
    engine = learned(EVENTS).engine
    engine.update_sketch()

    def answers(reader):
        found = []
        for number in range(300):
            filters = make_filters(engine.codes, exclude_seen=True, where={"markets": "de"} if number % 2 else None)
            opened = lists.open_request(reader, make_asker(f"u{number}", (), (), None, None), filters, READ_EVENTS)
            found.append(reader.items.texts(lists.top(reader, lists.by_ranker(reader, *opened), filters, 10)[0]))
        return found

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(answers, [ModelReader(engine.state) for _ in range(3)])) == [answers(engine.reader)] * 3


MISTAKES = """
from recsys_stream.model.entities import history
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at

def mistakes(model: Model) -> None:
    history.latest_date(model, at(model.users.rows, 1))
    at(model, 1)
    at(model.users, 1)
    history.latest_date(model, model.users.rows)
    history.latest_date(model, at(model.items.rows, 1))
    at(model.history, 1).popularity
"""


def test_the_type_checker_tells_a_model_from_a_table_from_a_row():
    run = subprocess.run(
        [sys.executable, "-m", "mypy", "-c", MISTAKES, "--config-file="], capture_output=True, text=True
    )
    lines = {int(line.split(":")[1]) for line in run.stdout.splitlines() if line.startswith("<string>")}
    assert lines == {8, 9, 10, 11, 12}, run.stdout + run.stderr
