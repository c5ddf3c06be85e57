"""A text file's lines, each of bounded length."""

from collections.abc import Iterator
from typing import IO

MOST_LINE_CHARACTERS = 4 << 20
TOO_LONG = "\0too long\0\n"  # stands for such a line
LINE_FAULT = f"the line is longer than {MOST_LINE_CHARACTERS >> 20} MiB"


def read_lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MOST_LINE_CHARACTERS + 1):
        yield line if len(line) <= MOST_LINE_CHARACTERS else _unless_cut(line, file)


def read_stretch(file: IO[str], characters: int) -> str:
    """Whole lines, of about so many characters."""
    stretch = file.read(characters)
    start = stretch.rfind("\n") + 1
    line = stretch[start:] + file.readline(MOST_LINE_CHARACTERS + 1 - len(stretch) + start)
    return stretch[:start] + (line if len(line) <= MOST_LINE_CHARACTERS else _unless_cut(line, file))


def _unless_cut(line: str, file: IO[str]) -> str:
    if line.endswith("\n"):
        return line
    while line and not line.endswith("\n"):
        line = file.readline(1 << 20)
    return TOO_LONG
