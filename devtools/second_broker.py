"""A broker that joins another's cluster, so that partitions can change their leader."""

from devtools.services import Kafka


class SecondBroker(Kafka):
    def __init__(self, first: Kafka, number: int = 2) -> None:
        """`first` is local too."""
        self._first, self._number = first, number
        super().__init__(local=True, cluster_id=first.cluster_id)

    def _settings(self, interface: str, data: str) -> dict[str, str]:
        return super()._settings(interface, data) | {
            "process.roles": "broker",
            "node.id": str(self._number),
            "controller.quorum.voters": f"1@{self._first.controller}",
            "listeners": f"PLAINTEXT://{self.address}",
        }
