"""Results on standard output, and progress on standard error."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from recsys_daemon.monitoring.logs import Throttle, printable


def show_fields(fields: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(fields))
    else:
        show_rows(_flattened(fields, ""))


def _flattened(fields: Mapping[str, Any], indent: str) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield indent + name, ""
            yield from _flattened(value, indent + "  ")
        else:
            yield indent + name, f"{value:,}" if type(value) is int else str(value)


def show_rows(rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how much is done, and how much there is."""
    from rich.console import Console
    from rich.progress import Progress

    console, due = Console(stderr=True), Throttle(5)
    due.ready()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task(label, total=None)

        def report(done: int, total: int) -> None:
            bars.update(task, completed=done, total=total)
            if not console.is_terminal and due.ready():
                logging.getLogger(__name__).info("%s: %s of %s", label, f"{done:,}", f"{total:,}")

        yield report
