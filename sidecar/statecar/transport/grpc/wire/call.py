"""A call's one request message, within the size limit and the sidecar's memory budget."""

import contextlib
from typing import ClassVar, TypeVar

from google.protobuf.message import DecodeError, Message

from statecar.errors import BadRequest, TooLarge
from statecar.http2.stream import Stream
from statecar.state.budget import SMALL_BYTES, Claim, Use
from statecar.state.limits import FEW_ITEMS, ITEM_BYTES, MAX_ITEMS
from statecar.telemetry.tally import Spending, Spent
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.common.upload import Upload
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.wire.field_count import MOST_FIELDS, check_field_count
from statecar.transport.grpc.wire.framing import PREFIX, inflate
from statecar.transport.grpc.wire.status import CallFailed

M = TypeVar("M", bound=Message)

_SMALL_CALL_BYTES = PREFIX.size + SMALL_BYTES
_STORE_NAME_TAG = b"\x0a"
_NAME_FIELD_BYTES = 2 + 255


class Call(Upload):
    """The `Receiver` of an HTTP/2 stream."""

    _sidecar: Sidecar
    stream: Stream
    large_calls: set["Call"]
    """The connection's open calls that have a large request, for `node_clients`."""
    expected_size: int = _SMALL_CALL_BYTES
    item_room: Claim | None = None
    """For a message of many items. Whoever asks for the message releases it."""
    _named_store: str | None = ""

    item_fields: ClassVar[dict[type[Message], str]] = {
        pb.GetBulkStateRequest: "keys",
        pb.StateItemsRequest: "states",
        pb.ExecuteStateTransactionRequest: "operations",
        pb.ExecuteActorStateTransactionRequest: "operations",
    }
    size_factor: ClassVar[int] = 1
    """How many times max-body-size a message may be."""

    def data_received(self, chunk: bytes | memoryview, is_last: bool) -> None:
        self.add(chunk)
        if self.size > self.expected_size:
            self._on_more_than_expected()
        if is_last:
            self.end()

    def headers_too_large(self, limit: int) -> None:
        self.refuse(TooLarge(f"the headers are over the size limit of {limit} bytes"))

    def stream_closed(self) -> None:
        """The one place where a call ends, whether its reply has left the process or was dropped."""
        if self.room or self.reply_room or self.size > _SMALL_CALL_BYTES:  # a small call holds nothing
            self.release_all()
            self.large_calls.discard(self)

    def count_reply(self, request: Message, size: int) -> None:
        """Holds room for it until it has left."""
        if self.stream.task:
            self.reply_room = self._sidecar.claim(Use.REPLY, self._store_of(request))
            self.reply_room.charge(size)

    def store_name(self, request: Message | None) -> str | None:
        """With no `request`, as far as the start of the message tells."""
        if request is not None:
            return self._store_of(request)
        if self._named_store == "" and (start := self.body[:_SMALL_CALL_BYTES]):
            return self._store_at(start[PREFIX.size :], bool(start[0]))
        return self._named_store

    def _on_more_than_expected(self) -> None:
        if not self.is_wanted:
            return
        start, limit = self.body[:_SMALL_CALL_BYTES], self._sidecar.config.max_body_bytes * self.size_factor
        compressed, size = PREFIX.unpack_from(start)
        self.expected_size = PREFIX.size + size
        self.large_calls.add(self)
        if size > limit:
            self._named_store = self._store_at(start[PREFIX.size :], compressed)
            self.refuse(_too_large(limit))
        elif self.size > self.expected_size:
            self.refuse(_goes_on())
        else:  # nothing tells a compressed message's true size beforehand
            self._admit(start[PREFIX.size :], compressed, limit if compressed else size)

    def ask_for_body(self) -> None:
        # With a byte to spare, a client that goes on after its message is told so, and does not just stall.
        self.stream.allow(self.expected_size + 1)

    async def message(self, kind: type[M]) -> M:
        if not self.ended or self.room or self.failure:
            with Spending(Spent.BODY):
                await self.arrive()
        if self.size < PREFIX.size:
            raise _cut_short()
        body, limit = self.body, self._sidecar.config.max_body_bytes * self.size_factor
        compressed, size = PREFIX.unpack_from(body)
        if size > limit:
            raise _too_large(limit)
        if compressed > 1:
            raise BadRequest("the message's compressed flag must be 0 or 1")
        data = (memoryview(body) if self.room else body)[PREFIX.size :]
        if len(data) != size:
            raise _cut_short() if len(data) < size else _goes_on()
        if compressed:
            data = await self._inflated(bytes(data), limit)
        if len(data) > MOST_FIELDS:
            check_field_count(data)
        try:
            message = kind.FromString(data)  # type: ignore[arg-type]  # it takes any buffer
        except DecodeError:
            raise BadRequest("the request message is malformed, or has a string that is not UTF-8") from None
        # More than the limit are refused at once, by the method.
        if (
            kind in self.item_fields
            and FEW_ITEMS < (count := len(getattr(message, self.item_fields[kind]))) <= MAX_ITEMS
        ):
            self._named_store = self._store_of(message)
            self.item_room = self._sidecar.claim(Use.ITEMS, self._named_store)
            self.item_room.request(count * ITEM_BYTES)
            if self.item_room.wanted:
                del message  # only its bytes wait
                await self.item_room.wait()
                return kind.FromString(data)  # type: ignore[arg-type]
        return message

    async def _inflated(self, data: bytes, limit: int) -> bytes:
        if not self.room and len(self._inflate(data, SMALL_BYTES + 1)[0]) > SMALL_BYTES:
            self._admit(data, True, limit)
            await self.arrive()
        plain, whole = self._inflate(data, limit + 1)
        if len(plain) > limit:
            raise _too_large(limit)
        if not whole:
            raise BadRequest("the compressed message is cut short, or goes on after its end")
        return plain

    def _inflate(self, data: bytes, most: int) -> tuple[bytes, bool]:
        return inflate(data, self.stream.headers.get(b"grpc-encoding", b"identity"), most)

    def _admit(self, start: bytes, compressed: bool, size: int) -> None:
        self._named_store = self._store_at(start, compressed)
        self.admit(self._sidecar.claim(Use.BODY, self._named_store), size)

    def _store_of(self, request: Message) -> str | None:
        return getattr(request, "store_name", None)

    def _store_at(self, start: bytes, compressed: bool) -> str:
        """The store's name is the first field of a state request. Those of no known store share a queue."""
        if compressed:
            with contextlib.suppress(BadRequest, CallFailed):  # `message` reports it
                start = self._inflate(start, _NAME_FIELD_BYTES)[0]
        name = ""
        if start[:1] == _STORE_NAME_TAG and len(start) > 1:
            name = start[2 : 2 + start[1]].decode(errors="replace")
        return name


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the message is over the size limit of {limit} bytes, set by max-body-size")


def _cut_short() -> BadRequest:
    return BadRequest("the request ended before its message did")


def _goes_on() -> BadRequest:
    return BadRequest("the request goes on after its message: this method takes exactly one")
