"""One process's messages on their way to Kafka. A thread of its own does all that may block."""

import collections
import contextlib
import functools
import logging
import math
import multiprocessing.util
import threading
import time
from collections.abc import Sequence
from typing import Any, cast

from kafka import KafkaProducer

from recsys_stream.errors import OutageError, RecsysError
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.clients import open_client

log = logging.getLogger(__name__)

MESSAGE_OVERHEAD = 200  # bytes, here and in a record
IN_FLIGHT_BYTES = 2 << 20
RETRY_SECONDS = 0.5
CONNECT_SECONDS, ANSWER_SECONDS = 5.0, 1.0  # after so long without a sign of life, Kafka counts as down
GIVE_UP_SECONDS, EXIT_SECONDS, REMINDER_SECONDS = 120.0, 5.0, 60.0

Message = tuple[int, bytes, bytes | None, Sequence[tuple[str, bytes]], int]  # size, value, key, headers, epoch ms


class _Client(KafkaProducer):  # type: ignore[misc]
    def close(self, *_: Any, **__: Any) -> None:
        """The library calls this at exit. Its own would flush, raise if it cannot, and do so in a forked child too."""
        self._unregister_cleanup()

    def abandon(self) -> None:
        self.close()
        self._sender.force_close()
        self._sender.join(ANSWER_SECONDS)


class SendQueue:
    def __init__(self, address: KafkaAddress, room: int, options: dict[str, Any]) -> None:
        self._address, self._room, self._options = address, room, options
        self._changed = threading.Condition(threading.Lock())
        self._waiting: collections.deque[Message] = collections.deque()
        self._bytes = self._in_flight = 0
        self._accepted = self._settled = self.lost = self._reported = 0
        self._up_until = math.inf
        self._fault: object = "it does not answer"
        self._has_answered = self._must_reconnect = self._is_closed = self._ends_when_empty = False
        self._reminder_due = 0.0
        self._thread: threading.Thread | None = None

    def put(self, message: Message) -> None:
        """When the queue is full, it waits for a Kafka that is working, and for no other."""
        with self._changed:
            if self._is_closed:
                raise RecsysError("this publisher is closed")
            if self._thread is None:
                self._start()
            while self._bytes and self._bytes + message[0] > self._room:
                if not self._changed.wait(max(self._up_until - time.monotonic(), 0)):
                    self._note_lost(f"the buffer of {self._room:,} bytes is full, since {self._fault}")
                    return
            if not self._waiting:
                self._changed.notify_all()
            self._waiting.append(message)
            self._bytes, self._accepted = self._bytes + message[0], self._accepted + 1

    def flush(self, timeout: float | None) -> None:
        with self._changed:
            goal, started = self._accepted, time.monotonic()
            while self._settled < goal and (left := self._patience(started, timeout)) > 0:
                self._changed.wait(min(left, RETRY_SECONDS))
            lost, self._reported = self.lost - self._reported, self.lost
            if missing := lost + max(goal - self._settled, 0):
                raise OutageError(f"{missing:,} messages did not reach {self._address}: {self._fault}")

    def close(self, timeout: float | None) -> None:
        try:
            self.flush(timeout)
        finally:
            self.abandon()

    def abandon(self) -> None:
        with self._changed:
            if not self._is_closed and self._settled < self._accepted:
                self._reminder_due = 0.0
                self._note_lost(self._fault, self._accepted - self._settled)
            self._is_closed, self._settled, self._reported = True, self._accepted, self.lost
            self._waiting.clear()
            self._changed.notify_all()
        if self._thread:
            self._thread.join(ANSWER_SECONDS)

    def end_when_empty(self) -> None:
        self._ends_when_empty = True

    def _patience(self, started: float, timeout: float | None) -> float:
        if timeout is not None:
            return started + timeout - time.monotonic()
        limit = GIVE_UP_SECONDS if self._has_answered else CONNECT_SECONDS + 2 * ANSWER_SECONDS
        return max(started, self._up_until) + limit - time.monotonic()

    def _start(self) -> None:
        self._up_until = time.monotonic() + CONNECT_SECONDS
        self._thread = threading.Thread(target=self._keep_sending, name="recsys-publisher", daemon=True)
        # Unlike `atexit`, this runs in a child of `multiprocessing` too, and only in the process that asked for it.
        self._at_exit = multiprocessing.util.Finalize(None, self._close_at_exit, exitpriority=0)
        self._thread.start()

    def _close_at_exit(self) -> None:
        with contextlib.suppress(OutageError):  # the log has it
            self.close(EXIT_SECONDS)

    def _keep_sending(self) -> None:
        client = None
        while message := self._next():
            try:
                if client and self._must_reconnect and not self._in_flight:  # the library recovers from few faults
                    client.abandon()
                    client, self._must_reconnect = None, False
                client = client or self._connect()
                self._hand_over(client, message)
            except Exception as error:
                self._note_down(error)
        if client:
            client.abandon()
        self._at_exit.cancel()

    def _next(self) -> Message | None:
        """It stays in the queue. None at the end."""
        with self._changed:
            while not self._is_closed and not (self._ends_when_empty and not self._bytes):
                if self._waiting and self._in_flight < IN_FLIGHT_BYTES:
                    return self._waiting[0]
                self._changed.wait(RETRY_SECONDS if self._bytes else REMINDER_SECONDS)
        return None

    def _connect(self) -> _Client:
        if not self._address.is_listening():
            raise OutageError("no broker answers")
        return cast(_Client, open_client(_Client, self._options))

    def _hand_over(self, client: _Client, message: Message) -> None:
        size, value, key, headers, sent_at = message
        outcome = client.send(self._address.topics[0], value, key, list(headers), timestamp_ms=sent_at)
        with self._changed:
            if not self._is_closed:
                self._waiting.popleft()
                self._in_flight += size
        outcome.add_both(functools.partial(self._settle, size))

    def _note_down(self, error: Exception) -> None:
        reason = self._address.reason(error)
        with self._changed:
            if self._up_until:
                log.warning("messages wait for %s: %s", self._address, reason)
            self._fault, self._up_until, self._must_reconnect = reason, 0.0, True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_closed, RETRY_SECONDS)

    def _settle(self, size: int, outcome: object) -> None:
        with self._changed:
            if self._is_closed:
                return
            self._bytes, self._in_flight, self._settled = self._bytes - size, self._in_flight - size, self._settled + 1
            if isinstance(outcome, BaseException):
                self._fault, self._must_reconnect = outcome, True
                self._note_lost(outcome)
            else:
                self._up_until, self._has_answered = time.monotonic() + ANSWER_SECONDS, True
            self._changed.notify_all()

    def _note_lost(self, reason: object, count: int = 1) -> None:
        self.lost += count
        if time.monotonic() >= self._reminder_due:
            self._reminder_due = time.monotonic() + REMINDER_SECONDS
            log.error("%s messages have not reached %s, and are lost: %s", f"{self.lost:,}", self._address, reason)
