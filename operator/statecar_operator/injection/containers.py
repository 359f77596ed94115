"""Reads and edits a pod's containers, as plain dicts."""

import itertools

from statecar.components.sources import wire
from statecar_operator.names import DAPRD, SIDECAR_BEHIND_DAPR, Manifest


def listed(parent: Manifest, field: str) -> list[Manifest]:
    return parent.get(field) or []


def all_containers(spec: Manifest) -> list[Manifest]:
    return [*listed(spec, "initContainers"), *spec["containers"]]


def name_of(container: Manifest) -> str:
    """A template may leave the name to its controller, as Knative's do."""
    return container.get("name") or "the app"


def variable_of(container: Manifest, name: str) -> Manifest | None:
    return next((each for each in reversed(listed(container, "env")) if each["name"] == name), None)


def flag_of(container: Manifest, name: str) -> str:
    """The last one counts. Statecar's injector writes `--name=value`, and Dapr's `--name value`."""
    found = ""
    for argument, following in itertools.pairwise([*(container.get("args") or ()), ""]):
        flag, equals, value = argument.partition("=")
        if flag == f"--{name}":
            found = value if equals else following
    return found


def mount_at(container: Manifest, folder: str) -> Manifest | None:
    mounts = listed(container, "volumeMounts")
    return next((mount for mount in mounts if mount["mountPath"].rstrip("/") == folder.rstrip("/")), None)


def add_missing(parent: Manifest, field: str, items: list[Manifest]) -> None:
    present = {item.get("name") for item in listed(parent, field)}
    if missing := [dict(item) for item in items if item["name"] not in present]:
        parent[field] = [*listed(parent, field), *missing]


def add_variables(container: Manifest, variables: dict[str, str]) -> None:
    add_missing(container, "env", [{"name": name, "value": value} for name, value in variables.items()])


def statecar_in(spec: Manifest) -> Manifest | None:
    for container in listed(spec, "initContainers"):
        if name_of(container) in (DAPRD, SIDECAR_BEHIND_DAPR) and variable_of(
            container, wire.ADDRESS_VARIABLE
        ):
            return container
    return None


def daprd_in(spec: Manifest) -> Manifest | None:
    """Dapr's own sidecar. Statecar has its name when it runs alone."""
    ours = statecar_in(spec)
    return next((each for each in all_containers(spec) if name_of(each) == DAPRD and each is not ours), None)
