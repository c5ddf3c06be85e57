"""Bounds what connections can take: their number, their time, and the size of their headers."""

import asyncio
import resource
import time
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_CONNECTIONS = 4096
MOST_HEAD_BYTES = 128 << 10  # a request's URL and headers
PATIENCE_SECONDS = 10  # for the client to send a request, or to take an answer
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


def most_connections() -> int:
    """Checkpoints, Kafka and Redis need descriptors too."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MOST_CONNECTIONS if limit == resource.RLIM_INFINITY else min(limit // 2, MOST_CONNECTIONS)


class BoundedConnection(HttpToolsProtocol):
    _open: ClassVar[dict["BoundedConnection", float]] = {}  # since when each has been waited for, longest first

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._open[self], self._unparsed, self._is_answering = time.monotonic(), 0, False
        self._timer: asyncio.TimerHandle = self.loop.call_later(PATIENCE_SECONDS, self._check_time)
        if len(self._open) > most_connections():  # a probe must get in, so the newcomer is not the one to go
            next((each for each in self._open if not each._is_answering), self)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.pop(self, None)
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MOST_HEAD_BYTES:
            self._refuse()

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > MOST_HEAD_BYTES:
            self._refuse()
            raise ValueError  # which stops the parser
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_answering = not self.cycle.response_complete
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._open.pop(self, None):
            self._open[self], self._is_answering = time.monotonic(), False
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _refuse(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_TOO_LARGE)
            self.transport.close()

    def _check_time(self) -> None:
        is_ours = self._is_answering and not self.flow.write_paused
        left = PATIENCE_SECONDS if is_ours else self._open.get(self, 0) + PATIENCE_SECONDS - time.monotonic()
        if left > 0:
            self._timer = self.loop.call_later(left, self._check_time)
        else:
            self._drop()

    def _drop(self) -> None:
        self._open.pop(self, None)
        self.transport.abort()
