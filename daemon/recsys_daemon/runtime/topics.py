"""Whether an instance is given the topics that its model reads."""

from recsys_stream.sources.kafka.address import POSITION_PREFIX
from recsys_stream.store.format import Manifest

TOPICS = "topics"  # a note on the model: those of its latest leader


def topics_left_out(given: list[str], manifest: Manifest | None) -> list[str]:
    """Those that would no longer be read."""
    if manifest is None:
        return []
    if TOPICS in manifest.settings["notes"]:
        return [topic for topic in manifest.settings["notes"][TOPICS] if topic not in given]
    ever_read = [key.removeprefix(POSITION_PREFIX) for key in manifest.positions if key.startswith(POSITION_PREFIX)]
    return ever_read if set(ever_read).isdisjoint(given) else []
