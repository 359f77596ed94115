"""`kubectl statecar backup` and `restore`: `statecar export` and `import`, in a pod like the app's.

That pod's sidecar gets the Component from the operator, so no Secret leaves the cluster. The app's own pods
are left alone, as a backup needs memory and disk that they do not have to spare.
"""

import argparse
import contextlib
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from statecar.transfer import files, lines
from statecar.transfer.entries import TransferError
from statecar_operator.injection.annotations import OURS, Annotations, mounts
from statecar_operator.injection.containers import listed, statecar_in
from statecar_operator.injection.pod import injected_app_id, is_behind_dapr
from statecar_operator.kube.client import ApiError, path
from statecar_operator.names import INJECTED_LABEL, Manifest
from statecar_operator.plugin.cluster import Cluster
from statecar_operator.plugin.dapr_pods import is_running

_CONTAINER = "command"
_LIFE_SECONDS = 24 * 3600
_START_SECONDS = 180
_FOR_COMPONENTS = ("env", "env-from-secret", "volume-mounts", "volume-mounts-rw")
_FROM_THE_APP = ("serviceAccountName", "securityContext", "imagePullSecrets", "nodeSelector", "tolerations")
_AZURE_IDENTITY = "azure.workload.identity/use"


def backup(cluster: Cluster, options: argparse.Namespace, flags: list[str]) -> None:
    command = ["export", f"cluster:{options.component}", "-", *flags]
    if options.file == "-":
        return _run(cluster, options, command, None, None)
    target = Path(options.file)
    with files.draft_of(target, overwrite=options.overwrite) as draft:
        _run(cluster, options, command, None, draft)
        kinds = lines.kinds_in(draft, "what arrived")
        if not options.allow_empty:
            files.refuse_to_lose_a_kind(target, kinds)
    return None


def restore(cluster: Cluster, options: argparse.Namespace, flags: list[str]) -> None:
    with sys.stdin.buffer if options.file == "-" else open(options.file, "rb") as file:
        _run(cluster, options, ["import", "-", f"cluster:{options.component}", *flags], file, None)


def command_pod(options: argparse.Namespace, image: str, model: Manifest | None) -> Manifest:
    """`model` is a pod of the app. With its labels, its Services and controller would claim this one."""
    annotations = {"enabled": "true", "app-id": options.app_id, "command-container": _CONTAINER}
    spec: Manifest = {"volumes": [{"name": "statecar-work", "emptyDir": {}}]}
    labels = {"app.kubernetes.io/name": "statecar-backup"}
    if model and (sidecar := statecar_in(model["spec"])):
        given = Annotations(model["metadata"].get("annotations") or {}, behind_dapr=is_behind_dapr(model))
        annotations |= {name: value for name in _FOR_COMPONENTS if (value := given.get(name, str))}
        image = image if options.image else sidecar["image"]
        mounted = {name for kind in _FOR_COMPONENTS[2:] for name, _ in given.get(kind, mounts) or ()}
        spec["volumes"] += [each for each in listed(model["spec"], "volumes") if each["name"] in mounted]
        spec |= {field: model["spec"][field] for field in _FROM_THE_APP if field in model["spec"]}
        labels |= {name: it for name, it in model["metadata"]["labels"].items() if name == _AZURE_IDENTITY}
    annotations["sidecar-image"] = image
    if options.service_account:
        spec["serviceAccountName"] = options.service_account
    container = {
        "name": _CONTAINER,
        "image": image,
        "command": ["sleep", str(_LIFE_SECONDS)],
        "env": [{"name": "TMPDIR", "value": "/var/run/statecar-work"}],
        "volumeMounts": [{"name": "statecar-work", "mountPath": "/var/run/statecar-work"}],
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    }
    return {
        "metadata": {
            "name": f"{options.app_id[:40].rstrip('-')}-backup-{secrets.token_hex(3)}",
            "labels": labels | dict(options.label),
            "annotations": {OURS + name: value for name, value in annotations.items()},
        },
        "spec": spec
        | {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 2},
    }


def _run(
    cluster: Cluster,
    options: argparse.Namespace,
    command: list[str],
    stdin: IO[bytes] | None,
    stdout: IO[bytes] | None,
) -> None:
    namespace = options.namespace or cluster.namespace
    reach = [f"--{name}={value}" for name in ("kubeconfig", "context") if (value := getattr(options, name))]
    with _started(cluster, namespace, options) as pod:
        execute = ["kubectl", *reach, "exec", *["-i"] * bool(stdin), "-n", namespace, pod, "-c", _CONTAINER]
        words = [*execute, "--", "statecar", *command, f"--app-id={options.app_id}"]
        if subprocess.run(words, stdin=stdin or subprocess.DEVNULL, stdout=stdout, check=False).returncode:
            raise TransferError(f"statecar {command[0]} failed")


@contextlib.contextmanager
def _started(cluster: Cluster, namespace: str, options: argparse.Namespace) -> Iterator[str]:
    if not (install := cluster.install()):
        raise TransferError("the operator is not installed: run kubectl statecar check")
    if not cluster.find(path("components", namespace, options.component)):
        raise TransferError(f"the namespace {namespace} has no Component {options.component}")
    pods = cluster.items(path("pods", namespace), f"{INJECTED_LABEL},app.kubernetes.io/name!=statecar-backup")
    of_the_app = [pod for pod in pods if injected_app_id(pod) == options.app_id]
    model = max(
        of_the_app, key=lambda pod: (is_running(pod), pod["metadata"]["creationTimestamp"]), default=None
    )
    image = install.config.sidecar.image_for(options.image)
    pod = cluster.call("POST", path("pods", namespace), command_pod(options, image, model))
    url = path("pods", namespace, name := pod["metadata"]["name"])
    try:
        if not statecar_in(pod["spec"]):
            raise TransferError(f"pods in {namespace} get no sidecar: run kubectl statecar check")
        print(f"waiting for the pod {name}", file=sys.stderr)
        deadline = time.monotonic() + _START_SECONDS
        while (status := cluster.call("GET", url)["status"])["phase"] != "Running":
            if status["phase"] != "Pending" or time.monotonic() > deadline:
                raise TransferError(
                    f"the pod did not start: see kubectl events -n {namespace} --for pod/{name}"
                )
            time.sleep(0.5)
        yield name
    finally:
        with contextlib.suppress(ApiError):  # it ends by itself
            cluster.call("DELETE", url)
