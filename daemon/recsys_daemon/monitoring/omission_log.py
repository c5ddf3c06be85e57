"""Says how many sound events are left out, and why."""

import collections
import logging
import time

from recsys_stream.events.omissions import BEFORE_START, SKIPPED_PERIOD, omissions_in_words
from recsys_stream.model.engine import Engine

log = logging.getLogger(__name__)

REMINDER_SECONDS = 60
BY_A_FLAG = {BEFORE_START, SKIPPED_PERIOD}


class OmissionLog:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._reported = engine, collections.Counter(engine.omissions())
        self._reasons: set[int] = set()
        self._due = 0.0

    def report(self, is_last: bool = False) -> None:
        """At once for a new reason, and then once a minute."""
        news = collections.Counter(self._engine.omissions()) - self._reported
        if news and (is_last or news.keys() - self._reasons or time.monotonic() >= self._due):
            log.log(
                logging.WARNING if news.keys() & BY_A_FLAG else logging.INFO,
                "events left out: %s",
                omissions_in_words(news),
            )
            self._reported, self._due = self._reported + news, time.monotonic() + REMINDER_SECONDS
            self._reasons |= news.keys()
