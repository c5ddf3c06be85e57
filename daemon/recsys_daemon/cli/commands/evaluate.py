"""`evaluate`."""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recsys_daemon.cli.flags import Lines, common, flag, model_settings
from recsys_daemon.cli.input_flags import PAIRS, checked_columns, with_reading
from recsys_daemon.cli.output import progress, show_rows
from recsys_stream.errors import InputError

if TYPE_CHECKING:
    from recsys_stream.events.batch import Batch
    from recsys_stream.sources.reading import Reading


@click.command()
@click.argument("files", nargs=-1, required=True)
@flag(
    "--catalogue",
    type=Lines(),
    multiple=True,
    metavar="FILE",
    help="A table of items, read as by `run --type item` and learned before the log. May be repeated.",
)
@flag("--catalogue-columns", metavar="FIELD=COLUMN,...", help="As --columns, for the catalogue.", **PAIRS)
@flag(
    "--questions",
    type=click.IntRange(1),
    default=20_000,
    help="Events to ask about, and as many purchases. Above 2,000, there are fewer baskets and new products.",
)
@flag("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with curves over time.")
@with_reading
@common
def evaluate(
    files: tuple[str, ...],
    catalogue: tuple[str, ...],
    catalogue_columns: list[tuple[str, str]],
    questions: int,
    html: Path | None,
    reading: "Reading",
    as_json: bool,
) -> None:
    """Measure the model on a log of your own, beside simple baselines."""
    from recsys_daemon.cli import report
    from recsys_daemon.warm_up import announce_compiling
    from recsys_stream import Recommender, evaluation
    from recsys_stream.events.batch import UNSTATED

    if html and not html.parent.is_dir():
        raise click.BadParameter(f"there is no directory {html.parent}", param_hint="--html")
    columns = checked_columns(catalogue_columns, "--catalogue-columns")
    announce_compiling()
    model = Recommender(**model_settings())
    codes, of_items = model.engine.codes, dataclasses.replace(reading, mapping=None, columns=columns, type="item")
    with progress("Evaluating") as show_progress:
        described = _read(catalogue, of_items, codes) if catalogue else []
        for batch in described:
            batch.rows["available"] = UNSTATED  # today's stock says nothing of what could be sold back then
        result = evaluation.evaluate(described + _read(files, reading, codes), model, questions, show_progress)
    if as_json:
        click.echo(json.dumps(result))
    else:
        click.echo(report.summary(result))
        for task, rows in report.tables(result).items():
            click.secho(f"\n{task}", bold=True)
            show_rows(rows)
        if lines := report.left_out(result):
            click.echo("\n".join(["", *lines]))
    if html:
        try:
            html.write_text(report.as_html(result, ", ".join(Path(file).name for file in files)), "utf-8")
        except OSError as error:
            raise InputError(f"{html} cannot be written: {error.strerror}") from error


def _read(files: Sequence[str], reading: "Reading", codes: Mapping[str, int]) -> "list[Batch]":
    from recsys_stream.sources.files.event_file import EventFile, decode_chunk
    from recsys_stream.sources.files.usable import check_usable

    batches, told = [], set()
    with EventFile(files, reading.knowing(codes)) as events:
        check_usable(events, codes)
        for chunk in events.chunks():
            batches.append(decode_chunk(chunk, codes))
            for origin, reason, explanation in batches[-1].rejections():
                if reason not in told:
                    told.add(reason)
                    logging.getLogger(__name__).warning("rejected %s: %s", events.locate(chunk, origin), explanation)
    return batches
