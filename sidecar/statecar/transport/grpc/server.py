"""Serves gRPC on sockets that are already bound."""

import asyncio
import contextlib
import functools
import socket
import time

from statecar.http2.connection import Connection, Server
from statecar.http2.frames import Error
from statecar.transport.common.accepting import LAST_REPLY_SECONDS, NEXT_CALL_SECONDS, accepting, wind_down
from statecar.transport.grpc.app import SHUTTING_DOWN, WRONG_PORT, GrpcApp

STALL_SECONDS = 30


async def serve_grpc(app: GrpcApp, sockets: list[socket.socket]) -> None:
    """Returns once the sidecar is draining and the calls in flight have finished."""
    sidecar, config = app.sidecar, app.sidecar.config
    server = Server(config.max_header_bytes, STALL_SECONDS, WRONG_PORT)
    connections = server.connections
    async with accepting(sockets, lambda: Connection(server, functools.partial(app.start_call, set()))):
        await sidecar.draining.wait()
        grace_ends = time.monotonic() + config.graceful_seconds
        # Later calls are refused, so these are the last that can write.
        await wind_down({each.task for each in server.streams if each.task}, config.graceful_seconds)
    await asyncio.gather(*(each.announce_shutdown(SHUTTING_DOWN, NEXT_CALL_SECONDS) for each in connections))
    await _until_lost(connections, NEXT_CALL_SECONDS)
    for connection in connections:
        connection.go_away(Error.NONE, SHUTTING_DOWN)
    await _until_lost(connections, max(grace_ends - time.monotonic(), LAST_REPLY_SECONDS))


async def _until_lost(connections: set[Connection], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for connection in list(connections):
                await connection.lost.wait()
