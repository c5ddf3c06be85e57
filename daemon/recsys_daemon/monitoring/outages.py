"""The jobs that are waiting for Kafka or the store."""

import contextlib
import logging
from collections.abc import Iterator

from recsys_daemon.monitoring.logs import Throttle
from recsys_stream.errors import OutageError
from recsys_stream.store.base import FencedError

log = logging.getLogger(__name__)

REMINDER_SECONDS = 60


class Outages:
    def __init__(self) -> None:
        self._reminders: dict[str, Throttle] = {}

    def __contains__(self, job: str) -> bool:
        return job in self._reminders

    def __len__(self) -> int:
        return len(self._reminders)

    @contextlib.contextmanager
    def riding_out(self, job: str) -> Iterator[None]:
        """Swallow an outage, saying so when it starts, now and then while it lasts, and when it ends."""
        try:
            yield
        except (OutageError, FencedError) as error:
            if self._reminders.setdefault(job, Throttle(REMINDER_SECONDS)).ready():
                log.warning("%s waits: %s", job, error)
        else:
            if self._reminders.pop(job, None):
                log.info("%s works again", job)

    def forget_all_but(self, kept: str) -> None:
        self._reminders = {job: reminder for job, reminder in self._reminders.copy().items() if job == kept}
