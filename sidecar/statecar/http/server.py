"""Serves an ASGI application on uvicorn, on sockets that are already bound."""

import asyncio
import contextlib
import math
import socket
from collections.abc import Generator

import uvicorn
from starlette.types import ASGIApp, Scope

from statecar.config import Config
from statecar.http.intake import TICKET, ticket_for
from statecar.http.protocol import SidecarProtocol
from statecar.state.admission import SMALL_BODY_BYTES, Admission


class _AdmittingProtocol(SidecarProtocol):
    """Admits a large body as its first bytes arrive.

    The handler would be too late: in one turn of the event loop, each of a thousand connections can deliver
    a quarter of a megabyte.
    """

    admission: Admission | None
    max_body_bytes: int

    def on_body(self, body: bytes) -> None:
        scope: Scope = self.scope  # type: ignore[assignment]
        cycle = self.cycle
        if (
            (TICKET in scope or len(body) + len(cycle.body) > SMALL_BODY_BYTES)
            and self.admission
            # A handler that has ended, or may never run, would not release the ticket.
            and not (cycle.response_started or self.pipeline or scope["method"] == "OPTIONS")
            and ticket_for(scope, self.admission, self.max_body_bytes).state == "done"
        ):
            cycle.message_event.set()
        else:
            super().on_body(body)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self._stop = stop

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        yield  # the sidecar handles signals once, for all of its servers

    async def main_loop(self) -> None:
        await self._stop.wait()


async def serve_http(
    app: ASGIApp,
    sockets: list[socket.socket],
    config: Config,
    stop: asyncio.Event,
    room: Admission | None = None,
) -> None:
    """Returns after `stop`, once the calls in flight have finished. With `room`, `app` releases tickets."""

    class Protocol(_AdmittingProtocol):
        admission = room
        max_body_bytes = config.max_body_bytes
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
        timeout_graceful_shutdown=math.ceil(config.graceful_seconds),
    )
    await _Server(options, stop).serve(sockets)
