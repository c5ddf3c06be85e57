"""Serves HTTP on a thread of its own, until the process ends."""

import atexit
import logging
import socket

import uvicorn

from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.web.app import make_app
from recsys_daemon.web.connections import BoundedConnection, most_connections
from recsys_daemon.web.guard import Guard
from recsys_stream.errors import RecsysError

log = logging.getLogger(__name__)

FINISH_SECONDS = 2


def serve(host: str, port: int, token: str | None, vitals: Vitals) -> str:
    """Returns the URL."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise RecsysError(
            f"cannot listen on {host}:{port}: {reason}; choose another with --http, or --http off"
        ) from error
    address, port = listener.getsockname()[:2]
    guard = Guard(address, token)
    app = make_app(vitals, guard)
    config = uvicorn.Config(
        app,
        http=BoundedConnection,
        backlog=most_connections() // 2,
        ws="none",
        log_config=None,
        access_log=False,
        lifespan="off",
        server_header=False,
        proxy_headers=False,
    )
    config.timeout_graceful_shutdown = FINISH_SECONDS
    server = uvicorn.Server(config)
    thread = vitals.supervisor.spawn("http", lambda: server.run([listener]))

    @atexit.register
    def stop() -> None:
        # The event loop would crash an interpreter that shuts down under it.
        server.should_exit = True
        thread.join()

    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    log.info(
        "listening on %s%s",
        url,
        "" if guard.is_loopback or token else ", for probes and metrics alone until --token is set",
    )
    return url
