"""What will not work in one manifest, found with no database. For `validate`, `run` and `kubectl apply`."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from statecar import text
from statecar.components.definitions.component import (
    ONLY_FOR_STATE,
    STATECAR_TYPE,
    Secrets,
    component_type,
    define,
    is_for_statecar,
    is_lock_component,
    is_secret_store,
    is_state_component,
)
from statecar.components.definitions.configuration import only_daprd_can_apply, parse_configuration
from statecar.components.definitions.environment import read_variable, with_environment
from statecar.components.definitions.field_names import unknown_fields
from statecar.components.definitions.local_secrets import LOCAL_TYPES
from statecar.components.definitions.manifests import ManifestError
from statecar.components.definitions.model import Definition
from statecar.components.definitions.resources import read_applied
from statecar.components.definitions.secret_source import KUBERNETES_TYPE
from statecar.components.lint.dry_load import STAND_IN, load_problem, secret_store_problem
from statecar.components.plan import unknown_names
from statecar.components.resiliency.policies import Policies
from statecar.errors import Misconfigured
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.state.plan import CommonSettings
from statecar.stores import catalog
from statecar.stores.dapr_types import LACKING
from statecar.stores.settings import parse_settings
from statecar.text import quote

Manifest = Mapping[str, Any]
Severity = Literal["error", "warning", "note"]

MAX_ITEMS_CHECKED = 200


@dataclass(frozen=True)
class Finding:
    severity: Severity
    message: str
    part: Any = None
    """The mapping at fault, if it is not the whole manifest."""


class ClusterSecrets:
    """Secrets and secret stores may well be applied later, and a pod's variables are not known."""

    def secret(self, store: str, name: str, key: str) -> str:
        return STAND_IN

    def environment(self, name: str) -> str:
        return read_variable(name, {name: STAND_IN})


def check_applied(manifest: Manifest, *, beside_dapr: bool) -> list[str]:
    """The warnings of `kubectl apply`, which sees one manifest at a time."""
    named = {**manifest, "metadata": {"name": (manifest.get("metadata") or {}).get("name") or "generated"}}
    try:
        named = read_applied(named)
    except ManifestError as error:
        return [str(error)]
    findings = check_manifest(named, ClusterSecrets(), in_cluster=True, beside_dapr=beside_dapr)
    return [finding.message for finding in findings]


def folder_warnings(manifest: Manifest, secrets: Secrets) -> list[str]:
    """For the log of `run`: what loading a Component or a Resiliency will not report."""
    findings: Iterable[Finding] = ()
    if manifest["kind"] == "Resiliency":
        findings = _check_head(manifest)
    elif manifest["kind"] == "Component" and is_state_component(manifest):
        definition = define(manifest, secrets, generation=0, revision=0)
        with contextlib.suppress(Misconfigured):
            definition = with_environment(definition)
        findings = (*_check_head(manifest), *_remarks(manifest, definition))
    elif manifest["kind"] == "Component":
        findings = _check_other(manifest, in_cluster=False, beside_dapr=False)
    return [finding.message for finding in findings]


def check_manifest(
    manifest: Manifest, secrets: Secrets, *, in_cluster: bool, beside_dapr: bool, runs_here: bool = False
) -> Iterator[Finding]:
    if manifest["kind"] == "Configuration":
        yield from _check_configuration(manifest, beside_dapr)
    elif manifest["kind"] == "Resiliency":
        yield from _check_head(manifest)
        try:
            Policies([manifest.get("spec") or {}])
        except Misconfigured as error:
            yield Finding("error", str(error))
    elif is_state_component(manifest):
        yield from _check_head(manifest)
        yield from _check_store(
            manifest, define(manifest, secrets, generation=0, revision=0), beside_dapr, runs_here
        )
    else:
        yield from _check_other(manifest, in_cluster=in_cluster, beside_dapr=beside_dapr)


