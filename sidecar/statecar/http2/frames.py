"""HTTP/2's frames (RFC 9113), and the settings that this server asks for."""

import enum
import struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEAD = struct.Struct(">IBI")
"""The payload's size and then the type, in one word; the flags; and the stream."""
SETTING = struct.Struct(">HI")

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)
FIXED_SIZES = {PRIORITY: 5, RST_STREAM: 4, PING: 8, WINDOW_UPDATE: 4}
NOT_ON_A_STREAM = (SETTINGS, PING, GOAWAY, PUSH_PROMISE, CONTINUATION)
NOT_ON_THE_CONNECTION = (PRIORITY, RST_STREAM, PUSH_PROMISE, CONTINUATION)
END_STREAM = ACK = 0x01
END_HEADERS, PADDED, HAS_PRIORITY = 0x04, 0x08, 0x20
ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(2, 7)

MAX_PAYLOAD = 2**14
DEFAULT_WINDOW = 2**16 - 1
MAX_WINDOW = LOW_31_BITS = 2**31 - 1

MAX_STREAMS = 1024
STREAM_WINDOW = 2**18
"""What a request may send before the application calls `Stream.allow`."""
CONNECTION_WINDOW = 2**30
"""So large that requests that must wait never hold up one that may go on."""


class Error(enum.IntEnum):
    NONE = 0
    PROTOCOL = 1
    INTERNAL = 2
    FLOW_CONTROL = 3
    STREAM_CLOSED = 5
    FRAME_SIZE = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION = 9
    ENHANCE_YOUR_CALM = 11


class ProtocolError(Exception):
    """What the RFC calls a connection error: it ends the connection with a GOAWAY."""

    def __init__(self, message: str, code: Error = Error.PROTOCOL) -> None:
        super().__init__(message)
        self.code = code


def frame(kind: int, stream: int, payload: bytes = b"", flags: int = 0) -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def server_preface(max_header_bytes: int) -> bytes:
    settings = {
        MAX_CONCURRENT_STREAMS: MAX_STREAMS,
        INITIAL_WINDOW_SIZE: STREAM_WINDOW,
        MAX_HEADER_LIST_SIZE: min(max_header_bytes, MAX_WINDOW),
    }
    payload = b"".join(SETTING.pack(*setting) for setting in settings.items())
    return frame(SETTINGS, 0, payload) + window_update(0, CONNECTION_WINDOW - DEFAULT_WINDOW)


def initial_window(settings: bytes, window: int) -> int:
    """What it is after these settings. The others are only checked: replies work with any valid value."""
    if len(settings) % SETTING.size:
        raise ProtocolError("a setting is cut short", Error.FRAME_SIZE)
    for name, value in SETTING.iter_unpack(settings):
        if name == INITIAL_WINDOW_SIZE:
            if value > MAX_WINDOW:
                raise ProtocolError("the initial window is out of range", Error.FLOW_CONTROL)
            window = value
        elif (name == ENABLE_PUSH and value > 1) or (
            name == MAX_FRAME_SIZE and not MAX_PAYLOAD <= value < 2**24
        ):
            raise ProtocolError("a setting is out of range")
    return window


def without_priority(stream: int, payload: bytes) -> bytes:
    """Priorities are checked, and then ignored."""
    if len(payload) < FIXED_SIZES[PRIORITY]:
        raise ProtocolError("a frame is shorter than its priority", Error.FRAME_SIZE)
    if int.from_bytes(payload[:4]) & LOW_31_BITS == stream:
        raise ProtocolError("a stream depends on itself")
    return payload[FIXED_SIZES[PRIORITY] :]


def window_update(stream: int, size: int) -> bytes:
    return frame(WINDOW_UPDATE, stream, size.to_bytes(4))


def reset(stream: int, code: Error) -> bytes:
    return frame(RST_STREAM, stream, code.to_bytes(4))


def goaway(last_stream: int, code: Error, message: str) -> bytes:
    return frame(GOAWAY, 0, last_stream.to_bytes(4) + code.to_bytes(4) + message.encode())


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame is shorter than its padding")
    return payload[1 : len(payload) - payload[0]]
