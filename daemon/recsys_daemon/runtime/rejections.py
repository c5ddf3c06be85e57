"""Counts rejected events, samples them in the log, and sends their messages to a dead-letter topic."""

import collections
import itertools
import logging
import time

from recsys_daemon.monitoring.figures import FeedFigures
from recsys_daemon.monitoring.logs import Throttle
from recsys_daemon.monitoring.outages import Outages
from recsys_stream.errors import OutageError
from recsys_stream.events.batch import Rejection
from recsys_stream.sources.base import Delivery
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.producer import Producer

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 10
LETTER_BYTES = 900_000  # under Kafka's default limit on a message, with room for the headers
SEND_SECONDS = 5
RETRY_SECONDS = 30


class Rejections:
    def __init__(self, dead_letters: KafkaAddress | None, figures: FeedFigures, outages: Outages) -> None:
        self._address, self._figures, self._outages = dead_letters, figures, outages
        self._samples: dict[str, Throttle] = collections.defaultdict(lambda: Throttle(SAMPLE_SECONDS))
        self._producer: Producer | None = None
        self._failed_at = -float("inf")

    def handle(self, delivery: Delivery) -> None:
        """Call before the batch is learned, so that no checkpoint is ahead of its dead letters."""
        rejections = [] if delivery.rehearsal else list(delivery.batch.rejections())
        for origin, reason, explanation in rejections:
            self._figures.rejections[reason] += 1
            if self._samples[reason].ready():
                count = self._figures.rejections[reason]
                log.warning(
                    "rejected %s: %s [%s, %s so far]", delivery.locate(origin), explanation, reason, f"{count:,}"
                )
        if rejections and self._address:
            letters = [next(group) for _, group in itertools.groupby(rejections, lambda rejection: rejection.origin)]
            self._figures.dead_letters_failed += len(letters)
            # A dead-letter topic that cannot be written must not stop the stream.
            if time.monotonic() - self._failed_at > RETRY_SECONDS:
                with self._outages.riding_out("the dead-letter topic"):
                    self._send(self._address, delivery, letters)
                    self._figures.dead_letters_failed -= len(letters)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.abandon()

    def _send(self, address: KafkaAddress, delivery: Delivery, letters: list[Rejection]) -> None:
        try:
            self._producer = self._producer or Producer(address)
            for origin, reason, explanation in letters:
                headers = {"reason": reason, "explanation": explanation, "position": delivery.locate(origin)}
                encoded = [(name, value.encode(errors="replace")) for name, value in headers.items()]
                self._producer.send(delivery.messages[origin][:LETTER_BYTES], None, encoded)
            self._producer.flush(SEND_SECONDS)
        except OutageError:
            self._failed_at = time.monotonic()
            self.close()
            raise
