"""Whether files will fit in `max_memory`. They are learned into a model that is then thrown away."""

import contextlib

import msgspec

from recsys_daemon.cli.checks.findings import OK, PROBLEM, WARNING, Finding
from recsys_daemon.runtime.feed import open_source
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.evictions import PASSING, evicted_since, in_words, mebibytes
from recsys_stream.model.settings import Settings
from recsys_stream.model.storage.budget import room_for_events
from recsys_stream.persistence import PersistentModel
from recsys_stream.sources.base import Start
from recsys_stream.store.format import Manifest
from recsys_stream.store.open import open_store


def check_memory(options: RunOptions, settings: Settings, stored: Manifest | None) -> Finding:
    trial = PersistentModel.new(msgspec.structs.asdict(settings))
    memory = trial.engine.state.max_memory
    evicted = _learn(options, trial)
    used = trial.engine.summary()["memory_used"] + (stored.summary.get("memory_used", memory) if stored else 0)
    # The files and the model may share ids. Loading it takes much memory, so that waits until it matters.
    if stored and used > room_for_events(memory):
        del trial
        with contextlib.closing(open_store(options.store, options.prefix)) as store:
            trial = PersistentModel.load(store, options.model)
        evicted, used = _learn(options, trial), trial.engine.summary()["memory_used"]
    if not evicted:
        return Finding(OK, "model", f"the files fit: it will take up to {mebibytes(used)} of {mebibytes(memory)}")
    return Finding(
        WARNING if evicted.keys() <= {*PASSING} else PROBLEM,
        "model",
        f"the files do not fit in a max_memory of {mebibytes(memory)}, and would evict {in_words(evicted)}; raise it",
    )


def _learn(options: RunOptions, trial: PersistentModel) -> dict[str, int]:
    """Returns what was evicted."""
    engine = trial.engine
    before, start = engine.summary(), Start(options.start or "earliest", engine.learned_until)
    with contextlib.closing(open_source(options, engine.codes, trial.positions, start)) as source:
        while (delivery := source.poll()) and not delivery.rehearsal:
            options.leave_out_skipped(delivery.batch)
            engine.learn(delivery.batch)
    return evicted_since(before, engine.summary())
