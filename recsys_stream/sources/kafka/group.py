"""A consumer group whose offsets mirror the checkpoint, for lag monitors. Reading never starts from them."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    BrokerResponseError,
    GroupAuthorizationFailedError,
    KafkaError,
    NoError,
    RetriableError,
    UnknownMemberIdError,
)

from recsys_stream.errors import OutageError
from recsys_stream.sources.base import Positions
from recsys_stream.sources.kafka.address import CALL_TIMEOUT_MS, KafkaAddress, position_key
from recsys_stream.sources.kafka.clients import open_client


class Group:
    def __init__(self, address: KafkaAddress, name: str) -> None:
        self.name, self._address = name, address
        self._admin: Any = None

    def has_offsets(self) -> bool:
        deadline = time.monotonic() + CALL_TIMEOUT_MS / 1000 * 3
        with self._calling() as admin:
            while True:
                try:
                    offsets = admin.list_group_offsets(self.name)[self.name]
                except GroupAuthorizationFailedError:
                    return False
                except BrokerResponseError as error:
                    # On a new cluster, the first question about a group is what creates its coordinator.
                    if not isinstance(error, RetriableError) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
                else:
                    return any(part.topic in self._address.topics and at.offset > 0 for part, at in offsets.items())

    def commit(self, positions: Positions) -> None:
        offsets = {
            TopicPartition(topic, int(partition)): OffsetAndMetadata(offset, "", -1)
            for topic in self._address.topics
            for partition, offset in positions.get(position_key(topic), {}).get("offsets", {}).items()
        }
        if offsets:
            with self._calling() as admin:
                refusals = set(admin.alter_group_offsets(self.name, offsets).values()) - {NoError}
            if refusals:
                raise OutageError(
                    f"{self._address} refuses the offsets of group {self.name}: {_explain(refusals.pop())}"
                )

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin is not None:
            admin.close()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[Any]:
        try:
            self._admin = self._admin or open_client(KafkaAdminClient, self._address.client_options())
            yield self._admin
        except KafkaError as error:
            self.close()
            raise self._address.outage(error) from error


def _explain(refusal: Any) -> str:
    advice = {
        GroupAuthorizationFailedError: "this client may not read the group; allow it, or choose another --group",
        UnknownMemberIdError: "other consumers are in the group; choose another --group",
    }
    return str(advice.get(refusal, refusal.message))
