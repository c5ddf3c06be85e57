"""TLS to a node whose certificate bears another name than the one that it is reached by."""

import socket
from typing import Any

import redis
import redis.asyncio


class NamedConnection(redis.SSLConnection):
    def __init__(self, certified_name: str, **options: Any) -> None:
        super().__init__(**options)
        self._certified_name = certified_name

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        self.host: str
        address, self.host = self.host, self._certified_name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address


class AsyncNamedConnection(redis.asyncio.SSLConnection):
    def __init__(self, certified_name: str, **options: Any) -> None:
        super().__init__(**options)
        self._certified_name = certified_name

    def _connection_arguments(self) -> Any:
        return {**super()._connection_arguments(), "server_hostname": self._certified_name}
