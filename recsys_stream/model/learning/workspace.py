"""The learner's own memory. Nothing in it outlasts an event, or is saved."""

from typing import Annotated

from recsys_stream.model.entities.fields import Merge, Parts
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.learning.content import Fitting
from recsys_stream.model.learning.negatives import Sampler
from recsys_stream.model.learning.prefetch import FORESEEN_EVENTS, Guess
from recsys_stream.model.ranker.tallies import candidate_caps
from recsys_stream.model.ranker.training import Trainer
from recsys_stream.model.records import SOFTMAX_ONLY, Flag, Record
from recsys_stream.model.storage.rows import Example
from recsys_stream.model.storage.table import Table


class Workspace(Record):
    subject: Subject
    example: Example
    item_parts: Parts
    paired: Annotated[Parts, SOFTMAX_ONLY]
    sampler: Sampler
    trainer: Annotated[Trainer, SOFTMAX_ONLY]
    fitting: Annotated[Fitting, SOFTMAX_ONLY]
    merge: Merge
    guesses: Table[Guess]
    must_compact: Flag  # a kernel has stopped for that


def workspace_caps(items: int) -> dict[str, int]:
    return {"guesses": FORESEEN_EVENTS, **candidate_caps("trainer.candidates", items)}
