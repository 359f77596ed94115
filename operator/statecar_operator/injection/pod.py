"""From a pod to the same pod with a sidecar. Doing it twice changes nothing more."""

import copy

from statecar import text
from statecar.components.sources import wire
from statecar_operator.config import Config
from statecar_operator.injection import pluggable, sidecar
from statecar_operator.injection.annotations import DAPRS, OURS, Annotations, BadPod
from statecar_operator.injection.containers import (
    add_missing,
    add_variables,
    all_containers,
    daprd_in,
    flag_of,
    listed,
    mount_at,
    name_of,
    statecar_in,
)
from statecar_operator.names import (
    BEHIND_DAPR_LABEL,
    DAPRD,
    INJECTED_LABEL,
    SIDECAR_BEHIND_DAPR,
    Manifest,
)

_MESH_PROXIES = {"istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"}
_MESH_CONTAINERS = _MESH_PROXIES | {
    "istio-init",
    "istio-validation",
    "linkerd-init",
    "linkerd-network-validator",
    "kuma-init",
    "kuma-validation",
    "consul-connect-inject-init",
}


def opted_in(pod: Manifest, *, beside_dapr: bool) -> bool:
    return text.is_true(Annotations(_written(pod)).switch(beside_dapr=beside_dapr))


def injected_app_id(pod: Manifest) -> str | None:
    container = statecar_in(pod["spec"])
    return flag_of(container, "app-id") if container else None


def is_behind_dapr(pod: Manifest) -> bool:
    """Whether the pod has a Statecar that serves daprd, even if daprd itself is missing."""
    return name_of(statecar_in(pod["spec"]) or {}) == SIDECAR_BEHIND_DAPR


def configuration_name(pod: Manifest) -> str | None:
    """The flag comes first: unlike an annotation, it cannot be edited while the pod runs."""
    flag = flag_of(statecar_in(pod["spec"]) or {}, "config")
    return flag or Annotations(_written(pod)).get("config", str)


def inject(pod: Manifest, config: Config, trust: str) -> tuple[Manifest, list[str]]:
    """The new pod, and warnings for whoever created it. Raises `BadPod`."""
    labels = pod["metadata"].get("labels") or {}
    if not Annotations(_written(pod)).enabled(labels, beside_dapr=config.beside_dapr):
        return pod, []
    pod = copy.deepcopy(pod)
    spec = pod["spec"]
    container = statecar_in(spec)
    behind_dapr = is_behind_dapr(pod) if container else _asks_for_both(pod, config)
    given = Annotations(_written(pod), behind_dapr=behind_dapr)
    warnings: list[str] = []
    is_new = container is None
    if container is None:
        if daprd_in(spec) and not behind_dapr:
            return pod, [
                f"no sidecar was added, as the pod has a container named {DAPRD}; to run Statecar behind "
                'it, set both dapr.io/enabled and statecar.io/enabled to "true"'
            ]
        container, warnings = _add_sidecar(pod, given, config, trust)

    # The rest also runs for a copy of an injected pod, and when other webhooks have changed the pod since.
    for variable in container["env"]:
        if variable["name"] == wire.CA_VARIABLE:
            variable["value"] = trust
    _introduce(pod, container, behind_dapr=behind_dapr)
    _share_components(spec, container, given)
    pluggable.share_sockets(spec, container, given)
    _order(spec, container, after={*_MESH_CONTAINERS, *pluggable.component_names(given)})
    if any(name_of(other) in _MESH_PROXIES for other in spec["containers"]):
        # That proxy starts after every init container, and the operator cannot be reached without it.
        sidecar.start_without_stores(container, behind_dapr=behind_dapr)
        warnings.append(
            "the mesh's proxy is not a native sidecar, so the app may start before its stores are open"
        )
    return pod, [*(given.unread() if is_new else ()), *warnings]


def _asks_for_both(pod: Manifest, config: Config) -> bool:
    """Dapr's injector takes only `true`. Where there is no Dapr, its switch asks for Statecar alone."""
    has_dapr = config.beside_dapr or daprd_in(pod["spec"]) is not None
    asks_dapr = _written(pod).get(DAPRS + "enabled", "").lower() == "true"
    return has_dapr and asks_dapr and opted_in(pod, beside_dapr=True)


