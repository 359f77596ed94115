"""The app that `statecar run -- COMMAND` starts."""

import asyncio
import contextlib
import logging
import os

from statecar.config import Config
from statecar.listeners import Listeners, port_of

log = logging.getLogger(__name__)

_NOT_STARTED = 127


class Child:
    def __init__(self, config: Config, listeners: Listeners) -> None:
        self._config = config
        self._listeners = listeners
        self._process: asyncio.subprocess.Process | None = None

    async def run(self) -> int:
        """The exit status, as a shell would give it."""
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._config.command, env=self._environment()
            )
        except OSError as error:
            log.error("cannot start %s: %s", self._config.command[0], error.strerror)
            return _NOT_STARTED
        status = await self._process.wait()
        return status if status >= 0 else 128 - status

    @property
    def started(self) -> bool:
        return self._process is not None

    def send(self, signal_number: int) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(signal_number)

    def _environment(self) -> dict[str, str]:
        config, listeners = self._config, self._listeners
        added = {
            "APP_ID": config.identity.app_id,
            "APP_PORT": config.app_port,
            "APP_CHANNEL_ADDRESS": config.app_address,
            "DAPR_HTTP_PORT": port_of(listeners.http),
            "DAPR_GRPC_PORT": port_of(listeners.grpc),
            "DAPR_METRICS_PORT": port_of(listeners.metrics),
        }
        # SDKs prefer an endpoint to a port, and an inherited one would lead to some other sidecar.
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("DAPR_HTTP_ENDPOINT", "DAPR_GRPC_ENDPOINT")
        }
        return inherited | {name: str(value) for name, value in added.items() if value is not None}
