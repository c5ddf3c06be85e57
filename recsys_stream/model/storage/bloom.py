"""A set of hashes that never forgets one, in a fixed size. It may hold one that was not added."""

from recsys_stream.jit import step
from recsys_stream.model.records import I8, Record
from recsys_stream.model.storage.table import SavedTable, at, edit_beside


class Word(Record):
    bits: I8


@step
def _place(words: SavedTable[Word], hashed: int) -> tuple[int, int]:
    bits = 1 << (hashed & 63) | 1 << (hashed >> 6 & 63) | 1 << (hashed >> 12 & 63) | 1 << (hashed >> 18 & 63)
    return 1 + (hashed >> 24 & 0xFFFFFFFF) % (words.capacity - 1), bits


@step
def add(words: SavedTable[Word], hashed: int) -> None:
    row, bits = _place(words, hashed)
    edit_beside(words, row).bits |= bits


@step
def may_hold(words: SavedTable[Word], hashed: int) -> bool:
    if words.extent.used == 1:
        return False
    row, bits = _place(words, hashed)
    return at(words, row).bits & bits == bits
