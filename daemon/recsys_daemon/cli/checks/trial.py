"""What files would do to the model. They are learned into a copy, which is then thrown away."""

import collections
import contextlib
from collections.abc import Iterator

from recsys_daemon.cli.checks.findings import OK, PROBLEM, WARNING, Finding
from recsys_daemon.monitoring.omission_log import BY_A_FLAG
from recsys_daemon.runtime.feed import open_source
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.events.omissions import omissions_in_words
from recsys_stream.evictions import PASSING, evicted_since, in_words, mebibytes
from recsys_stream.persistence import PersistentModel


def try_files(options: RunOptions, trial: PersistentModel) -> Iterator[Finding]:
    engine = trial.engine
    before, omitted = engine.summary(), engine.omissions()
    with contextlib.closing(open_source(options, trial)) as source:
        while (delivery := source.poll()) and not delivery.rehearsal:
            engine.learn(delivery.batch)
            trial.record(delivery)
        yield from (Finding(PROBLEM, "source", refusal) for refusal in source.refusals)
    after, omitted = engine.summary(), collections.Counter(engine.omissions()) - collections.Counter(omitted)
    yield Finding(
        OK, "model", f"it would learn {after['events_learned'] - before['events_learned']:,} new interactions"
    )
    if omitted:
        yield Finding(
            WARNING if omitted.keys() & BY_A_FLAG else OK, "model", f"it would leave out {omissions_in_words(omitted)}"
        )
    memory = mebibytes(after["max_memory"])
    if evicted := evicted_since(before, after):
        level = WARNING if evicted.keys() <= {*PASSING} else PROBLEM
        yield Finding(
            level,
            "model",
            f"the files do not fit in a max_memory of {memory}, and would evict {in_words(evicted)}; raise it",
        )
    else:
        yield Finding(OK, "model", f"the files fit: it will take {mebibytes(after['memory_used'])} of {memory}")
