"""One server that can be started, killed and started again: a local process or a container."""

import functools
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import docker
from testcontainers.core.container import DockerContainer

from recsys_stream.errors import RecsysError


class Server(Protocol):
    """`kill` keeps the server's files for the next `start`; `remove` is final."""

    def start(self) -> None: ...
    def kill(self) -> None: ...
    def remove(self) -> None: ...
    def log(self) -> str: ...


class Process:
    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._command, self._folder = command, folder
        self._running: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with (self._folder / "server.log").open("ab") as log:
            # In a session of its own, so that Ctrl-C does not stop it before its clients.
            self._running = subprocess.Popen(
                self._command, cwd=self._folder, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self) -> None:
        if self._running:
            self._running.kill()
            self._running.wait()

    remove = kill

    def log(self) -> str:
        return (self._folder / "server.log").read_text()


class Container:
    def __init__(self, image: str, port: int, environment: dict[str, str], command: Sequence[str] = ()) -> None:
        self._container = DockerContainer(image, command=list(command) or None, env=environment)
        # `with_bind_ports` would publish the port on every interface.
        self._container.ports[str(port)] = ("127.0.0.1", port)
        self._created = False

    def start(self) -> None:
        if self._created:
            self._container.get_wrapped_container().start()
        else:
            self._container.start()
            self._created = True

    def kill(self) -> None:
        self._container.get_wrapped_container().kill()

    def remove(self) -> None:
        self._container.stop()

    def log(self) -> str:
        return b"".join(self._container.get_logs()).decode()


@functools.cache
def docker_runs() -> bool:
    try:
        return bool(docker.from_env().ping())
    except docker.errors.DockerException:
        return False


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise RecsysError(f"port {wanted} is in use: stop what listens there") from error


def wait_until(condition: Callable[[], object], seconds: float = 60, what: str = "the condition") -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
