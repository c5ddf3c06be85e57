"""Hashes of ids. Checkpoints hold them, so they may never change."""

import numpy as np
from numpy.typing import NDArray

from recsys_stream.jit import step

Bytes = NDArray[np.uint8]
NO_TEXT = 0x4BF29CE484222325


@step
def scramble(value: int) -> int:
    """SplitMix64's finaliser: each bit of the result depends on every bit of `value`."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> np.uint64(31))))


@step
def hash_on(value: int, text: Bytes, start: int, size: int) -> int:
    """FNV-1a, from `NO_TEXT` or from the text before."""
    for at in range(start, start + size):
        value = (value ^ int(text[at])) * 0x100000001B3
    return value


@step
def hash_text(text: Bytes, start: int, size: int) -> int:
    return scramble(hash_on(NO_TEXT, text, start, size))
