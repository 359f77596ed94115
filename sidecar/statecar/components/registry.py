"""The stores that this sidecar serves, by name."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any

import msgspec

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Problem, Snapshot, StoreReport
from statecar.components.moves import target_name, with_targets
from statecar.components.plan import claims_actor_store
from statecar.components.read_only import ReadOnlyFlags
from statecar.components.resiliency.policies import Policies
from statecar.components.slot import Slot
from statecar.errors import Misconfigured, NoStores, StoreNotFound, Unavailable
from statecar.state.budget import Budget
from statecar.telemetry.metrics import Metrics
from statecar.text import quote

log = logging.getLogger(__name__)


class NoActorStore(Misconfigured):
    reason = "NO_ACTOR_STORE"


class Registry:
    def __init__(self, identity: Identity, read_only: ReadOnlyFlags | None = None) -> None:
        self.identity = identity
        self.read_only = read_only or ReadOnlyFlags()
        self.metrics = Metrics()
        self.budget = Budget()
        self.slots: dict[str, Slot] = {}
        self.ready = asyncio.Event()
        """Set, for good, once definitions have arrived and each store has been tried."""
        self.has_retry_policies = False
        """Whether a Resiliency gives any store one."""
        self.move_targets: set[str] = set()
        """The Components that a `moveTo` names."""
        self._targets_of: defaultdict[str, set[str]] = defaultdict(set)
        """For each store, those of its past moves too."""
        self._snapshot: Snapshot | None = None
        self._policies = Policies()
        self._actor_store: str | None = None
        self._reports: dict[str, StoreReport] = {}
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def apply(self, snapshot: Snapshot) -> None:
        if self._snapshot is None or snapshot.resiliencies != self._snapshot.resiliencies:
            self._load_policies(snapshot)
        self._snapshot = snapshot
        assignments = with_targets(snapshot)
        mere_targets = {
            target for name in self.slots.keys() & assignments for target in self._mere_targets(name)
        }
        self.read_only.note_stores([*assignments, *snapshot.awaited])
        self.move_targets = {
            target_name(definition)
            for each in snapshot.stores
            for definition in (each.wanted, each.last_good)
        }
        for name in self.slots.keys() - assignments.keys():
            log.info("store %s: removed", quote(name))
            self.slots.pop(name).close()
            self._targets_of.pop(name, None)
            if name in mere_targets:
                self.metrics.forget(name)
            elif name not in snapshot.awaited:
                self.metrics.note_removal(name)
        for name, assignment in assignments.items():
            self.metrics.removed.pop(name, None)
            if name in self.slots:
                self.slots[name].assign(assignment)
            else:
                self.slots[name] = Slot(assignment, self)
            self.slots[name].set_policy(self._policies.for_store(name))
        self.has_retry_policies = any(slot.policy.retry for slot in self.slots.values())
        self.slot_changed()

    @property
    def awaited(self) -> list[str]:
        """The stores that will follow, once their secrets are fetched."""
        return self._snapshot.awaited if self._snapshot else []

    def has_known(self, name: str) -> bool:
        return name in self.slots or name in self.metrics.removed or name in self.awaited

    def slot(self, name: str) -> Slot:
        if slot := self.slots.get(name):
            return slot
        if self._snapshot is None:
            raise Unavailable("the sidecar has not received its Components yet")
        if name in self._snapshot.awaited:
            raise Unavailable(f"the secrets of state store {quote(name)} are being fetched")
        if not self.slots:
            raise NoStores(f"state store {quote(name)} is not configured: this app has no state Component")
        raise StoreNotFound(f"state store {quote(name)} is not found; this app has {', '.join(self.slots)}")

    def actor_store(self) -> str:
        if self._actor_store:
            return self._actor_store
        if self._snapshot is None or self._snapshot.awaited:
            raise Unavailable("the sidecar has not received its Components yet")
        if claims := self._actor_claims():
            raise NoActorStore(_too_many_claims(claims))
        raise NoActorStore('no Component of this app has the metadata actorStateStore: "true"')

    def reports(self) -> list[StoreReport]:
        return list(self._reports.values())

    async def reports_changed(self, seen: list[StoreReport]) -> list[StoreReport]:
        while self.reports() == seen:
            await self._changed.wait()
        return self.reports()

    def slot_changed(self) -> None:
        claims = self._actor_claims()
        # A second claim leaves the first serving. With two from the start, either choice could be wrong.
        if self._actor_store not in claims:
            # One that an edit is to take the role from has the state, until that edit loads.
            first = [name for name in claims if not claims_actor_store(self.slots[name].wanted)] or claims
            self._actor_store = first[0] if len(first) == 1 else None
        reports = {}
        for name, slot in sorted(self.slots.items()):
            if slot.tried.is_set():
                report = msgspec.structs.replace(slot.report(), move_targets=self._mere_targets(name))
                reports[name] = report
                if name in claims and name != self._actor_store and not report.problem:
                    problem = Problem("DuplicateActorStore", _too_many_claims(claims))
                    reports[name] = msgspec.structs.replace(report, problem=problem)
                    if reports[name] != self._reports.get(name):
                        log.error("store %s: %s", quote(name), problem.message)
            elif name in self._reports:
                reports[name] = self._reports[name]
        self._reports = reports
        if len(reports) == len(self.slots) and not (self._snapshot and self._snapshot.awaited):
            self.ready.set()
        self._changed.set()
        self._changed = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        while self.slots:
            self.slots.popitem()[1].close()
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _mere_targets(self, name: str) -> tuple[str, ...]:
        slot, targets = self.slots[name], self._targets_of[name]
        targets.add(target_name(slot.wanted))
        if slot.serving and (arrival := slot.serving.gate.arrival):
            targets.add(arrival.component)  # for a sidecar that started after the move
        return tuple(sorted(each for each in targets - {"", name} if not self.metrics.has_calls(each)))

    def _actor_claims(self) -> list[str]:
        claims = sorted(name for name, slot in self.slots.items() if slot.claims_actors)
        # A move's target may be written as the Component will be afterwards.
        targets = {target_name(self.slots[name].wanted) for name in claims}
        return [name for name in claims if name not in targets] or claims

    def _load_policies(self, snapshot: Snapshot) -> None:
        try:
            self._policies = Policies(snapshot.resiliencies)
        except Misconfigured as error:
            log.error("Resiliency: %s; the last good policies stay in force", error)
        else:
            for message in self._policies.undefined_names():
                log.warning("Resiliency: %s", message)


def _too_many_claims(names: list[str]) -> str:
    return f"actorStateStore is set on {' and '.join(names)}: keep it on one"
