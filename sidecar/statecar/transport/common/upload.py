"""A request's body as it arrives, within the sidecar's memory budget."""

import asyncio
import contextlib
from io import BytesIO

import msgspec

from statecar.errors import BadRequest, Overloaded, StateError
from statecar.state import garbage
from statecar.state.budget import SMALL_BYTES, Claim
from statecar.state.limits import BODY_SECONDS


class Upload(msgspec.Struct, kw_only=True, eq=False):
    """Its connection fills it, and must `admit` a large one as the first bytes come.

    The handler would be too late: in one turn of the event loop, each of a thousand connections can deliver
    a quarter of a megabyte.
    """

    size: int = 0
    ended: bool = False
    room: Claim | None = None
    """For a large body."""
    reply_room: Claim | None = None
    """For a large reply."""
    failure: StateError | None = None
    is_wanted: bool = True
    _start: bytes = b""
    """The first chunk, which is usually all."""
    _buffer: BytesIO | None = None
    _change: asyncio.Event | None = None

    @property
    def body(self) -> bytes:
        return self._buffer.getvalue() if self._buffer else self._start

    def add(self, chunk: bytes | memoryview) -> None:
        if self._buffer:
            self._buffer.write(chunk)
        elif self._start:
            self._buffer = BytesIO()
            self._buffer.writelines((self._start, chunk))
            self._start = b""
        elif self.is_wanted:
            self._start = chunk if isinstance(chunk, bytes) else bytes(chunk)
        self.size += len(chunk)

    def end(self) -> None:
        self.ended = True
        if self._change:
            self._change.set()

    def admit(self, room: Claim, size: int) -> None:
        """Takes room for a body of this size, or joins the queue for it."""
        self.room = room
        try:
            room.request(max(size, SMALL_BYTES + 1))
        except Overloaded as error:
            self.refuse(error.with_traceback(None))
        if self._change:
            self._change.set()

    def refuse(self, failure: StateError) -> None:
        self.failure = self.failure or failure
        self.release()
        if self._change:
            self._change.set()

    def release(self) -> None:
        """Frees the body. What arrives later is dropped."""
        self.is_wanted, self._start, self._buffer = False, b"", None
        if self.room:
            garbage.handled(self.room.size)
            self.room.release()

    def release_all(self) -> None:
        """Must be called once the reply has left the process, or was dropped."""
        self.release()
        if self.reply_room:
            self.reply_room.release()

    def ask_for_body(self) -> None:
        """Lets the client send the rest."""
        raise NotImplementedError

    async def arrive(self) -> None:
        """Returns once `body` is whole, and has its room."""
        if not (self.room or self.ended or self.failure):
            self.ask_for_body()
            await self._next_change()
        if self.room and not self.failure:
            with contextlib.suppress(Overloaded):
                await self.room.wait()
            if not (self.room.size and self.is_wanted):
                self.release()
                raise self.failure or self.room.refusal()
            self.ask_for_body()
            try:
                if not (self.ended or self.failure):
                    async with asyncio.timeout(BODY_SECONDS):  # a silent client must not keep its room
                        await self._next_change()
            except TimeoutError:
                raise BadRequest(f"the request did not arrive within the limit of {BODY_SECONDS}s") from None
        if self.failure:
            raise self.failure

    async def _next_change(self) -> None:
        self._change = asyncio.Event()
        await self._change.wait()
