"""Serves the gRPC application on h2corn, on sockets that are already bound."""

import asyncio
import contextlib
import socket

import h2corn
from h2corn import _lib

from statecar.api.sidecar import Sidecar
from statecar.grpc.app import GrpcApp

_MAX_STREAMS = 1024
# A message that waits for admission lies unread in both windows. The stream's is the smallest there is, and
# the connection's has room beyond all that may wait, so that an admitted message can always arrive.
_STREAM_WINDOW = 2**16 - 1
_CONNECTION_WINDOW = 160 * _STREAM_WINDOW


async def serve_grpc(sidecar: Sidecar, sockets: list[socket.socket]) -> None:
    """Returns once the sidecar is draining and the calls in flight have finished."""
    config = sidecar.config
    options = h2corn.Config(
        bind=tuple(f"fd://{each.fileno()}" for each in sockets),
        grpc=True,
        http1=False,  # which also keeps web pages out: no browser speaks HTTP/2 without TLS
        lifespan="off",
        access_log=False,
        log_format="json",
        date_header=False,
        runtime_threads=1,
        max_concurrent_streams=_MAX_STREAMS,
        h2_initial_stream_window_size=_STREAM_WINDOW,
        h2_initial_connection_window_size=_CONNECTION_WINDOW,
        h2_max_header_list_size=config.max_header_bytes,
        limit_request_fields=0,
        # A client cannot tell a connection closed for idleness from a lost write.
        timeout_keep_alive=0,
        timeout_graceful_shutdown=min(config.graceful_seconds, 1),  # for the last bytes; calls drain first
    )
    # No setting turns the banner off, and it would bypass the log's level and format.
    _lib.emit_banner = lambda config, tls: None
    app = GrpcApp(sidecar)
    server = h2corn.Server(app, options)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve())
        await server.wait_started()
        await sidecar.draining.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.drained(), config.graceful_seconds)
        server.shutdown()
