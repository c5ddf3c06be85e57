"""Why an item is in a list."""

from recsys_stream.jit import step

NAMES = ("trending", "bought_before", "seen_before", "goes_with", "like")
TRENDING, BOUGHT_BEFORE, SEEN_BEFORE, GOES_WITH, LIKE = range(5)


@step
def own_reason(was_bought: bool) -> int:
    return BOUGHT_BEFORE if was_bought else SEEN_BEFORE
