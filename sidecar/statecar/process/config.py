"""How one sidecar was asked to run."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from statecar import text
from statecar.components.definitions.identity import Identity
from statecar.errors import Misconfigured
from statecar.state.limits import DEFAULT_MAX_BODY_BYTES

LOOPBACK = ("127.0.0.1", "::1")
HTTP_SERVERS = ("builtin", "uvicorn")
SOCKETS_FOLDER_VARIABLE = "DAPR_COMPONENTS_SOCKETS_FOLDER"
SLOW_CALL_VARIABLE = "STATECAR_SLOW_CALL_THRESHOLD"
DEFAULT_SOCKETS_FOLDER = "/tmp/dapr-components-sockets"


class Ports(NamedTuple):
    http: int
    grpc: int
    public: int
    """Served only when asked for."""
    metrics: int


DAPR_PORTS = Ports(3500, 50001, 3501, 9090)
BEHIND_DAPR_PORTS = Ports(3510, 50011, 3511, 9510)


@dataclass(frozen=True, kw_only=True)
class Config:
    identity: Identity
    in_kubernetes: bool = False
    resource_paths: tuple[Path, ...] = ()
    listen_addresses: tuple[str, ...] = LOOPBACK
    http_server: str = HTTP_SERVERS[0]
    http_port: int = DAPR_PORTS.http
    grpc_port: int = DAPR_PORTS.grpc
    public_port: int | None = None
    public_addresses: tuple[str, ...] = ()
    metrics_addresses: tuple[str, ...] = ()
    """These two default to the API's addresses, and in Kubernetes to all."""
    metrics_enabled: bool = True
    metrics_port: int | None = None
    """None is the default port, if that is free."""
    pluggable_socket: Path | None = None
    """Behind daprd, where it finds this sidecar."""
    socket_folder: Path | None = None
    app_address: str = "127.0.0.1"
    app_port: int | None = None
    api_token: str = field(default="", repr=False)
    allowed_origins: tuple[str, ...] = ()
    max_body_bytes: int = DEFAULT_MAX_BODY_BYTES
    max_header_bytes: int = 64 * 1024
    api_logging: bool = False
    slow_call_seconds: float = 1.0
    read_only: bool = False
    read_only_stores: tuple[str, ...] = ()
    configuration: Path | None = None
    configuration_name: str | None = None
    """In Kubernetes, the Configuration that the operator is to send. No state is served without it."""
    graceful_seconds: float = 5.0
    block_shutdown_seconds: float = 0.0
    command: tuple[str, ...] = ()


def identity_of(app_id: str | None) -> Identity:
    return Identity(app_id or "app", os.environ.get("NAMESPACE", ""), os.environ.get("POD_NAME", ""))


def api_token_from_environment() -> str:
    return os.environ.get("DAPR_API_TOKEN", "").strip()


def slow_call_threshold(written: str) -> float:
    """Seconds. With 0, no call is slow."""
    if (seconds := text.duration(written)) < 0:
        raise ValueError("must not be negative")
    return seconds or math.inf


def slow_call_threshold_from_environment() -> float:
    written = os.environ.get(SLOW_CALL_VARIABLE, "").strip()
    try:
        return slow_call_threshold(written) if written else Config.slow_call_seconds
    except ValueError as error:
        raise Misconfigured(f"{SLOW_CALL_VARIABLE} {error}") from None


def default_ports(behind_dapr: bool) -> Ports:
    return BEHIND_DAPR_PORTS if behind_dapr else DAPR_PORTS


def pluggable_socket_from_environment() -> Path:
    """Its name gives daprd the type `state.statecar`."""
    return (
        Path(os.environ.get(SOCKETS_FOLDER_VARIABLE) or DEFAULT_SOCKETS_FOLDER).absolute() / "statecar.sock"
    )


def resource_folders(written: Iterable[str | Path]) -> tuple[Path, ...]:
    folders = tuple(dict.fromkeys(Path(folder).expanduser().absolute() for folder in written))
    for folder in folders:
        if not folder.is_dir():
            raise Misconfigured(f"--resources-path {folder} is not a folder")
    return folders


def origins(written: Iterable[str]) -> tuple[str, ...]:
    """As a browser sends them."""
    return tuple(origin.rstrip("/").lower() for origin in written)
