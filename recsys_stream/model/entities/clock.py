"""The model's own time and randomness. Both follow from the events alone."""

from numba.extending import register_jitable

from recsys_stream.events.batch import Row
from recsys_stream.events.hashing import scramble
from recsys_stream.events.times import DAY_MS, NO_TIME
from recsys_stream.jit import brief_kernel, step
from recsys_stream.model.storage.layout import Clock, Model

DAY = DAY_MS // 1000
_DATE_ZERO = 1_500_000_000


@step
def advance(clock: Clock, time: int) -> None:
    """Never backwards, and by a day at most, so that old history followed by live events retires nobody."""
    if time > clock.latest:
        if clock.latest != NO_TIME:
            clock.elapsed += min(time - clock.latest, DAY_MS)
            clock.now = clock.elapsed // 1000
        clock.latest = time


@step
def note_arrival(model: Model, row: Row) -> None:
    """Of an interaction: how far the model has come, for a source that it meets later."""
    time = row.time if not row.is_ahead else row.received or NO_TIME
    model.clock.settled = max(model.clock.settled, time)
    if not row.is_listed and row.time != NO_TIME:
        model.unlisted.first, model.unlisted.last = min(model.unlisted.first, row.time), max(model.unlisted.last, time)


@step
def time_stated(clock: Clock, row: Row) -> int:
    """When a statement was made. One with no time at all is as new as any so far."""
    time = max(clock.settled, clock.stated) if row.time == NO_TIME else row.time
    clock.stated = max(clock.stated, time)
    return int(time)


@step
def time_of(clock: Clock, time: int) -> int:
    """When, in the clock's seconds, an event happened that the clock has advanced to or past."""
    return int(clock.now if time == NO_TIME else clock.now - (clock.latest - time) // 1000)


@brief_kernel
def date_of(millis: int) -> int:
    """Calendar time in seconds, shifted so that 1970 to 2085 fits 32 bits. Histories keep this."""
    return min(max(millis, 0) // 1000 - _DATE_ZERO, 2**31 - 1)


@register_jitable  # type: ignore[untyped-decorator]
def millis_of(date: int) -> int:
    return (date + _DATE_ZERO) * 1000


@step
def draw(model: Model) -> int:
    """32 random bits."""
    model.counts.draws += 1
    return (scramble(model.counts.draws * 0x1E3779B97F4A7C15 + model.settings.seed) >> 16) & 0xFFFFFFFF


@step
def draw_below(model: Model, limit: int) -> int:
    return (draw(model) * limit) >> 32


@step
def draw_share(model: Model) -> float:
    return draw(model) * 2.0**-32
