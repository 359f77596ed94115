"""Reads a call's one request message, within the size limit and the sidecar's memory budget."""

import asyncio
from typing import Self, TypeVar

from google.protobuf.message import DecodeError, Message
from starlette.types import Receive

from statecar.api.sidecar import Sidecar
from statecar.errors import BadRequest, TooLarge
from statecar.grpc.field_count import check_field_count
from statecar.grpc.framing import PREFIX, inflate
from statecar.grpc.methods import CallHeaders
from statecar.grpc.status import CallFailed, Code
from statecar.state.admission import SMALL_BODY_BYTES, Ticket
from statecar.state.limits import BODY_SECONDS

M = TypeVar("M", bound=Message)

_STORE_NAME_TAG = b"\x0a"


class Upload:
    """Keeps a large message's room in the budget until the `with` block ends."""

    __slots__ = ("_chunks", "_headers", "_more", "_receive", "_received", "_sidecar", "_ticket")

    def __init__(self, sidecar: Sidecar, receive: Receive, headers: CallHeaders) -> None:
        self._sidecar = sidecar
        self._receive = receive
        self._headers = headers
        self._chunks: list[bytes] = []
        self._received = 0
        self._more = True
        self._ticket: Ticket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._ticket:
            self._ticket.release()

    async def message(self, kind: type[M]) -> M:
        await self._read_beyond(PREFIX.size + SMALL_BODY_BYTES)
        if self._received < PREFIX.size:
            raise BadRequest("the request ended before its message did")
        compressed, size = PREFIX.unpack_from(data := b"".join(self._chunks))
        data = data[PREFIX.size :]
        limit = self._sidecar.config.max_body_bytes
        if size > limit:
            raise _too_large(limit)
        if compressed > 1:
            raise BadRequest("the message's compressed flag must be 0 or 1")
        if compressed:
            data = await self._inflated(data, size, limit)
        elif size > SMALL_BODY_BYTES:
            data = await self._admitted(data, size, size)
        else:
            self._check_whole(size)
        self._chunks.clear()
        check_field_count(data)
        try:
            return kind.FromString(data)
        except DecodeError:
            raise BadRequest("the request message is malformed, or has a string that is not UTF-8") from None

    async def _inflated(self, start: bytes, size: int, limit: int) -> bytes:
        encoding = self._headers.get(b"grpc-encoding", b"identity")
        plain, whole = inflate(start, encoding, SMALL_BODY_BYTES)
        if whole and size <= SMALL_BODY_BYTES:
            self._check_whole(size)
        else:  # nothing tells its true size beforehand
            plain, whole = inflate(await self._admitted(plain, size, limit), encoding, limit + 1)
        if len(plain) > limit:
            raise _too_large(limit)
        if not whole:
            raise BadRequest("the compressed message is cut short, or goes on after its end")
        return plain

    async def _admitted(self, start: bytes, size: int, room: int) -> bytes:
        self._ticket = self._sidecar.admission.ticket(self._store_name(start), room)
        await self._ticket.wait()
        try:
            async with asyncio.timeout(BODY_SECONDS):  # a silent client must not keep its room for ever
                await self._read_beyond(PREFIX.size + size)
        except TimeoutError:
            raise BadRequest(f"the message did not arrive within the limit of {BODY_SECONDS}s") from None
        self._check_whole(size)
        return b"".join(self._chunks)[PREFIX.size :]

    async def _read_beyond(self, count: int) -> None:
        """Or to the end of the request."""
        while self._more and self._received <= count:
            event = await self._receive()
            if event["type"] != "http.request":
                raise CallFailed(Code.CANCELLED, "the caller left before its request ended")
            if chunk := event.get("body"):
                self._chunks.append(chunk)
                self._received += len(chunk)
            self._more = event.get("more_body", False)

    def _check_whole(self, size: int) -> None:
        if self._received < PREFIX.size + size:
            raise BadRequest("the request ended before its message did")
        if self._received > PREFIX.size + size:
            raise BadRequest("the request goes on after its message: this method takes exactly one")

    def _store_name(self, start: bytes) -> str:
        """It is the first field of a state request. Any other message shares the nameless lane."""
        if start[:1] != _STORE_NAME_TAG or len(start) < 2:
            return ""
        name = start[2 : 2 + start[1]].decode(errors="replace")
        return name if name in self._sidecar.registry.slots else ""


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the message is over the size limit of {limit} bytes, set by max-body-size")
