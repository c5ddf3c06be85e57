"""Learns a real shop's log with no Kafka or Redis, and serves the console while the last of it streams in."""

import collections
import contextlib
import json
import signal
import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from typing import Any

import click
import pyarrow as pa
import pyarrow.compute as pc

from recsys_daemon.cli import journey
from recsys_daemon.cli.output import progress, show_rows
from recsys_daemon.monitoring.figures import FeedFigures, LearnerFigures
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.warm_up import warm_up
from recsys_daemon.web.server import serve
from recsys_stream import Recommender, Scored
from recsys_stream.events.tables import from_table

STEP_EVENTS = 50_000
STREAMED_SHARE, STREAM_RATE, STREAM_STEP = 0.3, 1000, 20
HOUSEHOLDS, SHOWN_ITEMS = 3, 6


def run_demo(settings: dict[str, Any], http: tuple[str, int] | None, token: str | None, as_json: bool) -> None:
    log, model, vitals = journey.purchases(), Recommender(**settings), Vitals()
    url = serve(*http, token, vitals) if http else None
    past = log[: int(len(log) * (1 - STREAMED_SHARE))] if url else log
    warm_up(model)
    with progress("Learning") as report:
        model.learn([*journey.products(), *journey.households()])
        started = time.perf_counter()
        for start in range(0, len(past), STEP_EVENTS):
            model.learn(past[start : start + STEP_EVENTS])
            report(min(start + STEP_EVENTS, len(past)), len(past))
    if not as_json:
        seconds = time.perf_counter() - started
        click.echo(f"Learned {len(past):,} purchases at a US grocer in {seconds:.1f} s (Complete Journey, 84.51°).")
    show_households(past, model.recommend, as_json)
    if url:
        vitals.current.model, vitals.current.leading = model, True
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            click.echo(f"\nThe console is at {url}, with the rest of the year streaming in. Ctrl-C stops it.")
            if sys.stdout.isatty():
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            _stream(log[len(past) :], model, vitals.learner, vitals.feed)
            signal.pause()


def _stream(log: pa.Table, model: Recommender, learner: LearnerFigures, feed: FeedFigures) -> None:
    started = time.monotonic()
    for start in range(0, len(log), STREAM_STEP):
        due = started + start / STREAM_RATE
        time.sleep(max(due - time.monotonic(), 0))
        for chunk in log[start : start + STREAM_STEP].to_batches():
            learner.quality.learn(model, from_table(chunk, model.engine.codes))
        learner.freshness = time.monotonic() - due
        feed.lag = max(int(learner.freshness * STREAM_RATE) - STREAM_STEP, 0)
    feed.lag = 0


def show_households(log: pa.Table, recommend: Callable[..., list[Scored]], as_json: bool) -> None:
    """For some of the latest shoppers: what they buy most, their list, and their list of products new to them."""
    names = collections.defaultdict(
        lambda: "Unlisted product", {product["item"]: product["title"] for product in journey.products()}
    )
    households = []
    for user in pc.unique(log["user"][-2000:]).to_pylist()[-HOUSEHOLDS:]:
        bought = collections.Counter(log.filter(pc.equal(log["user"], user))["item"].to_pylist())
        lists = {
            "buys_most": [item for item, _ in bought.most_common(SHOWN_ITEMS)],
            "recommended": [item for item, _ in recommend(user, SHOWN_ITEMS)],
            "new_to_them": [item for item, _ in recommend(user, SHOWN_ITEMS, exclude=list(bought))],
        }
        named = {name: [{"item": item, "title": names[item]} for item in items] for name, items in lists.items()}
        households.append({"user": user, "purchases": bought.total(), "lists": named})
        if not as_json:
            click.secho(f"\nHousehold {user}, {bought.total():,} purchases", bold=True)
            header = [name.replace("_", " ").upper() for name in lists]
            show_rows([header, *zip(*([names[item][:38] for item in items] for items in lists.values()), strict=False)])
    if as_json:
        click.echo(json.dumps({"households": households}))
