"""The pods that have or want Dapr's own sidecar, and whether each has what its Components need."""

from collections import defaultdict
from collections.abc import Callable

import msgspec

from statecar.components.definitions.component import STATECAR_TYPE, in_scope, is_for_statecar
from statecar_operator.injection.containers import daprd_in, flag_of
from statecar_operator.injection.pod import is_behind_dapr
from statecar_operator.names import Manifest, key_of


class Fault(msgspec.Struct, frozen=True):
    message: str
    fix: str


class DaprPods(msgspec.Struct, frozen=True):
    """Pods and Components are given as namespace/name."""

    behind: list[str] = []
    """The pods whose Statecar serves daprd."""
    components: list[str] = []
    """The Components of type `state.statecar`, if any pod has a daprd."""
    faults: list[Fault] = []


def is_running(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]


def survey(pods: list[Manifest], list_components: Callable[[], list[Manifest]]) -> DaprPods:
    behind, faults = [], []
    without_statecar: defaultdict[str, set[str]] = defaultdict(set)
    for pod in pods:
        daprd = daprd_in(pod["spec"])
        if is_behind_dapr(pod):
            behind.append(_address(pod))
            if not daprd:
                fix = (
                    "see that Dapr's injector is up and allows the pod's creator, and restart the pod; "
                    "for Statecar alone, remove dapr.io/enabled"
                )
                faults.append(Fault(f"{_address(pod)} asks for both sidecars, but has no daprd", fix))
        elif daprd:
            without_statecar[key_of(pod)[0]].add(flag_of(daprd, "app-id"))
    components = list(filter(is_for_statecar, list_components())) if behind or without_statecar else []
    for component in components:
        namespace, name = key_of(component)
        faults += [
            Fault(
                f"in {namespace}, the app {app_id} is in the scope of {name}, a {STATECAR_TYPE} Component, "
                "but has a daprd with no Statecar",
                'add statecar.io/enabled: "true" to its pod template, or leave the app out of scopes',
            )
            for app_id in sorted(without_statecar[namespace])
            if in_scope(component, app_id)
        ]
    return DaprPods(behind, list(map(_address, components)), faults)


def _address(manifest: Manifest) -> str:
    return "/".join(key_of(manifest))
