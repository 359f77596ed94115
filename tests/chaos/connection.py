"""One HTTP connection that never resends. A general client would cost more CPU than the sidecars do."""

import asyncio
from typing import NamedTuple

import httptools

from tests.chaos.history import Outcome


class Reply(NamedTuple):
    status: int
    """0 if the connection broke."""
    etag: str | None = None
    body: bytes = b""

    @property
    def outcome(self):
        if self.status in (200, 204):
            return Outcome.OK
        if self.status == 409:
            return Outcome.CONFLICT
        if 400 <= self.status < 500 or self.status == 503 or b'"STORE_UNAVAILABLE"' in self.body:
            return Outcome.REFUSED
        return Outcome.UNKNOWN


class Connection(asyncio.Protocol):
    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)
        self._reply = None

    def call(self, method, path, body=b"", headers=""):
        self._reply, self._etag, self._body = asyncio.get_running_loop().create_future(), None, b""
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        self.transport.write(head.encode() + body)
        return self._reply

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        self._finish(Reply(0))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"etag":
            self._etag = value.decode()

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        self._finish(Reply(self._parser.get_status_code(), self._etag, self._body))

    def _finish(self, reply):
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)
