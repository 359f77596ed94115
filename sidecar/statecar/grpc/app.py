"""gRPC as an ASGI application. The server cancels a call's task when its caller leaves."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from statecar.api.failures import describe
from statecar.api.sidecar import Sidecar
from statecar.errors import StateError, Unavailable
from statecar.grpc import health, node_clients, sidecar_methods, state_methods, trace_context
from statecar.grpc import messages_pb2 as pb
from statecar.grpc.framing import ACCEPTED_ENCODINGS, frame, timeout_seconds
from statecar.grpc.methods import CallHeaders, Method
from statecar.grpc.status import CallFailed, Code, Headers
from statecar.grpc.upload import Upload
from statecar.text import quote

if TYPE_CHECKING:
    from statecar.spans import Spans

log = logging.getLogger(__name__)

METHODS = state_methods.service.methods | sidecar_methods.service.methods | health.service.methods

_MEDIA_TYPE = b"application/grpc"
_HEADERS = [(b"content-type", _MEDIA_TYPE), ACCEPTED_ENCODINGS]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_END = {"type": "http.response.body"}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}
_EMPTY = frame(pb.Empty())
_SERVER_FAULTS = (Code.INTERNAL, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
_READING_SECONDS = 0.3

Outcome = bytes | CallFailed


class GrpcApp:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._spans = sidecar.spans
        self._logs_calls = sidecar.config.api_logging
        self._draining = sidecar.draining
        self._calls = 0
        self._last_reply_at = 0.0
        self._node_clients = node_clients.NodeClients(
            lambda scope, receive, send: self._serve(scope, receive, send, dict(scope["headers"]))
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        accepted = not self._draining.is_set()
        self._calls += accepted
        try:
            if headers.get(b"user-agent", b"").startswith(node_clients.USER_AGENT):
                return await self._node_clients(scope, receive, send)
            return await self._serve(scope, receive, send, headers)
        finally:
            if accepted:
                self._calls -= 1
                self._last_reply_at = time.monotonic()

    async def drained(self) -> None:
        """Returns once the calls from before the shutdown are answered, and clients have had time to read.

        A connection that closes under a client that is still sending is reset, and loses its unread replies.
        """
        while self._calls or time.monotonic() < self._last_reply_at + _READING_SECONDS:
            await asyncio.sleep(0.01)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, headers: CallHeaders) -> None:
        path = scope["path"]
        if scope.get("method") != "POST" or not headers.get(b"content-type", b"").startswith(_MEDIA_TYPE):
            return await _refuse_plain_http(send)
        if headers.get(b"te") != b"trailers":  # the call could run, but never be told that it had
            return await _fail(
                send, CallFailed(Code.INVALID_ARGUMENT, 'gRPC needs the header "te: trailers"'), []
            )
        if not (method := METHODS.get(path)):
            if path == health.WATCH_PATH:
                return await self._watch_health(receive, send, headers)
            return await _fail(send, _unimplemented(path, headers), [])

        answer = self._answer(method, receive, headers)
        traceparent = b""
        if b"traceparent" in headers or b"grpc-trace-bin" in headers:
            traceparent = trace_context.traceparent_of(headers)
        if self._spans and method.needs_token:
            outcome, traceparent = await _traced(answer, self._spans, path, traceparent, headers)
        else:
            outcome = await answer
        if self._logs_calls and method.needs_token:
            log.info("gRPC API called: %s %s", path, _code(outcome).name)

        added = trace_context.reply_headers(traceparent) if traceparent else []
        if isinstance(outcome, CallFailed):
            return await _fail(send, outcome, added)
        await send(_START | {"headers": _HEADERS + added} if added else _START)
        await send({"type": "http.response.body", "body": outcome})
        return await send(_OK)

    async def _answer(self, method: Method, receive: Receive, headers: CallHeaders) -> Outcome:
        if method.needs_token and not self._sidecar.accepts_token(headers.get(b"dapr-api-token", b"")):
            return CallFailed(Code.UNAUTHENTICATED, "invalid api token", "Unauthorized")
        try:
            if self._draining.is_set() and method.needs_token:
                raise Unavailable("the sidecar is shutting down; nothing was written")
            if b"grpc-timeout" not in headers:
                return await self._run(method, receive, headers)
            # Most clients cancel the call at its deadline, but one that is frozen or cut off cannot.
            if seconds := timeout_seconds(headers[b"grpc-timeout"]):
                async with asyncio.timeout(seconds):
                    return await self._run(method, receive, headers)
        except StateError as error:
            return CallFailed.of(describe(error, method.error_code))
        except CallFailed as failed:
            return failed
        except TimeoutError:
            pass
        except Exception:
            log.exception("a gRPC call failed unexpectedly")
            return CallFailed(Code.INTERNAL, "the sidecar failed; its log has the cause", "OUTCOME_UNKNOWN")
        return CallFailed(Code.DEADLINE_EXCEEDED, "the deadline passed; a write may still have been applied")

    async def _run(self, method: Method, receive: Receive, headers: CallHeaders) -> bytes:
        with Upload(self._sidecar, receive, headers) as upload:
            reply = await method.handler(self._sidecar, await upload.message(method.request), headers)
        return _EMPTY if reply is None else frame(reply)

    async def _watch_health(self, receive: Receive, send: Send, headers: CallHeaders) -> None:
        try:
            with Upload(self._sidecar, receive, headers) as upload:
                name = (await upload.message(pb.HealthCheckRequest)).service
        except StateError as error:
            return await _fail(send, CallFailed.of(describe(error, "ERR_MALFORMED_REQUEST")), [])
        except CallFailed as failed:
            return await _fail(send, failed, [])
        await send(_START)
        async for update in health.watch(self._sidecar, name):
            await send({"type": "http.response.body", "body": frame(update), "more_body": True})
        await send(_END)
        return await send(_OK)


async def _traced(
    answer: Awaitable[Outcome], spans: "Spans", path: str, traceparent: bytes, headers: CallHeaders
) -> tuple[Outcome, bytes]:
    with spans.call(path, traceparent, headers.get(b"tracestate", b"")) as call:
        outcome = await answer
        code = _code(outcome)
        call.finish({"rpc.system": "grpc", "rpc.grpc.status_code": code.value}, failed=code in _SERVER_FAULTS)
    return outcome, call.traceparent


def _code(outcome: Outcome) -> Code:
    return outcome.code if isinstance(outcome, CallFailed) else Code.OK


def _unimplemented(path: str, headers: CallHeaders) -> CallFailed:
    if path.startswith("/dapr.") or b"dapr-app-id" in headers:
        message = f"Statecar serves only Dapr's state API, and {quote(path)} is not part of it"
        return CallFailed(Code.UNIMPLEMENTED, message, "ERR_API_UNIMPLEMENTED")
    return CallFailed(Code.UNIMPLEMENTED, f"there is no method {quote(path)}")


async def _fail(send: Send, failed: CallFailed, added: Headers) -> None:
    """In one block of headers: a client's retry policy applies only to a failure of that form."""
    await send(
        {"type": "http.response.start", "status": 200, "headers": _HEADERS + added + failed.trailers()}
    )
    await send(_END)


async def _refuse_plain_http(send: Send) -> None:
    await send({"type": "http.response.start", "status": 415, "headers": [(b"content-type", b"text/plain")]})
    await send(
        {"type": "http.response.body", "body": b"this is the gRPC port; HTTP is on --dapr-http-port\n"}
    )
