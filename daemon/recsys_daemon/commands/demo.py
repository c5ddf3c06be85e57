"""`demo`."""

import click

from recsys_daemon.flags import common, model_settings


@click.command()
@common
def demo(as_json: bool) -> None:
    """Learn a real grocer's year of purchases, and recommend to its households."""
    from recsys_daemon.demo import run_demo
    from recsys_daemon.warm_up import announce_compiling

    announce_compiling()
    run_demo(model_settings(), as_json)
