"""uvicorn's HTTP protocol, with a limit on headers and a fix for clients that offer HTTP/2."""

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from statecar.http.exchange import error_reply
from statecar.http.lean import LeanProtocol


class SidecarProtocol(LeanProtocol):
    max_header_bytes: int
    _unparsed_bytes = 0
    """Received since the last head, piece of a body or request ended."""
    _head_to_replay = b""
    _is_broken = False

    def data_received(self, data: bytes) -> None:
        if self._is_broken:
            return
        self._unparsed_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self._head_to_replay:
                replay, self._head_to_replay = self._head_to_replay + data[upgrade.args[0] :], b""
                self.parser = httptools.HttpRequestParser(self)
                self.data_received(replay)
        except httptools.HttpParserError as error:
            self._refuse(400, f"this is not a valid HTTP/1.1 request: {error}")
        else:
            if self._unparsed_bytes > self.max_header_bytes:  # httptools buffers an endless header or trailer
                self._refuse_long_head()

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        size = len(self.url)
        for name, value in self.headers:
            size += len(name) + len(value)
        if size > self.max_header_bytes:
            self._refuse_long_head()
            raise httptools.HttpParserError
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            # Java's HttpClient offers h2c by default. The parser skips the body of such a request, so it
            # is parsed again without the offer.
            kept = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
            self._head_to_replay = b"%s %s HTTP/1.1\r\n%s\r\n" % (
                self.parser.get_method(),
                self.url,
                b"".join(kept),
            )
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed_bytes = 0
        if not self._head_to_replay:
            super().on_message_complete()

    def _refuse_long_head(self) -> None:
        self._refuse(431, f"the URL and headers are over the size limit of {self.max_header_bytes} bytes")

    def _refuse(self, status: int, message: str) -> None:
        if self._is_broken:
            return
        self._is_broken = True
        # A whole request before the bad one may write, and must not take this refusal for its answer.
        cycles = [self._answering, *(cycle for cycle, _ in reversed(self.pipeline))] if self.cycle else []
        if owed := [cycle for cycle in cycles if not (cycle.more_body or cycle.response_complete)]:
            owed[-1].keep_alive = False
            return
        body = error_reply(status, "ERR_MALFORMED_REQUEST", message).body
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(
            body
        )
        self.transport.write(STATUS_LINE[status] + head + body)
        self.transport.close()
