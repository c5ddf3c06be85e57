"""A reader's own memory, so that a request only reads the model."""

from typing import Annotated

import numpy as np

from recsys_stream.model.entities.eligibility import MOST_CLAUSES, Eligibility
from recsys_stream.model.entities.fields import Parts
from recsys_stream.model.entities.subject import Subject
from recsys_stream.model.entities.terms import Terms
from recsys_stream.model.numeric.quantize import Coded
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.ranker.network import Scorer
from recsys_stream.model.ranker.new_items import TASTE_SLOTS, TermTastes
from recsys_stream.model.ranker.tallies import Candidates, candidate_caps
from recsys_stream.model.records import F4, SOFTMAX_ONLY, F4s, Flag, Record
from recsys_stream.model.serving import queries
from recsys_stream.model.storage.layout import BLOCK_ITEMS
from recsys_stream.model.storage.memory import Memory
from recsys_stream.model.storage.names import Names
from recsys_stream.model.storage.ranker_records import Candidate
from recsys_stream.model.storage.registry import RowNumbers
from recsys_stream.model.storage.row_sets import RowSet
from recsys_stream.model.storage.state import State


class Scan(Record):
    coded: Coded  # the query
    bounds: Annotated[F4s, BLOCK_ITEMS]
    met: RowSet
    followed: RowSet


class Request(Record):
    """The open request."""

    subject: Subject
    rules: Eligibility
    scan: Scan
    item_parts: Parts
    unknown_score: F4  # the ranker's, for an item of which nothing is known
    is_together: Flag
    candidates: Annotated[Candidates, SOFTMAX_ONLY]
    item_terms: Annotated[Terms, SOFTMAX_ONLY]
    term_tastes: Annotated[TermTastes, SOFTMAX_ONLY]
    scorer: Annotated[Scorer, SOFTMAX_ONLY]
    candidate: Annotated[Candidate, SOFTMAX_ONLY]


class ModelReader:
    """A model, its ids and a workspace. One thread uses it at a time, while nothing changes the model."""

    def __init__(self, state: State) -> None:
        self.state, self.model = state, state.model
        per_item = ("rules.barred.stamps", "scan.met.stamps", "scan.followed.stamps")
        caps = dict.fromkeys(per_item, state.caps["items.rows"])
        caps |= {"rules.conditions": MOST_CLAUSES, "term_tastes.slots": TASTE_SLOTS}
        caps |= candidate_caps("candidates", state.caps["items.rows"])
        self.memory = Memory(Request, state.variant, caps)
        self.request = self.memory.root
        self.users, self.items = Names(state, "users"), Names(state, "items")
        self.user_tokens, self.item_tokens = Names(state, "user_facts.tokens"), Names(state, "item_facts.tokens")

    def user_vectors(self, rows: RowNumbers) -> Floats:
        """Row 0 gives the guest's vector."""
        vectors = np.empty((len(rows), self.state.dim), np.float32)
        queries.user_vectors(self.model, self.request.subject, rows, vectors)
        return vectors
