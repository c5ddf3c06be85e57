"""Commands that ask the stored model."""

import json
import logging
from typing import TYPE_CHECKING

import click

from recsys_daemon.flags import common, flag, with_store
from recsys_daemon.output import show_rows

if TYPE_CHECKING:
    from recsys_stream import Recommender


@click.command()
@click.argument("user")
@with_store
@flag("-n", type=click.IntRange(1), default=20, help="Items in the list.")
@common
def recommend(user: str, store: str, prefix: str, n: int, as_json: bool) -> None:
    """Ask the stored model for a user's list."""
    model = _load(store, prefix)
    if model.user_vector(user) is None:
        logging.getLogger(__name__).info("user %r is unknown, so this is the list for a guest", user)
    found = model.recommend(user, n)
    if as_json:
        click.echo(json.dumps({"items": [scored._asdict() for scored in found]}))
    else:
        show_rows((item, f"{score:.4f}") for item, score in found)


def _load(store: str, prefix: str) -> "Recommender":
    from recsys_daemon.warm_up import announce_compiling
    from recsys_stream import Recommender

    announce_compiling()
    return Recommender.load(store, prefix=prefix)
