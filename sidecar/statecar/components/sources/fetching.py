"""The step between a source and the registry that fills in secrets from secret stores.

A source does not see a secret rotate. So each rotation gets a revision of its own here, in bits that are
added below the source's revision and taken off again in reports.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import (
    Assignment,
    Definition,
    FetchedPlace,
    Problem,
    Sink,
    Snapshot,
    Source,
    StoreReport,
)
from statecar.components.encryption_keys import wants_encrypted_writes
from statecar.components.last_good import MOVED_BY_SECRETS, in_this_environment, place_digest
from statecar.components.plan import claims_actor_store
from statecar.components.read_only import asks_here_for_read_only

if TYPE_CHECKING:
    from statecar.components.sources.fetched_secrets import FetchedSecrets

_VERSION_BITS = 32
_REMEMBERED_REVISIONS = 32
_DENIED = Problem(
    "UnsupportedSecretStore", "the Configuration's components.deny lists its secret store's type"
)

Denies = Callable[[Definition], bool]
"""Whether the Configuration in force forbids a Component."""


class FetchingSource:
    def __init__(self, source: Source, identity: Identity, denies: Denies = lambda _: False) -> None:
        self._source, self._identity, self._denies = source, identity, denies

    async def run(self, sink: Sink) -> None:
        async with asyncio.TaskGroup() as tasks:
            await self._source.run(_Fetcher(sink, self._identity, self._denies, tasks))


@dataclass
class _Passed:
    """What has been passed on under one store's name."""

    assignment: Assignment | None = None
    places: dict[int, str] = field(default_factory=dict)
    """The place of each recent revision that has fetched secrets."""
    seen: FetchedPlace | None = None
    """Where this sidecar serves."""
    told: FetchedPlace | None = None
    """Where the source says that the app last served."""
    known: FetchedPlace | None = None
    """Whichever of those two changed last."""


