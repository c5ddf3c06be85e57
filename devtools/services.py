"""Real Kafka and Redis on loopback. Run as a module, it serves them on their usual ports."""

import contextlib
import logging
import signal
import subprocess
import sys
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import kafka
import redis

from devtools import install
from devtools.servers import Container, Process, Server, docker_runs, free_port, wait_until
from recsys_stream.errors import RecsysError

KAFKA_IMAGE = "apache/kafka:4.2.0"
REDIS_IMAGE = "redis:7.4"
VALKEY_IMAGE = "valkey/valkey:8"


class Service(ABC):
    """A context manager that returns once the server answers."""

    server: Server

    def __init__(self, port: int) -> None:
        self.port = free_port(port)
        self.address = f"127.0.0.1:{self.port}"
        self._scratch = tempfile.TemporaryDirectory(prefix="recsys-service-")
        self.folder = Path(self._scratch.name)

    @abstractmethod
    def answers(self) -> bool: ...

    def start(self) -> None:
        self.server.start()
        try:
            wait_until(self.answers, 120, type(self).__name__)
        except TimeoutError:
            print(self.server.log(), file=sys.stderr)
            self.server.remove()
            raise

    def kill(self) -> None:
        self.server.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.remove()
        self._scratch.cleanup()


class Redis(Service):
    def __init__(self, *options: str, port: int = 0, valkey: bool = False, local: bool = False) -> None:
        """`local` is for a server that needs this machine's files or must reach other servers."""
        super().__init__(port)
        self.url = f"redis://{self.address}"
        self.client: Any = redis.Redis.from_url(self.url)
        arguments = ["--port", str(self.port), "--save", "", *options]
        if docker_runs() and not local:
            self.server = Container(VALKEY_IMAGE if valkey else REDIS_IMAGE, self.port, {}, arguments)
        else:
            (self.folder / "redis.conf").touch()  # Sentinel keeps its state there
            program = install.valkey_server() if valkey else install.redis_server()
            self.server = Process([program, "redis.conf", "--bind", "127.0.0.1", *arguments], self.folder)

    def answers(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.ConnectionError as error:
            return isinstance(error, redis.AuthenticationError)

    def events_published(self, prefix: str = "recsys") -> int:
        return int(self.client.hget(f"{prefix}:meta", "events_learned") or 0)


class Kafka(Service):
    def __init__(self, port: int = 0, *, local: bool = False, cluster_id: str = "") -> None:
        super().__init__(port)
        self.cluster_id, self.controller = cluster_id or f"A{uuid.uuid4().hex[:20]}A", f"127.0.0.1:{free_port()}"
        if docker_runs() and not local:
            settings = self._settings("0.0.0.0", "/tmp/kafka-data")
            environment = {"KAFKA_" + key.upper().replace(".", "_"): value for key, value in settings.items()}
            self.server = Container(KAFKA_IMAGE, self.port, environment)
            return
        file = self.folder / "server.properties"
        settings = self._settings("127.0.0.1", str(self.folder / "data"))
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = [install.java(), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{install.kafka_jars()}/*"]
        format_storage = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(file)]
        subprocess.run([*java, *format_storage], check=True, capture_output=True)
        self.server = Process([*java, "kafka.Kafka", str(file)], self.folder)

    def _settings(self, interface: str, data: str) -> dict[str, str]:
        return {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{interface}:{self.port},CONTROLLER://{self.controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": data,
            "offsets.topic.num.partitions": "1",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "share.coordinator.state.topic.replication.factor": "1",
            "share.coordinator.state.topic.min.isr": "1",
            "group.initial.rebalance.delay.ms": "0",
            # A killed broker may register again only once its old session has run out.
            "broker.session.timeout.ms": "3000",
            "broker.heartbeat.interval.ms": "500",
        }

    def admin(self) -> kafka.KafkaAdminClient:
        return kafka.KafkaAdminClient(bootstrap_servers=self.address, bootstrap_timeout_ms=2000)

    def answers(self) -> bool:
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
        try:
            with self.admin() as admin:
                return bool(admin.describe_cluster()["brokers"])
        except kafka.errors.KafkaError:
            return False

    def create_topic(self, partitions: int = 1, name: str = "") -> str:
        """Create a topic and return its `kafka://` address."""
        name = name or f"events-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}}, wait_for_metadata=True)
        return f"kafka://{self.address}/{name}"


@contextlib.contextmanager
def usual_ports() -> Iterator[tuple[Kafka, Redis]]:
    with Redis(port=6379) as store, Kafka(port=9092) as broker:
        print(f"Kafka is on {broker.address} and Redis on {store.address}. Ctrl-C stops them.", flush=True)
        yield broker, store


def until_interrupted(serve: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve()
    except KeyboardInterrupt:
        pass
    except RecsysError as error:
        sys.exit(str(error))


def serve() -> None:
    with usual_ports():
        signal.pause()


if __name__ == "__main__":
    until_interrupted(serve)
