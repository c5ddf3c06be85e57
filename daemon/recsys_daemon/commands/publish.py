"""`publish`."""

from pathlib import Path

import click

from recsys_daemon.flags import FILE, common, flag
from recsys_daemon.output import progress, show_fields


@click.command()
@click.argument("file", type=FILE)
@flag("--to", required=True, metavar="KAFKA", help="kafka://host:port/topic")
@flag("--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Messages per second, at most.")
@common
def publish(file: Path, to: str, rate: float | None, as_json: bool) -> None:
    """Send a file's events to a topic, keyed by user."""
    from recsys_daemon.file_publishing import publish_file
    from recsys_stream.sources.address import KafkaAddress

    with progress("Publishing") as report:
        counts = publish_file(file, KafkaAddress.parse(to), rate, report)
    show_fields(counts, as_json)
