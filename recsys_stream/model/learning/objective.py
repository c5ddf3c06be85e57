"""What an objective does. A model is compiled with its own alone."""

from recsys_stream.model.learning import profile, softmax, textbook
from recsys_stream.model.storage.layout import by_objective

observe = by_objective(softmax.observe, textbook.observe)
rehearse = by_objective(softmax.rehearse, textbook.rehearse)
replay = by_objective(softmax.replay, textbook.replay)
write_query = by_objective(profile.write_query, textbook.write_query)
