"""An HTTP request, as either server hands it to the routes."""

import codecs
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import parse_qsl, unquote_to_bytes

from statecar.errors import BadRequest, TooLarge
from statecar.state.budget import SMALL_BYTES, Use
from statecar.state.conditions import Condition
from statecar.state.options import SCAN_OPTIONS, WRITE_OPTIONS, option_meant
from statecar.state.retries import RetryPolicy, request_policy
from statecar.stores.json_bounds import check_nesting
from statecar.text import quote
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.common.upload import Upload

LIST_HEADERS = (b"if-match", b"if-none-match", b"content-encoding", b"prefer")
"""When one of these is repeated, its values are joined. Of any other, the last counts."""
_OPTIONS = (*WRITE_OPTIONS, *SCAN_OPTIONS)
_GZIP_START = b"\x1f\x8b"


class Caller(Protocol):
    def ask_for_body(self, request: "Request") -> None: ...

    async def disconnected(self) -> None: ...


class Request(Upload):
    caller: Caller
    method: bytes
    path: bytes
    query_string: bytes | None
    headers: dict[bytes, bytes]
    keep_alive: bool = True
    query: Mapping[str, str] = {}
    metadata: Mapping[str, str] = {}
    condition: Condition | None = None
    only_reads: bool = False
    has_item_room: bool = False
    reads_chunks: bool = True
    """False for HTTP/1.0."""

    @property
    def retry(self) -> RetryPolicy | None:
        if not (query := self.query):
            return None
        return request_policy(
            query.get("retryinterval"), query.get("retrythreshold"), query.get("retrypattern")
        )

    @property
    def declared_size(self) -> int:
        """0 if there is none. The parser has checked it, but allows more leading zeros than `int` does."""
        return int(self.headers.get(b"content-length", b"").strip().lstrip(b"0") or 0)

    @property
    def store_name(self) -> str | None:
        """The store in /v1.0/state/STORE and /statecar/v1/STORE, or None for actor state."""
        if self.path.startswith(b"/v1.0/actors/"):
            return None
        return unquote_to_bytes(b"".join(self.path.split(b"/", 4)[3:4])).decode(errors="replace")

    def check_size(self, sidecar: Sidecar, may_take_room: bool = True) -> None:
        """Refuses a body that is over the limit, and asks for room for a large one."""
        declared, most = self.declared_size, sidecar.config.max_body_bytes
        size = max(declared, self.size)
        if size > most:
            self.refuse(TooLarge(f"the body is over the size limit of {most} bytes, set by max-body-size"))
        elif size > SMALL_BYTES and may_take_room and self.is_wanted and not self.room:
            # With no declared size, count half of the limit, so that a few such bodies fit at once.
            self.admit(sidecar.claim(Use.BODY, self.store_name), declared or most // 2)

    def ask_for_body(self) -> None:
        self.caller.ask_for_body(self)

    def parse_query(self) -> None:
        """Fills `query`, with lower-cased names, and `metadata`, from the `metadata.NAME` parameters."""
        try:
            pairs = parse_qsl((self.query_string or b"").decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise BadRequest("the query string is not UTF-8") from None
        self.query = {name.lower(): value for name, value in pairs}
        for name, value in pairs if len(self.query) < len(pairs) else ():
            if value != self.query[name.lower()] and option_meant(
                name.lower().removeprefix("metadata."), _OPTIONS
            ):
                raise BadRequest(f"the parameter {quote(name)} is given twice, with different values")
        self.metadata = {name[9:]: value for name, value in pairs if name.lower().startswith("metadata.")}

    def json_text(self) -> bytes:
        body = self.body.removeprefix(codecs.BOM_UTF8)
        if not body.isascii():
            utf8(body, "body")  # values are never parsed, so nothing else would check them
        check_nesting(body)
        return body


def head_too_long(limit: int) -> str:
    return f"the URL and headers are over the size limit of {limit} bytes"


def utf8(raw: bytes, what: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        if raw.startswith(_GZIP_START):
            raise BadRequest(f"the {what} is compressed with gzip: send it uncompressed") from None
        raise BadRequest(f"the {what} is not UTF-8, at byte {error.start}") from None


def path_part(raw: bytes) -> str:
    """Only percent escapes are decoded: a plus stays a plus."""
    return utf8(unquote_to_bytes(raw), "path")
