"""Keeps a sidecar's Components loaded while it is served, and closes its stores afterwards."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator

from statecar.components.definitions.model import Source
from statecar.components.sources.default import default_source
from statecar.components.sources.fetching import FetchingSource
from statecar.components.sources.folder import FolderSource
from statecar.process.config import Config
from statecar.transport.common.sidecar import Sidecar

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def running(sidecar: Sidecar) -> AsyncIterator[None]:
    """`sidecar.registry.ready` is set once each store has been tried."""
    source = FetchingSource(_source(sidecar.config), sidecar.config.identity, sidecar.policy.denies)
    try:
        async with asyncio.TaskGroup() as tasks:
            loading = tasks.create_task(source.run(sidecar.policy))
            measuring = tasks.create_task(sidecar.reporter.lag.run())
            yield
            measuring.cancel()
            loading.cancel()
    finally:
        await sidecar.registry.close()
        sidecar.tracer.close()


def _source(config: Config) -> Source:
    if config.in_kubernetes:
        from statecar.components.sources.operator import OperatorSource

        return OperatorSource.from_environment(os.environ)
    if config.resource_paths:
        log.info("loading Components from %s", ", ".join(map(str, config.resource_paths)))
        return FolderSource(config.resource_paths, config.identity)
    return default_source(config.identity)
