"""An HTTP reply, and its bytes."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec

from statecar.transport.common.failures import DOMAIN, Failure

Headers = list[tuple[bytes, bytes]]
Write = Callable[[bytes], Awaitable[None]]

JSON = (b"content-type", b"application/json")
CLOSE = (b"connection", b"close")
_CR, _LF = b"\r\n"  # `in` is faster with an int than with bytes
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}


class Reply(msgspec.Struct, gc=False):
    status: int
    body: bytes = b""
    headers: Headers = []
    stream: Callable[[Write], Awaitable[None]] | None = None
    """In place of `body`: writes one of unknown length."""

    def head(self, chunked: bool = True) -> bytes:
        """A stream that is not `chunked` ends with its connection."""
        status, headers = self.status, self.headers
        lines = [_STATUS_LINES[status]]
        for name, value in headers:
            if _LF in value or _CR in value:
                raise ValueError("a header of the reply has a line break")
            lines += (name, b": ", value, b"\r\n")
        if status == 204 or status == 304 or (self.stream and not chunked):
            lines.append(b"\r\n")
        elif self.stream:
            lines.append(b"transfer-encoding: chunked\r\n\r\n")
        else:
            lines.append(b"content-length: %d\r\n\r\n" % len(self.body))
        return b"".join(lines)


def json_reply(content: object, status: int = 200) -> Reply:
    return Reply(status, msgspec.json.encode(content), [JSON])


def error_reply(status: int, code: str, message: str) -> Reply:
    return json_reply({"errorCode": code, "message": message}, status)


def failure_reply(failure: Failure) -> Reply:
    content: dict[str, object] = {"errorCode": failure.error_code, "message": failure.message}
    if failure.reason != failure.error_code:
        info = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": failure.reason,
            "domain": DOMAIN,
        }
        content["details"] = [info]
    return json_reply(content, failure.http_status)
