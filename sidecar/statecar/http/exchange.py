"""A request and a reply, as light as the state routes need them."""

import asyncio
import codecs
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec
from starlette.types import Receive, Scope, Send

from statecar.api.failures import DOMAIN, Failure
from statecar.api.sidecar import Sidecar
from statecar.errors import BadRequest, TooLarge
from statecar.http.intake import TICKET, declared_size, ticket_for
from statecar.state.admission import SMALL_BODY_BYTES
from statecar.state.limits import BODY_SECONDS, check_nesting
from statecar.state.retries import RetryPolicy, request_policy

Headers = list[tuple[bytes, bytes]]

SEND_AT_ONCE = "statecar.send_at_once"
"""The scope's key for a quicker way to send a whole `Reply`."""
JSON = (b"content-type", b"application/json")
_NO_PARAMETERS: Mapping[str, str] = {}


class Reply(msgspec.Struct, gc=False):
    status: int
    body: bytes = b""
    headers: Headers = []

    async def send(self, send: Send) -> None:
        if self.status != 204:
            self.headers.append((b"content-length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        await send({"type": "http.response.body", "body": self.body})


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


class Request:
    __slots__ = ("_more_body", "_receive", "_scope", "_sidecar", "headers", "metadata", "query")

    def __init__(self, scope: Scope, receive: Receive, headers: dict[bytes, bytes], sidecar: Sidecar) -> None:
        self.headers = headers
        self.query = self.metadata = _NO_PARAMETERS
        """`query` has lower-cased names; `metadata` holds the `metadata.NAME` parameters."""
        self._receive = receive
        self._scope = scope
        self._sidecar = sidecar
        self._more_body = True
        if scope["query_string"]:
            try:
                pairs = parse_qsl(scope["query_string"].decode(), keep_blank_values=True, errors="strict")
            except UnicodeError:
                raise BadRequest("the query string is not UTF-8") from None
            self.query = {name.lower(): value for name, value in pairs}
            self.metadata = {name[9:]: value for name, value in pairs if name.lower().startswith("metadata.")}

    @property
    def retry(self) -> RetryPolicy | None:
        if not (query := self.query):
            return None
        return request_policy(
            query.get("retryinterval"), query.get("retrythreshold"), query.get("retrypattern")
        )

    @property
    def if_match(self) -> str | None:
        """Ours are sent unquoted, as Dapr's are, but HTTP libraries quote them."""
        etag = self.headers.get(b"if-match", b"").decode("latin-1")
        return (etag[1:-1] if len(etag) > 1 and etag[0] == etag[-1] == '"' else etag) or None

    async def body(self) -> bytes:
        most = self._sidecar.config.max_body_bytes
        declared = declared_size(self.headers)
        if declared > most:
            raise _too_large(most)
        chunks: list[bytes] = []
        if declared <= SMALL_BODY_BYTES and await self._read(chunks, min(SMALL_BODY_BYTES, most)):
            return b"".join(chunks)

        await ticket_for(self._scope, self._sidecar.admission, most).wait()
        try:
            async with asyncio.timeout(BODY_SECONDS):  # a silent client must not keep its room for ever
                if not await self._read(chunks, most):
                    raise _too_large(most)
        except TimeoutError:
            raise BadRequest(f"the body did not arrive within the limit of {BODY_SECONDS}s") from None
        return b"".join(chunks)

    async def json_text(self) -> bytes:
        body = (await self.body()).removeprefix(codecs.BOM_UTF8)
        if not body.isascii():
            utf8(body, "body")  # values are never parsed, so nothing else would check them
        check_nesting(body)
        return body

    async def disconnected(self) -> None:
        """Call only once the body is no longer needed."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _read(self, chunks: list[bytes], most: int) -> bool:
        """Adds to `chunks`. False if they came to more than `most` bytes, or need a ticket first."""
        size = sum(map(len, chunks))
        while self._more_body and size <= most:
            message = await self._receive()
            if message["type"] != "http.request":
                raise BadRequest("the connection closed before the body ended")
            chunks.append(message["body"])
            size += len(message["body"])
            self._more_body = message["more_body"]
            if TICKET in self._scope and self._scope[TICKET].state != "held":
                return False
        return size <= most


def _too_large(most: int) -> TooLarge:
    return TooLarge(f"the body is over the size limit of {most} bytes, set by max-body-size")


def utf8(raw: bytes, what: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        raise BadRequest(f"the {what} is not UTF-8, at byte {error.start}") from None


def path_part(raw: bytes) -> str:
    """Only percent escapes are decoded: a plus stays a plus."""
    return utf8(unquote_to_bytes(raw) if b"%" in raw else raw, "path")
