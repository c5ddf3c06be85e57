"""What sells right now: a ring of the distinct items of the latest events, as coarse codes that one sweep scores."""

from recsys_stream.jit import routine, step
from recsys_stream.model.learning import negatives
from recsys_stream.model.numeric import quantize
from recsys_stream.model.numeric.quantize import LANES
from recsys_stream.model.numeric.simd import exceeds, filled, load, load_row, store_row, total
from recsys_stream.model.ranker.records import SHELF_BLOCKS
from recsys_stream.model.storage import registry
from recsys_stream.model.storage.layout import Model
from recsys_stream.model.storage.table import at, edit_beside

STOCK_EVERY = 2  # events; a sample reaches further back, and favours what sells often
BEST_SHELVED = 120


@routine
def stock(model: Model, row: int) -> None:
    """An item that is still on the shelf keeps its place."""
    activity, item = edit_beside(model.activity, row), at(model.items.rows, row)
    stored = registry.reference(model.items, row)
    if at(model.shelf, 1 + activity.shelf_place // LANES).item[activity.shelf_place % LANES] != stored:
        activity.shelf_place = model.ranker.shelf_turn
        model.ranker.shelf_turn = (model.ranker.shelf_turn + 1) % (SHELF_BLOCKS * LANES)
    block, lane = edit_beside(model.shelf, 1 + activity.shelf_place // LANES), activity.shelf_place % LANES
    block.item[lane] = stored
    block.offset[lane] = negatives.appeal(model, item) * negatives.APPEAL_WEIGHT - negatives.NEVER
    quantize.put(block, lane, load(item.vector), model.scratch.coded)


@step
def score(model: Model) -> None:
    """With the query. Also finds the score that the best part of the shelf exceeds."""
    survey, query = model.survey, model.scratch.query
    quantize.encode(query.coded, load(query.vector))
    for number in range(SHELF_BLOCKS):
        block = at(model.shelf, number + 1)
        store_row(survey.shelf_scores, number, quantize.dots(block, query.coded) + load(block.offset) + negatives.NEVER)
    for number in range(1, survey.own_items + 1):  # they are candidates anyway
        row = at(survey.tallies, number).item
        block, lane = divmod(at(model.activity, row).shelf_place, LANES)
        if at(model.shelf, block + 1).item[lane] & 0xFFFFFFFF == row:
            survey.shelf_scores[block, lane] = negatives.NEVER
    low, span = -16.0, 64.0
    for _ in range(11):
        span /= 2
        above = filled(survey.shelf_scores, 0)
        for number in range(SHELF_BLOCKS):
            above += exceeds(load_row(survey.shelf_scores, number), low + span)
        low += span if total(above) >= BEST_SHELVED else 0
    survey.usual_score = max(low, -1.0)
