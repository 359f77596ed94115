"""Builds the sidecar's container from a pod's annotations."""

from dataclasses import dataclass

from statecar import text
from statecar.components.sources import wire
from statecar.process.config import BEHIND_DAPR_PORTS
from statecar.process.listeners import socket_name
from statecar_operator.config import Config
from statecar_operator.injection import annotations as read
from statecar_operator.injection.annotations import Annotations, BadPod
from statecar_operator.names import AUDIENCE, DAPRD, SIDECAR_BEHIND_DAPR, Manifest

USER = 65532
IDENTITY_VOLUME = "statecar-identity"
SCRATCH_VOLUME = "statecar-scratch"
SOCKET_VOLUME = "statecar-sockets"
_FOLDER = "/var/run/statecar"
_SOCKETS = f"{_FOLDER}/sockets"

_PORT = read.whole_number(1, 65535)
_DAPRS_PORTS = {"http": 3500, "public": 3501, "grpc": 50001, "metrics": 9090}
_PORTS_BEHIND_DAPR = {name: getattr(BEHIND_DAPR_PORTS, name) for name in _DAPRS_PORTS}


@dataclass(frozen=True)
class Sidecar:
    container: Manifest
    volumes: list[Manifest]
    ports: dict[str, int]
    socket_folder: str | None
    """Where the app's containers see the Unix sockets."""


def build(pod: Manifest, given: Annotations, config: Config, trust: str) -> Sidecar:
    ports = _ports(given)
    socket_folder = given.get("unix-domain-socket-path", read.folder)
    if socket_folder and socket_folder == given.of_daprd("unix-domain-socket-path").rstrip("/"):
        raise BadPod(
            f"daprd's sockets are in {socket_folder}: set {read.OURS}unix-domain-socket-path to another"
        )
    volumes = _own_volumes(with_sockets=bool(socket_folder))
    endpoint = _endpoint(pod, given, ports["http"], with_sockets=bool(socket_folder))
    port_prefix = "state" if given.behind_dapr else "dapr"  # a port's name has at most 15 characters
    container = {
        "name": SIDECAR_BEHIND_DAPR if given.behind_dapr else DAPRD,
        "image": _image(given, config),
        "imagePullPolicy": config.sidecar.image_pull_policy,
        "restartPolicy": "Always",
        "command": ["statecar", "run"],
        "args": _arguments(pod, given, ports, with_sockets=bool(socket_folder)),
        "env": _environment(given, config, trust, endpoint),
        "ports": [
            {"name": f"{port_prefix}-{name}", "containerPort": port, "protocol": "TCP"}
            for name, port in ports.items()
            if name != "public"
        ],
        "resources": _resources(given, config),
        "securityContext": _security(pod, given),
        "volumeMounts": _mounts(pod, given, volumes),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        # Not /healthz: that waits for the app's port, and the app starts only after this probe.
        "startupProbe": {
            "httpGet": {"path": "/v1.0/healthz/outbound", "port": ports["public"]},
            "periodSeconds": 1,
            "timeoutSeconds": 3,
            "failureThreshold": 600,
        },
        "readinessProbe": {
            "httpGet": {"path": "/v1.0/healthz", "port": ports["public"]},
            **_probe_timing(given, "readiness", delay=0, timeout=3, period=2, threshold=5),
        },
        "livenessProbe": {
            "tcpSocket": {"port": ports["public"]},
            **_probe_timing(given, "liveness", delay=180, timeout=3, period=10, threshold=5),
        },
    }
    given.get("enable-native-sidecar", text.boolean)  # always native
    return Sidecar(container, volumes, ports, socket_folder)


def start_without_stores(container: Manifest, *, behind_dapr: bool) -> None:
    """daprd still waits for the socket, which is bound before any port."""
    probe = container.pop("startupProbe", None)
    if probe and behind_dapr:
        if "httpGet" in probe:
            probe["tcpSocket"] = {"port": probe.pop("httpGet")["port"]}
        container["startupProbe"] = probe


def _image(given: Annotations, config: Config) -> str:
    # Under Dapr's spelling this names an image of daprd, which is not what was asked to be injected.
    ours = given.spelling("sidecar-image").startswith(read.OURS)
    return config.sidecar.image_for(given.get("sidecar-image", str) if ours else None)


def _ports(given: Annotations) -> dict[str, int]:
    defaults = _PORTS_BEHIND_DAPR if given.behind_dapr else _DAPRS_PORTS
    ports = {name: defaults[name] for name in ("http", "public")}
    wanted = {name: given.get(f"{name}-port", _PORT) or defaults[name] for name in ("grpc", "metrics")}
    if given.get("enable-metrics", text.boolean) is False:
        del wanted["metrics"]
    for name, port in wanted.items():
        if holder := next((other for other, taken in ports.items() if taken == port), None):
            raise BadPod(
                f"{port} is the sidecar's {holder}-port: set {given.spelling(f'{name}-port')} to another"
            )
        ports[name] = port
    if given.behind_dapr:
        _refuse_daprds_ports(ports, given)
    return ports


