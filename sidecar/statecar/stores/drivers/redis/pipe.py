"""One Redis connection that carries many calls at once.

A command leaves at once if the connection is idle. Otherwise those of one turn of the event loop leave in one
write. Replies come back in order, and a call that is cancelled keeps its place in that order, so no reply can
reach the wrong caller. Past a limit on the bytes in flight, commands wait here, where they are still known
not to have run.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import Any, cast

import hiredis

from statecar.errors import OutcomeUnknown, Throttled, Unavailable

MAX_BACKLOG_BYTES = 32 * 2**20
MAX_IN_FLIGHT_BYTES = 4 * 2**20
_BYTES_TO_TRACK_A_CALL = 256
_WORTH_A_COPY_BYTES = 8192
_FEED_BYTES = 16 * 1024
"""After each reply, hiredis moves all that it has been fed to the start of its buffer."""
_WATCHDOG_TICKS = 4
_NOT_YET = object()
NOT_REDIS = "gave an answer that is not Redis's"

# hiredis's own annotation allows a tuple of one word only.
pack_command: Callable[[tuple[str | bytes | int, ...]], bytes] = cast(Any, hiredis.pack_command)


def _weight(packed: bytes) -> int:
    return len(packed) + _BYTES_TO_TRACK_A_CALL


class Pipe(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, label: str, timeout: float) -> None:
        self.is_open = False
        """Whether it takes new calls."""
        self.values_in_flight = 0
        """Values of unknown size that were asked for and have not come, even if their callers have left."""
        self._label = label
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(notEnoughData=_NOT_YET)
        self._next_reply: Callable[[], Any] = self._reader.gets
        self._unsent: list[bytes] = []
        self._backlog = 0
        self._bytes_in_flight = 0
        """Sent since the last moment when every sent call had its reply."""
        self._is_holding = False
        self._waiting: deque[tuple[asyncio.Future[Any], int, int, bool]] = deque()
        """For each call in order: its future, and the last three arguments of `send`."""
        self._replies: list[Any] = []
        """Those that have come, for a call that waits for more."""
        self._silent_ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def take_over(self, stream: asyncio.StreamWriter) -> None:
        self._stream = stream  # it would close the socket if it were collected
        self._transport = cast(asyncio.Transport, stream.transport)
        self._transport.set_protocol(self)
        self.is_open = True
        self._watch()

    def send(
        self, packed: bytes, replies: int = 1, values: int = 0, writes: bool = False
    ) -> asyncio.Future[Any]:
        """The reply, or a list of them. An error reply is a `hiredis.ReplyError` value, not raised.

        `values` counts the values of unknown size that it asks for. If the connection ends first, a call
        that `writes` and was sent fails with `OutcomeUnknown`, and any other with `Unavailable`.
        """
        if not self.is_open:
            raise Unavailable(f"the connection to {self._label} closed")
        if not (self._waiting or self._transport.is_closing()):
            self._bytes_in_flight = len(packed)
            self._transport.write(packed)
        elif self._backlog > MAX_BACKLOG_BYTES:
            raise Throttled(f"{self._label} is not keeping up: {MAX_BACKLOG_BYTES >> 20} MiB wait to be sent")
        else:
            if not self._unsent:
                self._loop.call_soon(self._flush)
            self._backlog += len(packed) + _BYTES_TO_TRACK_A_CALL
            self._unsent.append(packed)
        future = self._loop.create_future()
        self._waiting.append((future, replies, values, writes))
        self.values_in_flight += values
        return future

    def retire(self) -> None:
        """Closes once the calls in flight have their replies."""
        self.is_open = False
        if not self._waiting:
            self.close()

    def close(self, why: str = "closed") -> None:
        if self._watchdog is None:
            return
        self.is_open = False
        self._watchdog.cancel()
        self._watchdog = None
        self._transport.abort()
        sent = len(self._waiting) - len(self._unsent)
        message = f"the connection to {self._label} {why}"
        for position, (future, *_, writes) in enumerate(self._waiting):
            if future.done():
                continue
            if writes and position < sent:
                future.set_exception(OutcomeUnknown(f"{message} after the write was sent"))
            else:
                future.set_exception(Unavailable(message))
        self._waiting.clear()
        self._unsent.clear()

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        waiting, replies, unread = self._waiting, self._replies, len(data)
        try:
            while unread > 0:
                self._reader.feed(data, len(data) - unread, unread if unread < _FEED_BYTES else _FEED_BYTES)
                unread -= _FEED_BYTES
                replies += iter(self._next_reply, _NOT_YET)
                while replies and (count := waiting[0][1]) <= len(replies):
                    future, _, values, _ = waiting.popleft()
                    self.values_in_flight -= values
                    if not future.done():
                        future.set_result(replies[0] if count == 1 else replies[:count])
                    del replies[:count]
        except (hiredis.ProtocolError, IndexError):
            self.close(NOT_REDIS)
        if len(waiting) == len(self._unsent):
            self._bytes_in_flight = 0
            if self._is_holding:
                self._drop_abandoned()
                self._flush()
        if not self.is_open:
            self.retire()

    def eof_received(self) -> None:
        self.close("was closed by the server")

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("was lost")

    def _drop_abandoned(self) -> None:
        """A write must not land long after its caller has given up."""
        held = zip(self._unsent, self._waiting, strict=True)
        wanted = [(packed, call) for packed, call in held if not call[0].done()]
        self._unsent = [packed for packed, _ in wanted]
        self._waiting = deque(call for _, call in wanted)
        self._backlog = sum(map(_weight, self._unsent))
        self.values_in_flight = sum(values for _, _, values, _ in self._waiting)

    def _flush(self) -> None:
        if self._transport.is_closing():
            self.close("was lost")
            return
        packed, size = self._unsent, self._backlog
        if self._bytes_in_flight + size > MAX_IN_FLIGHT_BYTES:
            if self._bytes_in_flight:
                self._is_holding = True
                return
            totals = list(accumulate(map(_weight, packed)))
            count = max(bisect_right(totals, MAX_IN_FLIGHT_BYTES), 1)
            packed, size = packed[:count], totals[count - 1]
        self._unsent = self._unsent[len(packed) :]
        self._is_holding = bool(self._unsent)
        self._backlog -= size
        self._bytes_in_flight += size
        if size > _WORTH_A_COPY_BYTES * len(packed):
            self._transport.writelines(packed)
        else:
            self._transport.write(b"".join(packed))
        if not self.is_open:
            self.retire()

    def _watch(self) -> None:
        # Counting ticks, not time, keeps a paused process from blaming the server.
        self._silent_ticks = self._silent_ticks + 1 if self._waiting else 0
        if self._silent_ticks > _WATCHDOG_TICKS:
            self.close(f"gave no reply for {self._timeout:g}s")
        else:
            self._watchdog = self._loop.call_later(self._timeout / _WATCHDOG_TICKS, self._watch)
