"""Every state Component with its Secrets resolved, and what each app may see of them."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from statecar.components.definitions.component import in_scope, is_for_statecar, is_state_component
from statecar.components.definitions.model import (
    Assignment,
    Definition,
    FetchedPlace,
    NamedConfiguration,
    Problem,
)
from statecar.components.definitions.secret_source import as_seen_by
from statecar.components.last_good import at_the_same_place, place_digest
from statecar.components.lint.dry_load import load_problem
from statecar_operator.components.changes import Changes
from statecar_operator.components.fields import field_problem, normalized
from statecar_operator.components.last_good import LastGoodSpecs, ReportedPlace, ResolvedSpec, ServedSpec
from statecar_operator.components.outside_writers import (
    UNLISTED,
    OutsideWriter,
    needs_every_writer,
    objection,
)
from statecar_operator.components.resolve import resolve, secret_store_named_by, secrets_named_by
from statecar_operator.kube.cache import ObjectCache
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import Key, Manifest

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
_UNKNOWN_PLACE = "unknown"
"""Equals no digest: a changed Secret is followed only if it is known not to move the data."""


@dataclass
class Entry:
    wanted: ResolvedSpec
    problem: Problem | None
    last_good: LastGoodSpecs = field(default_factory=LastGoodSpecs)

    def assignment(self, app_id: str, outside_writer: str = "") -> Assignment:
        last_good = self.last_good.for_app(app_id, self.wanted)
        as_served = last_good and self.last_good.as_served(app_id, last_good)
        wanted = self.wanted.definition
        last_good, as_served = (each and as_seen_by(app_id, each, wanted) for each in (last_good, as_served))
        if last_good and last_good.problem and app_id not in self.last_good:
            last_good = None  # it is another app's, so it tells nothing of this one's data
        return Assignment(
            as_seen_by(app_id, wanted, wanted),
            last_good,
            as_served,
            self.last_good.holds(app_id, self.wanted),
            self.last_good.fetched_place(app_id),
            outside_writer,
        )


@dataclass(frozen=True)
class View:
    stores: dict[str, Assignment]
    resiliencies: list[dict[str, Any]]


class Directory:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.components = ObjectCache(self._component_changed)
        self.resiliencies = ObjectCache(self._resiliency_changed)
        self.configurations = ObjectCache(lambda key: self._announce(key[0]))
        self.entries: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self.changes = Changes()
        self._listeners: weakref.WeakValueDictionary[str, Changes] = weakref.WeakValueDictionary()
        self._views: defaultdict[str, dict[str, View]] = defaultdict(dict)
        self._secret_names: defaultdict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        self._usable_resiliencies: dict[str, list[Manifest]] = {}
        self.survey_writers: Callable[[str], Awaitable[None]] = lambda _namespace: asyncio.sleep(0)
        """Returns once `set_outside_writers` has been told of the pods that are in the namespace now."""
        self._outside_writers: dict[str, list[OutsideWriter] | None] = {}
        self._stale: set[Key] = set()
        self._resolving: dict[Key, asyncio.Task[None]] = {}
        self._retries: dict[Key, asyncio.TimerHandle] = {}
        self._fetches = asyncio.Semaphore(16)
        self._refreshing: dict[str, asyncio.Task[None]] = {}
        self._refresh_lock = asyncio.Lock()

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
                    name: entry.assignment(app_id, self._objection(entry.wanted, app_id))
                    for name, entry in entries.items()
                    if entry.wanted.allows(app_id)
                },
                [
                    manifest.get("spec") or {}
                    for manifest in self._resiliencies_in(namespace)
                    if in_scope(manifest, app_id)
                ],
            )
        return views[app_id]

    def set_outside_writers(self, writers: dict[str, list[OutsideWriter] | None]) -> None:
        """By namespace, with None if its pods could not be listed."""
        before, self._outside_writers = self._outside_writers, writers
        for namespace in {*before, *writers}:
            if before.get(namespace, []) != writers.get(namespace, []):
                self._announce(namespace)

    def _objection(self, spec: ResolvedSpec, app_id: str) -> str:
        component = self.components.get((spec.namespace, spec.definition.name))
        if (writers := self._outside_writers.get(spec.namespace, [])) is None:
            return UNLISTED
        return objection(
            writers, spec, app_id, is_for_statecar=bool(component and is_for_statecar(component))
        )

    def configuration(self, namespace: str, name: str) -> NamedConfiguration:
        manifest = self.configurations.get((namespace, name))
        return NamedConfiguration(name, manifest and (manifest.get("spec") or {}))

    def served(
        self,
        key: Key,
        app_id: str,
        revision: int,
        holding: int | None = None,
        place: FetchedPlace | None = None,
    ) -> None:
        if (entry := self.entry(key)) and (spec := entry.last_good.spec_at(revision)):
            is_news = place != entry.last_good.fetched_place(app_id)
            places = {app_id: ReportedPlace(revision, time.time_ns(), place)} if is_news else {}
            self.merge(ServedSpec(spec, [app_id], {app_id: holding} if holding else {}, places))

    def merge(self, served: ServedSpec) -> None:
        """Notes that apps have served a spec. The news comes from a sidecar, another replica or a record."""
        key = served.spec.namespace, served.spec.definition.name
        entry = self.entry(key)
        if entry and entry.wanted.uid == served.spec.uid and entry.last_good.merge(served):
            if served.spec in entry.last_good.to_renew(entry.wanted):
                self._resolve_soon(key)
            self._announce(key[0])

    def secret_changed(self, key: Key) -> None:
        namespace, secret = key
        for name, secrets in self._secret_names.get(namespace, {}).items():
            if secret in secrets:
                self._resolve_soon((namespace, name))

    async def resync(self, scope: str) -> None:
        """Read one namespace, or all, afresh. Returns once the views are at least as new as the call."""
        self.components.replace(scope, *await self._kube.list(path("components", scope)))
        self.resiliencies.replace(scope, *await self._kube.list(path("resiliencies", scope)))
        self.configurations.replace(scope, *await self._kube.list_if_served(path("configurations", scope)))
        for key in self.components.keys(scope):
            if key in self._retries:
                continue  # its entry already says that a Secret cannot be read
            # One at a time, so that a real edit never queues behind these.
            if key in self._resolving or self._secret_names.get(key[0], {}).get(key[1]):
                await asyncio.shield(self._resolve_soon(key))
        self._views.clear()  # forgets the apps that have gone
        self._usable_resiliencies.clear()

    async def resolved(self, scope: str) -> None:
        """Waits for the Secrets that are being read."""
        for key, task in list(self._resolving.items()):
            if scope in ("", key[0]):
                await asyncio.shield(task)

    async def refresh(self, namespace: str) -> None:
        """A resync that concurrent callers share. One that has begun may be too old, so none joins it."""

        async def in_turn() -> None:
            async with self._refresh_lock:
                del self._refreshing[namespace]
                await self.resync(namespace)

        if namespace not in self._refreshing:
            self._refreshing[namespace] = asyncio.create_task(in_turn())
        await asyncio.shield(self._refreshing[namespace])

    def _resiliencies_in(self, namespace: str) -> list[Manifest]:
        if namespace not in self._usable_resiliencies:
            self._usable_resiliencies[namespace] = [
                normalized(each) for each in self.resiliencies.within(namespace) if not field_problem(each)
            ]
        return self._usable_resiliencies[namespace]

    def _resiliency_changed(self, key: Key) -> None:
        self._usable_resiliencies.pop(key[0], None)
        self._announce(key[0])

    def _component_changed(self, key: Key) -> None:
        namespace, name = key
        component = self.components.get(key)
        entry = self.entry(key)
        self.changes.announce()
        if not entry or component is None or not is_state_component(component):
            self.secret_changed((namespace, _as_secret_store(name)))
        if component is None or not is_state_component(component):
            for table in (self.entries, self._secret_names):
                table[namespace].pop(name, None)
                if not table[namespace]:
                    del table[namespace]
            if entry:
                self._announce(namespace)
        elif not entry or (entry.wanted.uid, entry.wanted.definition.generation) != _edit(component):
            self._secret_names[namespace][name] = frozenset()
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
        """Reads the Secrets of the Component's spec, and then those of its last good specs."""
        component = self.components.get(key)
        if component is None or not is_state_component(component):
            return None
        secrets: dict[str, Manifest | None] = {}
        meant = normalized(component)
        definition, failure = await self._define(key, meant, secrets)
        entry = self.entry(key)
        if needs_every_writer(definition) and not (entry and needs_every_writer(entry.wanted.definition)):
            async with self._fetches:  # first, as a small index or move could be done before the news came
                await self.survey_writers(key[0])
        if not self._is_latest(key, component):
            return failure
        source: Manifest = {part: meant[part] for part in ("kind", "spec", "auth") if part in meant}
        uid, scopes = component["metadata"]["uid"], meant.get("scopes") or []
        entry = self._store(ResolvedSpec(key[0], uid, scopes, definition, source, place_digest(definition)))
        for served in entry.last_good.to_renew(entry.wanted):
            metadata = component["metadata"] | {"generation": served.definition.generation}
            definition, unread = await self._define(key, served.source | {"metadata": metadata}, secrets)
            failure = failure or unread
            if definition.revision != served.revision:  # a Secret has changed
                unknown = "" if definition.left_to_fetch else _UNKNOWN_PLACE
                definition = at_the_same_place(definition, served.place or unknown)
            if entry.last_good.renew(served, definition):
                self._announce(key[0])
        if self._is_latest(key, component) and not failure:
            self._secret_names[key[0]][key[1]] = frozenset(secrets)
        return failure

    async def _define(
        self, key: Key, component: Manifest, secrets: dict[str, Manifest | None]
    ) -> tuple[Definition, ApiError | None]:
        """An unreadable Secret is a bad edit. A cached value could undo what another replica sent."""
        namespace, name = key
        secret_store = None
        if store_name := secret_store_named_by(component):
            found = self.components.get((namespace, store_name))
            secret_store = secrets.setdefault(_as_secret_store(store_name), found)
        named = secrets_named_by(component, secret_store)
        if name in self._secret_names.get(namespace, ()):
            # First, or a change during the read would be missed.
            self._secret_names[namespace][name] |= named | secrets.keys()
        failure = None
        try:
            for secret in sorted(named - secrets.keys()):
                async with self._fetches:
                    secrets[secret] = await self._kube.find(path("secrets", namespace, secret))
        except ApiError as error:
            failure = error
        definition = resolve(component, {secret: secrets.get(secret) for secret in named}, secret_store)
        if failure:
            message = f"check the API server, and the operator's access to Secrets: {failure}"
            definition = msgspec.structs.replace(definition, problem=Problem("UnreadableSecret", message))
        return definition, failure

    def _is_latest(self, key: Key, component: Manifest) -> bool:
        latest = self.components.get(key)
        return bool(latest and _edit(latest) == _edit(component))

    def _store(self, spec: ResolvedSpec) -> Entry:
        definition = spec.definition
        entry = self.entry((spec.namespace, definition.name))
        if entry and entry.wanted == spec:
            return entry
        problem = load_problem(definition)
        if entry and entry.wanted.uid == spec.uid:
            entry.wanted, entry.problem = spec, problem
        else:
            entry = self.entries[spec.namespace][definition.name] = Entry(spec, problem)
        if not definition.problem:
            entry.last_good.note_sent(spec)
        self._announce(spec.namespace)
        return entry

    def _announce(self, namespace: str) -> None:
        self._views.pop(namespace, None)
        self.changes.announce()
        with contextlib.suppress(KeyError):
            self._listeners[namespace].announce()


def _as_secret_store(component: str) -> str:
    """Its name among the Secrets that a Component depends on. No Secret's name has a slash."""
    return f"components/{component}"


def _edit(component: Manifest) -> tuple[str, int]:
    return component["metadata"]["uid"], component["metadata"]["generation"]
