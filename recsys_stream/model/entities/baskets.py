"""The latest baskets of two items or more, found by the items in them.

Counting pairs would cost an event as much as its basket is long. Here an event adds one line to a ring, and a
question counts what it needs. Each line points back to its basket's line before it and to its item's. Since the
ring overwrites its oldest lines, a pointer holds only while it leads to an older line of the same basket or item.
"""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.history import Timeline
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.rows import HAS_BASKETS
from recsys_stream.model.storage.table import at, clear, edit, edit_beside, next_in_ring

SEARCHED_LINES = 16  # of an item, for a basket that others' events have interrupted


@step
def age_of(model: Model, line: int) -> int:
    """How many lines are newer."""
    age = model.basket_lines.extent.free - line
    return int(age if age >= 0 else age + model.basket_lines.capacity - 1)


@step
def _if_of_item(model: Model, line: int, row: int) -> int:
    held = at(model.basket_lines, line)
    return int(line) if held.item == row and held.generation == at(model.items.rows, row).generation else 0


@step
def newest_line(model: Model, row: int) -> int:
    """Of an item, or 0."""
    return _if_of_item(model, at(model.activity, row).basket_line, row)


@step
def earlier_of_item(model: Model, line: int, row: int) -> int:
    earlier = at(model.basket_lines, line).earlier_of_item
    return _if_of_item(model, earlier, row) if age_of(model, earlier) > age_of(model, line) else 0


@step
def earlier_in_basket(model: Model, line: int) -> int:
    earlier = at(model.basket_lines, line).earlier_in_basket
    return int(earlier) if age_of(model, earlier) > age_of(model, line) else 0


@step
def basket_of(model: Model, line: int) -> int:
    """0 if a newer basket has taken its row."""
    number = at(model.basket_lines, line).basket
    basket = at(model.baskets, number)
    return int(number) if basket.size and 0 <= age_of(model, line) - age_of(model, basket.last) <= basket.span else 0


@routine
def open_basket(model: Model, user: int, timeline: Timeline) -> int:
    """The basket of a user's latest event, or 0. `user` is a reference."""
    if not timeline.length or not timeline.in_basket[0]:
        return 0
    line = newest_line(model, timeline.item[0])
    for _ in range(SEARCHED_LINES):
        number = basket_of(model, line)
        if not line or at(model.baskets, number).user == user:
            return number if at(model.baskets, number).date == timeline.time[0] else 0
        line = earlier_of_item(model, line, timeline.item[0])
    return 0


@routine
def extend(model: Model, user: int, timeline: Timeline, row: int, date: int) -> None:
    """With an item that is in one basket with the newest event of the user's timeline."""
    number = open_basket(model, user, timeline)
    if not number:
        if not timeline.length or model.settings.weights[timeline.kind[0]] <= 0 or timeline.item[0] == row:
            return
        number = next_in_ring(model.baskets)
        basket = edit(model.baskets, number)
        clear(basket)
        basket.user, basket.date = user, date
        edit(model.users.rows, user & 0xFFFFFFFF).flags |= HAS_BASKETS
        _add(model, number, int(timeline.item[0]))
    if basket_of(model, newest_line(model, row)) != number:
        _add(model, number, row)


@step
def _add(model: Model, number: int, row: int) -> None:
    basket, activity = edit(model.baskets, number), edit_beside(model.activity, row)
    place = next_in_ring(model.basket_lines)
    line = edit(model.basket_lines, place)
    line.item, line.generation, line.basket = row, at(model.items.rows, row).generation, number
    line.earlier_of_item, line.earlier_in_basket = activity.basket_line, basket.last
    basket.span += age_of(model, basket.last) if basket.size else 0
    activity.basket_line = basket.last = place
    basket.size += 1


@routine
def hand_over(model: Model, user: int, heir: int) -> None:
    """Make a user's baskets another's, or erase them if `heir` is 0."""
    if not at(model.users.rows, user).flags & HAS_BASKETS:
        return
    stored = registry.reference(model.users, user)
    for number in range(1, model.baskets.extent.used):
        if at(model.baskets, number).user != stored:
            continue
        if heir:
            edit(model.baskets, number).user = registry.reference(model.users, heir)
            edit(model.users.rows, heir).flags |= HAS_BASKETS
        else:
            _erase(model, number)


@step
def _erase(model: Model, number: int) -> None:
    line = int(at(model.baskets, number).last)
    while line and at(model.basket_lines, line).basket == number:
        _unlink(model, line)
        erased, line = edit(model.basket_lines, line), earlier_in_basket(model, line)
        clear(erased)
    clear(edit(model.baskets, number))


@step
def _unlink(model: Model, line: int) -> None:
    """From its item's other lines."""
    row = int(at(model.basket_lines, line).item)
    later, earlier = newest_line(model, row), earlier_of_item(model, line, row)
    if later == line:
        edit(model.activity, row).basket_line = earlier
        return
    while later and at(model.basket_lines, later).earlier_of_item != line:
        later = earlier_of_item(model, later, row)
    if later:
        edit(model.basket_lines, later).earlier_of_item = earlier
