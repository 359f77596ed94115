"""Finds the state Component that a command names, and resolves its secrets."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from statecar.components.definitions.component import define, in_scope, is_lock_component, is_state_component
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.local_secrets import LocalSecrets
from statecar.components.definitions.manifests import ManifestError, read_file
from statecar.components.definitions.model import Definition
from statecar.components.definitions.resources import Resource, is_manifest_file, read_resources
from statecar.components.moves import target_name
from statecar.components.plan import make_plan
from statecar.components.sources.fetched_secrets import with_fetched_secrets
from statecar.components.sources.folder import secret_stores
from statecar.components.sources.operator import cached_stores
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.moving.target import target_plan
from statecar.state.plan import Plan
from statecar.text import quote
from statecar.transfer.entries import TransferError

CLUSTER = "cluster:"
"""Before a Component's name, in place of a path: as this pod's sidecar has it."""


@dataclass(frozen=True)
class Described:
    plan: Plan
    moves_to: Plan | str
    """Or why there is none."""
    outside_writer: str = ""

    def target(self) -> Plan:
        if isinstance(self.moves_to, str):
            raise TransferError(self.moves_to)
        return self.moves_to


async def load(path: Path, name: str | None, app_id: str, namespace: str | None) -> Described:
    """`path` is a file or a folder. A file may use the secret stores and the move's target beside it."""
    identity = Identity(app_id, namespace or "", os.environ.get("POD_NAME", ""))
    source = _InCluster(path) if str(path).startswith(CLUSTER) else _InFiles(path, identity)
    where, definition = source.find(name)
    try:
        definition = await _filled(definition, identity)
        plan = make_plan(definition, identity)
    except (Misconfigured, Unavailable) as error:
        raise TransferError(f"{where}: {error}") from None
    if (
        namespace is None
        and plan.place != make_plan(definition, Identity(app_id, "another", identity.pod_name)).place
    ):
        raise TransferError(
            f"{where}: where its keys lie depends on the app's namespace: "
            "give --namespace, which is empty outside Kubernetes"
        )
    moves_to: Plan | str = f"{where} has no moveTo: add that, with the name of the target's Component"
    if wanted := target_name(definition):
        try:
            target = await _filled(source.find_target(wanted), identity)
            if target_name(target):
                raise TransferError("it has a moveTo of its own: remove one")
            moves_to = target_plan(plan, make_plan(replace(target, name=plan.name), identity))
        except (StateError, TransferError) as error:
            moves_to = f"{where}: moveTo names {quote(wanted)}: {error}"
    return Described(plan, moves_to, source.outside_writer)


async def _filled(definition: Definition, identity: Identity) -> Definition:
    return with_environment(await with_fetched_secrets(definition, identity))


class _InCluster:
    def __init__(self, path: Path) -> None:
        self._name, self.outside_writer = str(path).removeprefix(CLUSTER), ""
        if (stores := cached_stores(os.environ)) is None:
            raise TransferError(
                f"{path} needs the Components that an injected sidecar has received: run this in the "
                "container that the pod's annotation statecar.io/command-container names"
            )
        self._stores = stores

    def find(self, name: str | None) -> tuple[str, Definition]:
        wanted = self.find_target(name := name or self._name)
        assignment = self._stores[name]
        self.outside_writer = assignment.outside_writer
        # An edit that no sidecar has served may name a place where the app's data is not.
        if assignment.last_good and not assignment.last_good.opens_the_same_store(wanted):
            raise TransferError(
                f"the latest edit of {quote(name)} has not loaded: see kubectl statecar status"
            )
        return f"the Component {quote(name)}", wanted

    def find_target(self, name: str) -> Definition:
        if name not in self._stores:
            raise TransferError(f"this pod's app has no state Component {quote(name)}: check its scopes")
        return self._stores[name].wanted


class _InFiles:
    outside_writer = ""

    def __init__(self, path: Path, identity: Identity) -> None:
        self._path, self._identity = path, identity
        self._given, self._beside = _given_and_beside(path)

    def find(self, name: str | None) -> tuple[str, Definition]:
        return self._define(self._path, name, self._given)

    def find_target(self, name: str) -> Definition:
        if self._beside and not any(each.name == name for each in self._given):
            return self._define(self._path.parent, name, self._beside)[1]
        return self.find(name)[1]

    def _define(self, path: Path, name: str | None, among: list[Resource]) -> tuple[str, Definition]:
        stores = [each for each in among if is_state_component(each.manifest)]
        stores = [each for each in stores if not is_lock_component(each.manifest)]
        chosen = _choose(path, name, stores, self._identity)
        usable = (each for each in (*self._beside, *self._given) if _applies(each, self._identity))
        secrets = LocalSecrets(secret_stores(usable), read_file)
        try:
            return chosen.where, define(chosen.manifest, secrets, generation=1, revision=1)
        except Misconfigured as error:
            raise TransferError(f"{chosen.where}: {error}") from None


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
