"""One HTTP/2 connection: it reads the client's frames, and opens a `Stream` for each request.

It runs on the event loop itself: a server with a thread of its own, or in pure Python with an event for each
frame, costs more than all the rest of a request. There is no idle timeout, and no limit on pings: a client
cannot tell a connection that was closed for those from a lost write.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

from statecar.http2 import frames
from statecar.http2.frames import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    HAS_PRIORITY,
    HEAD,
    HEADERS,
    LOW_31_BITS,
    MAX_PAYLOAD,
    MAX_STREAMS,
    PADDED,
    Error,
    ProtocolError,
)
from statecar.http2.request_headers import HeaderReader, is_length
from statecar.http2.sender import Sender
from statecar.http2.stream import Stream

_HTTP_1_REQUEST = re.compile(rb"[A-Z]+ /")
_HTTP_1_REFUSAL = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%b"
_HEADER_TOLERANCE = 4
_LINGER_SECONDS = 0.5
_REFILL_BYTES = frames.CONNECTION_WINDOW // 2
_GO_BANDWIDTH_PROBE = bytes([2, 4, 16, 16, 9, 14, 7, 7])
"""grpc-go sends this ping after every reply, unless its last one is still unanswered."""
_PROBE_DELAY_SECONDS = 0.01


@dataclass
class Server:
    """What the connections of one server share."""

    max_header_bytes: int
    stall_seconds: float
    """How long a reply may wait for a client that reads nothing, or opens no window."""
    http_1_message: bytes
    """The body of the refusal that an HTTP/1 client gets."""
    connections: set["Connection"] = field(default_factory=set)
    streams: set[Stream] = field(default_factory=set)


class Connection(asyncio.Protocol):
    _sender: Sender

    def __init__(self, server: Server, on_stream: Callable[[Stream], None]) -> None:
        """`on_stream` must set the stream's `receiver` and `task`."""
        self.lost = asyncio.Event()
        self._server = server
        self._on_stream = on_stream
        self._streams: dict[int, Stream] = {}
        self._header_reader = HeaderReader()
        self._unparsed = b""
        self._has_preface = self._is_closing = self._owes_probe = False
        self._last_stream = 0
        self._received = 0
        """Since the connection's window was last refilled."""
        self._unfinished: tuple[int, int, bytearray] | None = None
        """The stream, flags and start of a header block that goes on in the next frame."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._sender = Sender(cast(asyncio.Transport, transport), self._server.stall_seconds)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_streams()
        self._sender.resume()  # which stops its timer
        self._server.connections.discard(self)
        self.lost.set()

    def eof_received(self) -> None:
        self._drop_streams()

    def pause_writing(self) -> None:
        self._sender.pause()

    def resume_writing(self) -> None:
        self._sender.resume()

    async def announce_shutdown(self, message: str, pause_seconds: float) -> None:
        """Tells the client to open no more streams. Those on their way are still answered: RFC 9113, 6.8.

        Node fails a request that it starts just as this GOAWAY arrives. So reading pauses first, until a
        busy client is only waiting for replies.
        """
        sender = self._sender
        if self._has_preface and not sender.transport.is_closing():
            sender.transport.pause_reading()
            await asyncio.sleep(pause_seconds)
            if not self._is_closing:
                sender.outbox.append(frames.goaway(LOW_31_BITS, Error.NONE, message))
                sender.flush()
            if not sender.transport.is_closing():
                sender.transport.resume_reading()

    def go_away(self, code: Error, message: str) -> None:
        self._close(frames.goaway(self._last_stream, code, message) if self._has_preface else b"")

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        if self._unparsed:
            data = self._unparsed + data
        try:
            self._unparsed = self._read_frames(data) if self._has_preface else self._read_preface(data)
        except ProtocolError as error:
            self.go_away(error.code, str(error))
        if self._sender.outbox:
            self._sender.flush()

    def _read_preface(self, data: bytes) -> bytes:
        size = len(frames.PREFACE)
        if not frames.PREFACE.startswith(data[:size]):  # which keeps web pages out: they have no plain HTTP/2
            message = self._server.http_1_message
            self._close(_HTTP_1_REFUSAL % (len(message), message) if _HTTP_1_REQUEST.match(data) else b"")
        elif len(data) >= size:
            self._has_preface = True
            self._sender.outbox.append(frames.server_preface(self._server.max_header_bytes))
            return self._read_frames(data[size:])
        return data

    def _read_frames(self, data: bytes) -> bytes:
        """Returns what is not yet a whole frame."""
        at, end = 0, len(data)
        uncopied = memoryview(data) if end > MAX_PAYLOAD else data
        while (start := at + 9) <= end:
            size_and_kind, flags, stream = HEAD.unpack_from(data, at)
            if (size := size_and_kind >> 8) > MAX_PAYLOAD:
                raise ProtocolError(f"a frame is over the limit of {MAX_PAYLOAD} bytes", Error.FRAME_SIZE)
            if (stop := start + size) > end:
                break
            at, kind = stop, size_and_kind & 0xFF
            if stream > LOW_31_BITS:
                stream &= LOW_31_BITS
            if self._unfinished:
                self._on_continuation(kind, stream, flags, data[start:at])
            elif kind == DATA:
                self._on_data(stream, flags, uncopied[start:at])
            elif kind != HEADERS:
                self._on_control(kind, stream, flags, data[start:at])
            elif flags == END_HEADERS:  # as in nearly every request
                self._on_header_block(stream, flags, data[start:at])
            else:
                self._on_headers(stream, flags, data[start:at])
        return data[at:]

    def _on_headers(self, number: int, flags: int, payload: bytes) -> None:
        if flags & PADDED:
            payload = frames.unpadded(payload)
        if flags & HAS_PRIORITY:
            payload = frames.without_priority(number, payload)
        if flags & END_HEADERS:
            self._on_header_block(number, flags, payload)
        else:
            self._unfinished = number, flags, bytearray(payload)

    def _on_continuation(self, kind: int, number: int, flags: int, payload: bytes) -> None:
        if not (self._unfinished and kind == CONTINUATION and number == self._unfinished[0]):
            raise ProtocolError("the frames of a header block are out of order")
        _, first_flags, block = self._unfinished
        block += payload
        limit = self._server.max_header_bytes
        # grpcio sends a block that is over the limit, and the connection lives only if that is decoded.
        if len(block) > _HEADER_TOLERANCE * limit:
            raise ProtocolError(
                f"the headers are over the size limit of {limit} bytes", Error.ENHANCE_YOUR_CALM
            )
        if flags & END_HEADERS:
            self._unfinished = None
            self._on_header_block(number, first_flags, bytes(block))
            if len(block) > limit and (stream := self._streams.get(number)):
                stream.receiver.headers_too_large(limit)

    def _on_header_block(self, number: int, flags: int, block: bytes) -> None:
        if not number & 1:
            raise ProtocolError("a client's streams have odd numbers")
        if number <= self._last_stream:
            self._on_trailers(number, flags, block)
            return
        reader = self._header_reader  # it must also see the block of a refused stream, for its table
        headers = reader.known_blocks.get(block) or reader.request(block)
        self._last_stream = number
        if not headers:
            self._sender.reset(number, Error.PROTOCOL)
        elif len(self._streams) >= MAX_STREAMS:
            self._sender.reset(number, Error.REFUSED_STREAM)
        else:
            self._on_stream(Stream(self._sender, number, headers, self._streams, self._server.streams))
            if flags & END_STREAM:
                self._on_data(number, END_STREAM, b"")

    def _on_trailers(self, number: int, flags: int, block: bytes) -> None:
        well_formed = self._header_reader.skip_trailers(block) and flags & END_STREAM
        if stream := self._streams.get(number):
            if well_formed or stream.request_ended:
                self._on_data(number, END_STREAM, b"")
            else:
                stream.reset(Error.PROTOCOL)
        elif number > self._sender.highest_reset or not flags & END_STREAM:
            # Only the last number is known to have been used: a client may skip others.
            code = Error.STREAM_CLOSED if number == self._last_stream else Error.PROTOCOL
            raise ProtocolError("a stream's number was used again, or out of order", code)

    def _on_data(self, number: int, flags: int, payload: bytes | memoryview) -> None:
        size = len(payload)
        self._received += size
        if self._received > _REFILL_BYTES:
            self._sender.outbox.append(frames.window_update(0, self._received))
            self._received = 0
        if not (stream := self._streams.get(number)):
            self._check_was_opened(number)
            if number > self._sender.highest_reset:
                self._sender.reset(number, Error.STREAM_CLOSED)
            return
        received = stream.received + size
        if stream.request_ended or received > stream.allowed:
            stream.reset(Error.STREAM_CLOSED if stream.request_ended else Error.FLOW_CONTROL)
            return
        if flags & PADDED:
            payload = frames.unpadded(bytes(payload))
            self._sender.outbox.append(frames.window_update(number, size - len(payload)))
            received = stream.received + len(payload)
        stream.received = received
        if not flags & END_STREAM:
            stream.receiver.data_received(payload, False)
        elif b"content-length" in stream.headers and not is_length(
            stream.headers[b"content-length"], received
        ):
            stream.reset(Error.PROTOCOL)
        else:
            stream.request_ended = True
            stream.receiver.data_received(payload, True)

    def _on_control(self, kind: int, number: int, flags: int, payload: bytes) -> None:
        """A client's GOAWAY is ignored: it closes the connection once it is done."""
        if len(payload) != frames.FIXED_SIZES.get(kind, len(payload)):
            raise ProtocolError("a frame has the wrong size for its type", Error.FRAME_SIZE)
        if kind in (frames.NOT_ON_A_STREAM if number else frames.NOT_ON_THE_CONNECTION):
            raise ProtocolError("a frame is out of place")
        if kind == frames.WINDOW_UPDATE:
            self._on_window_update(number, int.from_bytes(payload) & LOW_31_BITS)
        elif kind == frames.PING and not flags & frames.ACK:
            self._on_ping(payload)
        elif kind == frames.SETTINGS:
            self._on_settings(flags, payload)
        elif kind == frames.PRIORITY:
            frames.without_priority(number, payload)
        elif kind == frames.RST_STREAM:
            self._check_was_opened(number)
            if stream := self._streams.get(number):
                stream.drop()

    def _on_ping(self, payload: bytes) -> None:
        if payload == _GO_BANDWIDTH_PROBE and not self._owes_probe:
            # Answered at once, it would add a round trip's work to each call, on both sides.
            self._owes_probe = True
            self._sender.loop.call_later(_PROBE_DELAY_SECONDS, self._answer_probe)
        else:
            self._sender.outbox.append(frames.frame(frames.PING, 0, payload, frames.ACK))

    def _answer_probe(self) -> None:
        self._owes_probe = False
        if not self._is_closing:
            self._sender.outbox.append(frames.frame(frames.PING, 0, _GO_BANDWIDTH_PROBE, frames.ACK))
            self._sender.flush()

    def _on_window_update(self, number: int, size: int) -> None:
        if stream := self._streams.get(number):
            stream.change_window(size)
            if not size or stream.window > frames.MAX_WINDOW:
                stream.reset(Error.FLOW_CONTROL if size else Error.PROTOCOL)
        elif number:
            self._check_was_opened(number)
        else:
            sender = self._sender
            sender.window += size
            if not size or sender.window > frames.MAX_WINDOW:
                raise ProtocolError(
                    "a window update is out of range", Error.FLOW_CONTROL if size else Error.PROTOCOL
                )
            sender.window_opened.set()

    def _on_settings(self, flags: int, payload: bytes) -> None:
        if flags & frames.ACK:
            if payload:
                raise ProtocolError("the acknowledgement of settings is not empty", Error.FRAME_SIZE)
            return
        sender = self._sender
        window = frames.initial_window(payload, sender.initial_stream_window)
        if change := window - sender.initial_stream_window:
            sender.initial_stream_window = window
            for stream in self._streams.values():
                stream.change_window(change)
        sender.outbox.append(frames.frame(frames.SETTINGS, 0, flags=frames.ACK))

    def _check_was_opened(self, number: int) -> None:
        """A frame may arrive after its stream has closed, but not before it has opened."""
        if not 0 < number <= self._last_stream:
            raise ProtocolError("a frame names a stream that was never opened")

    def _drop_streams(self) -> None:
        for stream in list(self._streams.values()):
            stream.drop()

    def _close(self, last_bytes: bytes) -> None:
        """Half-closes first. A full close resets a client that is still sending, which loses replies."""
        sender = self._sender
        transport = sender.transport
        if not (self._is_closing or transport.is_closing()):
            self._is_closing = True
            self._drop_streams()
            sender.outbox.append(last_bytes)
            sender.flush()
            if not transport.is_closing():
                transport.write_eof()
                if not transport.get_write_buffer_size():  # else the client closes, once it has read
                    sender.loop.call_later(_LINGER_SECONDS, transport.close)
