"""`kubectl statecar status`: which pod serves which generation."""

from collections.abc import Sequence

import msgspec

from statecar_operator.config import Config
from statecar_operator.injection.pod import injected_app_id
from statecar_operator.kube.client import ApiError, path
from statecar_operator.names import is_ready, key_of
from statecar_operator.plugin.cluster import Cluster, Install
from statecar_operator.plugin.concerns import Concern, concerns
from statecar_operator.plugin.dapr_pods import DaprPods, is_running, survey
from statecar_operator.status.moves import progress
from statecar_operator.status.report import ComponentReport, PodReport, ReplicaReport


class Status(msgspec.Struct):
    components: list[ComponentReport]
    pods: list[PodReport]
    disconnected: list[str]
    """Injected pods that have a node and follow no replica, as namespace/name."""
    errors: list[str]
    """What could not be fetched."""
    dapr: DaprPods
    concerns: list[Concern]


def replica_reports(cluster: Cluster, install: Install) -> tuple[dict[str, ReplicaReport], list[str]]:
    reports, errors = {}, []
    for pod in install.pods:
        try:
            reports[pod["metadata"]["name"]] = cluster.report(pod)
        except ApiError as error:
            if is_ready(pod):  # one that is starting or leaving has nothing to say
                errors.append(str(error))
    if not reports and not errors:
        errors.append("no replica of the operator is ready: run kubectl statecar check")
    return reports, errors


def gather(
    cluster: Cluster, config: Config, reports: Sequence[ReplicaReport], errors: list[str], namespace: str
) -> Status:
    """The empty namespace stands for all."""
    pods = {(pod.namespace, pod.name): pod for report in reports for pod in report.pods}
    components = max(reports, key=lambda report: report.leading).components if reports else []
    running = list(filter(is_running, cluster.items(path("pods", namespace))))
    disconnected = [
        "/".join(key_of(pod))
        for pod in running
        if not errors and injected_app_id(pod) and key_of(pod) not in pods and pod["spec"].get("nodeName")
    ]
    return Status(
        sorted(
            (component for component in components if namespace in ("", component.namespace)),
            key=lambda component: (component.namespace, component.name),
        ),
        [pod for key, pod in sorted(pods.items()) if namespace in ("", key[0])],
        disconnected,
        errors,
        survey(running, lambda: cluster.items(path("components", namespace))),
        concerns(running, reports, config),
    )


def render(status: Status) -> str:
    components = [
        ("NAMESPACE", "COMPONENT", "TYPE", "GENERATION", "READY", "SERVING", "REASON", "MESSAGE")
    ] + [
        (
            c.namespace,
            c.name,
            c.type,
            str(c.generation),
            c.ready,
            f"{c.serving}/{c.sidecars}",
            c.reason,
            c.message,
        )
        for c in status.components
    ]
    pods = [("NAMESPACE", "POD", "APP", "MODE", "STORE", "SERVING", "WANTED", "NOTE")]
    for pod in status.pods:
        is_behind = f"{pod.namespace}/{pod.name}" in status.dapr.behind
        head = pod.namespace, pod.name, pod.app_id, "behind daprd" if is_behind else "alone"
        if not pod.stores:
            pods.append((*head, "-", "-", "-", "no Component is in scope"))
        for store in pod.stores:
            problem = f"{store.problem.reason}: {store.problem.message}" if store.problem else ""
            serving, wanted = str(store.serving_generation or "-"), str(store.wanted_generation)
            state = problem or ("" if store.current else "loading")
            note = "; ".join(filter(None, (state, store.read_only and f"read-only, as {store.read_only}")))
            pods.append((*head, store.name, serving, wanted, note))
    moves = [
        (c.namespace, c.name, app_id, move.target, progress(move), move.reason or "")
        for c in status.components
        for app_id, move in c.moves.items()
    ]
    sections = [
        _table(components) if status.components else "No state Components.",
        _table([("NAMESPACE", "COMPONENT", "APP", "TO", "MOVE", "REASON"), *moves]) if moves else "",
        _table(pods) if status.pods else "No connected sidecars.",
        "\n".join(f"Not connected: {pod}" for pod in status.disconnected),
        "\n".join(printable(f"Broken: {fault.message}: {fault.fix}") for fault in status.dapr.faults),
        "\n".join(
            f"Warning: {printable(concern.message)}\n    fix: {printable(concern.fix)}"
            for concern in status.concerns
        ),
        "\n".join(f"Incomplete: {error}" for error in status.errors),
    ]
    return "\n\n".join(filter(None, sections))


def printable(text: str) -> str:
    """Messages come from pods, and must not steer the reader's terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(printable("  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
