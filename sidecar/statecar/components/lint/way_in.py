"""Whether the apps of some manifests can run on Statecar alone, or must keep daprd, and what to edit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from statecar.components.definitions.component import (
    STATECAR_TYPE,
    component_type,
    is_for_statecar,
    is_lock_component,
    is_secret_store,
)
from statecar.components.definitions.resources import Resource
from statecar.components.lint.folder import SecretStoresAsked, is_store
from statecar.components.lint.manifest import has_outbox
from statecar.components.plan import claims_actor_store
from statecar.errors import Misconfigured
from statecar.stores import catalog
from statecar.stores.dapr_types import LACKING
from statecar.text import quote

DAPRS_OTHER_KINDS = {
    "subscription": "pub/sub",
    "httpendpoint": "service invocation",
    "mcpserver": "MCP servers",
    "workflowaccesspolicy": "workflows",
}
_DAPRS_SECTIONS: dict[str, dict[tuple[str, ...], str]] = {
    "Configuration": {
        ("httpPipeline", "handlers"): "middleware",
        ("appHttpPipeline", "handlers"): "middleware",
        ("accessControl",): "service invocation",
        ("secrets", "scopes"): "the secrets API",
        ("workflow",): "workflows",
    },
    "Resiliency": {("targets", "apps"): "service invocation", ("targets", "actors"): "actors"},
}
UNSEEN = "service invocation, actors, workflows, jobs or the secrets API"
"""What an app may use with no manifest to show it."""


@dataclass(frozen=True)
class Remark:
    resource: Resource
    message: str


@dataclass(frozen=True)
class WayIn:
    way: Literal["alone", "behind-daprd"]
    reasons: list[Remark]
    """What needs daprd."""
    apps_alone: list[str]
    """The apps, of those that `scopes` name, that none of the reasons reaches."""
    edits: list[Remark]
    """To go behind daprd."""
    hints: list[Remark]
    """Signs of something in `UNSEEN`."""


def way_in(resources: Sequence[Resource]) -> WayIn:
    """`resources` may also be of `DAPRS_OTHER_KINDS`."""
    reasons = [Remark(each, reason) for each in resources for reason in _needs_daprd(each)]
    reached = [_scopes(reason.resource) for reason in reasons]
    named = {app for each in resources for app in _scopes(each)}
    return WayIn(
        way="behind-daprd" if reasons else "alone",
        reasons=reasons,
        apps_alone=sorted(named.difference(*reached)) if reasons and all(reached) else [],
        edits=[Remark(each, edit) for each in resources if reasons for edit in _edits(each)],
        hints=[] if reasons else list(_hints(resources)),
    )


def _needs_daprd(resource: Resource) -> Iterator[str]:
    manifest = resource.manifest
    if feature := DAPRS_OTHER_KINDS.get(resource.kind.lower()):
        yield f"it is for {feature}"
    elif resource.kind in _DAPRS_SECTIONS:
        for path, feature in _DAPRS_SECTIONS[resource.kind].items():
            if _section(manifest, "spec", *path):
                yield f"spec.{'.'.join(path)} is for {feature}"
    elif is_store(resource):
        definition = SecretStoresAsked(resource).definition
        if has_outbox(definition):
            yield "it has an outbox"
        if definition.type.lower() in LACKING:
            yield f"Statecar lacks {definition.type}, so this store stays on daprd's own driver"
    elif not is_secret_store(manifest):
        yield f"its type is {quote(component_type(manifest))}"


def _edits(resource: Resource) -> Iterator[str]:
    if not is_store(resource) or is_lock_component(resource.manifest):  # daprd serves its own locks
        return
    if edit := _edit_of_type(resource):
        yield edit
    elif not is_for_statecar(resource.manifest):
        return
    is_reloaded = not claims_actor_store(SecretStoresAsked(resource).definition)
    if is_reloaded and _section(resource.manifest, "spec", "ignoreErrors") is not True:
        yield "set spec.ignoreErrors to true, or daprd exits on an edit while Statecar is down"


def _edit_of_type(resource: Resource) -> str | None:
    if is_for_statecar(resource.manifest):
        return None
    definition = SecretStoresAsked(resource).definition
    try:
        version = catalog.find(definition.type, definition.version).version
    except Misconfigured:
        return None
    item = f"{{name: storeType, value: {definition.type.lower()}}}"
    if version == "v1":
        return f"set spec.type to {STATECAR_TYPE}, and add the metadata {item}"
    return (
        f"set spec.type to {STATECAR_TYPE} and spec.version to v1, "
        f"and add the metadata {item} and {{name: storeVersion, value: {version}}}"
    )


def _hints(resources: Sequence[Resource]) -> Iterator[Remark]:
    stores = [(each, SecretStoresAsked(each)) for each in resources if is_store(each)]
    for store, asked in stores:
        if claims_actor_store(asked.definition):
            yield Remark(store, "it has actorStateStore, so an app may host actors or workflows")
    read = {name for _, asked in stores for name in asked.names}
    for each in resources:
        if each.kind == "Component" and is_secret_store(each.manifest) and each.name not in read:
            yield Remark(each, "no state Component reads it, so an app may call the secrets API")


def _scopes(resource: Resource) -> list[str]:
    """Empty means every app. A Configuration reaches whichever apps name it."""
    scopes = resource.manifest.get("scopes")
    return [str(app) for app in scopes] if isinstance(scopes, list) else []


def _section(node: Any, *path: str) -> Any:
    for name in path:
        fields = node.items() if isinstance(node, Mapping) else ()
        node = next((value for field, value in fields if field.lower() == name.lower()), None)
    return node
