"""Times the replies to Dapr's JavaScript SDK, whose connection an untimely one ruins for good.

Node resets any stream whose reply arrives while over 10 MB of the connection's requests are unsent, and never
frees what a stream had left to send when it ended. So a reply waits until its own request has arrived, even
if that was refused, and until little of the others is still to come.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from statecar.grpc.framing import PREFIX

USER_AGENT = b"connect-es/"
_MOST_UNSENT_BYTES = 6 * 2**20
_MOST_DISCARDED_BYTES = 64 * 2**20
_PATIENCE_SECONDS = 10


@dataclass
class _Connection:
    calls: int = 0
    unsent: int = 0
    calm: asyncio.Event = field(default_factory=asyncio.Event)

    def add_unsent(self, count: int) -> None:
        self.unsent += count
        if self.unsent > _MOST_UNSENT_BYTES:
            self.calm.clear()
        else:
            self.calm.set()


class _Call:
    def __init__(self, connection: _Connection, receive: Receive, send: Send) -> None:
        self._connection = connection
        self._receive = receive
        self._send = send
        self._prefix = b""
        self._unsent = 0

    async def receive(self) -> Message:
        event = await self._receive()
        chunk, unsent = event.get("body", b""), self._unsent
        if missing := PREFIX.size - len(self._prefix):
            self._prefix += chunk[:missing]
            if len(self._prefix) == PREFIX.size:
                unsent = missing + PREFIX.unpack(self._prefix)[1]
        self.set_unsent(max(unsent - len(chunk), 0) if event.get("more_body") else 0)
        return event

    async def send(self, event: Message) -> None:
        if event["type"] == "http.response.start" and self._connection.unsent:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while 0 < self._unsent <= _MOST_DISCARDED_BYTES:
                        await self.receive()
                    self.set_unsent(0)
                    await self._connection.calm.wait()
        await self._send(event)

    def set_unsent(self, count: int) -> None:
        self._connection.add_unsent(count - self._unsent)
        self._unsent = count


class NodeClients:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._connections: dict[object, _Connection] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer = scope.get("client")
        connection = self._connections.get(peer) or self._connections.setdefault(peer, _Connection())
        connection.calls += 1
        call = _Call(connection, receive, send)
        try:
            await self._app(scope, call.receive, call.send)
        finally:
            call.set_unsent(0)
            connection.calls -= 1
            if not connection.calls:
                del self._connections[peer]
