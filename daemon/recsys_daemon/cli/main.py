"""The `recsys-stream` command."""

import gc
import logging
import sys

import click

from recsys_daemon.cli.commands import ask, check, checkpoints, demo, evaluate, publish, run
from recsys_daemon.monitoring.logs import printable
from recsys_stream.errors import RecsysError, SettingsError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="recsys-stream")
def cli() -> None:
    """Learns from a shop's events as they come, and keeps fresh vectors in Redis.

    Each flag is also a RECSYS_* environment variable, and a key in the --config file.
    """


for command in (
    run.run,
    check.check,
    publish.publish,
    checkpoints.status,
    checkpoints.backup,
    checkpoints.restore,
    ask.recommend,
    ask.similar,
    ask.together,
    ask.audience,
    ask.predict,
    ask.segments,
    ask.inspect,
    ask.export,
    evaluate.evaluate,
    demo.demo,
):
    cli.add_command(command)


def main() -> None:
    gc.set_threshold(50_000)  # by default, a fifth of a start goes to collecting while libraries are imported
    try:
        cli.main(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", 1)
    except RecsysError as error:
        _fail(str(error), 2 if isinstance(error, SettingsError) else 1)


def _fail(message: str, exit_status: int) -> None:
    if logging.getLogger().handlers:
        logging.getLogger(__name__).error("%s", message)
    else:
        click.echo(f"error: {printable(message)}", err=True)
    sys.exit(exit_status)
