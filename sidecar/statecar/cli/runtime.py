"""Wires a source, the registry and the servers together, and takes them down in order."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
from collections.abc import Coroutine
from typing import Any

from statecar.process.child import Child
from statecar.process.config import Config
from statecar.process.listeners import Listeners, describe
from statecar.transport.common.lifetime import running
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc.app import GrpcApp
from statecar.transport.grpc.server import serve_grpc
from statecar.transport.http.app import probe_app
from statecar.transport.http.metrics_app import metrics_app
from statecar.transport.http.server.uvicorn_server import serve_public
from statecar.transport.http.serving import serve_api

log = logging.getLogger(__name__)

# More objects than 64 calls in flight hold, so that the garbage collector does not keep scanning them.
_YOUNG_OBJECTS = 5000
_HEAP_SLACK_BYTES = 8 * 2**20


async def run(config: Config, listeners: Listeners) -> int:
    """Returns the exit status."""
    gc.set_threshold(_YOUNG_OBJECTS)
    _keep_heap_slack()
    sidecar = Sidecar(config)
    child = Child(config, listeners) if config.command else None
    _handle_signals(sidecar, child)
    try:
        async with running(sidecar), asyncio.TaskGroup() as tasks:
            announcing = tasks.create_task(
                _announce(sidecar, describe(listeners.http), describe(listeners.grpc))
            )
            servers = [tasks.create_task(server) for server in _servers(sidecar, listeners)]
            status = await _with_child(sidecar, child) if child else await _until_stopped(sidecar)
            log.info("finishing the calls in flight")
            sidecar.draining.set()
            await asyncio.wait(servers)
            announcing.cancel()
    finally:
        for file in listeners.socket_files:
            file.unlink(missing_ok=True)
    return status


def _keep_heap_slack() -> None:
    """glibc keeps free memory up to twice the largest block that was ever freed: see M_MMAP_THRESHOLD.

    With less, it returns a large value's pages after each call, and faulting them in doubles the call's cost.
    """
    bytes(_HEAP_SLACK_BYTES // 2)


def _servers(sidecar: Sidecar, listeners: Listeners) -> list[Coroutine[Any, Any, None]]:
    servers = [serve_api(sidecar, listeners.http), serve_grpc(GrpcApp(sidecar), listeners.grpc)]
    if listeners.pluggable:
        from statecar.transport.pluggable.app import PluggableApp

        servers.append(serve_grpc(PluggableApp(sidecar), listeners.pluggable))
    if listeners.public:
        servers.append(serve_public(probe_app(sidecar), sidecar, listeners.public))
    if listeners.metrics:
        servers.append(serve_public(metrics_app(sidecar), sidecar, listeners.metrics))
    return servers


def _handle_signals(sidecar: Sidecar, child: Child | None) -> None:
    def stop(signal_number: int) -> None:
        # A terminal sends Ctrl-C to the app as well, and a second one often means "exit at once".
        if child and child.started:
            if signal_number != signal.SIGINT or not os.isatty(0):
                child.send(signal_number)
        else:
            sidecar.stopping.set()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop, signal_number)


async def _until_stopped(sidecar: Sidecar) -> int:
    await sidecar.stopping.wait()
    await asyncio.sleep(sidecar.config.block_shutdown_seconds)
    return 0


async def _with_child(sidecar: Sidecar, child: Child) -> int:
    """The sidecar outlives the app, so that the app can save while it shuts down."""
    stopping = asyncio.ensure_future(sidecar.stopping.wait())
    ready = asyncio.ensure_future(sidecar.registry.ready.wait())
    await asyncio.wait([ready, stopping], return_when=asyncio.FIRST_COMPLETED)
    if stopping.done():
        return 0
    app = asyncio.ensure_future(child.run())
    await asyncio.wait([app, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    child.send(signal.SIGTERM)
    return await app


async def _announce(sidecar: Sidecar, http_address: str, grpc_address: str) -> None:
    await sidecar.registry.ready.wait()
    gc.freeze()  # what start-up made is never garbage, and scanning it again pauses calls
    config = sidecar.config
    log.info(
        "app %s is served at %s (HTTP) and %s (gRPC)",
        config.identity.app_id,
        http_address,
        grpc_address,
    )
    if config.pluggable_socket:
        log.info("daprd finds the type state.statecar at %s", config.pluggable_socket)
    while not sidecar.app_is_up:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(config.app_address, config.app_port)
            writer.close()
            sidecar.app_is_up = True
        await asyncio.sleep(0.1)
