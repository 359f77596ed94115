"""Turns a connection's bytes into requests. httptools does the parsing, and calls the `on_` methods."""

from collections import deque

import httptools

from statecar.state.budget import SMALL_BYTES
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.request import LIST_HEADERS, Caller, Request, head_too_long

_SLASH, _QUESTION_MARK, _HASH = b"/?#"


class NotHttp(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class RequestReader:
    _newest: Request

    def __init__(self, sidecar: Sidecar, caller: Caller) -> None:
        self.requests: deque[Request] = deque()
        """A request is added once its headers are complete. The connection removes it after its reply."""
        self._caller = caller
        self._sidecar = sidecar
        self._max_head_bytes = sidecar.config.max_header_bytes
        self.unchecked_body_bytes = min(SMALL_BYTES, sidecar.config.max_body_bytes)
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._unparsed_bytes = 0
        """Received since the last head, piece of a body or request ended."""
        self._head_to_replay = b""

    def feed(self, data: bytes) -> None:
        """Raises `NotHttp`, after which it must not be called again."""
        while data:
            self._unparsed_bytes += len(data)
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data, self._head_to_replay = self._head_to_replay + data[upgrade.args[0] :], b""
                self._parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, NotHttp):
                    raise error.__context__ from None
                raise NotHttp(400, f"this is not a valid HTTP/1.1 request: {error}") from None
        if self._unparsed_bytes > self._max_head_bytes:  # httptools buffers an endless header or trailer
            raise self._long_head()

    def check_body(self, request: Request) -> None:
        """Only the first request of a connection may take room."""
        request.check_size(self._sidecar, may_take_room=request is self.requests[0])

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value)
        if self._headers.setdefault(name.lower(), value) is not value:
            name = name.lower()
            self._headers[name] = self._headers[name] + b"," + value if name in LIST_HEADERS else value

    def on_headers_complete(self) -> None:
        parser, url, headers = self._parser, self._url, self._headers
        if self._head_bytes + len(url) > self._max_head_bytes:
            raise self._long_head()
        self._headers = {}  # for trailers, which must not pass for headers
        self._unparsed_bytes = 0
        method = parser.get_method()
        if b"upgrade" in headers and parser.should_upgrade():  # which CONNECT also sets
            # Java's HttpClient offers h2c by default. The parser skips the body of such a request, so it
            # is parsed again without the offer.
            kept = b"".join(b"%b: %b\r\n" % header for header in headers.items() if header[0] != b"upgrade")
            version = parser.get_http_version().encode()
            self._head_to_replay = b"%b %b HTTP/%b\r\n%b\r\n" % (method, url, version, kept)
        else:
            # An HTTP/1.0 client would need to be told that the connection stays open.
            keep_alive = parser.should_keep_alive() and (
                b"connection" not in headers or parser.get_http_version() != "1.0"
            )
            query = None
            if url[0] != _SLASH or _QUESTION_MARK in url or _HASH in url:
                parts = httptools.parse_url(url)
                url, query = parts.path or b"/", parts.query
            self._newest = Request(self._caller, method, url, query, headers, keep_alive)
            if not keep_alive and parser.get_http_version() != "1.1":
                self._newest.reads_chunks = False
                headers.pop(b"expect", None)  # it would take "100 Continue" for the reply
            self.requests.append(self._newest)

    def on_body(self, chunk: bytes) -> None:
        self._unparsed_bytes = 0
        request = self._newest
        request.add(chunk)
        if request.size > self.unchecked_body_bytes and request.is_wanted:
            self.check_body(request)

    def on_message_complete(self) -> None:
        self._url = b""
        self._head_bytes = self._unparsed_bytes = 0
        self._headers.clear()
        if not self._head_to_replay:
            self._newest.end()

    def _long_head(self) -> NotHttp:
        return NotHttp(431, head_too_long(self._max_head_bytes))
