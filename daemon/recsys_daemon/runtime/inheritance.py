"""Takes over the erasures of other models in the store, as events with a position of their own."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator

import redis

from recsys_stream.erasures import Erasures, as_events, read_journal
from recsys_stream.errors import OutageError, RecsysError, SettingsError
from recsys_stream.persistence import erasures_of
from recsys_stream.sources.base import Delivery, Positions
from recsys_stream.sources.kafka.address import POSITION_PREFIX
from recsys_stream.store.base import Store
from recsys_stream.store.checkpoints import read_manifest

log = logging.getLogger(__name__)

SEARCH_SECONDS = 3600  # it reads the name of every key in Redis
BATCH_ERASURES = 65_536


def topics_in(positions: Positions) -> set[tuple[str, str]]:
    """Each with its cluster, since two markets may call theirs alike."""
    return {
        (key, entry["identity"].rpartition("/")[0])
        for key, entry in positions.items()
        if key.startswith(POSITION_PREFIX)
    }


def check_donor(store: Store, prefix: str, positions: Positions) -> None:
    """Once it has been read, it may be removed."""
    with contextlib.closing(store.sibling(prefix)) as donor:
        if _position_key(prefix) not in positions and donor.read_manifest() is None and not donor.read_erasures():
            raise SettingsError(f"{donor} holds no model to take erasures from; correct --erasures-from")


class Inheritance:
    """One thread uses it at a time. After an outage, a call may be made again."""

    def __init__(self, store: Store, named: Iterable[str], stored: Positions) -> None:
        self._store, self._named = store, set(named)
        self._recorded = {key: entry["offsets"] for key, entry in stored.items()}
        self._read: dict[str, int | None] = dict.fromkeys(self._named)  # records of each donor's journal
        self._searched_at = -float("inf")

    def search(self, topics: set[tuple[str, str]]) -> None:
        """For the models that read one of these topics, unless that was done lately."""
        if not topics or time.monotonic() < self._searched_at + SEARCH_SECONDS:
            return
        found = [prefix for prefix in self._store.other_prefixes() if self._topics_of(prefix) & topics]
        self._read, self._searched_at = dict.fromkeys([*self._named, *found]), time.monotonic()

    def news(self) -> Iterator[Delivery]:
        for prefix, read in sorted(self._read.items()):
            with contextlib.closing(self._store.sibling(prefix)) as donor:
                journal = read_journal(donor, read or 0)
                erasures = erasures_of(donor) if read is None else journal
            if len(erasures) or (read is None and prefix in self._named):
                yield from self._deliver(prefix, erasures, (read or 0) + len(erasures))
            self._read[prefix] = (read or 0) + len(journal)

    def _deliver(self, prefix: str, erasures: Erasures, count: int) -> Iterator[Delivery]:
        key, offsets = _position_key(prefix), {"erasures": count}
        if self._recorded.get(key) != offsets:
            log.info("inheriting from prefix %s, which has erased %s ids", prefix, f"{count:,}")
        self._recorded[key] = offsets
        for start in range(0, len(erasures) or 1, BATCH_ERASURES):
            is_last = start + BATCH_ERASURES >= len(erasures)
            yield Delivery(
                as_events(erasures[start : start + BATCH_ERASURES]), {key: {"offsets": offsets}} if is_last else {}, str
            )

    def _topics_of(self, prefix: str) -> set[tuple[str, str]]:
        with contextlib.closing(self._store.sibling(prefix)) as other:
            try:
                manifest = read_manifest(other)
            except RecsysError as error:
                if isinstance(error, OutageError) and not isinstance(error.__cause__, redis.ResponseError):
                    raise
                log.warning("no erasures are inherited from prefix %s: %s", prefix, error)
                return set()
        return topics_in(manifest.positions) if manifest else set()


def _position_key(prefix: str) -> str:
    return f"erasures:{prefix}"
