"""Binds the sidecar's ports, before anything else, so that a port in use is the first thing said."""

import contextlib
import errno
import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from statecar.process.config import LOOPBACK, SOCKETS_FOLDER_VARIABLE, Config, default_ports
from statecar.text import host_and_port

log = logging.getLogger(__name__)

_EVERYWHERE = ("0.0.0.0", "::")
_ANY_USER, _OWN_GROUP = 0o666, 0o660
BACKLOG = 2048


class CannotListen(Exception):
    pass


@dataclass(frozen=True)
class Listeners:
    http: list[socket.socket]
    grpc: list[socket.socket]
    public: list[socket.socket]
    metrics: list[socket.socket]
    pluggable: list[socket.socket]
    socket_files: list[Path]


def port_of(sockets: Sequence[socket.socket]) -> int | None:
    return next((each.getsockname()[1] for each in sockets if each.family != socket.AF_UNIX), None)


def describe(sockets: Sequence[socket.socket]) -> str:
    address = sockets[0].getsockname()
    if isinstance(address, str):
        return address
    return host_and_port(address[:2])


def socket_name(app_id: str, api: str) -> str:
    return f"dapr-{app_id}-{api}.socket"


def bind(config: Config) -> Listeners:
    # The kubelet and Prometheus come from outside the pod.
    reachable = _EVERYWHERE if config.in_kubernetes else config.listen_addresses
    files = []
    if config.socket_folder:
        files = [config.socket_folder / socket_name(config.identity.app_id, api) for api in ("http", "grpc")]
        # In a pod the app may be another user, and only the pod can see the volume.
        mode = _ANY_USER if config.in_kubernetes else _OWN_GROUP
        http, grpc = ([_bind_file(file, mode, "--unix-domain-socket")] for file in files)
    else:
        http = _bind_port(config.listen_addresses, config.http_port, "--dapr-http-port")
        grpc = _bind_port(config.listen_addresses, config.grpc_port, "--dapr-grpc-port")
    public, metrics = [], []
    if config.public_port is not None:
        public = _bind_port(config.public_addresses or reachable, config.public_port, "--dapr-public-port")
    if config.metrics_enabled:
        try:
            usual = default_ports(bool(config.pluggable_socket)).metrics
            port = usual if config.metrics_port is None else config.metrics_port
            metrics = _bind_port(config.metrics_addresses or reachable, port, "--metrics-port")
        except CannotListen as error:
            if config.metrics_port is not None:
                raise
            log.warning("serving no metrics: %s", error)
    pluggable = []
    if config.pluggable_socket:  # last, as any daprd that starts waits on a socket that nothing serves
        pluggable = [_bind_for_daprd(config.pluggable_socket, config)]
        files.append(config.pluggable_socket)
    return Listeners(http, grpc, public, metrics, pluggable, files)


def _bind_for_daprd(path: Path, config: Config) -> socket.socket:
    """daprd may be another user, and sends no token. So the socket is as open as the API's ports."""
    with contextlib.suppress(OSError):  # binding says what is wrong
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    is_guarded = (config.api_token or config.socket_folder) and not config.in_kubernetes
    return _bind_file(path, _OWN_GROUP if is_guarded else _ANY_USER, SOCKETS_FOLDER_VARIABLE)


def _bind_port(hosts: Sequence[str], port: int, flag: str) -> list[socket.socket]:
    bound: list[socket.socket] = []
    for host in hosts:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            bound.append(socket.create_server((host, port_of(bound) or port), family=family, backlog=BACKLOG))
        except OSError as error:
            no_ipv6 = error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL) and host in (LOOPBACK[1], "::")
            if not (no_ipv6 and len(hosts) > 1):
                for each in bound:
                    each.close()
                raise CannotListen(
                    f"cannot listen on port {port} of {host}; change {flag}: {error.strerror}"
                ) from None
    return bound


def _bind_file(path: Path, mode: int, setting: str) -> socket.socket:
    try:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    raise OSError("another process is serving it")
            path.unlink()
        bound = socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG)
        path.chmod(mode)
    except OSError as error:
        raise CannotListen(f"cannot listen on {path}; check {setting}: {error}") from None
    return bound
