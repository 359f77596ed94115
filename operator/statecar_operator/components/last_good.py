"""The spec that each app last served, which it falls back on while an edit does not load. No I/O."""

from collections import defaultdict

import msgspec

from statecar.components.definitions.component import in_scope
from statecar.components.definitions.model import Definition, FetchedPlace
from statecar.components.sources import wire
from statecar_operator.components.fields import INVALID_MANIFEST
from statecar_operator.names import Manifest

REMEMBERED_EDITS = 16
MAX_SPECS = 32
MAX_APPS = 2000
"""These two keep a LastGoodSpec under the size limit of a Kubernetes object."""


class ResolvedSpec(msgspec.Struct, frozen=True):
    """One generation of a Component, with one version of its Secrets."""

    namespace: str
    uid: str
    scopes: list[str]
    definition: Definition
    source: Manifest = {}
    """The Component's `spec` and `auth`, as written. Empty if it came from an older replica."""
    place: str = ""
    """A digest of where it keeps its data. Empty if only a sidecar can tell, as for a custom store."""

    @property
    def revision(self) -> int:
        return self.definition.revision

    def allows(self, app_id: str) -> bool:
        return in_scope({"scopes": self.scopes}, app_id)

    def has_the_place_of(self, other: "ResolvedSpec") -> bool:
        return bool(self.place) and self.place == other.place


class ReportedPlace(msgspec.Struct, frozen=True):
    """The operator does not see a fetched secret change, so the time orders the reports of one revision."""

    revision: int
    heard_at: int
    place: FetchedPlace | None

    def supersedes(self, other: "ReportedPlace | None") -> bool:
        return other is None or (self.revision, self.heard_at) > (other.revision, other.heard_at)


class ServedSpec(msgspec.Struct, frozen=True):
    """A spec and the apps that served it. From a record it has a `problem`, as it lacks its secrets."""

    spec: ResolvedSpec
    apps: list[str]
    held: dict[str, int] = {}
    """For each of the apps that has held an edit, the revision of the newest that it held."""
    places: dict[str, ReportedPlace] = {}
    """For each of the apps whose sidecars have fetched secrets, where they last served."""


