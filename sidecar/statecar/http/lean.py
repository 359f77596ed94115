"""The parts of uvicorn's protocol that run for every call, less the work that a sidecar never needs."""

import asyncio
from collections.abc import Sized
from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from statecar.http.exchange import SEND_AT_ONCE, Reply

_ASGI = {"version": "3.0", "spec_version": "2.3"}


class _Flow(FlowControl):
    """Reads no further while pipelined requests queue up."""

    pipeline: Sized

    def resume_reading(self) -> None:
        if self.read_paused and len(self.pipeline) <= 1:
            super().resume_reading()


class _ExpectingCycle(RequestResponseCycle):
    async def send(self, message: Any) -> None:
        # Refused before its body was asked for: the next request would be taken for that body.
        if self.waiting_for_100_continue and self.more_body:
            self.keep_alive = False
        await super().send(message)


class LeanProtocol(HttpToolsProtocol):
    _answering: RequestResponseCycle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = flow = _Flow(transport)
        flow.pipeline = self.pipeline

    def on_message_begin(self) -> None:
        self.url = b""
        self.expect_100_continue = False
        self.headers = []

    def on_headers_complete(self) -> None:
        parser, url = self.parser, httptools.parse_url(self.url)
        path, version = url.path.decode("ascii"), parser.get_http_version()
        scope: Any = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": self.headers,
            SEND_AT_ONCE: self._send_at_once,
        }
        previous, self.scope = self.cycle, scope
        self.cycle = (_ExpectingCycle if self.expect_100_continue else RequestResponseCycle)(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            False,
            [],
            asyncio.Event(),
            self.expect_100_continue,
            version != "1.0" and parser.should_keep_alive(),
            self.on_response_complete,
        )
        if previous is None or previous.response_complete:
            self._start_asgi_task(self.cycle, self.app)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))

    def on_response_complete(self) -> None:
        """Starts no timer: a client cannot tell a connection closed for idleness from a lost write."""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def connection_lost(self, exc: Exception | None) -> None:
        if self.pipeline:  # uvicorn tells only the last of the pipelined requests
            self._answering.disconnected = True
            self._answering.message_event.set()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        task = self.loop.create_task(cycle.run_asgi(app))
        task.add_done_callback(self.tasks.discard)
        self.tasks.add(task)

    def _send_at_once(self, reply: Reply) -> bool:
        """Head and body in one system call, where ASGI takes two. False if the reply must go through ASGI."""
        cycle = self._answering
        if (
            self.flow.write_paused
            or cycle.disconnected
            or cycle.waiting_for_100_continue
            or not cycle.keep_alive
        ):
            return False
        head = STATUS_LINE[reply.status]
        for header in reply.headers:
            head += b"%b: %b\r\n" % header
        if not head.count(b"\n") == head.count(b"\r") == len(reply.headers) + 1:
            return False  # uvicorn refuses a line break in a header
        if reply.status == 204:
            self.transport.write(head + b"\r\n")
        else:
            self.transport.writelines((b"%bcontent-length: %d\r\n\r\n" % (head, len(reply.body)), reply.body))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        self.on_response_complete()
        return True