def _add_sidecar(pod: Manifest, given: Annotations, config: Config, trust: str) -> tuple[Manifest, list[str]]:
    spec = pod["spec"]
    _refuse_where_it_cannot_run(spec, given)
    built = sidecar.build(pod, given, config, trust)
    warnings = []
    dns_policy = "ClusterFirstWithHostNet" if spec.get("hostNetwork") else "ClusterFirst"
    if spec.get("dnsPolicy", "ClusterFirst") not in (dns_policy, "ClusterFirstWithHostNet", "None"):
        warnings.append(f"the sidecar finds the operator by the cluster's DNS: set dnsPolicy: {dns_policy}")
    if not given.behind_dapr:  # Dapr may yet add them
        warnings += [
            f"{given.spelling('pluggable-components')} names {text.quote(name)}, which is no container here"
            for name in pluggable.component_names(given)
            if name not in map(name_of, all_containers(spec))
        ]
    for app in _apps(spec):
        declared = {
            port.get("containerPort") for port in listed(app, "ports") if port.get("protocol") != "UDP"
        }
        for name, port in built.ports.items():
            if port in declared:
                fix = (
                    f"set {given.spelling(f'{name}-port')}" if name in ("grpc", "metrics") else "move the app"
                )
                warnings.append(f"the sidecar listens on port {port}: if {name_of(app)} does too, {fix}")
        if built.socket_folder:
            if mount_at(app, built.socket_folder):
                raise BadPod(
                    f"{name_of(app)} already mounts a volume at {built.socket_folder}: "
                    f"set {given.spelling('unix-domain-socket-path')} to another folder"
                )
            add_missing(
                app, "volumeMounts", [{"name": sidecar.SOCKET_VOLUME, "mountPath": built.socket_folder}]
            )
    spec["initContainers"] = [built.container, *listed(spec, "initContainers")]
    add_missing(spec, "volumes", built.volumes)
    add_missing(spec, "imagePullSecrets", config.sidecar.image_pull_secrets)
    return built.container, warnings


def _refuse_where_it_cannot_run(spec: Manifest, given: Annotations) -> None:
    if (spec.get("os") or {}).get("name") == "windows":
        raise BadPod(f"the sidecar runs only on Linux: remove the annotation {given.spelling('enabled')}")
    guarded = given.get("api-token-secret", str) or given.get("unix-domain-socket-path", str)
    if spec.get("hostNetwork") and not guarded:
        raise BadPod(
            "with hostNetwork, every process on the node could read this app's state at localhost: "
            f"add the annotation {given.spelling('api-token-secret')}"
        )
    if given.behind_dapr and SIDECAR_BEHIND_DAPR in map(name_of, all_containers(spec)):
        raise BadPod(
            f"rename the container {SIDECAR_BEHIND_DAPR}, or remove the annotation {OURS}enabled: "
            "behind daprd the sidecar has that name"
        )


def _introduce(pod: Manifest, container: Manifest, *, behind_dapr: bool) -> None:
    """Labels, and the variables by which apps find the sidecar. Behind daprd, Dapr's are left to Dapr."""
    http_port, grpc_port = flag_of(container, "dapr-http-port"), flag_of(container, "dapr-grpc-port")
    labels = {INJECTED_LABEL: "true"}
    variables = {}
    if behind_dapr:
        labels[BEHIND_DAPR_LABEL] = "true"
    else:
        labels |= {
            "dapr.io/sidecar-injected": "true",
            "dapr.io/app-id": flag_of(container, "app-id"),
            "dapr.io/metrics-enabled": flag_of(container, "enable-metrics"),
        }
        variables = {"DAPR_HTTP_PORT": http_port, "DAPR_GRPC_PORT": grpc_port, "APP_PROTOCOL": "http"}
    pod["metadata"]["labels"] = (pod["metadata"].get("labels") or {}) | labels
    for app in _apps(pod["spec"]):
        add_variables(app, variables | {"STATECAR_HTTP_PORT": http_port, "STATECAR_GRPC_PORT": grpc_port})


def _share_components(spec: Manifest, container: Manifest, given: Annotations) -> None:
    """Lets a `statecar` command in another container open the sidecar's Components as the sidecar would."""
    if not (name := given.get("command-container", str)):
        return
    if not (command := next((each for each in _apps(spec) if name_of(each) == name), None)):
        raise BadPod(
            f"{given.spelling('command-container')} names {text.quote(name)}, which is no container here"
        )
    # The scratch volume has the Components. It is in memory, so it is no place for a snapshot.
    unshared = ("TMPDIR", wire.ADDRESS_VARIABLE, wire.CA_VARIABLE, wire.TOKEN_VARIABLE)
    add_missing(command, "env", [each for each in container["env"] if each["name"] not in unshared])
    for mount in container["volumeMounts"]:
        if mount["name"] != sidecar.IDENTITY_VOLUME and not mount_at(command, mount["mountPath"]):
            shared = mount | {"readOnly": True} if mount["name"] == sidecar.SCRATCH_VOLUME else dict(mount)
            command["volumeMounts"] = [*listed(command, "volumeMounts"), shared]
    # Only the sidecar's user can read them.
    command["securityContext"] = copy.deepcopy(container["securityContext"]) | (
        command.get("securityContext") or {}
    )


def _order(spec: Manifest, container: Manifest, *, after: set[str]) -> None:
    """Native sidecars start in this order and stop in the reverse, so a native daprd goes after Statecar."""
    order = spec["initContainers"]

    def move(moved: Manifest, behind: int) -> None:
        if moved in order and (position := order.index(moved)) < behind:
            order.insert(behind, order.pop(position))

    needed = after - {DAPRD}
    move(container, max((index for index, other in enumerate(order) if name_of(other) in needed), default=-1))
    if daprd := daprd_in(spec):
        move(daprd, order.index(container))


def _apps(spec: Manifest) -> list[Manifest]:
    return [container for container in spec["containers"] if name_of(container) != DAPRD]


def _written(pod: Manifest) -> dict[str, str]:
    return pod["metadata"].get("annotations") or {}
