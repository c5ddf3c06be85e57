"""A broker that joins another's cluster, so that partitions can change their leader."""

from devtools.services import Kafka


class SecondBroker(Kafka):
    def __init__(self, first: Kafka) -> None:
        """`first` is local too."""
        self._first = first
        super().__init__(local=True, cluster_id=first.cluster_id)

    def _settings(self, interface: str, data: str) -> dict[str, str]:
        return super()._settings(interface, data) | {
            "process.roles": "broker",
            "node.id": "2",
            "controller.quorum.voters": f"1@{self._first.controller}",
            "listeners": f"PLAINTEXT://{self.address}",
        }
