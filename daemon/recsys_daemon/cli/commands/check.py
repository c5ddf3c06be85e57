"""`check`."""

import json
from typing import Any

import click

from recsys_daemon.cli.commands.run import daemon_flags, run_options
from recsys_daemon.cli.output import show_rows


@click.command()
@daemon_flags
def check(as_json: bool, **flags: Any) -> None:
    """Test what `run` would use, and say what to fix. Takes the same flags, and writes nothing."""
    from recsys_daemon.cli.checks.findings import PROBLEM
    from recsys_daemon.cli.checks.setup import check_setup
    from recsys_daemon.warm_up import announce_compiling

    announce_compiling()
    findings = list(check_setup(run_options(**flags)))
    passed = all(finding.level != PROBLEM for finding in findings)
    if as_json:
        click.echo(json.dumps({"ok": passed, "findings": [finding._asdict() for finding in findings]}))
    else:
        show_rows(findings)
    if not passed:
        raise click.ClickException("the check found problems")
