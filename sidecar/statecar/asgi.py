"""Statecar's HTTP API as a FastAPI application, for any ASGI server or test client."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from fastapi import FastAPI

from statecar import text
from statecar.cli.arguments import parse_app_id
from statecar.process.config import (
    LOOPBACK,
    Config,
    api_token_from_environment,
    identity_of,
    origins,
    resource_folders,
    slow_call_threshold_from_environment,
)
from statecar.transport.common.lifetime import running
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.app import SidecarApp
from statecar.transport.http.server.uvicorn_server import HttpProtocol

__all__ = ["HttpProtocol", "create_app"]


def create_app(
    *,
    app_id: str = "app",
    resources_path: str | Path | Sequence[str | Path] = (),
    config: str | Path | None = None,
    allowed_origins: str | Sequence[str] = (),
    listen_addresses: str | Sequence[str] = LOOPBACK,
    max_body_size: int = Config.max_body_bytes,
    read_only: bool = False,
    read_only_stores: str | Sequence[str] = (),
) -> FastAPI:
    """The arguments are flags of `statecar run`. The lifespan loads the Components and closes the stores."""
    try:
        parse_app_id(app_id)
    except ValueError as error:
        raise ValueError(f"app_id {error}") from None
    settings = Config(
        identity=identity_of(app_id),
        resource_paths=resource_folders(
            [resources_path] if isinstance(resources_path, str | Path) else resources_path
        ),
        configuration=Path(config).expanduser().absolute() if config else None,
        allowed_origins=origins(_listed(allowed_origins)),
        listen_addresses=_listed(listen_addresses) or LOOPBACK,
        max_body_bytes=max_body_size,
        read_only=read_only,
        read_only_stores=_listed(read_only_stores),
        api_token=api_token_from_environment(),
        slow_call_seconds=slow_call_threshold_from_environment(),
    )

    @contextlib.asynccontextmanager
    async def lifespan(app: SidecarApp) -> AsyncIterator[None]:
        sidecar = Sidecar(settings)  # a new one each time, as a test client starts a new event loop
        async with running(sidecar):
            await sidecar.registry.ready.wait()
            app.attach(sidecar)
            stopping = asyncio.create_task(_stop_server_when_asked(sidecar))
            try:
                yield
            finally:
                stopping.cancel()
                sidecar.draining.set()
                app.state.sidecar = None

    return SidecarApp(settings, lifespan)


def _listed(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(text.comma_list(given) if isinstance(given, str) else given)


async def _stop_server_when_asked(sidecar: Sidecar) -> None:
    """For `POST /v1.0/shutdown`: ASGI has no message that stops a server."""
    await sidecar.stopping.wait()
    sidecar.draining.set()
    os.kill(os.getpid(), signal.SIGTERM)
