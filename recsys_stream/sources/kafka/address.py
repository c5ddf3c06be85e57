"""`kafka://host:port[,host:port]/topic[,topic]`."""

import re
from typing import Any, NamedTuple, Self

from recsys_stream.errors import OutageError, SettingsError
from recsys_stream.sources.security import OPEN, KafkaSecurity

SCHEME = "kafka://"
CALL_TIMEOUT_MS = 5000

_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?"
_TOPIC = r"[\w.-]{1,249}"
_ADDRESS = re.compile(rf"{SCHEME}({_HOST}(?:,{_HOST})*)/({_TOPIC}(?:,{_TOPIC})*)/?", re.ASCII)


class KafkaAddress(NamedTuple):
    servers: list[str]
    topics: list[str]
    security: KafkaSecurity = OPEN

    @classmethod
    def parse(cls, text: str, security: KafkaSecurity = OPEN) -> Self:
        found = _ADDRESS.fullmatch(text)
        if not found:
            # The text is not repeated, since a mistaken address may hold a password.
            raise SettingsError("a Kafka address reads kafka://host:port[,host:port]/topic[,topic]")
        return cls(found[1].split(","), list(dict.fromkeys(found[2].split(","))), security)

    def with_topic(self, topic: str) -> Self:
        if not re.fullmatch(_TOPIC, topic, re.ASCII):
            raise SettingsError(f"{topic!r} cannot be the name of a topic")
        return self._replace(topics=[topic])

    def __str__(self) -> str:
        return f"Kafka at {','.join(self.servers)}"

    def client_options(self) -> dict[str, Any]:
        """For any of kafka-python's clients."""
        return {
            "bootstrap_servers": self.servers,
            "client_id": "recsys-stream",
            "bootstrap_timeout_ms": CALL_TIMEOUT_MS,
            "request_timeout_ms": 2 * CALL_TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
        } | self.security.client_options()

    def outage(self, error: Exception) -> OutageError:
        reason = self.security.why_unreachable(self.servers[0]) if "bootstrap" in str(error).lower() else str(error)
        return OutageError(f"cannot use {self}: {reason}")
