"""`kafka://host:port[,host:port]/topic[,topic]`."""

import contextlib
import re
import uuid
from typing import Any, NamedTuple, Self

from recsys_stream.errors import OutageError, SettingsError
from recsys_stream.sources.security import OPEN, KafkaSecurity, connect_to

SCHEME = "kafka://"
POSITION_PREFIX = "kafka:"
CALL_TIMEOUT_MS = 5000

_NO_IDS = {str(None), str(uuid.UUID(int=0))}
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?"
_TOPIC = r"[\w.-]{1,249}"
_ADDRESS = re.compile(rf"{SCHEME}({_HOST}(?:,{_HOST})*)/({_TOPIC}(?:,{_TOPIC})*)/?", re.ASCII)


def position_key(topic: str) -> str:
    # Brokers move, so their address is no part of the key. The entry's `identity` names the topic exactly.
    return f"{POSITION_PREFIX}{topic}"


def is_same_topic(stored: str, current: str) -> bool:
    """By two identities, each a cluster's id and a topic's. Before Kafka 2.8, topics had none."""
    (cluster, topic), (current_cluster, current_topic) = (each.rsplit("/", 1) for each in (stored, current))
    return cluster == current_cluster and (topic == current_topic or not _NO_IDS.isdisjoint((topic, current_topic)))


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
            # Azure Event Hubs wants requests to wait over 20 s, and drops a connection that idles for 240 s.
            "request_timeout_ms": 30_000,
            "connections_max_idle_ms": 180_000,
            "metadata_max_age_ms": 180_000,
            "reconnect_backoff_max_ms": 1000,
        } | self.security.client_options()

    def outage(self, error: Exception) -> OutageError:
        return OutageError(f"cannot use {self}: {self.reason(error)}")

    def reason(self, error: Exception) -> str:
        return self.security.why_unreachable(self.servers[0]) if "bootstrap" in str(error).lower() else str(error)

    def is_listening(self) -> bool:
        """kafka-python takes seconds to tell that no port is open."""
        for server in self.servers:
            with contextlib.suppress(OSError, ValueError), connect_to(server, CALL_TIMEOUT_MS / 1000):
                return True
        return False
