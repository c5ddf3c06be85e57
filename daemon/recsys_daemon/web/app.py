"""Routes, and the path of an API request: guard, queue, decode, answer."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from recsys_daemon.monitoring.metrics import registry_for
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.web.answers import ENDPOINTS, Answers, Endpoint, NotFoundError
from recsys_daemon.web.arguments import parse_body, parse_query
from recsys_daemon.web.guard import Guard
from recsys_daemon.web.openapi import document
from recsys_daemon.web.shapes import MOST_BODY_BYTES, Problem
from recsys_stream.errors import InputError

Handler = Callable[[Request], Awaitable[Response]]

LONGEST_WAIT_SECONDS = 0.1
MOST_SLOW_REQUESTS = 8
CONSOLE = Path(__file__).with_name("console")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_encode = msgspec.json.Encoder().encode


class _Api:
    def __init__(self, vitals: Vitals) -> None:
        self._vitals, self._answers = vitals, Answers(vitals)
        self._slow_lane, self._slow_requests = ThreadPoolExecutor(2, "slow-requests"), 0

    async def handle(self, endpoint: Endpoint, request: Request) -> Response:
        if not self._vitals.current.is_ready():
            raise HTTPException(503, "no model is loaded yet")
        ask = await _arguments(request, endpoint.takes)
        # Every request that has come in gets this far before any is answered, so the wait is the queue's length.
        arrived = time.monotonic()
        await asyncio.sleep(0)
        is_slow = endpoint.is_slow or "neighbours" in getattr(ask, "method", "")
        if time.monotonic() - arrived > LONGEST_WAIT_SECONDS or (is_slow and self._slow_requests >= MOST_SLOW_REQUESTS):
            raise HTTPException(503, "overloaded; try again shortly", {"Retry-After": "1"})
        try:
            answer = await self._off_the_loop(endpoint, ask) if is_slow else endpoint.answer(self._answers, ask)
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        except NotFoundError as error:
            raise HTTPException(404, str(error)) from error
        self._vitals.http.requests["200"] += 1
        return Response(_encode(answer), media_type="application/json")

    async def _off_the_loop(self, endpoint: Endpoint, ask: Any) -> Any:
        self._slow_requests += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._slow_lane, endpoint.answer, self._answers, ask
            )
        finally:
            self._slow_requests -= 1


async def _arguments(request: Request, shape: type[msgspec.Struct]) -> Any:
    try:
        if request.method != "POST":
            return parse_query(request.scope["query_string"], shape)
        if request.scope["query_string"]:
            raise ValueError("a POST takes its arguments in the body, not in the query string")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BODY_BYTES:
                raise HTTPException(413, f"a body may have {MOST_BODY_BYTES:,} bytes at most")
        return parse_body(body, shape)
    except (msgspec.DecodeError, ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, str(error)[:300].replace("`$.", "`")) from error


def make_app(vitals: Vitals, guard: Guard) -> Starlette:
    registry, api = registry_for(vitals), _Api(vitals)

    def route(path: str, handler: Handler, holds_data: bool = False) -> Route:
        async def guarded(request: Request) -> Response:
            if refusal := guard.refusal(dict(request.scope["headers"]), holds_data):
                raise HTTPException(*refusal, {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else None)
            return await handler(request)

        return Route(path, guarded, methods=["GET", "POST"] if holds_data else ["GET"])

    async def healthz(_: Request) -> Response:
        stalled = vitals.supervisor.stalled()
        return PlainTextResponse(f"stalled: {', '.join(stalled)}\n", 503) if stalled else PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        is_ready = vitals.current.is_ready()
        return PlainTextResponse("ok\n") if is_ready else PlainTextResponse("no model is loaded yet\n", 503)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(_: Request) -> Response:
        return Response(_encode(document()), media_type="application/json")

    async def page(file: Path, _: Request) -> Response:
        return FileResponse(file, headers=_PAGE_HEADERS)

    async def problem(_: Request, error: Any) -> Response:
        vitals.http.requests[str(error.status_code)] += 1
        return Response(_encode(Problem(error.detail)), error.status_code, error.headers, "application/json")

    routes = [route(each.path, functools.partial(api.handle, each), holds_data=True) for each in ENDPOINTS]
    routes += [
        route("/healthz", healthz),
        route("/readyz", readyz),
        route("/metrics", metrics),
        route("/openapi.json", openapi),
    ]
    for file in CONSOLE.iterdir():
        routes.append(
            route("/" if file.name == "index.html" else f"/console/{file.name}", functools.partial(page, file))
        )
    return Starlette(routes=routes, exception_handlers={HTTPException: problem})
