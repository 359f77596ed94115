"""Serves an ASGI application on uvicorn, on sockets that are already bound."""

import asyncio
import contextlib
import math
import socket
from collections.abc import Generator

import uvicorn
from starlette.types import ASGIApp

from statecar.config import Config
from statecar.http.protocol import SidecarProtocol

# A client cannot tell a connection closed for idleness from a lost write, so idle ones stay open.
_KEEP_ALIVE_SECONDS = 7 * 86400


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self._stop = stop

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        yield  # the sidecar handles signals once, for all of its servers

    async def main_loop(self) -> None:
        await self._stop.wait()


async def serve_http(app: ASGIApp, sockets: list[socket.socket], config: Config, stop: asyncio.Event) -> None:
    """Returns after `stop`, once the calls in flight have finished."""

    class Protocol(SidecarProtocol):
        max_header_bytes = config.max_header_bytes

    options = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(config.graceful_seconds),
    )
    await _Server(options, stop).serve(sockets)
