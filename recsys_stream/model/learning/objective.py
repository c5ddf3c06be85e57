"""What an objective does. A model is compiled with its own alone."""

from recsys_stream.jit import by_layout
from recsys_stream.model.learning import profile, softmax, textbook

observe = by_layout("pool", softmax.observe, textbook.observe)
rehearse = by_layout("pool", softmax.rehearse, textbook.rehearse)
replay = by_layout("pool", softmax.replay, textbook.replay)
write_query = by_layout("pool", profile.write_query, textbook.write_query)
