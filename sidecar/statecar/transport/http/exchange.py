"""Turns an ASGI call into the `Request` that the routes take, and their `Reply` into ASGI messages."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any
from urllib.parse import quote, unquote

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from statecar.errors import BadRequest
from statecar.service.calls import caller_left
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import CLOSE, Reply, error_reply
from statecar.transport.http.request import LIST_HEADERS, Request, head_too_long

_PIECE_BYTES = 64 * 1024


def route_path(scope: Scope) -> bytes:
    """The path below where the application is mounted, with its percent escapes."""
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    raw: bytes = scope.get("raw_path") or b""
    # Middleware may have rewritten `path` alone. Starlette's test client decodes it twice.
    if path not in (unquote(raw), unquote(unquote(raw))):
        raw = quote(path).encode()
    if root and path.startswith(root + "/"):
        return b"/" + raw.split(b"/", root.count("/") + 1)[-1]
    return raw


class Exchange:
    """One request. It alone reads from the server: the body, within its limits, and then the disconnect."""

    def __init__(self, sidecar: Sidecar, scope: Scope, receive: Receive) -> None:
        self._sidecar, self._receive = sidecar, receive
        self._may_read, self._left = asyncio.Event(), asyncio.Event()
        self._reading: asyncio.Task[None] | None = None
        self._call: asyncio.Task[Reply] | None = None
        self._gave_body = False

        headers: dict[bytes, bytes] = {}
        for name, value in scope["headers"]:
            headers[name] = (
                headers[name] + b"," + value if name in headers and name in LIST_HEADERS else value
            )
        path, query = route_path(scope), scope["query_string"]
        self.request = Request(self, scope.get("method", "GET").encode(), path, query, headers)

        head_bytes = len(path) + len(query)
        head_bytes += sum(len(name) + len(value) for name, value in scope["headers"])
        limit = sidecar.config.max_header_bytes
        self.head_refusal = (
            error_reply(431, "ERR_MALFORMED_REQUEST", head_too_long(limit)) if head_bytes > limit else None
        )

    async def run(self, call: Coroutine[Any, Any, Reply]) -> Reply:
        """Runs a state route in a task of its own, so that a read can be cancelled when its caller leaves."""
        request = self.request
        self._check_size()
        token = caller_left.set(self.disconnected)
        self._call = asyncio.create_task(call)
        caller_left.reset(token)
        try:
            reply = await self._call
        finally:
            self._call = None
            request.release()
        # If it was refused before its body was asked for, the next request would be taken for that body.
        if b"expect" in request.headers and not self._reading:
            reply.headers.append(CLOSE)
        return reply

    async def receive(self) -> Message:
        """ASGI's `receive`, for the other routes."""
        if self._gave_body:
            await self.disconnected()
            return {"type": "http.disconnect"}
        self._check_size()
        await self.request.arrive()
        self._gave_body = True
        return {"type": "http.request", "body": self.request.body}

    def ask_for_body(self, request: Request) -> None:
        self._may_read.set()
        self._reading = self._reading or asyncio.create_task(self._read())

    async def disconnected(self) -> None:
        await self._left.wait()

    def close(self) -> None:
        self.request.release_all()
        if self._reading:
            self._reading.cancel()

    def _check_size(self) -> None:
        self.request.check_size(self._sidecar)

    async def _read(self) -> None:
        request = self.request
        try:
            while (message := await self._receive())["type"] == "http.request":
                request.add(message.get("body", b""))
                self._check_size()
                if not message.get("more_body"):
                    request.end()
                elif request.room and request.room.wanted:
                    self._may_read.clear()
                    await self._may_read.wait()
        finally:
            self._left.set()
            if not request.ended:
                request.refuse(BadRequest("the connection closed before the body ended"))
            elif self._call and request.only_reads:  # a write goes on
                self._call.cancel()


class ReplyResponse(Response):
    def __init__(self, reply: Reply) -> None:
        self.status_code, self.raw_headers, self.background = reply.status, [*reply.headers], None
        self.body, self._stream = reply.body, reply.stream
        if not reply.stream and reply.status not in (204, 304):
            self.raw_headers.append((b"content-length", b"%d" % len(reply.body)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Returns once the reply has left the process, but for the server's buffer, or was dropped."""
        if not self._stream and len(self.body) <= _PIECE_BYTES:
            await super().__call__(scope, receive, send)
            return
        one_at_a_time = asyncio.Lock()  # a heartbeat must not land between the pieces of an event

        async def write(data: bytes | memoryview) -> None:
            """In pieces, as a server would buffer all of a large message at once."""
            async with one_at_a_time:
                for start in range(0, len(data), _PIECE_BYTES):
                    piece = data[start : start + _PIECE_BYTES]
                    await send({"type": "http.response.body", "body": piece, "more_body": True})

        with contextlib.suppress(OSError):  # how some servers say that the client has left
            await send(
                {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
            )
            await (self._stream(write) if self._stream else write(self.body))
            await send({"type": "http.response.body"})
