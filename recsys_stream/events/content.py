"""A title's words and an embedding, in the short forms that the model keeps."""

import functools
import itertools
import re
import struct
import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

MOST_WORDS = 48  # with their pairs
READ_CHARACTERS = 240
STEM_LETTERS = 5
MAX_EMBEDDING = 4096
FINE_DIMENSIONS, KEPT_DIMENSIONS = 248, 496  # at a byte and at half of one, since a fact has 256
COARSE_DEVIATIONS = 2.5  # the largest coarse code

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han are written without spaces, and Hangul joins its words' endings.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
# `\w` lacks the marks that Indic scripts write their vowels with.
_WORD = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")


def words_of(title: str) -> list[str]:
    """Each word, the start of a long one, and then each pair of neighbours. With no spaces, a letter is a word."""
    text = title[:READ_CHARACTERS].casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()
    words = [each for unspaced, word in _WORD.findall(text) for each in unspaced or (word,)][: MOST_WORDS // 2]
    stems = [word[:STEM_LETTERS] for word in words if len(word) > STEM_LETTERS and word.isalpha()]
    return list(dict.fromkeys([*words, *map(" ".join, itertools.pairwise(words)), *stems]))[:MOST_WORDS]


def packed_words(title: str) -> bytes:
    """Four bytes of hash for each."""
    words = words_of(title)
    return struct.pack(f"<{len(words)}I", *map(zlib.crc32, map(str.encode, words)))


def packed_embedding(embedding: object) -> bytes:
    """Its length in two bytes, and its direction as signed bytes or, if it is long, half bytes. Raises ValueError."""
    if (
        not isinstance(embedding, list)
        or not 0 < len(embedding) <= MAX_EMBEDDING
        or set(map(type, embedding)) - {int, float}
    ):
        raise ValueError(f"an embedding is a list of 1 to {MAX_EMBEDDING:,} numbers")
    if not all(abs(bound) < 1e30 for bound in (min(embedding), max(embedding), sum(embedding) / len(embedding))):
        raise ValueError("an embedding's numbers must be finite")
    values = np.array(embedding, np.float64)
    if len(values) > KEPT_DIMENSIONS:  # a count sketch, which keeps angles
        places, signs = _folding(len(values))
        values = np.bincount(places, values * signs).astype(np.float64)
    values /= max(np.abs(values).max(), 1e-300)
    if len(values) <= FINE_DIMENSIONS:
        codes = np.rint(values * 127).astype(np.int8)
    else:
        largest = min(COARSE_DEVIATIONS * float(np.sqrt(values @ values / len(values))), 1) or 1
        halves = np.rint(np.append(values, [0] * (len(values) % 2)) * (7 / largest)).clip(-7, 7).astype(np.int8)
        codes = halves[::2] << 4 | halves[1::2] & 15
    return struct.pack("<H", len(embedding)) + codes.tobytes()


@functools.lru_cache(8)
def _folding(length: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    signs = [1.0 if zlib.crc32(f"{place}".encode()) % 251 % 2 else -1.0 for place in range(length)]
    return np.arange(length) % KEPT_DIMENSIONS, np.array(signs)
