"""`evaluate`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recsys_daemon.cli.flags import common, flag, model_settings
from recsys_daemon.cli.input_flags import with_reading
from recsys_daemon.cli.output import progress, show_rows
from recsys_stream.errors import InputError

if TYPE_CHECKING:
    from recsys_stream.sources.reading import Reading


@click.command()
@click.argument("file")
@flag("--questions", type=click.IntRange(1), default=20_000, help="Events to ask about, and as many purchases.")
@flag("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with curves over time.")
@with_reading
@common
def evaluate(file: str, questions: int, html: Path | None, reading: "Reading", as_json: bool) -> None:
    """Measure the model on a log of your own, beside simple baselines."""
    from recsys_daemon.cli import report
    from recsys_daemon.warm_up import announce_compiling
    from recsys_stream import Recommender, evaluation
    from recsys_stream.sources.files.event_file import EventFile, decode_chunk
    from recsys_stream.sources.files.usable import check_usable

    if html and not html.parent.is_dir():
        raise click.BadParameter(f"there is no directory {html.parent}", param_hint="--html")
    announce_compiling()
    model, batches, told = Recommender(**model_settings()), [], set()
    with progress("Evaluating") as show_progress:
        with EventFile(file, reading.knowing(model.engine.codes)) as events:
            check_usable(events, model.engine.codes)
            for chunk in events.chunks():
                batches.append(decode_chunk(chunk, model.engine.codes))
                for origin, reason, explanation in batches[-1].rejections():
                    if reason not in told:
                        told.add(reason)
                        logging.getLogger(__name__).warning(
                            "rejected %s: %s", events.locate(chunk, origin), explanation
                        )
        result = evaluation.evaluate(batches, model, questions, show_progress)
    if as_json:
        click.echo(json.dumps(result))
    else:
        click.echo(report.summary(result))
        for task, rows in report.tables(result).items():
            click.secho(f"\n{task}", bold=True)
            show_rows(rows)
    if html:
        try:
            html.write_text(report.as_html(result, Path(file).name), "utf-8")
        except OSError as error:
            raise InputError(f"{html} cannot be written: {error.strerror}") from error