class LastGoodSpecs:
    """Of one Component. Kept by app, since an app with no data follows an edit that another must hold."""

    def __init__(self) -> None:
        self._by_app: dict[str, ResolvedSpec] = {}
        self._held: dict[str, int] = {}
        self._places: dict[str, ReportedPlace] = {}
        self._recent: dict[int, ResolvedSpec] = {}
        """A sidecar may report that it serves an edit after the next has arrived."""
        self._renewed: dict[int, ResolvedSpec] = {}
        """Each last good spec with today's Secrets, by the revision that was served."""

    def __contains__(self, app_id: str) -> bool:
        return app_id in self._by_app

    def all(self) -> list[ServedSpec]:
        apps = defaultdict(list)
        for app_id, spec in sorted(self._by_app.items()):
            apps[spec.revision].append(app_id)
        return [
            ServedSpec(
                self._by_app[ids[0]],
                ids,
                {app: self._held[app] for app in ids if app in self._held},
                {app: self._places[app] for app in ids if app in self._places},
            )
            for _, ids in sorted(apps.items())
        ]

    def note_sent(self, spec: ResolvedSpec) -> None:
        self._recent[spec.revision] = spec
        if len(self._recent) > REMEMBERED_EDITS:
            del self._recent[min(self._recent)]

    def spec_at(self, revision: int) -> ResolvedSpec | None:
        known = (*self._recent.values(), *self._renewed.values(), *self._by_app.values())
        return max((each for each in known if each.revision == revision), key=_rank, default=None)

    def merge(self, served: ServedSpec) -> bool:
        """Whether anything changed. The newest spec wins, so replicas agree whatever the order of merges."""
        rank = _rank(served.spec)
        newer_for = [app for app in served.apps if app not in self._by_app or _rank(self._by_app[app]) < rank]
        held = {app: revision for app, revision in served.held.items() if revision > self._held.get(app, 0)}
        places = {app: each for app, each in served.places.items() if each.supersedes(self._places.get(app))}
        if not (newer_for or held or places):
            return False
        self._by_app |= dict.fromkeys(newer_for, served.spec)
        newest = sorted(self._by_app.items(), key=lambda item: (item[1].revision, item[0]))[-MAX_APPS:]
        kept = set(sorted({spec.revision for _, spec in newest})[-MAX_SPECS:])
        self._by_app = {app_id: spec for app_id, spec in newest if spec.revision in kept}
        self._renewed = {revision: each for revision, each in self._renewed.items() if revision in kept}
        self._held = {app: revision for app, revision in (self._held | held).items() if app in self._by_app}
        self._places = {app: each for app, each in (self._places | places).items() if app in self._by_app}
        return any(app_id in self._by_app for app_id in (*newer_for, *held, *places))

    def fetched_place(self, app_id: str) -> FetchedPlace | None:
        return reported.place if (reported := self._places.get(app_id)) else None

    def holds(self, app_id: str, wanted: ResolvedSpec) -> bool:
        return self._held.get(app_id) == wanted.revision

    def as_served(self, app_id: str, last_good: Definition) -> Definition | None:
        """The same spec with the secrets that the app served it with, if they have changed since."""
        own = self._by_app.get(app_id)
        if own and not own.definition.problem and own.definition.generation == last_good.generation:
            return own.definition if own.revision < last_good.revision else None
        return None

    def to_renew(self, wanted: ResolvedSpec) -> list[ResolvedSpec]:
        return [served.spec for served in self.all() if _needs_renewal(served.spec, wanted)]

    def renew(self, served: ResolvedSpec, definition: Definition) -> bool:
        """Whether anything changed. If a Secret is gone or unusable, the last usable values stay."""
        before = self._renewed.get(served.revision)
        if definition.problem:
            if before and not before.definition.problem:
                return False
            definition = _demoted(definition)
        self._renewed[served.revision] = msgspec.structs.replace(served, definition=definition)
        return self._renewed[served.revision] != before

    def for_app(self, app_id: str, wanted: ResolvedSpec) -> Definition | None:
        if _scopes_are_unreadable(wanted) and (newest := self._newest()) and not newest.allows(app_id):
            return None
        own = self._by_app.get(app_id)
        definition = self._with_current_secrets(own, wanted) if own and own.allows(app_id) else None
        if definition and not definition.problem:
            return definition
        if shared := self._from_other_apps(app_id, own, wanted):
            return shared
        # It cannot be opened, but it tells a new pod that the wanted spec may leave data behind.
        return definition if own and not own.has_the_place_of(wanted) else None

    def _from_other_apps(
        self, app_id: str, own: ResolvedSpec | None, wanted: ResolvedSpec
    ) -> Definition | None:
        """The newest spec that any app served, unless it is the wanted one or would move this app's data."""
        newest = self._newest()
        # An app that a bad edit brings into scope must not get the credentials from before that edit.
        if not newest or not newest.allows(app_id) or newest.revision == wanted.revision:
            return None
        if own and not own.has_the_place_of(newest):
            return None
        definition = self._with_current_secrets(newest, wanted)
        return None if definition.problem else definition

    def _newest(self) -> ResolvedSpec | None:
        return max(self._by_app.values(), key=_rank, default=None)

    def _with_current_secrets(self, served: ResolvedSpec, wanted: ResolvedSpec) -> Definition:
        candidates = [] if served.definition.problem else [served]
        if _needs_renewal(served, wanted) and served.revision in self._renewed:
            candidates.append(self._renewed[served.revision])
        return (
            max(candidates, key=_usable_then_newest).definition if candidates else _demoted(served.definition)
        )


def _demoted(unusable: Definition) -> Definition:
    """With a lower revision, so that a sidecar that still has the working values keeps them."""
    return msgspec.structs.replace(unusable, revision=wire.first_of_edit(unusable.revision))


def _scopes_are_unreadable(spec: ResolvedSpec) -> bool:
    """After a typo such as `scope`, a spec seems to allow every app."""
    return bool(spec.definition.problem and spec.definition.problem.reason == INVALID_MANIFEST)


def _needs_renewal(served: ResolvedSpec, wanted: ResolvedSpec) -> bool:
    """If only a Secret changed, the new value is the bad edit, so the old values are not renewed."""
    edited = served.definition.generation != wanted.definition.generation
    return bool(served.source and (edited or served.definition.problem))


def _rank(spec: ResolvedSpec) -> tuple[int, bool, bool]:
    return spec.revision, not spec.definition.problem, bool(spec.source)


def _usable_then_newest(spec: ResolvedSpec) -> tuple[bool, int]:
    return not spec.definition.problem, spec.revision
