"""Replies that take long: they stop when their caller leaves."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

from starlette.types import Send

from statecar.errors import Unavailable
from statecar.http.exchange import Reply, Request

T = TypeVar("T")

_HEARTBEAT_SECONDS = 15
_LINE_BREAKS = bytes.maketrans(b"\r\n", b"  ")


def event(name: str, json_text: bytes) -> bytes:
    # In JSON a line break can only be whitespace, and here it would end the event.
    return b"event: %s\ndata: %s\n\n" % (name.encode(), json_text.translate(_LINE_BREAKS))


async def unless_caller_leaves(request: Request, work: Awaitable[T]) -> T:
    working = asyncio.ensure_future(work)
    await _first_of(working, request.disconnected())
    if working.cancelled():
        raise Unavailable("the caller left")
    return working.result()


class EventStream(Reply, kw_only=True):
    """Server-sent events; `body` is the first of them."""

    events: AsyncGenerator[bytes]
    request: Request
    stop: asyncio.Event

    async def send(self, send: Send) -> None:
        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        async def relay() -> None:
            async for chunk in self.events:
                await write(chunk)

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await write(b":\n\n")

        async with contextlib.aclosing(self.events):
            self.headers += [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]
            await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
            await write(self.body)
            relaying = asyncio.ensure_future(relay())
            await _first_of(relaying, keep_alive(), self.request.disconnected(), self.stop.wait())
            if not relaying.cancelled():
                relaying.result()
        await send({"type": "http.response.body", "body": b""})


async def _first_of(*work: Awaitable[object]) -> None:
    """Returns once one has ended and the others have been cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
