"""Every state Component with its Secrets resolved, and what each app may see of them."""

import asyncio
import contextlib
import logging
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from statecar.definitions.component import in_scope, is_state_component
from statecar.definitions.model import Assignment, Definition, Problem
from statecar_operator.changes import Changes
from statecar_operator.kube import ApiError, Kube, path
from statecar_operator.mirror import Mirror
from statecar_operator.names import Key, Manifest
from statecar_operator.resolve import offline_problem, resolve, secrets_named_by

log = logging.getLogger(__name__)

REMEMBERED_EDITS = 16
RETRY_SECONDS = 1.0


class Edition(msgspec.Struct, frozen=True):
    """A definition, and the apps that it was meant for."""

    namespace: str
    uid: str
    scopes: list[str]
    definition: Definition

    def allows(self, app_id: str) -> bool:
        return in_scope({"scopes": self.scopes}, app_id)


@dataclass
class Entry:
    wanted: Edition
    problem: Problem | None
    proven: Edition | None = None
    unproven: dict[int, Edition] = field(default_factory=dict)
    """Recent edits by revision: a sidecar may report that it serves one after the next has arrived."""

    def assignment(self, app_id: str) -> Assignment:
        # An app that a bad edit brings into scope must not get the credentials from before that edit.
        proven = self.proven.definition if self.proven and self.proven.allows(app_id) else None
        return Assignment(self.wanted.definition, proven)


@dataclass(frozen=True)
class View:
    stores: dict[str, Assignment]
    resiliencies: list[dict[str, Any]]


