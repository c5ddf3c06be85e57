"""Finds the files that would teach nothing. They are refused, so that a corrected run can still learn them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_stream.errors import InputError, SettingsError
from recsys_stream.events.omissions import omissions_in_words
from recsys_stream.sources.files.event_file import FILE, EventFile, decode_chunk


class UnusableError(InputError):
    def __init__(self, faults: dict[int, str]) -> None:
        """By each file's place among those that are read together."""
        super().__init__("; ".join(list(faults.values())[:5]))
        self.faults = faults


def check_usable(file: EventFile, codes: Mapping[str, int]) -> None:
    unknown = {name: count for name, count in file.types.most_common() if name not in codes}
    if 2 * sum(unknown.values()) > file.types.total():
        names = ", ".join(repr(name[:40]) for name in list(unknown)[:5])
        raise SettingsError(
            f"most rows have a type that is not known ({names}); say what each is with --types NAME=click, cart, "
            "purchase or ignore, or leave the column out with --columns ignore=COLUMN"
        )
    unproven = {number: each for number, each in enumerate(file.files) if each.rows}
    rejected: dict[int, str] = {}
    for whole in file.chunks():
        if not unproven:
            return
        if len(chunk := whole.filter(pc.is_in(whole[FILE], pa.array(unproven, pa.int32())))):
            batch, files = decode_chunk(chunk, codes), chunk[FILE].to_numpy()
            for number in np.unique(files[batch.rows["origin"][batch.rows["problem"] == 0]]).tolist():
                del unproven[number]
            for origin, _, explanation in batch.rejections() if unproven else ():
                if files[origin] not in rejected:
                    rejected[files[origin]] = f"{file.locate(chunk, origin)}: {explanation}"
    if unproven:
        raise UnusableError(
            {
                number: f"in {each.path.name}, none of the {each.rows:,} rows can be used: "
                + rejected.get(number, omissions_in_words(each.skipped))
                for number, each in unproven.items()
            }
        )