def _check_configuration(manifest: Manifest, beside_dapr: bool) -> Iterator[Finding]:
    for name in sorted(manifest.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        yield Finding("error", f"move {quote(name)} under spec, or remove it")
    spec = manifest.get("spec") or {}
    try:
        warnings = parse_configuration(spec).warnings
    except Misconfigured as error:
        if beside_dapr and only_daprd_can_apply(spec):
            yield Finding("note", f"it works only behind daprd; with Statecar alone, {error}")
        else:
            yield Finding("error", str(error))
    else:
        yield from (Finding("warning", message) for message in warnings)


def _check_other(component: Manifest, *, in_cluster: bool, beside_dapr: bool) -> Iterator[Finding]:
    kind = component_type(component)
    if beside_dapr:
        return
    if not is_secret_store(component):
        yield Finding(
            "warning",
            f"Statecar does not serve {quote(kind)}: an app that uses it needs daprd",
        )
    elif kind.lower() in REMOTE_TYPES:
        if problem := secret_store_problem(define(component, ClusterSecrets(), generation=0, revision=0)):
            yield Finding("warning", f"no secret can be read from it: {problem.message}")
    elif kind.lower() not in (nearby := (KUBERNETES_TYPE,) if in_cluster else LOCAL_TYPES):
        instead = ", ".join((*nearby, *REMOTE_TYPES))
        yield Finding("warning", f"no secret can be read from {quote(kind)}: use one of {instead}")


def _check_head(manifest: Manifest) -> Iterator[Finding]:
    for field in unknown_fields(manifest)[:MAX_ITEMS_CHECKED]:
        yield Finding("warning", f"the field {quote(field.path)} is unknown, and has no effect", field.parent)
    for scope in manifest.get("scopes") or ():
        if not re.fullmatch(r"[^,*.|/\s]+", scope):
            yield Finding("warning", f"the scope {quote(scope)} matches no app: list one app id in each item")


def _check_store(
    component: Manifest, definition: Definition, beside_dapr: bool, runs_here: bool
) -> Iterator[Finding]:
    problem = load_problem(definition)
    said = problem.message.lower() if problem else ""
    if problem:
        named = (item for name, item in _items(component) if _is_about(said, name))
        severity: Severity = "error"
        if problem.reason == "UnknownType":
            if catalog.may_be_pluggable(definition.type) and not runs_here:
                severity = "warning"  # its socket may well be where the sidecar runs
            elif beside_dapr and definition.type.lower() in LACKING and not is_for_statecar(component):
                severity = "note"
        yield Finding(severity, problem.message, next(named, component.get("spec")))
    for remark in _remarks(component, definition):
        if not (remark.part and _is_about(said, str(remark.part.get("name")))):
            yield remark
    with contextlib.suppress(Misconfigured):
        unscoped = beside_dapr and not component.get("scopes") and not is_for_statecar(component)
        if unscoped and not catalog.find(definition.type, definition.version).in_dapr:
            yield Finding(
                "warning",
                f"Dapr lacks {definition.type}, so this Component would stop Dapr's sidecars in its "
                f"namespace: add scopes that list only apps on Statecar, or use the type {STATECAR_TYPE}",
            )


def _is_about(message: str, name: str) -> bool:
    name = name.strip().lower()
    return any(f"metadata {form}" in message for form in (f"{name} ", f"{name}:", quote(name)))


def _remarks(component: Manifest, definition: Definition) -> Iterator[Finding]:
    """What does not stop the load, and yet will not do what its writer meant."""
    if definition.problem and definition.problem.reason == "InvalidManifest":
        return
    items = _items(component)
    if (timeout := component["spec"].get("initTimeout")) and not _is_duration(timeout):
        yield Finding("warning", "spec.initTimeout is not a duration such as 30s, so 5s is used")
    last = {name.strip().lower(): (name, item) for name, item in items}
    for key, count in Counter(name.strip().lower() for name, _ in items).items():
        name, item = last[key]
        if count > 1:
            yield Finding("warning", f"metadata {quote(name)} is repeated, and only the last counts", item)
        if key in ONLY_FOR_STATE and is_lock_component(component):
            yield Finding("warning", f"a lock holds no state, so metadata {quote(name)} has no effect", item)
        was_read = key in definition.secret_names and key not in definition.env_names
        if was_read and not definition.problem and not definition.metadata[key].strip():
            yield Finding("warning", f"metadata {name}: its secret is empty, so it counts as not set", item)
    if has_outbox(definition) and not is_for_statecar(component):
        yield Finding(
            "error",
            "Statecar has no outbox, so it refuses this store's transactions: run it behind daprd, "
            "or remove outboxPublishPubsub and outboxPublishTopic",
            last.get("outboxpublishpubsub", (None, None))[1],
        )
    with contextlib.suppress(Misconfigured):
        spec = catalog.find(definition.type, definition.version)
        items_by_name = {} if "valuecodecs" in last else dict(last.values())  # a codec may read any name
        if is_for_statecar(component):
            items_by_name = {
                name: item
                for name, item in items_by_name.items()
                if name.strip().lower() in definition.metadata
            }
        for name, nearest in unknown_names(spec, items_by_name).items():
            advice = f": did you mean {nearest}?" if nearest else ", and ignores it"
            message = f"{spec.types[0]} has no metadata {quote(name)}{advice}"
            yield Finding("warning", message, items_by_name[name])


def has_outbox(definition: Definition) -> bool:
    outbox = {name: value for name, value in definition.metadata.items() if name.startswith("outbox")}
    return parse_settings(CommonSettings, outbox).has_outbox


def _items(component: Manifest) -> list[tuple[str, Manifest]]:
    spec = component.get("spec")
    items = spec.get("metadata") if isinstance(spec, Mapping) else None
    listed = items[:MAX_ITEMS_CHECKED] if isinstance(items, list) else []
    return [(str(item.get("name")), item) for item in listed if isinstance(item, Mapping)]


def _is_duration(written: str) -> bool:
    try:
        return text.duration(written) > 0
    except ValueError:
        return False