class Directory:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.components = Mirror(self._component_changed)
        self.resiliencies = Mirror(lambda key: self._announce(key[0]))
        self.entries: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self.changes = Changes()
        self._listeners: weakref.WeakValueDictionary[str, Changes] = weakref.WeakValueDictionary()
        self._views: defaultdict[str, dict[str, View]] = defaultdict(dict)
        self._secret_names: defaultdict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        self._stale: set[Key] = set()
        self._resolving: dict[Key, asyncio.Task[None]] = {}
        self._retries: dict[Key, asyncio.TimerHandle] = {}
        self._fetches = asyncio.Semaphore(16)
        self._verifying: dict[str, asyncio.Task[None]] = {}
        self._verification_turn = asyncio.Lock()

    def entry(self, key: Key) -> Entry | None:
        return self.entries.get(key[0], {}).get(key[1])

    def all_entries(self) -> list[tuple[Key, Entry]]:
        return [
            ((space, name), entry) for space, names in self.entries.items() for name, entry in names.items()
        ]

    def changes_in(self, namespace: str) -> Changes:
        return self._listeners.setdefault(namespace, Changes())

    def view(self, namespace: str, app_id: str) -> View:
        """The same object until something in the namespace changes."""
        views = self._views[namespace]
        if app_id not in views:
            entries = self.entries.get(namespace, {})
            views[app_id] = View(
                {
                    name: entry.assignment(app_id)
                    for name, entry in entries.items()
                    if entry.wanted.allows(app_id)
                },
                [
                    manifest.get("spec") or {}
                    for manifest in self.resiliencies.within(namespace)
                    if in_scope(manifest, app_id)
                ],
            )
        return views[app_id]

    def served(self, key: Key, revision: int) -> None:
        if (entry := self.entry(key)) and (edition := entry.unproven.get(revision)):
            self.adopt(edition)

    def adopt(self, proven: Edition) -> None:
        """Note that a sidecar, of this replica or another, has served this."""
        revision = proven.definition.revision
        entry = self.entry((proven.namespace, proven.definition.name))
        if not entry or entry.wanted.uid != proven.uid:
            return
        if entry.proven and entry.proven.definition.revision >= revision:
            return
        entry.proven = proven
        entry.unproven = {later: edition for later, edition in entry.unproven.items() if later > revision}
        self._announce(proven.namespace)

    def secret_changed(self, key: Key) -> None:
        namespace, secret = key
        for name, secrets in self._secret_names.get(namespace, {}).items():
            if secret in secrets:
                self._resolve_soon((namespace, name))

    async def resync(self, scope: str) -> None:
        """Read one namespace, or all, afresh. Returns once the views are at least as new as the call."""
        self.components.replace(scope, *await self._kube.list(path("components", scope)))
        self.resiliencies.replace(scope, *await self._kube.list(path("resiliencies", scope)))
        for key in self.components.keys(scope):
            if key in self._retries:
                continue  # its entry already says that a Secret cannot be read
            # One at a time, so that a real edit never queues behind these.
            if key in self._resolving or self._secret_names.get(key[0], {}).get(key[1]):
                await asyncio.shield(self._resolve_soon(key))
        self._views.clear()  # forgets the apps that have gone

    async def verify(self, namespace: str) -> None:
        """A resync that callers share. They only join one that has not begun."""

        async def in_turn() -> None:
            async with self._verification_turn:
                del self._verifying[namespace]
                await self.resync(namespace)

        if namespace not in self._verifying:
            self._verifying[namespace] = asyncio.create_task(in_turn())
        await asyncio.shield(self._verifying[namespace])

    def _component_changed(self, key: Key) -> None:
        namespace, name = key
        component = self.components.get(key)
        entry = self.entry(key)
        self.changes.announce()
        if component is None or not is_state_component(component):
            for table in (self.entries, self._secret_names):
                table[namespace].pop(name, None)
                if not table[namespace]:
                    del table[namespace]
            if entry:
                self._announce(namespace)
        elif not entry or (entry.wanted.uid, entry.wanted.definition.generation) != _edit(component):
            self._secret_names[namespace][name] = secrets_named_by(component)
            self._resolve_soon(key)

    def _resolve_soon(self, key: Key) -> asyncio.Task[None]:
        self._stale.add(key)
        if key not in self._resolving:
            self._resolving[key] = asyncio.create_task(self._resolve_while_stale(key))
        return self._resolving[key]

    async def _resolve_while_stale(self, key: Key) -> None:
        try:
            while key in self._stale:
                self._stale.remove(key)
                failure = await self._resolve(key)
                if retry := self._retries.pop(key, None):
                    retry.cancel()
                if failure:
                    log.warning("cannot read a Secret of Component %s/%s: %s", *key, failure)
                    self._retries[key] = asyncio.get_running_loop().call_later(
                        RETRY_SECONDS, self._resolve_soon, key
                    )
        finally:
            del self._resolving[key]

    async def _resolve(self, key: Key) -> ApiError | None:
        """An unreadable Secret counts as a bad edit: an older copy could undo what another replica sent."""
        namespace, name = key
        component = self.components.get(key)
        if component is None or not is_state_component(component):
            return None
        secrets: dict[str, Manifest | None] = dict.fromkeys(sorted(self._secret_names[namespace][name]))
        failure = None
        try:
            for secret in secrets:
                async with self._fetches:
                    secrets[secret] = await self._kube.find(path("secrets", namespace, secret))
        except ApiError as error:
            failure = error
        latest = self.components.get(key)
        if latest and _edit(latest) == _edit(component):
            uid, scopes = component["metadata"]["uid"], component.get("scopes") or []
            definition = resolve(component, secrets)
            if failure:
                message = f"check the API server, and the operator's access to Secrets: {failure}"
                definition = msgspec.structs.replace(definition, problem=Problem("UnreadableSecret", message))
            self._store(Edition(namespace, uid, scopes, definition))
        return failure

    def _store(self, edition: Edition) -> None:
        definition = edition.definition
        entry = self.entry((edition.namespace, definition.name))
        if entry and entry.wanted == edition:
            return
        problem = offline_problem(definition)
        if entry and entry.wanted.uid == edition.uid:
            entry.wanted, entry.problem = edition, problem
        else:
            entry = self.entries[edition.namespace][definition.name] = Entry(edition, problem)
        if not definition.problem:
            entry.unproven[definition.revision] = edition
            if len(entry.unproven) > REMEMBERED_EDITS:
                del entry.unproven[min(entry.unproven)]
        self._announce(edition.namespace)

    def _announce(self, namespace: str) -> None:
        self._views.pop(namespace, None)
        self.changes.announce()
        with contextlib.suppress(KeyError):
            self._listeners[namespace].announce()


def _edit(component: Manifest) -> tuple[str, int]:
    return component["metadata"]["uid"], component["metadata"]["generation"]
