"""Checks the settings, the store and the source. A fault in one does not hide those in the others."""

import contextlib
import ipaddress
from collections.abc import Iterator

from recsys_daemon.cli.checks.findings import OK, PROBLEM, WARNING, Finding
from recsys_daemon.cli.checks.source import check_source
from recsys_daemon.cli.checks.store import check_store
from recsys_daemon.cli.checks.trial import try_files
from recsys_daemon.runtime.feed import with_objective
from recsys_daemon.runtime.inheritance import check_donor
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.erasures import as_events
from recsys_stream.errors import RecsysError, SettingsError
from recsys_stream.persistence import PersistentModel, erasures_of
from recsys_stream.store.checkpoints import read_manifest
from recsys_stream.store.open import open_store


def check_setup(options: RunOptions) -> Iterator[Finding]:
    """Raises SettingsError for what `run` would refuse at once."""
    trial = PersistentModel.new(options.model)
    yield Finding(OK, "settings", "they are valid")
    if options.http and not options.token and not _is_loopback(options.http[0]):
        yield Finding(WARNING, "settings", f"/v1 answers on {options.http[0]} only with a token; give --token-file")
    with contextlib.closing(open_store(options.store, options.prefix)) as store:
        try:
            yield from check_store(store, options)
            if manifest := read_manifest(store):
                trial = PersistentModel.load(store, options.model)
            for prefix in options.erasures_from:
                check_donor(store, prefix, trial.positions)
                with contextlib.closing(store.sibling(prefix)) as donor:
                    trial.engine.learn(as_events(erasures_of(donor)))
            held = f"a model of {manifest.summary['events_learned']:,} events" if manifest else "no model yet"
            yield Finding(OK, "store", f"prefix {options.prefix} holds {held}")
        except SettingsError:
            raise
        except RecsysError as error:
            yield Finding(PROBLEM, "store", str(error))
    options.reading.knowing(trial.engine.codes)
    try:
        options = with_objective(options, trial.engine.settings.objective)
        findings = list(check_source(options, trial))
        yield from findings
        if options.files and all(finding.level != PROBLEM for finding in findings):
            yield from try_files(options, trial)
    except RecsysError as error:
        yield Finding(PROBLEM, "source", str(error))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
