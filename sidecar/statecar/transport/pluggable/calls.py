"""How daprd's requests arrive."""

from collections.abc import AsyncIterator
from typing import ClassVar

from google.protobuf.message import DecodeError, Message

from statecar.errors import BadRequest
from statecar.http2.request_headers import Headers
from statecar.pluggable import messages_pb2 as pb
from statecar.transport.grpc.wire.call import Call, M
from statecar.transport.grpc.wire.framing import PREFIX


def component_name(headers: Headers) -> str:
    return headers.get(b"x-component-instance", b"").decode(errors="replace")


class ComponentCall(Call):
    """Its store is named in a header."""

    item_fields: ClassVar[dict[type[Message], str]] = {
        pb.BulkGetRequest: "items",
        pb.BulkSetRequest: "items",
        pb.BulkDeleteRequest: "items",
        pb.TransactionalStateRequest: "operations",
    }
    size_factor = 2  # daprd adds prefixes and encryption to a request that was within the limit

    def store_name(self, request: Message | None) -> str:
        return component_name(self.stream.headers)

    def _store_of(self, request: Message) -> str:
        return component_name(self.stream.headers)

    def _store_at(self, start: bytes, compressed: bool) -> str:
        return component_name(self.stream.headers)


class TwoWayCall(Call):
    """Has many messages, each answered before the next is sent. Together they must be small."""

    def data_received(self, chunk: bytes | memoryview, is_last: bool) -> None:
        self.add(chunk)
        if self.size > self.expected_size:
            self.refuse(BadRequest(f"the stream is over the size limit of {self.expected_size} bytes"))
        self.ended = is_last
        if self._change:
            self._change.set()

    async def messages(self, kind: type[M]) -> AsyncIterator[M]:
        at = 0
        while not self.failure:
            rest = self.body[at:]
            if len(rest) >= PREFIX.size and len(rest) >= (end := PREFIX.size + PREFIX.unpack_from(rest)[1]):
                at += end
                try:
                    yield kind.FromString(rest[PREFIX.size : end])
                except DecodeError:
                    raise BadRequest("the request message is malformed, or compressed") from None
            elif not self.ended:
                await self._next_change()
            elif rest:
                raise BadRequest("the request ended before its message did")
            else:
                return
        raise self.failure
