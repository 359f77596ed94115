"""What will not work among manifests that are loaded together, and on this machine."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from statecar.components.definitions.component import (
    component_type,
    define,
    in_scope,
    is_built_in_secret_store,
    is_lock_component,
    is_secret_store,
    is_state_component,
)
from statecar.components.definitions.environment import NotOnThisMachine, read_variable
from statecar.components.definitions.local_secrets import LocalSecrets
from statecar.components.definitions.manifests import read_file
from statecar.components.definitions.model import SecretSource
from statecar.components.definitions.resources import Resource
from statecar.components.definitions.secret_source import KUBERNETES_TYPE, require_a_type_for_clusters
from statecar.components.definitions.spelling import near_miss
from statecar.components.lint.dry_load import STAND_IN
from statecar.components.lint.manifest import ClusterSecrets, Finding, Severity, check_manifest
from statecar.components.lint.move_target import move_problem
from statecar.components.plan import claims_actor_store
from statecar.components.resiliency.policies import Policies
from statecar.errors import Misconfigured
from statecar.stores import catalog
from statecar.text import quote


@dataclass(frozen=True, kw_only=True)
class Destination:
    mode: Literal["standalone", "kubernetes"] | None = None
    """None takes a Component that reads Kubernetes Secrets for a cluster's, and any other for a folder's.

    What this machine lacks is then only noted: a pipeline has no secrets and no client libraries.
    """
    beside_dapr: bool = False


class _SecretsHere:
    """What this machine lacks gets a stand-in, so that the rest of the Component is still checked."""

    def __init__(self, named: Sequence[Resource], behind: Sequence[Resource]) -> None:
        stores = [*behind, *named]
        self._folders = [store.path.parent for store in stores]
        self._secrets = LocalSecrets({store.name: store.manifest for store in stores}, self._read)
        self.absent: list[str] = []

    def secret(self, store: str, name: str, key: str) -> str | SecretSource:
        with self._noting():
            return self._secrets.secret(store, name, key)
        return STAND_IN

    def environment(self, name: str) -> str:
        with self._noting():
            return read_variable(name, os.environ)
        return STAND_IN

    def _read(self, path: Path) -> bytes:
        for folder in self._folders:
            if not path.exists() and (folder / path).exists():
                self.absent.append(
                    f"secretsFile {quote(str(path))} is found only if the sidecar starts in {folder}"
                )
                return read_file(folder / path)
        return read_file(path)

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except NotOnThisMachine as error:
            self.absent.append(str(error))


class SecretStoresAsked:
    def __init__(self, component: Resource) -> None:
        self.names: set[str] = set()
        self.definition = define(component.manifest, self, generation=0, revision=0)

    def secret(self, store: str, name: str, key: str) -> str:
        self.names.add(store)
        return STAND_IN

    def environment(self, name: str) -> str:
        return STAND_IN


def check_together(
    resources: Sequence[Resource], nearby: Sequence[Resource], destination: Destination
) -> Iterator[tuple[Resource, Finding]]:
    """`nearby` are not checked, but may hold the secret stores and policies that `resources` name."""
    for resource, finding in _findings(resources, nearby, destination):
        if not is_lock_component(resource.manifest):
            yield resource, finding
        elif destination.beside_dapr:  # daprd serves its own locks
            continue
        elif finding.severity == "error":  # the app's state works all the same
            yield resource, Finding("warning", f"its lock calls will fail: {finding.message}", finding.part)
        else:
            yield resource, finding


def _findings(
    resources: Sequence[Resource], nearby: Sequence[Resource], destination: Destination
) -> Iterator[tuple[Resource, Finding]]:
    known = [*nearby, *resources]
    secret_stores = list(filter(_is_secret_store, known))
    for resource in resources:
        if is_store(resource):
            findings = _check_store(resource, secret_stores, destination)
        else:
            in_cluster = destination.mode == "kubernetes"
            findings = check_manifest(
                resource.manifest,
                ClusterSecrets(),
                in_cluster=in_cluster,
                beside_dapr=destination.beside_dapr,
            )
        yield from ((resource, finding) for finding in findings)
        if is_store(resource):
            neighbours = (
                each.manifest for each in known if is_store(each) and _share_a_namespace(each, resource)
            )
            if problem := move_problem(resource.manifest, neighbours):
                yield resource, Finding("error", problem)
        if resource.kind == "Resiliency":
            yield from ((resource, finding) for finding in _check_targets(resource, known))
    yield from _clashes(resources)


def is_store(resource: Resource) -> bool:
    return resource.kind == "Component" and is_state_component(resource.manifest)


def _is_secret_store(resource: Resource) -> bool:
    return resource.kind == "Component" and is_secret_store(resource.manifest)


def _check_store(
    store: Resource, secret_stores: list[Resource], destination: Destination
) -> Iterator[Finding]:
    asked = SecretStoresAsked(store)
    named = [each for each in secret_stores if each.name in asked.names and _share_a_namespace(each, store)]
    reads_kubernetes = (
        any(map(_needs_a_cluster, named)) if named else any(map(is_built_in_secret_store, asked.names))
    )
    beside_dapr = destination.beside_dapr
    if destination.mode == "kubernetes" or (reads_kubernetes and not destination.mode):
        yield from check_manifest(store.manifest, ClusterSecrets(), in_cluster=True, beside_dapr=beside_dapr)
        yield from _check_secret_stores_in_cluster(asked.names, named)
        if not destination.mode:
            # Beside a secret store, it is more likely that the line was forgotten.
            yield Finding(
                "warning"
                if not named and any(each.path.parent == store.path.parent for each in secret_stores)
                else "note",
                "it reads Kubernetes Secrets, so it loads only in a cluster; a folder needs auth.secretStore",
            )
        return

    apps = store.manifest.get("scopes") or []
    if not apps and named and all(each.manifest.get("scopes") for each in named):
        yield Finding(
            "warning", f"it fails for apps outside the scopes of the secret store {quote(named[0].name)}"
        )
    findings: dict[tuple[Severity, str], Finding] = {}
    for visible in _views(named, apps):
        secrets = _SecretsHere(visible, _behind(visible, secret_stores))
        found = list(
            check_manifest(
                store.manifest,
                secrets,
                in_cluster=False,
                beside_dapr=beside_dapr,
                runs_here=bool(destination.mode),
            )
        )
        severity: Severity = "error" if destination.mode else "note"
        found += [Finding(severity, message) for message in (*secrets.absent, *_lacks(asked))]
        findings |= {(finding.severity, finding.message): finding for finding in found}
    yield from findings.values()


def _needs_a_cluster(secret_store: Resource) -> bool:
    own_credentials = SecretStoresAsked(secret_store).names
    is_kubernetes = component_type(secret_store.manifest).lower() == KUBERNETES_TYPE
    return is_kubernetes or any(map(is_built_in_secret_store, own_credentials))


def _check_secret_stores_in_cluster(names: set[str], named: list[Resource]) -> Iterator[Finding]:
    for name in names - {each.name for each in named}:
        if not is_built_in_secret_store(name):
            yield Finding("warning", f"auth.secretStore {quote(name)} is not among these manifests")
    for each in named:
        try:
            require_a_type_for_clusters(component_type(each.manifest))
        except Misconfigured as error:
            yield Finding("error", f"auth.secretStore {quote(each.name)}: {error}")


def _behind(named: list[Resource], secret_stores: list[Resource]) -> list[Resource]:
    """The secret stores from which these take their own credentials."""
    names = {name for each in named for name in SecretStoresAsked(each).names}
    return [each for each in secret_stores if each.name in names]


def _share_a_namespace(one: Resource, other: Resource) -> bool:
    return not (one.namespace and other.namespace) or one.namespace == other.namespace


def _views(secret_stores: list[Resource], apps: list[str]) -> list[list[Resource]]:
    """The different sets of secret stores that these apps see."""
    seen = ([each for each in secret_stores if in_scope(each.manifest, app)] for app in apps)
    return list({tuple(map(id, view)): view for view in seen}.values()) or [secret_stores]


def _lacks(asked: SecretStoresAsked) -> Iterator[str]:
    definition = asked.definition
    if not os.environ.get("POD_NAME") and any("{podName}" in value for value in definition.metadata.values()):
        yield "the placeholder {podName} needs the environment variable POD_NAME"
    try:
        catalog.find(definition.type, definition.version).load_driver()
    except Misconfigured as error:
        if error.cause == "MissingDriver":
            yield str(error)


def _check_targets(resiliency: Resource, known: Sequence[Resource]) -> Iterator[Finding]:
    together = [each for each in known if _share_a_namespace(each, resiliency)]
    specs = [each.manifest.get("spec") or {} for each in together if each.kind == "Resiliency"]
    stores = {each.name for each in together if each.kind == "Component"}
    with contextlib.suppress(Misconfigured):  # reported at the manifest that has the fault
        own = Policies([resiliency.manifest.get("spec") or {}])
        for target in own.targets - stores:
            if meant := near_miss(target, stores):
                yield Finding("warning", f"the target {quote(target)} is no Component: did you mean {meant}?")
        merged = Policies([*specs, resiliency.manifest.get("spec") or {}])
        for message in set(own.undefined_names()).intersection(merged.undefined_names()):
            yield Finding("warning", message)


def _clashes(resources: Sequence[Resource]) -> Iterator[tuple[Resource, Finding]]:
    # Who holds each name, and the role of actor store.
    holders: defaultdict[tuple[str, str, str], dict[str | None, Resource]] = defaultdict(dict)
    # A move's target may be written as the Component will be afterwards.
    targets = {
        SecretStoresAsked(each).definition.metadata.get("moveto", "").strip()
        for each in resources
        if is_store(each)
    }
    for each in resources:
        if is_store(each):
            claims = claims_actor_store(SecretStoresAsked(each).definition)
            if other := _claim(
                holders[each.namespace, "lock" if is_lock_component(each.manifest) else "store", each.name],
                each,
            ):
                yield each, Finding("error", f"the name is also used at {other.where}")
            elif (
                claims
                and each.name not in targets
                and (other := _claim(holders[each.namespace, "actors", ""], each))
            ):
                yield each, Finding("error", f"actorStateStore is also set at {other.where}")
        elif _is_secret_store(each) and (
            other := _claim(holders[each.namespace, "secrets", each.name], each)
        ):
            yield each, Finding("warning", f"it hides the secret store of the same name at {other.where}")


def _claim(holders: dict[str | None, Resource], resource: Resource) -> Resource | None:
    """Returns an earlier holder that some app also sees. `holders` is by app id, with None for all apps."""
    scopes = resource.manifest.get("scopes")
    rival = next((holders[app] for app in ((None, *scopes) if scopes else holders) if app in holders), None)
    for app in scopes or [None]:
        holders.setdefault(app, resource)
    return rival