def _refuse_daprds_ports(ports: dict[str, int], given: Annotations) -> None:
    defaults = _DAPRS_PORTS | {"internal-grpc": 50002, "app": 0, "debug": 0}
    for holder, default in defaults.items():
        taken = given.of_daprd(f"{holder}-port") or str(default)
        for name, port in ports.items():
            if str(port) == taken:
                moved = f"{read.OURS}{name}" if name in ("grpc", "metrics") else f"{read.DAPRS}{holder}"
                raise BadPod(
                    f"{port} is Statecar's {name}-port and Dapr's {holder}-port: set {moved}-port to another"
                )


def _app_id(pod: Manifest, given: Annotations) -> str:
    if given.behind_dapr:
        daprds = given.of_daprd("app-id") or pod["metadata"].get("name", "")
        if not daprds or given.get("app-id", read.app_id) not in (None, daprds):
            raise BadPod(
                f"set {read.DAPRS}app-id, and no other id in {read.OURS}app-id: "
                "daprd stores the app's keys under its own id, so Statecar must have the same"
            )
    if app_id := given.get("app-id", read.app_id):
        return app_id
    try:
        return read.app_id(pod["metadata"].get("name", ""))
    except ValueError:
        prefix = given.spelling("enabled").removesuffix("enabled")
        raise BadPod(
            f'add an annotation such as {prefix}app-id: "orders" to the pod template: '
            "the app's keys are stored under that id, so it must be the same for each of its pods"
        ) from None


def _arguments(pod: Manifest, given: Annotations, ports: dict[str, int], *, with_sockets: bool) -> list[str]:
    app_port = given.get("app-port", read.whole_number(0, 65535)) or None
    for name, port in ports.items():
        if port == app_port:
            fix = f"set {given.spelling(f'{name}-port')}" if name in ("grpc", "metrics") else "move the app"
            raise BadPod(
                f"{given.spelling('app-port')} is {port}, which the sidecar uses: {fix} to another port"
            )
    old_body = given.get("http-max-request-size", read.whole_number(1))
    old_buffer = given.get("http-read-buffer-size", read.whole_number(1))
    shutdown = given.get("graceful-shutdown-seconds", read.whole_number(-1))
    flags = {
        "mode": "kubernetes",
        "behind-dapr": given.behind_dapr or None,
        "app-id": _app_id(pod, given),
        "app-port": app_port,
        "app-channel-address": given.get("app-channel-address", read.host),
        "config": given.get("config", read.name_of("Configuration")),
        "read-only": given.get("read-only", text.boolean) or None,  # an older image knows no such flag
        "read-only-stores": given.get("read-only-stores", read.store_names),
        "dapr-http-port": ports["http"],
        "dapr-grpc-port": ports["grpc"],
        "dapr-public-port": ports["public"],
        "dapr-listen-addresses": given.get("sidecar-listen-addresses", read.addresses),
        "enable-metrics": "metrics" in ports,
        "metrics-port": ports.get("metrics"),
        "log-level": given.get("log-level", read.one_of("debug", "info", "warn", "error", "fatal")),
        "log-as-json": given.get("log-as-json", text.boolean),
        "enable-api-logging": given.get("enable-api-logging", text.boolean),
        "max-body-size": given.get("max-body-size", read.size) or (old_body and f"{old_body}Mi"),
        "read-buffer-size": given.get("read-buffer-size", read.size) or (old_buffer and f"{old_buffer}Ki"),
        "dapr-graceful-shutdown-seconds": None if shutdown == -1 else shutdown,
        "dapr-block-shutdown-duration": given.get("block-shutdown-duration", read.duration),
        "unix-domain-socket": _SOCKETS if with_sockets else None,
    }
    return [
        f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in flags.items()
        if value is not None
    ]


def _endpoint(pod: Manifest, given: Annotations, port: int, *, with_sockets: bool) -> str | None:
    """Where `statecar get` finds the API under `kubectl exec`, if not at 127.0.0.1:3500."""
    if with_sockets:
        return f"unix://{_SOCKETS}/{socket_name(_app_id(pod, given), 'http')}"
    listed = text.comma_list(given.get("sidecar-listen-addresses", read.addresses) or "")
    if not listed or {"127.0.0.1", "0.0.0.0", "localhost"}.intersection(listed):
        return f"http://127.0.0.1:{port}" if given.behind_dapr else None
    return "http://" + text.host_and_port((listed[0].strip("[]"), port))


