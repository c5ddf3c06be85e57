"""`demo`."""

import click

from recsys_daemon.cli.flags import common, flag, listen_address, model_settings, secret


@click.command()
@flag(
    "--http",
    default="127.0.0.1:8750",
    callback=listen_address,
    metavar="HOST:PORT",
    help="Where the console is, or off.",
)
@secret("--token", "What /v1 requests must carry. Needed on any address but loopback.")
@common
def demo(http: tuple[str, int] | None, token: str | None, as_json: bool) -> None:
    """Learn a real grocer's year of purchases, and serve the console. With --json or --http off, it ends."""
    from recsys_daemon.cli.demo import run_demo
    from recsys_daemon.warm_up import announce_compiling

    announce_compiling()
    run_demo(model_settings(), None if as_json else http, token, as_json)
