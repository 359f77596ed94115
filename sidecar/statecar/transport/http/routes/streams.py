"""Replies that take long: they stop when their caller leaves."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator
from typing import TypeVar

from statecar.errors import OutcomeUnknown, Unavailable
from statecar.telemetry.tally import tally
from statecar.transport.common.reporting import CALLER_LEFT
from statecar.transport.http.replies import Reply, Write
from statecar.transport.http.request import Request

T = TypeVar("T")

_HEARTBEAT_SECONDS = 15
_PIECE_BYTES = 16 * 1024
_LINE_BREAKS = bytes.maketrans(b"\r\n", b"  ")


def event(name: str, json_text: bytes) -> bytes:
    # In JSON a line break can only be whitespace, and here it would end the event.
    return b"event: %s\ndata: %s\n\n" % (name.encode(), json_text.translate(_LINE_BREAKS))


async def unless_caller_leaves(request: Request, work: Awaitable[T], *, writes: bool = False) -> T:
    """In the caller's own task, so that no other call runs between its result and the count of its reply."""

    async def stop_when_caller_leaves() -> None:
        await request.caller.disconnected()
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            stopping = asyncio.create_task(stop_when_caller_leaves())
            try:
                return await work
            finally:
                stopping.cancel()
    except TimeoutError:
        tally().fail(CALLER_LEFT)
        raise (OutcomeUnknown if writes else Unavailable)(
            "the call stopped when its caller closed the connection"
        ) from None


def in_pieces(events: Iterable[bytes]) -> Iterator[bytes]:
    """Watchers share their events, so each copies only the little that it is about to write."""
    piece = b""
    for each in events:
        sent = 0
        while len(each) - sent > 2 * _PIECE_BYTES:  # which leaves the event's end in one piece
            yield piece + each[sent : (sent := sent + _PIECE_BYTES)]
            piece = b""
        if len(piece := piece + each[sent:]) >= _PIECE_BYTES:
            yield piece
            piece = b""
    if piece:
        yield piece


def event_stream(first: bytes, events: AsyncGenerator[bytes], request: Request, stop: asyncio.Event) -> Reply:
    """Server-sent events."""

    async def stream(write: Write) -> None:
        piece = first

        async def relay() -> None:
            nonlocal piece
            await write(piece)
            async for piece in events:
                await write(piece)

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                if piece.endswith(b"\n\n"):  # never in the middle of an event
                    await write(b":\n\n")

        async with contextlib.aclosing(events):
            relaying = asyncio.ensure_future(relay())
            await _first_of(relaying, keep_alive(), request.caller.disconnected(), stop.wait())
            if not relaying.cancelled():
                relaying.result()

    return Reply(200, b"", [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")], stream)


async def _first_of(*work: Awaitable[object]) -> None:
    """Returns once one has ended and the others have been cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