def _environment(given: Annotations, config: Config, trust: str, endpoint: str | None) -> list[Manifest]:
    own: dict[str, Manifest] = {
        "NAMESPACE": {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
        "POD_NAME": {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        wire.ADDRESS_VARIABLE: {"value": config.stream_address},
        wire.CA_VARIABLE: {"value": trust},
        wire.TOKEN_VARIABLE: {"value": f"{_FOLDER}/identity/token"},
        wire.CACHE_VARIABLE: {"value": f"{_FOLDER}/scratch"},
    }
    if endpoint:
        own["DAPR_HTTP_ENDPOINT"] = {"value": endpoint}
    if secret := given.get("api-token-secret", read.name_of("Secret")):
        own["DAPR_API_TOKEN"] = {"valueFrom": {"secretKeyRef": {"name": secret, "key": "token"}}}
    plain = given.get("env", read.variables) or {}
    from_secrets = given.get("env-from-secret", read.secret_variables) or {}
    for annotation, variables in (("env", plain), ("env-from-secret", from_secrets)):
        for taken in sorted(variables.keys() & {*own, "DAPR_ENV_KEYS"}):
            given.refuse(
                annotation,
                f"remove {taken} from the annotation {given.spelling(annotation)}: Statecar sets it",
            )
            del variables[taken]
    users: dict[str, Manifest] = {name: {"value": value} for name, value in plain.items()}
    users |= {name: {"valueFrom": {"secretKeyRef": reference}} for name, reference in from_secrets.items()}
    if users:
        own["DAPR_ENV_KEYS"] = {"value": " ".join(users)}
    everything = own | {"TMPDIR": {"value": f"{_FOLDER}/scratch"}} | users
    return [{"name": name, **source} for name, source in everything.items()]


def _resources(given: Annotations, config: Config) -> Manifest:
    resources: dict[str, dict[str, str]] = {"requests": {}, "limits": {}}
    for resource, read_limit in (("cpu", read.quantity), ("memory", read.memory_limit)):
        request = given.get(f"sidecar-{resource}-request", read.quantity)
        limit = given.get(f"sidecar-{resource}-limit", read_limit)
        if request and limit and read.amount(request) > read.amount(limit):
            raise BadPod(
                f"lower {given.spelling(f'sidecar-{resource}-request')} to the limit of {limit} or less"
            )
        default_request, default_limit = (
            str(config.sidecar.resources.get(kind, {}).get(resource) or "") for kind in resources
        )
        # A default gives way where it would contradict an annotation.
        if not request and default_request:
            request = min(default_request, limit or default_request, key=read.amount)
        if not limit and default_limit:
            limit = max(default_limit, request or default_limit, key=read.amount)
        for kind, value in (("requests", request), ("limits", limit)):
            if value:
                resources[kind][resource] = value
    return {kind: values for kind, values in resources.items() if values}


def _security(pod: Manifest, given: Annotations) -> Manifest:
    inherited = pod["spec"].get("securityContext") or {}
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    # Otherwise the user is left to the pod or the image, since OpenShift assigns its own.
    if inherited.get("runAsUser") == 0:
        context["runAsUser"] = USER
    profile = given.get("sidecar-seccomp-profile-type", read.one_of("RuntimeDefault", "Unconfined"))
    if profile or "seccompProfile" not in inherited:
        context["seccompProfile"] = {"type": profile or "RuntimeDefault"}
    return context


def _own_volumes(*, with_sockets: bool) -> list[Manifest]:
    token = {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}}
    volumes: list[Manifest] = [
        {"name": IDENTITY_VOLUME, "projected": {"sources": [token]}},
        {"name": SCRATCH_VOLUME, "emptyDir": {"medium": "Memory"}},
    ]
    if with_sockets:
        volumes.append({"name": SOCKET_VOLUME, "emptyDir": {"medium": "Memory"}})
    return volumes


def _mounts(pod: Manifest, given: Annotations, own: list[Manifest]) -> list[Manifest]:
    mounts = [
        {
            "name": volume["name"],
            "mountPath": f"{_FOLDER}/{volume['name'].removeprefix('statecar-')}",
            "readOnly": "projected" in volume,
        }
        for volume in own
    ]
    volumes = {volume["name"] for volume in pod["spec"].get("volumes") or ()}
    if taken := sorted(volumes & {volume["name"] for volume in own}):
        raise BadPod(f"rename the volume {taken[0]}: the sidecar has one of that name")
    for annotation in ("volume-mounts", "volume-mounts-rw"):
        for volume, folder in given.get(annotation, read.mounts) or ():
            source = f"the annotation {given.spelling(annotation)}"
            if volume not in volumes:
                given.refuse(
                    annotation, f"{source} names the volume {text.quote(volume)}: add it to the pod's volumes"
                )
            elif any(mount["mountPath"] == folder for mount in mounts):
                given.refuse(
                    annotation,
                    f"{source} mounts a second volume at {text.quote(folder)}: choose another path",
                )
            else:
                mounts.append(
                    {"name": volume, "mountPath": folder, "readOnly": annotation == "volume-mounts"}
                )
    return mounts


def _probe_timing(
    given: Annotations, probe: str, *, delay: int, timeout: int, period: int, threshold: int
) -> dict[str, int]:
    def number(name: str, least: int, default: int) -> int:
        written = given.get(f"sidecar-{probe}-probe-{name}", read.whole_number(least))
        return default if written is None else written

    return {
        "initialDelaySeconds": number("delay-seconds", 0, delay),
        "timeoutSeconds": number("timeout-seconds", 1, timeout),
        "periodSeconds": number("period-seconds", 1, period),
        "failureThreshold": number("threshold", 1, threshold),
    }
