"""A watch that outlives its connections."""

import contextlib
import logging
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Literal

import httpx

from statecar_client._errors import Unavailable, error_in
from statecar_client._link import Link, pauses
from statecar_client._values import decode, value_in_item

log = logging.getLogger("statecar_client")

SILENCE_SECONDS = 45  # three of the sidecar's heartbeats


@dataclass(frozen=True)
class Event:
    kind: Literal["put", "delete", "synced", "unreadable"]
    """`synced` ends the current state, at the start and after each reconnection."""
    key: str = ""
    value: Any = None
    """For `unreadable`, the cause."""
    etag: str | None = None


async def watch(link: Link, request: httpx.Request) -> AsyncGenerator[Event]:
    etags: dict[str, str | None] = {}
    give_up: float | None = time.monotonic() + link.retry_for  # so that a wrong address is an error
    waits = pauses()
    while True:
        unconfirmed = set(etags)
        try:
            async with contextlib.aclosing(_events(link, request)) as events:
                async for event in events:
                    give_up = None
                    unconfirmed.discard(event.key)
                    if event.kind == "synced":
                        for key in sorted(unconfirmed):
                            del etags[key]
                            yield Event("delete", key)
                        unconfirmed, waits = set(), pauses()
                    elif event.kind == "delete":
                        etags.pop(event.key, None)
                    elif event.etag and etags.get(event.key) == event.etag:
                        continue
                    else:
                        etags[event.key] = event.etag
                    yield event
        except Unavailable as error:
            if give_up is not None and time.monotonic() >= give_up:
                raise
            log.warning("a watch will reconnect: %s", error)
        await link.sleep(next(waits))


async def _events(link: Link, request: httpx.Request) -> AsyncGenerator[Event]:
    # httpx's own lines also end at characters such as U+2028, which a key or value may hold.
    line, name = bytearray(), b""
    async with contextlib.aclosing(link.stream(request)) as pieces:
        async for piece in pieces:
            *ends, rest = piece.split(b"\n")
            for end in ends:
                field, _, content = bytes(line + end).partition(b": ")
                line.clear()
                if field == b"event":
                    name = content
                elif field == b"data" and (event := _event(name, content)):
                    yield event
            line += rest
    raise Unavailable("the sidecar ended the stream")


def _event(name: bytes, data: bytes) -> Event | None:
    match name, decode(data):
        case b"error", _:
            raise error_in(400, data, writes=False)
        case b"synced", _:
            return Event("synced")
        case b"delete", item:
            return Event("delete", item["key"])
        case b"put", {"key": key, "error": cause}:
            return Event("unreadable", key, cause)
        case b"put", item:
            return Event("put", item["key"], value_in_item(item, "value"), item.get("etag"))
    return None
