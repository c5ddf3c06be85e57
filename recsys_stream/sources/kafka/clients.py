"""Makes kafka-python's clients."""

from typing import Any

from kafka.net.compat import KafkaNetClient


def open_client(kind: Any, options: dict[str, Any]) -> Any:
    """One that fails to connect would leave a thread and four descriptors behind, at each attempt of an outage."""
    networks = []

    def network(**given: Any) -> Any:
        networks.append(options.get("kafka_client", KafkaNetClient)(**given))
        return networks[-1]

    try:
        return kind(**options | {"kafka_client": network})
    except BaseException:
        for each in networks:
            each.close()
        raise
