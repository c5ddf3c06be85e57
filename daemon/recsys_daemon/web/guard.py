"""Who may ask. The probes and the metrics hold no ids, and need no token."""

import ipaddress
import re
import secrets

_LOCAL_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    def __init__(self, address: str, token: str | None) -> None:
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        self._expected = f"Bearer {token}".encode() if token else None

    def refusal(self, headers: dict[bytes, bytes], holds_data: bool) -> tuple[int, str] | None:
        if self._expected:
            is_allowed = not holds_data or secrets.compare_digest(headers.get(b"authorization", b""), self._expected)
            return None if is_allowed else (401, "send the daemon's token as Authorization: Bearer TOKEN")
        if self.is_loopback:
            # A web page can point a name of its own at 127.0.0.1, but cannot make its requests say localhost.
            is_allowed = bool(_LOCAL_HOST.fullmatch(headers.get(b"host", b"")))
            return None if is_allowed else (403, "the Host header must be localhost or a loopback address")
        return (
            (403, "this daemon listens beyond loopback, and answers only if it is run with --token")
            if holds_data
            else None
        )
