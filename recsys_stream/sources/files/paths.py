"""The files that a user's words stand for."""

import glob
from collections.abc import Iterable
from pathlib import Path

from recsys_stream.errors import SettingsError

DELIMITED, JSON_LINES, JSON, PARQUET = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson"), (".json",), (".parquet",)
SUFFIXES = DELIMITED + JSON_LINES + JSON + PARQUET


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def modified_at(path: Path) -> int:
    """In epoch ms."""
    return max(path.stat().st_mtime_ns // 10**6, 1)


def find_files(sources: Iterable[str | Path]) -> list[Path]:
    """Each source is a file, a directory of files or a pattern."""
    files: list[Path] = []
    for source in sources:
        path = Path(source)
        if source and path.is_dir():
            found = [each for each in path.glob("[!._]*") if suffix_of(each) in SUFFIXES]
        else:
            found = [path] if path.is_file() else list(map(Path, glob.glob(str(source))))  # noqa: PTH207
        if not (found := sorted(filter(Path.is_file, found))):
            raise SettingsError(f"there is no file {'in ' if path.is_dir() else ''}{source}")
        files += found
    return list(dict.fromkeys(files))
