"""Tells whether any item has a field. The model keeps no list of fields, so it looks among their values."""

from recsys_stream.jit import brief_kernel
from recsys_stream.model.entities import fields
from recsys_stream.model.serving.workspace import ModelReader
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at

MOST_REMEMBERED = 1000
VALUES_PER_LOOK = 8192


class KnownFields:
    """All values are read only when a field is first asked about, or has lost the value that showed it.

    For a field that was missing, each question reads the values added at the table's end, and one further stretch
    of the rest, where a new value may have taken a freed row. Nothing may change the model meanwhile.
    """

    def __init__(self, reader: ModelReader) -> None:
        self._reader = reader
        self._witnesses: dict[int, int] = {}
        self._missing: dict[int, tuple[int, int]] = {}  # the table's end, and where the next stretch starts

    def has(self, field: int) -> bool:
        model, end = self._reader.model, self._reader.item_tokens.extent()
        witness = self._witnesses.pop(field, end)
        old_end, start = self._missing.pop(field, (0, 0))
        found = (
            _find_value(model, field, witness, min(witness + 1, end))
            or _find_value(model, field, old_end, end)
            or _find_value(model, field, start, min(start + VALUES_PER_LOOK, old_end, end))
        )
        if len(self._witnesses) + len(self._missing) >= MOST_REMEMBERED:
            self._witnesses, self._missing = {}, {}
        if found:
            self._witnesses[field] = found
        else:
            self._missing[field] = end, start + VALUES_PER_LOOK if start + VALUES_PER_LOOK < end else 0
        return bool(found)


@brief_kernel
def _find_value(model: Model, field: int, first: int, end: int) -> int:
    for row in range(first, end):
        if fields.is_of(at(model.item_facts.tokens.rows, row), field):
            return row
    return 0