class _Fetcher:
    def __init__(self, sink: Sink, identity: Identity, denies: Denies, tasks: asyncio.TaskGroup) -> None:
        self._sink, self._identity, self._denies, self._tasks = sink, identity, denies, tasks
        self._snapshot = Snapshot()
        self._followed: dict[bytes, tuple[FetchedSecrets, asyncio.Task[None]]] = {}
        self._passed: dict[str, _Passed] = {}
        tasks.create_task(self._follow_reports())

    def apply(self, snapshot: Snapshot) -> None:
        self._take(self._allowed(snapshot))
        # The snapshot may have brought another Configuration. Nothing has been fetched in between.
        if (allowed := self._allowed(snapshot)) != self._snapshot:
            self._take(allowed)

    def reports(self) -> list[StoreReport]:
        return self._for_the_source(self._sink.reports())

    async def reports_changed(self, seen: list[StoreReport]) -> list[StoreReport]:
        reports = self._sink.reports()
        while (translated := self._for_the_source(reports)) == seen:
            reports = await self._sink.reports_changed(reports)
        return translated

    def _allowed(self, snapshot: Snapshot) -> Snapshot:
        def judged(definition: Definition) -> Definition:
            source = definition.secret_source
            return (
                replace(definition, problem=_DENIED) if source and self._denies(source.store) else definition
            )

        return replace(
            snapshot,
            stores=[
                replace(
                    each,
                    wanted=judged(each.wanted),
                    last_good=each.last_good and judged(each.last_good),
                    as_served=each.as_served and judged(each.as_served),
                )
                for each in snapshot.stores
            ],
        )

    def _take(self, snapshot: Snapshot) -> None:
        self._note(self._sink.reports())
        self._snapshot = snapshot
        self._follow_secrets()
        self._passed = {
            each.wanted.name: self._passed.get(each.wanted.name) or _Passed() for each in snapshot.stores
        }
        for each in snapshot.stores:
            passed = self._passed[each.wanted.name]
            if each.fetched_place and each.fetched_place != passed.told:
                passed.told = passed.known = each.fetched_place
        self._pass_on()

    def _follow_secrets(self) -> None:
        stores: dict[bytes, Definition] = {}
        names: defaultdict[bytes, set[str]] = defaultdict(set)
        for assignment in self._snapshot.stores:
            for store, wanted in _needs(assignment.wanted, assignment.last_good, assignment.as_served):
                stores[_key(store)] = store
                names[_key(store)] |= wanted
        for key in self._followed.keys() - stores.keys():
            self._followed.pop(key)[1].cancel()
        for key, store in stores.items():
            if key not in self._followed:
                from statecar.components.sources.fetched_secrets import FetchedSecrets  # seldom needed

                secrets = FetchedSecrets(store, self._identity)
                self._followed[key] = secrets, self._tasks.create_task(secrets.follow(self._secrets_changed))
            self._followed[key][0].want(names[key])

    def _secrets_changed(self) -> None:
        self._note(self._sink.reports())
        self._pass_on()

    async def _follow_reports(self) -> None:
        reports: list[StoreReport] = []
        while True:
            reports = await self._sink.reports_changed(reports)
            self._note(reports)
            failing = {report.name for report in reports if report.problem}
            suspects = {
                _key(store)
                for each in self._snapshot.stores
                if each.wanted.name in failing
                for store, _ in _needs(each.wanted, each.last_good)
            }
            for key, (secrets, _) in self._followed.items():
                secrets.suspect(key in suspects)

    def _pass_on(self) -> None:
        waiting = self._waiting()
        for assignment in self._snapshot.stores:
            passed = self._passed[assignment.wanted.name]
            if assignment.wanted.name not in waiting or _stops_writes(passed.assignment, assignment):
                passed.assignment = self._filled(assignment, passed)
        stores = [each.assignment for each in self._passed.values() if each.assignment]
        awaited = [name for name, each in self._passed.items() if not each.assignment]
        self._sink.apply(replace(self._snapshot, stores=stores, awaited=awaited))

    def _waiting(self) -> set[str]:
        """The stores whose secrets are being asked for, and the new ones that must not start before those."""
        fetching = {
            each.wanted.name: each.wanted for each in self._snapshot.stores if not self._has_tried(each)
        }
        # Of two claims from the start neither wins, so one must not get ahead by needing no secret.
        has_a_claim = any(map(claims_actor_store, fetching.values()))
        return fetching.keys() | {
            wanted.name
            for wanted in (each.wanted for each in self._snapshot.stores)
            if not self._passed[wanted.name].assignment
            and (
                (has_a_claim and claims_actor_store(wanted))
                or wanted.metadata.get("moveto", "").strip() in fetching
            )
        }

    def _has_tried(self, assignment: Assignment) -> bool:
        needs = _needs(assignment.wanted, assignment.last_good, assignment.as_served)
        return all(self._followed[_key(store)][0].has_tried(names) for store, names in needs)

    def _filled(self, assignment: Assignment, passed: _Passed) -> Assignment:
        wanted = self._fill(assignment.wanted, passed, is_fallback=False)
        known, place = passed.known, passed.places.get(wanted.revision)
        # A hold on a revision would outlast the rotation that it was for.
        held = known.held == place if known and place else assignment.held
        last_good, as_served = (
            each and self._fill(each, passed, is_fallback=True)
            for each in (assignment.last_good, assignment.as_served)
        )
        if last_good and last_good.problem and assignment.last_good:
            # It would only warn that data may be left behind, and none can be.
            is_another_apps = not known and assignment.last_good.left_to_fetch
            if is_another_apps or (known and known.served == place):
                last_good = None
        return replace(assignment, wanted=wanted, last_good=last_good, as_served=as_served, held=held)

    def _fill(self, definition: Definition, passed: _Passed, *, is_fallback: bool) -> Definition:
        revision = definition.revision << _VERSION_BITS
        if not (definition.left_to_fetch and definition.secret_source):
            return replace(definition, revision=revision)
        secrets = self._followed[_key(definition.secret_source.store)][0]
        filled = secrets.fill(definition, even_if_withdrawn=is_fallback)
        filled = replace(filled, revision=revision | secrets.version)
        if filled.problem:
            return filled
        if filled.revision not in passed.places:
            passed.places[filled.revision] = place_digest(in_this_environment(filled))
        place = passed.places[filled.revision]
        # A last good spec follows a rotated password, but not a secret that now names another database.
        if is_fallback and not (place and (not passed.known or passed.known.served == place)):
            return replace(filled, problem=MOVED_BY_SECRETS)
        return filled

    def _note(self, reports: list[StoreReport]) -> None:
        for report in reports:
            if not (passed := self._passed.get(report.name)):
                continue
            seen = _place_in(report, passed)
            if seen and seen != passed.seen:
                has_moved = not passed.seen or passed.seen.served != seen.served
                served = passed.known.served if passed.known and not has_moved else seen.served
                passed.known = FetchedPlace(served, seen.held)
            elif passed.seen and not seen and report.serving_revision is not None:
                passed.known = None  # what serves now has no fetched secrets
            passed.seen = seen
            for revision in list(passed.places)[:-_REMEMBERED_REVISIONS]:
                if revision != report.serving_revision:
                    del passed.places[revision]

    def _for_the_source(self, reports: list[StoreReport]) -> list[StoreReport]:
        return [
            replace(
                report,
                wanted_revision=report.wanted_revision >> _VERSION_BITS,
                serving_revision=report.serving_revision and report.serving_revision >> _VERSION_BITS,
                fetched_place=_place_in(report, self._passed.get(report.name) or _Passed()),
            )
            for report in reports
        ]


def _place_in(report: StoreReport, passed: _Passed) -> FetchedPlace | None:
    if report.serving_revision is None:
        return None
    served, wanted = (
        passed.places.get(each, "") for each in (report.serving_revision, report.wanted_revision)
    )
    # A hold stands while the old place is down, and ends once the edit is undone.
    was_held = passed.known and passed.known.held == wanted != served
    held = wanted if report.holds_edit or was_held else ""
    return FetchedPlace(served, held) if served or held else None


def _needs(*definitions: Definition | None) -> Iterator[tuple[Definition, set[str]]]:
    """Each secret store, with the names of the secrets to fetch from it."""
    for each in definitions:
        if each and each.left_to_fetch and each.secret_source:
            yield each.secret_source.store, {name for name, _ in each.left_to_fetch.values()}


def _key(store: Definition) -> bytes:
    return msgspec.json.encode(store, order="deterministic")


def _stops_writes(before: Assignment | None, after: Assignment) -> bool:
    """An edit that turns encryption or readOnly on cannot wait for its secrets."""
    if not before:
        return False
    old, new = before.wanted, after.wanted
    return (wants_encrypted_writes(new) and not wants_encrypted_writes(old)) or (
        asks_here_for_read_only(new, old) and not asks_here_for_read_only(old)
    )
