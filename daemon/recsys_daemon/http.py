"""The probes and the metrics."""

import socket

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from recsys_daemon.metrics import registry_for
from recsys_daemon.vitals import Vitals
from recsys_stream.errors import RecsysError


def make_app(vitals: Vitals) -> Starlette:
    registry = registry_for(vitals)

    async def healthz(_: Request) -> Response:
        stalled = vitals.stalled()
        return PlainTextResponse(f"stalled: {', '.join(stalled)}\n", 503) if stalled else PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        return PlainTextResponse("ok\n") if vitals.ready else PlainTextResponse("no model is loaded yet\n", 503)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Starlette(routes=[Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)])


def serve(host: str, port: int, vitals: Vitals) -> int:
    """Serve on a thread until the process ends, and return the port."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise RecsysError(
            f"cannot listen on {host}:{port}: {reason}; choose another with --http, or --http off"
        ) from error
    config = uvicorn.Config(make_app(vitals), log_config=None, access_log=False, lifespan="off", server_header=False)
    vitals.spawn("http", lambda: uvicorn.Server(config).run([listener]))
    return int(listener.getsockname()[1])
