"""How a call ends: its status code, message and details, as trailers."""

import base64
import enum
from urllib.parse import quote, unquote

from google.protobuf.message import Message

from statecar.http2.header_blocks import Field
from statecar.transport.common.failures import DOMAIN, Failure
from statecar.transport.grpc import messages_pb2 as pb

# Clients drop trailers over 8 KiB, status and all, and the message travels in them twice.
_MAX_MESSAGE_BYTES = 3000
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


class Code(enum.IntEnum):
    OK = 0
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class CallFailed(Exception):
    """A `reason` is sent as the ErrorInfo that Dapr's SDKs read."""

    def __init__(self, code: Code, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason

    @classmethod
    def of(cls, failure: Failure) -> "CallFailed":
        return cls(Code[failure.grpc_status], failure.message, failure.reason)

    def detail(self) -> Message | None:
        """One of google.rpc's error details."""
        return pb.ErrorInfo(reason=self.reason, domain=DOMAIN) if self.reason else None

    def trailers(self) -> list[Field]:
        message = _fitted(str(self))
        trailers = [
            (b"grpc-status", b"%d" % self.code),
            (b"grpc-message", quote(message, _UNESCAPED).encode()),
        ]
        if detail := self.detail():
            kind = f"type.googleapis.com/google.rpc.{detail.DESCRIPTOR.name}"
            info = pb.Packed(type_url=kind, value=detail.SerializeToString())
            status = pb.Status(code=self.code, message=message, details=[info])
            trailers.append((b"grpc-status-details-bin", base64.b64encode(status.SerializeToString())))
        return trailers


def _fitted(message: str) -> str:
    escaped = quote(message[: _MAX_MESSAGE_BYTES + 1], _UNESCAPED, errors="replace")
    if len(escaped) <= _MAX_MESSAGE_BYTES:
        return unquote(escaped).strip()  # HTTP/2 forbids a space at either end of a field
    return unquote(escaped[:_MAX_MESSAGE_BYTES], errors="ignore").strip() + " (cut short)"
