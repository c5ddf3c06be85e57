"""`publish`."""

from typing import TYPE_CHECKING

import click

from recsys_daemon.cli.flags import common, flag
from recsys_daemon.cli.input_flags import with_kafka_security, with_reading
from recsys_daemon.cli.output import progress, show_fields

if TYPE_CHECKING:
    from recsys_stream.sources.reading import Reading
    from recsys_stream.sources.security import KafkaSecurity


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@flag("--to", required=True, metavar="KAFKA", help="kafka://host:port/topic")
@flag("--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Messages per second, at most.")
@with_reading
@with_kafka_security
@common
def publish(
    files: tuple[str, ...], to: str, rate: float | None, reading: "Reading", security: "KafkaSecurity", as_json: bool
) -> None:
    """Send files' events to a topic, keyed by user."""
    from recsys_daemon.cli.file_publishing import publish_files
    from recsys_stream.sources.files.paths import find_files
    from recsys_stream.sources.kafka.address import KafkaAddress

    with progress("Publishing") as report:
        counts = publish_files(find_files(files), reading, KafkaAddress.parse(to, security), rate, report)
    show_fields(counts, as_json)
