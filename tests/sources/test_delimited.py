"""The two ways of reading a stretch of a CSV agree."""

import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_stream.errors import InputError
from recsys_stream.sources.files import delimited
from recsys_stream.sources.files.cells import as_text
from recsys_stream.sources.reading import Reading

CELLS = st.sampled_from(
    [
        "a",
        "7",
        "",
        " ",
        " b",
        '"c"',
        ' "d"',
        ' "',
        ' ",n"',
        '"o, "',
        '"e,f"',
        '"g\nh"',
        '"',
        'i"j',
        '"k"l',
        '""',
        "user",
        "\ufeffm",
    ]
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.lists(CELLS, max_size=4), max_size=5), st.integers(1, 40))
def test_regular_stretches_of_a_csv_are_read_as_the_others_are(rows, stretch):
    text = "user,item,note\n" + "".join(",".join(row) + "\n" for row in rows)

    def read():
        found = []
        try:
            for cells in delimited.read_delimited(io.StringIO(text), Path("shop.csv"), Reading()):
                columns = [as_text(cells.values[name]).to_pylist() for name in ("user", "item")]
                found += zip(cells.numbers, cells.faults or [None] * len(cells.numbers), *columns, strict=True)
        except InputError as error:
            return str(error)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "HEADER_LINES", 1)
        patch.setattr(delimited, "STRETCH_CHARACTERS", stretch)
        in_stretches = read()
        patch.setattr(delimited, "STRETCH_CHARACTERS", len(text))
        patch.setattr(delimited, "_regular_cells", lambda *_: None)
        assert in_stretches == read()
