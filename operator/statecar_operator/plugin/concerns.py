"""What `check` and `status` both point out: older or missing sidecars, and databases that can lose state."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from statecar.stores.risk import Risk
from statecar.text import comma_list
from statecar_operator.config import Config
from statecar_operator.injection.annotations import OURS
from statecar_operator.injection.containers import daprd_in, statecar_in
from statecar_operator.injection.pod import injected_app_id, opted_in
from statecar_operator.names import IMAGE_ANNOTATION, Key, Manifest, key_of
from statecar_operator.status.report import PodReport, ReplicaReport

NO_SIDECAR, OLDER_SIDECAR = "NoSidecar", "OlderSidecar"
_MOST_NAMED = 5


class Concern(msgspec.Struct, frozen=True):
    reason: str
    """`NoSidecar`, `OlderSidecar`, `UnknownReadOnlyStore`, or that of a store's risk."""
    namespace: str
    pods: list[str]
    message: str
    fix: str
    component: str = ""
    """Set for a store's risk."""


def concerns(running: Sequence[Manifest], reports: Sequence[ReplicaReport], config: Config) -> list[Concern]:
    """Of these pods."""
    pods = {key_of(pod): pod for pod in running}
    heard = {(pod.namespace, pod.name): pod for report in reports for pod in report.pods}
    reported = [pod for key, pod in sorted(heard.items()) if key in pods]
    newest = max((report.version for report in reports), key=_release, default="")
    return [
        *_missing(pods, config),
        *_older(reported, pods, newest, config),
        *_unknown_stores(reported, pods),
        *_risks(reported),
    ]


def _missing(pods: dict[Key, Manifest], config: Config) -> Iterator[Concern]:
    for (namespace, name), pod in pods.items():
        if opted_in(pod, beside_dapr=config.beside_dapr) and not injected_app_id(pod):
            fix = "restart it"
            if daprd_in(pod["spec"]):
                fix += ', with both dapr.io/enabled and statecar.io/enabled "true" if it is to keep daprd'
            if config.namespaces and namespace not in config.namespaces:
                fix = f"add {namespace} to the chart's value `namespaces`, and restart the pod"
            message = f"{namespace}/{name} opted in, but has no Statecar sidecar"
            yield Concern(NO_SIDECAR, namespace, [name], message, fix)


def _older(
    reported: Sequence[PodReport], pods: dict[Key, Manifest], newest: str, config: Config
) -> Iterator[Concern]:
    """By the version that each sidecar gives. A tag can be any text, and one version has several."""
    groups: defaultdict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for pod in reported:
        if _release(pod.version) < _release(newest):
            fix = _how_to_upgrade(pods[pod.namespace, pod.name], config)
            groups[pod.namespace, pod.app_id, pod.version, fix].append(pod.name)
    for (namespace, app_id, version, fix), names in groups.items():
        which = version or "one that gives no version"
        message = (
            f"in {namespace}, the app {app_id} has an older sidecar, {which}, than the operator's "
            f"{newest}: {_listed(names)}"
        )
        yield Concern(OLDER_SIDECAR, namespace, names, message, fix)


def _how_to_upgrade(pod: Manifest, config: Config) -> str:
    restart = "recreate the pods, as with kubectl rollout restart"
    asked = (pod["metadata"].get("annotations") or {}).get(IMAGE_ANNOTATION, "").strip()
    image = config.sidecar.image_for(asked)
    if image == asked:
        return f"update or remove the annotation {IMAGE_ANNOTATION}, and {restart}"
    if image == (statecar_in(pod["spec"]) or {}).get("image"):
        return f"new pods get {image} too: see that it has the operator's version, and {restart}"
    return restart


def _unknown_stores(reported: Sequence[PodReport], pods: dict[Key, Manifest]) -> Iterator[Concern]:
    groups: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for pod in reported:
        for argument in (statecar_in(pods[pod.namespace, pod.name]["spec"]) or {}).get("args", ()):
            flag, _, listed = argument.partition("=")
            if flag == "--read-only-stores":
                for name in set(comma_list(listed)) - {store.name for store in pod.stores}:
                    groups[pod.namespace, pod.app_id, name].append(pod.name)
    for (namespace, app_id, name), names in sorted(groups.items()):
        message = (
            f"in {namespace}, the app {app_id} has no store {name}, which read-only-stores names: "
            + _listed(names)
        )
        fix = f"correct the annotation {OURS}read-only-stores"
        yield Concern("UnknownReadOnlyStore", namespace, names, message, fix)


def _risks(reported: Sequence[PodReport]) -> Iterator[Concern]:
    groups: defaultdict[tuple[str, str, Risk], list[str]] = defaultdict(list)
    for pod in reported:
        for store in pod.stores:
            for risk in store.risks:
                groups[pod.namespace, store.name, risk].append(pod.name)
    for (namespace, store_name, risk), names in sorted(groups.items()):
        message = f"{namespace}/{store_name} can lose state: {risk.message}"
        yield Concern(risk.reason, namespace, names, message, risk.fix, store_name)


def _release(version: str) -> tuple[int, ...]:
    """The leading numbers. No version comes before any."""
    numbers = re.match(r"[0-9.]{0,64}", version)
    return tuple(int(part) for part in (numbers[0] if numbers else "").split(".") if part)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
