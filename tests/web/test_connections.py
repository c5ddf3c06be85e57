"""No client can take more than a bounded share of descriptors, time or memory."""

import contextlib
import resource
import socket

import pytest

from devtools.daemon import Daemon
from tests.harness import checkpointed, click, send


@pytest.fixture(scope="module")
def place(kafka, tmp_path_factory):
    return kafka.create_topic(), tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def daemon(place):
    daemon = Daemon("--source", place[0], "--store", place[1]).wait_for_log("leading")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    yield daemon
    daemon.kill()


def connect(daemon):
    return socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2])), timeout=20)


def answer_on(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(12)
    return b""


def test_silent_connections_starve_neither_probes_nor_checkpoints_and_are_closed(daemon, place):
    with contextlib.ExitStack() as held:
        silent = [held.enter_context(connect(daemon)) for _ in range(300)]
        silent[-1].sendall(b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        silent[-2].sendall(b"GET /healthz HTTP/1.1\r\n")
        assert daemon.get("/healthz")[0] == 200
        send(place[0], [click("ann", "tent")])
        daemon.wait_for(lambda: checkpointed(place[1], "recsys")["events_learned"], "a checkpoint", 20)
        assert [answer_on(each) for each in silent] == [b""] * 300
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("header", [b"X-Many: " + b"a" * 1000 + b"\r\n", b"a" * 1000])
def test_headers_past_their_limit_are_refused_unread(daemon, header):
    with connect(daemon) as connection, pytest.raises(ConnectionError):  # noqa: PT012
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-")
        for _ in range(100):
            connection.sendall(header * 1000)
    assert daemon.get("/healthz", Cookie="a" * 200_000)[0] == 431
    assert daemon.get("/healthz", Cookie="a" * 100_000)[0] == 200
