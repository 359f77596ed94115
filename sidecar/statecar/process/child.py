"""The app that `statecar run -- COMMAND` starts."""

import asyncio
import contextlib
import logging
import os

from statecar.process.config import Config
from statecar.process.listeners import Listeners, describe, port_of

log = logging.getLogger(__name__)

_NOT_STARTED = 127
# Inherited, these would lead the app to some other sidecar: SDKs prefer an endpoint to a port.
_SIDECAR_ADDRESSES = ("DAPR_HTTP_ENDPOINT", "DAPR_GRPC_ENDPOINT", "DAPR_HTTP_PORT", "DAPR_GRPC_PORT")


class Child:
    def __init__(self, config: Config, listeners: Listeners) -> None:
        self._config = config
        self._listeners = listeners
        self._process: asyncio.subprocess.Process | None = None
        self._early_signal: int | None = None

    async def run(self) -> int:
        """The exit status, as a shell would give it."""
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._config.command, env=self._environment()
            )
        except OSError as error:
            log.error("cannot start %s: %s", self._config.command[0], error.strerror)
            return _NOT_STARTED
        if self._early_signal:
            self.send(self._early_signal)
        status = await self._process.wait()
        return status if status >= 0 else 128 - status

    @property
    def started(self) -> bool:
        return self._process is not None

    def send(self, signal_number: int) -> None:
        if not self._process:
            self._early_signal = signal_number
        elif self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(signal_number)

    def _environment(self) -> dict[str, str]:
        config, listeners = self._config, self._listeners
        if config.pluggable_socket:  # Dapr's variables lead to daprd, which may be this very command
            ports = {
                "STATECAR_HTTP_PORT": port_of(listeners.http),
                "STATECAR_GRPC_PORT": port_of(listeners.grpc),
            }
            return os.environ | {name: str(port) for name, port in ports.items() if port}
        added = {
            "APP_ID": config.identity.app_id,
            "APP_PORT": config.app_port,
            "APP_CHANNEL_ADDRESS": config.app_address,
            "DAPR_HTTP_PORT": port_of(listeners.http),
            "DAPR_GRPC_PORT": port_of(listeners.grpc),
            "DAPR_METRICS_PORT": port_of(listeners.metrics),
        }
        if config.socket_folder:
            added["DAPR_GRPC_ENDPOINT"] = f"unix://{describe(listeners.grpc)}"
        inherited = {name: value for name, value in os.environ.items() if name not in _SIDECAR_ADDRESSES}
        return inherited | {name: str(value) for name, value in added.items() if value is not None}
