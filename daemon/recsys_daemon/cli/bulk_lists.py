"""Lists for many users at once, as for an email campaign."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from recsys_stream import Recommender
from recsys_stream.errors import InputError, SettingsError
from recsys_stream.exports import check_target, write_table
from recsys_stream.sources.files.user_list import read_users

USERS_PER_CHUNK = 2000
SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "rank": pa.int32(),
        "item": pa.string(),
        "title": pa.string(),
        "score": pa.float32(),
        "fallback": pa.bool_(),
    }
)


def write_lists(
    model: Recommender, users_file: Path, target: Path, ask: dict[str, Any], report: Callable[[int, int], None]
) -> dict[str, int]:
    """A list is a fallback if nothing is known of its user, so that it is what any guest would get."""
    check_target(target)
    if target.resolve() == users_file.resolve():
        raise SettingsError("--to would overwrite the file of --users")
    users = read_users(users_file)
    counts, first_rank = {"users": len(users), "fallbacks": 0}, ask["offset"] + 1
    try:
        for_guest = model.recommend(**ask)
    except InputError as error:
        raise SettingsError(str(error)) from error

    def chunks() -> Iterator[pa.Table]:
        for start in range(0, max(len(users), 1), USERS_PER_CHUNK):
            rows = []
            for user in users[start : start + USERS_PER_CHUNK]:
                is_fallback = not model.knows(user)
                counts["fallbacks"] += is_fallback
                found = for_guest if is_fallback else model.recommend(user, **ask)
                rows += [(user, rank, item, score, is_fallback) for rank, (item, score) in enumerate(found, first_rank)]
            columns = list(zip(*rows, strict=True)) or [()] * 5
            yield pa.table([*columns[:3], model.titles(columns[2]), *columns[3:]], schema=SCHEMA)
            report(min(start + USERS_PER_CHUNK, len(users)), len(users))

    rows = write_table(target, chunks())
    return counts | {"rows": rows}
