"""One HTTP/1.1 connection to the API, with one task that answers its requests in turn.

An ASGI server would cost as much as all the rest of a call. There is no idle timeout: a client cannot tell
a connection closed for idleness from a lost write.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import cast

from statecar.errors import BadRequest
from statecar.service.calls import caller_left
from statecar.telemetry.log_limit import limited_logger
from statecar.transport.common.accepting import NEXT_CALL_SECONDS
from statecar.transport.common.reporting import HEAD_TOO_LARGE, mistake
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.common.stalls import StallTimer
from statecar.transport.http.replies import CLOSE, Reply, error_reply
from statecar.transport.http.request import Request
from statecar.transport.http.server.reader import NotHttp, RequestReader

log = limited_logger(__name__)

Answer = Callable[[Request], Awaitable[Reply]]

_MAX_JOINED_BODY_BYTES = 16 * 1024
_HALF_CLOSED_READ_SECONDS = 0.25


@dataclass
class Traffic:
    """What the connections of one server share."""

    connections: set["Connection"] = field(default_factory=set)
    unanswered: int = 0


class Connection(asyncio.Protocol):
    task: asyncio.Task[None]
    """Ends once the last reply has been sent, or the client has left."""
    _transport: asyncio.Transport
    _stall_timer: StallTimer

    def __init__(self, sidecar: Sidecar, answer: Answer, traffic: Traffic) -> None:
        self._answer = answer
        self._reporter = sidecar.reporter
        self._traffic = traffic
        self._loop = asyncio.get_running_loop()
        self._reader = RequestReader(sidecar, self)
        self._requests = self._reader.requests
        self._wake_up: asyncio.Future[None] | None = None
        self._is_reading = True
        self._is_broken = self._is_finishing = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._left = asyncio.Event()
        self._lost = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._stall_timer = StallTimer(self._transport)
        self._traffic.connections.add(self)
        self.task = self._loop.create_task(self._serve())

    def data_received(self, data: bytes) -> None:
        if self._is_broken:
            return
        try:
            self._reader.feed(data)
        except NotHttp as error:
            self._refuse(error)
        if requests := self._requests:
            if self._wake_up:
                self._wake()
            if len(requests) > 1 or requests[0].room:
                self._update_reading()

    def eof_received(self) -> bool:
        """The client has most likely left, but some, such as netcat, close their side and still read."""
        self._left.set()
        if self._requests:
            self._loop.call_later(_HALF_CLOSED_READ_SECONDS, self._cancel_abandoned_read)
        return self._close_after_pending_replies()

    def connection_lost(self, exc: Exception | None) -> None:
        self._left.set()
        self._lost.set()
        self._stall_timer.cancel()
        self.resume_writing()
        if self._requests and not self._requests[0].ended:
            self._requests[0].refuse(BadRequest("the connection closed before the body ended"))
        self._cancel_abandoned_read()
        self._wake()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def ask_for_body(self, request: Request) -> None:
        if (
            request.headers.pop(b"expect", b"").lower() == b"100-continue"
            and not self._transport.is_closing()
        ):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._update_reading()

    async def disconnected(self) -> None:
        await self._left.wait()

    def finish(self) -> None:
        """Closes after the next reply, which says so, or once the client has been idle for a moment."""
        self._is_finishing = True
        self._loop.call_later(NEXT_CALL_SECONDS, self._close_after_this_reply)

    async def _serve(self) -> None:
        caller_left.set(self.disconnected)
        requests, is_closing = self._requests, self._transport.is_closing
        try:
            while not is_closing():
                if not requests:
                    self._wake_up = self._loop.create_future()
                    await self._wake_up
                else:
                    await self._serve_first()
                    if requests:  # yield, as an in-memory store never does
                        await asyncio.sleep(0)
            await self._lost.wait()
        except Exception:
            log.exception("an HTTP reply failed unexpectedly")
        finally:
            self._transport.abort()
            self._traffic.connections.discard(self)
            for request in requests:
                request.release_all()

    async def _serve_first(self) -> None:
        request, transport, traffic = self._requests[0], self._transport, self._traffic
        if not request.ended or request.size > self._reader.unchecked_body_bytes:
            self._reader.check_body(request)
        traffic.unanswered += 1
        try:
            reply = await self._answer(request)
            request.release()
            if traffic.unanswered > 1:
                # Replies then leave back to back, which is cheaper than between other calls' work.
                await _next_turn()
        finally:
            traffic.unanswered -= 1
        # If it was refused before its body was asked for, the next request would be taken for that body.
        if self._is_finishing or (not request.ended and b"expect" in request.headers):
            request.keep_alive = False
        if not request.keep_alive:
            reply.headers.append(CLOSE)

        if not transport.is_closing():
            body = b"" if request.method == b"HEAD" else reply.body
            if len(body) > _MAX_JOINED_BODY_BYTES:
                transport.writelines((reply.head(), body))
            else:
                transport.write(reply.head(request.reads_chunks) + body)
        if reply.stream:
            await reply.stream(self._write_chunk if request.reads_chunks else self._write)
            if request.reads_chunks:
                await self._write(b"0\r\n\r\n")
        if not self._writable.is_set():  # before the next request can take room
            await self._writable.wait()
        # The reply has now left the process, but for the transport's 64 KiB, or was dropped.
        if request.reply_room:
            request.reply_room.release()
        self._requests.popleft()
        if not request.keep_alive:
            transport.close()
        elif not self._is_reading:
            self._update_reading()

    async def _write_chunk(self, chunk: bytes) -> None:
        if chunk:
            await self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    async def _write(self, data: bytes) -> None:
        """Returns once a stream's chunk has left, but for the transport's 64 KiB, or was dropped."""
        if not self._transport.is_closing():
            self._transport.write(data)
        await self._writable.wait()

    def _cancel_abandoned_read(self) -> None:
        """A read that nobody waits for must not load the store. A write goes on."""
        if self._requests and self._requests[0].only_reads and self._requests[0].is_wanted:
            self._requests[0].only_reads = False  # so that it is not cancelled twice
            self.task.cancel()

    def _wake(self) -> None:
        wake_up, self._wake_up = self._wake_up, None
        if wake_up and not wake_up.done():
            wake_up.set_result(None)

    def _update_reading(self) -> None:
        """Reads no further while requests queue up, or a body waits for room."""
        requests = self._requests
        room = requests[0].room if requests else None
        wanted = len(requests) <= 1 and not (room and room.wanted)
        if wanted != self._is_reading and not self._transport.is_closing():
            self._is_reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _close_after_this_reply(self) -> None:
        if self._requests:
            self._requests[0].keep_alive = False
        else:
            self._transport.close()

    def _close_after_pending_replies(self) -> bool:
        """False if there are none."""
        if pending := [request for request in self._requests if request.ended]:
            pending[-1].keep_alive = False
        return bool(pending)

    def _refuse(self, error: NotHttp) -> None:
        self._is_broken = True
        self._reporter.count(HEAD_TOO_LARGE if error.status == 431 else mistake("ERR_MALFORMED_REQUEST"))
        # A whole request before the bad one may write, and must not take this refusal for its answer.
        if not self._close_after_pending_replies():
            reply = error_reply(error.status, "ERR_MALFORMED_REQUEST", str(error))
            reply.headers.append(CLOSE)
            self._transport.write(reply.head() + reply.body)
            self._transport.close()


@types.coroutine
def _next_turn() -> Generator[None]:
    """`asyncio.sleep(0)` at half its cost."""
    yield
