"""Calls a running sidecar's HTTP API, found as Dapr's SDKs find it."""

import argparse
import contextlib
import http.client
import json
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

# Longer than the pause between a watch's heartbeats.
_TIMEOUT_SECONDS = 60


class CallFailed(Exception):
    pass


def add_address_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--dapr-http-port",
        "--port",
        "-H",
        metavar="PORT",
        help="default: $STATECAR_HTTP_PORT, $DAPR_HTTP_PORT, or 3500",
    )
    add("--endpoint", metavar="URL", help="http://HOST:PORT or unix:///FILE; default: $DAPR_HTTP_ENDPOINT")
    parser.add_argument("--token", help="default: $DAPR_API_TOKEN, which other users cannot see")


class _SocketFileConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_TIMEOUT_SECONDS)
        self.sock.connect(self._path)


class Client:
    def __init__(self, options: argparse.Namespace) -> None:
        port = options.dapr_http_port or os.environ.get("STATECAR_HTTP_PORT", "").strip()  # behind daprd
        named = options.endpoint or (not port and os.environ.get("DAPR_HTTP_ENDPOINT", "").strip())
        port = port or os.environ.get("DAPR_HTTP_PORT", "").strip() or 3500
        self._address: str = named or f"http://127.0.0.1:{port}"
        self._token: str = (options.token or os.environ.get("DAPR_API_TOKEN", "")).strip()
        if not self._token.isprintable():
            raise CallFailed("the token has a control character")
        try:
            url = urlsplit(self._address if "://" in self._address else f"http://{self._address}")
            self._base = "" if url.scheme == "unix" else url.path.rstrip("/")
            if url.scheme == "unix":
                self._connection: http.client.HTTPConnection = _SocketFileConnection(url.path)
            else:
                kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[url.scheme]
                self._connection = kind(url.hostname or "", url.port, timeout=_TIMEOUT_SECONDS)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise CallFailed(f"{self._address} is not an address such as http://127.0.0.1:3500") from None

    @contextlib.contextmanager
    def call(
        self, method: str, path: list[str], query: Mapping[str, str | None], body: bytes | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields the reply if it is a success, and otherwise raises `CallFailed`."""
        target = self._base + "".join(f"/{quote(part, safe='')}" for part in path)
        if given := {name: value for name, value in query.items() if value}:
            target += f"?{urlencode(given)}"
        headers = {"content-type": b"application/json"} if body else {}
        headers |= {"dapr-api-token": self._token.encode()} if self._token else {}
        try:
            # A sidecar may refuse a large body before it has all been sent.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                self._connection.request(method, target, body, headers)
            reply = self._connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            raise CallFailed(f"no answer from a sidecar at {self._address}; check --port: {error}") from None
        with reply:
            if reply.status == 401:
                raise CallFailed("the sidecar wants its API token: set DAPR_API_TOKEN or --token")
            if reply.status >= 300:
                raise CallFailed(message_of(reply.read(), f"the reply was {reply.status} {reply.reason}"))
            try:
                yield reply
            except (TimeoutError, ConnectionResetError, http.client.HTTPException):
                raise CallFailed("the connection to the sidecar was lost") from None

    def get_json(self, path: list[str], query: Mapping[str, str | None]) -> Any:
        with self.call("GET", path, query) as reply:
            try:
                return json.load(reply)
            except ValueError:
                raise self.not_a_sidecar() from None

    def not_a_sidecar(self) -> CallFailed:
        return CallFailed(f"what answers at {self._address} is not a sidecar: check --port")


def message_of(error_body: bytes, otherwise: str) -> str:
    try:
        content = json.loads(error_body)
        return str(content.get("message") or content["error"])
    except (ValueError, KeyError, AttributeError):
        return otherwise
