"""gRPC's length-prefixed messages, and its timeout header."""

import re
import struct
import zlib
from collections.abc import Mapping
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from starlette.types import Receive

from statecar.errors import BadRequest, TooLarge
from statecar.grpc.status import CallFailed, Code
from statecar.text import quote

M = TypeVar("M", bound=Message)

ACCEPTED_ENCODINGS = (b"grpc-accept-encoding", b"identity,deflate,gzip")
_PREFIX = struct.Struct(">BI")
_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_TIMEOUT = re.compile(rb"([0-9]{1,20})([HMSmun])")
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


def frame(message: Message) -> bytes:
    data = message.SerializeToString()
    return _PREFIX.pack(0, len(data)) + data


def timeout_seconds(header: bytes) -> float:
    if not (match := _TIMEOUT.fullmatch(header)):
        raise BadRequest("grpc-timeout must be a number and a unit, such as 500m")
    return int(match[1]) * _SECONDS[match[2]]


async def read_message(kind: type[M], receive: Receive, headers: Mapping[bytes, bytes], limit: int) -> M:
    """The request's one message. One over the limit is refused as soon as its prefix arrives."""
    chunks, received = [], 0
    compressed, size = 0, -1
    while True:
        event = await receive()
        if event["type"] != "http.request":
            raise CallFailed(Code.CANCELLED, "the caller left before its request ended")
        if chunk := event.get("body"):
            chunks.append(chunk)
            received += len(chunk)
            if size < 0 and received >= _PREFIX.size:
                compressed, size = _PREFIX.unpack_from(b"".join(chunks))
                if size > limit:
                    raise _too_large(limit)
            if size >= 0 and received > _PREFIX.size + size:
                raise BadRequest("the request goes on after its message: this method takes exactly one")
        if not event.get("more_body"):
            break
    if size < 0 or received < _PREFIX.size + size:
        raise BadRequest("the request ended before its message did")
    data = b"".join(chunks)[_PREFIX.size :]
    if compressed:
        data = _inflate(data, compressed, headers.get(b"grpc-encoding", b"identity"), limit)
    try:
        return kind.FromString(data)
    except DecodeError:
        raise BadRequest("the request message is malformed, or has a string that is not UTF-8") from None


def _inflate(data: bytes, flag: int, encoding: bytes, limit: int) -> bytes:
    if flag != 1 or encoding == b"identity":
        raise BadRequest("the message's compressed flag must be 0, or 1 with a grpc-encoding")
    if encoding not in _WINDOW_BITS:
        name = quote(encoding.decode("latin-1"))
        raise CallFailed(Code.UNIMPLEMENTED, f"grpc-encoding {name} is not supported: use gzip or deflate")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise BadRequest(f"the compressed message is malformed: {error}") from None
    if len(plain) > limit:
        raise _too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise BadRequest("the compressed message is cut short, or goes on after its end")
    return plain


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the message is over the size limit of {limit} bytes, set by max-body-size")
