"""The FastAPI applications: the API, and the probes on the public port."""

import re
from typing import Any
from urllib.parse import unquote

from fastapi import Depends, FastAPI, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.routing import APIRoute
from starlette import requests
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from statecar import __version__
from statecar.errors import StateError
from statecar.process.config import Config
from statecar.text import quote
from statecar.transport.common.failures import describe
from statecar.transport.common.reporting import HEAD_TOO_LARGE, labels_of, mistake
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.exchange import Exchange, ReplyResponse, route_path
from statecar.transport.http.replies import error_reply, failure_reply
from statecar.transport.http.routes import control, openapi
from statecar.transport.http.routes.dispatch import ROUTES, Dispatcher
from statecar.transport.http.routes.guard import Guard
from statecar.transport.http.routes.routing import Route
from statecar.transport.http.routes.unapplied import check_headers

_OTHER_DAPR_API = re.compile(r"/v1\.0(?:-\w+)?/(?!state/|healthz|metadata|shutdown)\w+")
_EXCHANGE, _MATCH = "statecar.exchange", "statecar.match"


class ControlApp(FastAPI):
    """Health, metadata, shutdown, the OpenAPI document, and the reply to an unknown route."""

    def __init__(self, lifespan: Lifespan[Any] | None = None) -> None:
        super().__init__(
            title="Statecar",
            version=__version__,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={HTTPException: _no_such_route, StateError: _state_error},
            lifespan=lifespan,
        )
        for router in (control.probes, control.router):
            self.include_router(router, dependencies=[Depends(_check_headers)])

    def attach(self, sidecar: Sidecar) -> None:
        self.state.sidecar = sidecar

    def openapi(self) -> dict[str, Any]:
        known = self.openapi_schema
        if (document := super().openapi()) is not known:
            openapi.add_routes(document, ROUTES)
        return document


class SidecarApp(ControlApp):
    """The whole HTTP API. Middleware that is added later runs first, and so sees every request."""

    def __init__(self, config: Config, lifespan: Lifespan[Any] | None = None) -> None:
        super().__init__(lifespan)
        self.state.sidecar = None
        self.router.routes[:0] = map(_StateRoute, ROUTES)
        self.add_middleware(_GuardMiddleware)
        if config.allowed_origins:
            self.user_middleware.insert(0, cors(config))

    def attach(self, sidecar: Sidecar) -> None:
        super().attach(sidecar)
        self.state.guard, self.state.dispatcher = Guard(sidecar), Dispatcher(sidecar)


def cors(config: Config) -> Middleware:
    return Middleware(CORSMiddleware, config.allowed_origins, ["*"], ["*"], expose_headers=["etag"])


def probe_app(sidecar: Sidecar) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers={StateError: _state_error})
    app.state.sidecar = sidecar
    app.include_router(control.probes)
    return app


class _GuardMiddleware:
    """Applies the guard and the size limits to every route."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        state = scope["app"].state
        if not state.sidecar:
            raise RuntimeError("Statecar's stores are not open: run the application's lifespan")
        exchange = scope[_EXCHANGE] = Exchange(state.sidecar, scope, receive)
        request = exchange.request
        if exchange.head_refusal:
            state.sidecar.reporter.count(HEAD_TOO_LARGE)
        try:
            if refusal := exchange.head_refusal or state.guard.refusal(request.path, request.headers):
                await ReplyResponse(refusal)(scope, receive, send)
            else:
                await self._app(scope, exchange.receive if scope["type"] == "http" else receive, send)
        finally:
            exchange.close()


class _StateRoute(APIRoute):
    """Matches the path before it is decoded, as a key or an actor's id may hold an escaped slash."""

    def __init__(self, route: Route) -> None:
        async def endpoint(request: requests.Request) -> Response:
            exchange: Exchange = request.scope[_EXCHANGE]
            call = request.app.state.dispatcher.call(route, request.scope[_MATCH], exchange.request)
            return ReplyResponse(await exchange.run(call))

        # `openapi.add_routes` describes it, since FastAPI cannot read msgspec's types.
        name = route.handler.__name__
        super().__init__(route.path, endpoint, methods=[*route.methods], name=name, include_in_schema=False)
        self._route = route

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        route = self._route
        if scope.get("method") in route.methods and (
            match := route.pattern.fullmatch(scope[_EXCHANGE].request.path)
        ):
            values = (unquote(value) for value in match.groups())
            parameters = dict(zip(self.param_convertors, values, strict=True))
            return Match.FULL, {
                "route": self,
                "endpoint": self.endpoint,
                "path_params": parameters,
                _MATCH: match,
            }
        return Match.NONE, {}


async def _check_headers(request: requests.Request) -> None:
    check_headers(dict(request.scope["headers"]), (), request.method == "PUT")


async def _no_such_route(request: requests.Request, error: HTTPException) -> Response:
    if error.status_code != 405 and isinstance(request.scope.get("route"), APIRoute):
        return await http_exception_handler(request, error)  # raised by a route that a user added
    raw_path = route_path(request.scope)
    path = unquote(raw_path)
    allowed = [method for route in ROUTES if route.pattern.fullmatch(raw_path) for method in route.methods]
    if error.status_code == 405 or allowed:
        allow = ", ".join(allowed) or (error.headers or {}).get("Allow", "")
        reply = error_reply(405, code := "ERR_METHOD_NOT_ALLOWED", f"{quote(path)} takes {allow}")
        reply.headers.append((b"allow", allow.encode()))
    elif _OTHER_DAPR_API.match(path) or "dapr-app-id" in request.headers:
        message = f"Statecar serves only Dapr's state and lock APIs, and {quote(path)} is not part of them"
        reply = error_reply(501, code := "ERR_API_UNIMPLEMENTED", message)
    else:
        reply = error_reply(
            404, code := "ERR_NOT_FOUND", f"there is no route {quote(path)}; /openapi.json lists them"
        )
    request.app.state.sidecar.reporter.count(mistake(code))
    return ReplyResponse(reply)


async def _state_error(request: requests.Request, error: StateError) -> Response:
    failure = describe(error, "ERR_STATE_GET")
    request.app.state.sidecar.reporter.count(labels_of(failure))
    return ReplyResponse(failure_reply(failure))
