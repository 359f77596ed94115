"""Finds the state Component that a command names, and resolves its secrets."""

import contextlib
from pathlib import Path

from statecar.components.definitions.component import define, in_scope, is_state_component
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.local_secrets import LocalSecrets
from statecar.components.definitions.manifests import ManifestError, read_file
from statecar.components.definitions.resources import Resource, is_manifest_file, read_resources
from statecar.components.plan import make_plan
from statecar.components.sources.fetched_secrets import with_fetched_secrets
from statecar.components.sources.folder import secret_stores
from statecar.errors import Misconfigured, Unavailable
from statecar.state.plan import Plan
from statecar.text import quote
from statecar.transfer.entries import TransferError


async def load(path: Path, name: str | None, app_id: str, namespace: str | None) -> Plan:
    """`path` is a file or a folder. A file may use the secret stores of the files beside it."""
    identity = Identity(app_id, namespace or "")
    given, beside = _given_and_beside(path)
    chosen = _choose(path, name, [each for each in given if is_state_component(each.manifest)], identity)
    secret_sources = secret_stores(each for each in (*beside, *given) if _applies(each, identity))
    try:
        definition = define(
            chosen.manifest, LocalSecrets(secret_sources, read_file), generation=1, revision=1
        )
        definition = with_environment(await with_fetched_secrets(definition, identity))
        plan = make_plan(definition, identity)
    except (Misconfigured, Unavailable) as error:
        raise TransferError(f"{chosen.where}: {error}") from None
    if namespace is None and plan.place != make_plan(definition, Identity(app_id, "another")).place:
        raise TransferError(
            f"{chosen.where}: where its keys lie depends on the app's namespace: "
            "give --namespace, which is empty outside Kubernetes"
        )
    if plan.capabilities.in_process:
        raise TransferError(f"{chosen.where}: an in-memory store can be reached only through its sidecar")
    return plan


def _given_and_beside(path: Path) -> tuple[list[Resource], list[Resource]]:
    given = [each for file in (_files(path) if path.is_dir() else [path]) for each in _components(file)]
    beside: list[Resource] = []
    for file in _files(path.parent) if path.is_file() else ():
        with contextlib.suppress(TransferError, OSError):  # unrelated files need not parse
            beside += _components(file)
    return given, beside


def _files(folder: Path) -> list[Path]:
    return sorted(filter(is_manifest_file, folder.iterdir()))


def _components(file: Path) -> list[Resource]:
    try:
        return [each for each in read_resources(file, read_file(file)) if each.kind == "Component"]
    except ManifestError as error:
        raise TransferError(f"{file}:{error.line}: {error}") from None


def _applies(resource: Resource, identity: Identity) -> bool:
    elsewhere = identity.namespace and resource.namespace not in ("", identity.namespace)
    return not elsewhere and in_scope(resource.manifest, identity.app_id)


def _choose(path: Path, name: str | None, stores: list[Resource], identity: Identity) -> Resource:
    named = [each for each in stores if name in (None, each.name)]
    fitting = [each for each in named if _applies(each, identity)]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        found = ", ".join(f"{quote(each.name)} at {each.where}" for each in fitting)
        raise TransferError(f"{path} has several state Components; give a file or a store's name: {found}")
    if named:
        raise TransferError(
            f"{named[0].where}: its scopes or namespace leave out the app {quote(identity.qualified_id)}"
        )
    raise TransferError(f"{path} has no state Component{f' named {quote(name)}' if name else ''}")
