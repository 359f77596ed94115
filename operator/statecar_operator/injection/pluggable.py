"""The folder of pluggable components' sockets, which Statecar shares with daprd and with custom stores."""

from statecar import text
from statecar.process.config import DEFAULT_SOCKETS_FOLDER, SOCKETS_FOLDER_VARIABLE
from statecar_operator.injection import annotations as read
from statecar_operator.injection.annotations import Annotations
from statecar_operator.injection.containers import (
    add_missing,
    add_variables,
    all_containers,
    daprd_in,
    listed,
    mount_at,
    name_of,
    variable_of,
)
from statecar_operator.names import Manifest

VOLUME = "dapr-components-unix-domain-socket"
_STATECARS_FOLDER = "/var/run/statecar/components"
# Dapr's injector and its SDKs for components spell it with no S. daprd does not read that one.
_COMPONENTS_VARIABLE = "DAPR_COMPONENT_SOCKETS_FOLDER"


def component_names(given: Annotations) -> list[str]:
    return list(given.get("pluggable-components", text.comma_list) or ())


def share_sockets(spec: Manifest, statecar: Manifest, given: Annotations) -> None:
    """Dapr's injector may run before this, after it, or both. Each order gives one shared volume."""
    names = component_names(given)
    folder = given.get("pluggable-components-sockets-folder", read.folder) or DEFAULT_SOCKETS_FOLDER
    peers = [
        (each, folder) for each in all_containers(spec) if name_of(each) in names and each is not statecar
    ]
    for component, _ in peers:
        add_variables(component, {_COMPONENTS_VARIABLE: folder})
    if daprd := daprd_in(spec):
        daprds_folder = _folder_in(daprd, SOCKETS_FOLDER_VARIABLE) or _folder_in(daprd, _COMPONENTS_VARIABLE)
        peers.insert(0, (daprd, daprds_folder or folder))
        _set_folder(*peers[0])
    if not peers and not given.behind_dapr:
        return

    # A pod may already share the folder through a volume of its own.
    shared = next(filter(None, (mount_at(*peer) for peer in peers)), {"name": VOLUME})
    source = {field: shared[field] for field in ("name", "subPath") if field in shared}
    for container, path in peers:
        if not mount_at(container, path):
            container["volumeMounts"] = [*listed(container, "volumeMounts"), source | {"mountPath": path}]
    others = [mount for mount in statecar["volumeMounts"] if mount["mountPath"] != _STATECARS_FOLDER]
    statecar["volumeMounts"] = [*others, source | {"mountPath": _STATECARS_FOLDER}]
    _set_folder(statecar, _STATECARS_FOLDER)
    add_missing(spec, "volumes", [{"name": source["name"], "emptyDir": {}}])
    # Dapr's injector adds its volume without looking whether the pod has it.
    for repeat in [volume for volume in spec["volumes"] if volume["name"] == VOLUME][1:]:
        spec["volumes"].remove(repeat)


def _folder_in(container: Manifest, variable: str) -> str | None:
    return (variable_of(container, variable) or {}).get("value")


def _set_folder(container: Manifest, folder: str) -> None:
    add_variables(container, {SOCKETS_FOLDER_VARIABLE: folder})
    container["env"] = [
        {"name": each["name"], "value": folder} if each["name"] == SOCKETS_FOLDER_VARIABLE else each
        for each in container["env"]
    ]
