"""What an objective does. A model is compiled with its own alone."""

from recsys_stream.jit import step
from recsys_stream.model.learning import content, features, profile, softmax, textbook
from recsys_stream.model.learning.workspace import Workspace
from recsys_stream.model.storage.layout import Model, by_objective

observe = by_objective(softmax.observe, textbook.observe)
rehearse = by_objective(softmax.rehearse, textbook.rehearse)
replay = by_objective(softmax.replay, textbook.replay)


@step
def _refit(model: Model, work: Workspace) -> None:
    content.after_event(model, work.fitting)


@step
def _refold(model: Model, work: Workspace) -> None:
    features.refold_next(model, work.item_parts)


after_event = by_objective(_refit, _refold)
write_query = by_objective(profile.write_query, textbook.write_query)
