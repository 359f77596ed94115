"""`statecar run`, with daprd's flags."""

import argparse
import gc
import logging
import os
from pathlib import Path

from statecar import text
from statecar.cli.arguments import parse_app_id, typed
from statecar.components.definitions.identity import Identity
from statecar.errors import Misconfigured
from statecar.process import listeners
from statecar.process.config import (
    HTTP_SERVERS,
    LOOPBACK,
    SLOW_CALL_VARIABLE,
    Config,
    api_token_from_environment,
    default_ports,
    identity_of,
    origins,
    pluggable_socket_from_environment,
    resource_folders,
    slow_call_threshold,
    slow_call_threshold_from_environment,
)
from statecar.telemetry import logs

log = logging.getLogger(__name__)

# daprd's flags for features that Statecar lacks and that a state user may still pass.
_IGNORED_VALUES = (
    *("placement-host-address", "scheduler-host-address", "actors-service", "reminders-service"),
    *("app-protocol", "app-max-concurrency", "app-health-check-path", "app-health-probe-interval"),
    *("app-health-probe-timeout", "app-health-threshold", "profile-port"),
    *("dapr-internal-grpc-port", "dapr-internal-grpc-listen-address", "disable-init-endpoints"),
    *(
        "scheduler-job-streams",
        "actors-disseminate-timeout",
        "sentry-address",
        "sentry-request-jwt-audiences",
    ),
    *("control-plane-address", "control-plane-namespace", "control-plane-trust-domain"),
)
_IGNORED_SWITCHES = (
    "enable-profiling",
    "enable-app-health-check",
    "app-ssl",
    "enable-mtls",
    "disable-builtin-k8s-secret-store",
)


def _port(written: str) -> int:
    if not 0 <= (port := text.integer(written)) < 65536:
        raise ValueError("must be from 0 to 65535")
    return port


def _size(written: str) -> int:
    if (size := text.size(written)) <= 0:
        raise ValueError("must be more than 0")
    return size


def _hosts(written: str) -> tuple[str, ...]:
    return tuple(host.strip("[]") for host in text.comma_list(written))


def _optional_port(written: str) -> int | None:
    """Compose files pass an empty text for a variable that is not set, and daprd takes it."""
    return _port(written) if written else None


def _optional_path(written: str) -> Path | None:
    return Path(written).expanduser().absolute() if written else None


