"""What sells right now: a ring of the distinct items of the latest events, as coarse codes that one sweep scores."""

from recsys_stream.jit import routine, step
from recsys_stream.model.entities.popularity import APPEAL_WEIGHT, NEVER_DRAWN, appeal
from recsys_stream.model.entities.subject import Query
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.quantize import LANES, Coded
from recsys_stream.model.numeric.simd import exceeds, filled, load, load_row, store_row, total
from recsys_stream.model.ranker.tallies import Candidates
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.ranker_records import RECENT_BLOCKS
from recsys_stream.model.storage.table import at, edit_beside

STOCK_EVERY = 2  # events; a sample reaches further back, and favours what sells often
BEST_RECENT = 120


@routine
def stock(model: Model, row: int, coded: Coded) -> None:
    """An item that is still in the ring keeps its place."""
    activity, item = edit_beside(model.activity, row), at(model.items.rows, row)
    stored = registry.reference(model.items, row)
    if at(model.shelf, 1 + activity.shelf_place // LANES).item[activity.shelf_place % LANES] != stored:
        activity.shelf_place = model.ranker.shelf_turn
        model.ranker.shelf_turn = (model.ranker.shelf_turn + 1) % (RECENT_BLOCKS * LANES)
    block, lane = edit_beside(model.shelf, 1 + activity.shelf_place // LANES), activity.shelf_place % LANES
    block.item[lane] = stored
    block.offset[lane] = appeal(model, item) * APPEAL_WEIGHT - NEVER_DRAWN
    quantize.put(block, lane, load(item.vector), coded)


@step
def score(model: Model, query: Query, found: Candidates) -> None:
    """With the query. Also finds the score that the best part of the ring exceeds."""
    quantize.encode(found.coded, load(query.vector))
    for number in range(RECENT_BLOCKS):
        block = at(model.shelf, number + 1)
        store_row(found.recent_scores, number, quantize.dots(block, found.coded) + load(block.offset) + NEVER_DRAWN)
    for number in range(1, found.own_items + 1):  # they are candidates anyway
        row = at(found.tallies, number).item
        place, lane = divmod(at(model.activity, row).shelf_place, LANES)
        if at(model.shelf, place + 1).item[lane] & 0xFFFFFFFF == row:
            found.recent_scores[place, lane] = NEVER_DRAWN
    low, span = -16.0, 64.0
    for _ in range(11):
        span /= 2
        above = filled(found.recent_scores, 0)
        for number in range(RECENT_BLOCKS):
            above += exceeds(load_row(found.recent_scores, number), low + span)
        low += span if total(above) >= BEST_RECENT else 0
    found.usual_score = max(low, -1.0)
