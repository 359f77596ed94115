"""State calls on one connection that never resends. A general client would cost more than the sidecars."""

import asyncio
import contextlib
from urllib.parse import urlencode

import httptools
from msgspec import json

from tests.chaos.history import Outcome
from tests.chaos.through_daprd import outcome_in_message
from tests.chaos.workload import STORE, Reply

_URL = f"/v1.0/state/{STORE}"


class OverHttp:
    def __init__(self, sidecar):
        self._port, self._connection = sidecar.port, None

    async def connect(self):
        while not self._connection or self._connection.transport.is_closing():
            try:
                loop = asyncio.get_running_loop()
                _, self._connection = await loop.create_connection(Connection, "127.0.0.1", self._port)
            except OSError:
                await asyncio.sleep(0.2)

    async def close(self):
        if self._connection:
            self._connection.transport.abort()

    def get(self, key, consistency):
        return self._connection.call("GET", f"{_URL}/{key}?consistency={consistency}")

    def save(self, item):
        return self._connection.call("POST", _URL, json.encode([item]))

    def delete(self, item):
        path = f"{_URL}/{item['key']}?{urlencode(item['options'])}"
        return self._connection.call(
            "DELETE", path, b"", f"If-Match: {item['etag']}\r\n" if "etag" in item else ""
        )

    def transact(self, items):
        operations = [{"operation": "upsert", "request": item} for item in items]
        return self._connection.call("POST", f"{_URL}/transaction", json.encode({"operations": operations}))


async def health_of(sidecar):
    """Empty if it does not answer soon."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(1):
            loop = asyncio.get_running_loop()
            transport, connection = await loop.create_connection(Connection, "127.0.0.1", sidecar.port)
            with contextlib.closing(transport):
                reply = await connection.call("GET", f"/statecar/v1/{STORE}/health")
                health = json.decode(reply.body or b"{}")
                return health if "generation" in health else {}
    return {}


def _outcome(status, body):
    if status in (200, 204):
        return Outcome.OK
    if status == 409:
        return Outcome.CONFLICT
    if 400 <= status < 500 or status == 503 or b'"STORE_UNAVAILABLE"' in body:
        return Outcome.REFUSED
    return outcome_in_message(body.decode())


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
        self._finish(Reply(Outcome.UNKNOWN))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"etag":
            self._etag = value.decode()

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        self._finish(Reply(_outcome(self._parser.get_status_code(), self._body), self._etag, self._body))

    def _finish(self, reply):
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)