def add_arguments(_name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument

    def switch(name: str, default: bool, meaning: str) -> None:
        add(
            name,
            nargs="?",
            const=True,
            default=default,
            type=typed(text.boolean),
            metavar="BOOL",
            help=meaning,
        )

    def port(*names: str, meaning: str) -> None:
        add(*names, type=typed(_port), metavar="PORT", help=meaning)

    add("--app-id", "-a", type=typed(parse_app_id), help="the prefix of this app's keys (default: app)")
    add(
        "--resources-path",
        action="extend",
        type=text.comma_list,
        metavar="FOLDER",
        help="manifests; may be repeated",
    )
    add("--components-path", "-d", type=text.comma_list, help=argparse.SUPPRESS)
    add("--mode", choices=("standalone", "kubernetes"), default="standalone", type=str.lower)
    switch("--behind-dapr", False, "also be daprd's state store, of the type state.statecar")
    switch("--read-only", False, "refuse writes to every store")
    add(
        "--read-only-stores",
        action="extend",
        type=text.comma_list,
        metavar="LIST",
        help="refuse writes to these stores",
    )
    port("--dapr-http-port", "-H", meaning="default: 3500, or 3510 behind daprd; 0 picks a free one")
    add(
        "--http-server",
        choices=HTTP_SERVERS,
        default=Config.http_server,
        type=str.lower,
        help="default: builtin, which is faster",
    )
    port("--dapr-grpc-port", "-G", meaning="default: 50001, or 50011 behind daprd")
    add(
        "--dapr-public-port",
        type=typed(_optional_port),
        metavar="PORT",
        help="health and metadata, with no token",
    )
    port("--metrics-port", "-M", meaning="default: 9090, or 9510 behind daprd")
    switch("--enable-metrics", True, "default: true")
    add("--dapr-listen-addresses", type=_hosts, metavar="LIST", help="default: loopback")
    for name in ("--dapr-public-listen-address", "--metrics-listen-address"):
        add(name, type=_hosts, default=(), metavar="HOST", help="default: those of the API")
    add(
        "--unix-domain-socket",
        "-u",
        type=_optional_path,
        metavar="FOLDER",
        help="serve on sockets there, not on ports",
    )
    add("--allowed-origins", type=text.comma_list, default=(), metavar="LIST", help="web pages that may call")
    add("--max-body-size", type=typed(_size), metavar="SIZE", help="default: 4Mi")
    add("--read-buffer-size", type=typed(_size), metavar="SIZE", help="raises the 64Ki limit on headers")
    add("--dapr-http-max-request-size", type=int, default=-1, help=argparse.SUPPRESS)
    add("--dapr-http-read-buffer-size", type=int, default=-1, help=argparse.SUPPRESS)
    add("--app-port", "-p", type=typed(_optional_port), metavar="PORT", help="/v1.0/healthz waits for it")
    add("--app-channel-address", default=Config.app_address, metavar="HOST")
    add(
        "--config",
        "-c",
        action="extend",
        type=text.comma_list,
        metavar="FILE",
        help="a Dapr Configuration: API lists, denied Components, tracing",
    )
    add("--log-level", type=str.lower, choices=logs.LEVELS, default="info")
    add("--log-file", type=argparse.FileType("a", encoding="utf-8"), metavar="FILE", help="default: stdout")
    switch("--log-as-json", False, "one JSON object a line")
    switch("--enable-api-logging", False, "log each call's route and status")
    add(
        "--slow-call-threshold",
        type=typed(slow_call_threshold),
        metavar="DURATION",
        help=f"log calls that take longer; 0 logs none (default: ${SLOW_CALL_VARIABLE}, or 1s)",
    )
    add("--dapr-graceful-shutdown-seconds", type=int, default=-1, metavar="N", help="default: 5")
    add(
        "--dapr-block-shutdown-duration",
        type=typed(text.duration),
        default=0,
        metavar="DURATION",
        help="keep serving this long after SIGTERM",
    )
    for name in _IGNORED_VALUES:
        add(f"--{name}", help=argparse.SUPPRESS)
    for name in _IGNORED_SWITCHES:
        switch(f"--{name}", False, argparse.SUPPRESS)
    add("command", nargs="*", metavar="-- COMMAND", help="an app to start, with the ports in its environment")


def execute(options: argparse.Namespace) -> int:
    identity = identity_of(options.app_id)
    logs.configure(identity.app_id, options.log_level, options.log_as_json, options.log_file)
    try:
        config = _config(options, identity)
        bound = listeners.bind(config)

        # Imported once the ports are bound: a client that comes early then waits, and is not refused.
        gc.disable()  # imports make almost no garbage, and looking for it slows the start
        import uvloop

        from statecar.cli import runtime

        gc.freeze()
        gc.enable()
        return uvloop.run(runtime.run(config, bound))
    except (Misconfigured, listeners.CannotListen, OSError) as error:
        log.critical("%s", error)
        return 1


def _config(options: argparse.Namespace, identity: Identity) -> Config:
    in_kubernetes = options.mode == "kubernetes"
    if in_kubernetes and not options.app_id:
        raise Misconfigured("--mode kubernetes needs --app-id")
    folders = resource_folders(options.resources_path or options.components_path or ())
    configuration, *others = dict.fromkeys(options.config or [""])
    if others:
        raise Misconfigured("--config takes one file: merge the Configurations into one")
    api_token = api_token_from_environment()
    if in_kubernetes and "DAPR_API_TOKEN" in os.environ and not api_token:
        raise Misconfigured("the API token is empty: fill in the key token of the Secret in api-token-secret")
    old_body_size = max(options.dapr_http_max_request_size, 0) * 2**20
    graceful = options.dapr_graceful_shutdown_seconds
    ports = default_ports(options.behind_dapr)
    return Config(
        identity=identity,
        in_kubernetes=in_kubernetes,
        resource_paths=folders,
        listen_addresses=options.dapr_listen_addresses or LOOPBACK,
        public_addresses=options.dapr_public_listen_address,
        metrics_addresses=options.metrics_listen_address,
        http_server=options.http_server,
        http_port=ports.http if options.dapr_http_port is None else options.dapr_http_port,
        grpc_port=ports.grpc if options.dapr_grpc_port is None else options.dapr_grpc_port,
        public_port=options.dapr_public_port,
        metrics_enabled=options.enable_metrics,
        metrics_port=options.metrics_port,
        pluggable_socket=pluggable_socket_from_environment() if options.behind_dapr else None,
        socket_folder=options.unix_domain_socket,
        app_address=options.app_channel_address,
        app_port=options.app_port or None,
        api_token=api_token,
        allowed_origins=origins(options.allowed_origins),
        max_body_bytes=options.max_body_size or old_body_size or Config.max_body_bytes,
        max_header_bytes=max(
            options.read_buffer_size or options.dapr_http_read_buffer_size * 1024, Config.max_header_bytes
        ),
        read_only=options.read_only,
        read_only_stores=tuple(options.read_only_stores or ()),
        api_logging=options.enable_api_logging,
        slow_call_seconds=options.slow_call_threshold or slow_call_threshold_from_environment(),
        configuration=None if in_kubernetes else _optional_path(configuration),
        configuration_name=configuration if in_kubernetes and configuration else None,
        graceful_seconds=Config.graceful_seconds if graceful < 0 else graceful,
        block_shutdown_seconds=max(options.dapr_block_shutdown_duration, 0),
        command=tuple(options.command),
    )
