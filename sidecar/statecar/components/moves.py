"""A Component's `moveTo`: finds its target, and runs the move beside the store that serves."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import msgspec

from statecar.components.definitions.model import Assignment, Definition, Snapshot
from statecar.errors import Misconfigured, StateError
from statecar.moving import start
from statecar.moving.abandoned import cancel_if_abandoned
from statecar.moving.relocation import Relocation, has_arrived, target_plan
from statecar.moving.sides import Blocked
from statecar.state.budget import Budget
from statecar.state.move_record import MoveStatus
from statecar.state.plan import Plan
from statecar.state.store import Store
from statecar.text import quote

log = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0


class _WithTarget(Definition, frozen=True, kw_only=True):
    """So that an edit of the target is an edit of the Component that moves."""

    target: Definition


def target_name(definition: Definition | None) -> str:
    return definition.metadata.get("moveto", "").strip() if definition else ""


def with_targets(snapshot: Snapshot) -> dict[str, Assignment]:
    described = {
        each.wanted.name: each.last_good if each.wanted.problem and each.last_good else each.wanted
        for each in snapshot.stores
    }
    return {
        each.wanted.name: msgspec.structs.replace(
            each,
            wanted=_with_target(each.wanted, described),
            last_good=each.last_good and _with_target(each.last_good, described),
            as_served=each.as_served and _with_target(each.as_served, described),
        )
        for each in snapshot.stores
    }


def _with_target(definition: Definition, described: Mapping[str, Definition]) -> Definition:
    if not (target := described.get(target_name(definition))):
        return definition
    target = msgspec.structs.replace(target, generation=0, revision=0)
    return _WithTarget(**msgspec.structs.asdict(definition), target=target)


def plan_of_target(definition: Definition, source: Plan, make: Callable[[Definition], Plan]) -> Plan:
    name = target_name(definition)
    if not isinstance(definition, _WithTarget):
        raise Blocked(
            f"moveTo names {quote(name)}, and this app has no such state Component: check its scopes"
        )
    if target_name(definition.target):
        raise Blocked(f"moveTo names {quote(name)}, which has a moveTo of its own: remove one")
    try:
        return target_plan(source, make(msgspec.structs.replace(definition.target, name=definition.name)))
    except Misconfigured as error:
        raise Blocked(f"the target {quote(name)}: {error}") from None


async def is_at_target(source: Plan, target: Plan, budget: Budget) -> bool:
    """False if the target cannot say."""
    with contextlib.suppress(StateError):
        store = await Store.open(target, budget)
        try:
            return await has_arrived(source, store)
        finally:
            await store.close()
    return False


class Moves:
    """One slot's."""

    def __init__(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        changed: Callable[[], None],
        uses_transactions: Callable[[], bool],
    ) -> None:
        self._spawn, self._changed, self._uses_transactions = spawn, changed, uses_transactions
        self._relocation: Relocation | None = None
        self._settled: MoveStatus | None = None
        self._running: asyncio.Task[None] | None = None
        self._name = ""

    @property
    def status(self) -> MoveStatus | None:
        return self._relocation.status if self._relocation else self._settled

    @property
    def is_running(self) -> bool:
        return self._relocation is not None

    def status_when_moved(self, name: str) -> MoveStatus:
        last = self.status
        return last if last and (last.phase, last.target) == ("Moved", name) else MoveStatus("Moved", name)

    def stay(self, store: Store | None, status: MoveStatus | None = None) -> None:
        """For a store that is not to move, or cannot, or has."""
        self._replace(store, status.target if status else "")
        self._settled = status

    def move(self, store: Store, target: Plan, name: str, arrive: Callable[[Store], None]) -> None:
        self._replace(store, name)
        self._relocation = Relocation(store, target, name, uses_transactions=self._uses_transactions)
        self._running = self._spawn(self._run(self._relocation, store.plan.name, arrive))

    def _replace(self, store: Store | None, name: str) -> None:
        if self._running:
            self._running.cancel()
        unwanted = self._name if name != self._name else ""
        self._relocation, self._running, self._name = None, None, name
        if store:
            store.spawn(cancel_if_abandoned(store))
            if (move := store.gate.move) and not move.snapshot and move.status.target == unwanted:
                store.spawn(_cancel(store))

    async def _run(self, relocation: Relocation, component: str, arrive: Callable[[Store], None]) -> None:
        def arrived(target: Store) -> None:
            reporting.cancel()
            total = relocation.status.keys_total
            self._relocation, self._settled = None, MoveStatus("Moved", self._name, total or 0, total)
            self._running = None  # it has yet to tidy up
            log.info("store %s: moved to %s", quote(component), quote(self._name))
            arrive(target)

        reporting = asyncio.create_task(self._keep_reporting(relocation, component))
        try:
            await relocation.run(arrived)
        finally:
            reporting.cancel()

    async def _keep_reporting(self, relocation: Relocation, component: str) -> None:
        before = None
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            status = relocation.status
            if not before or (status.phase, status.reason) != (before.phase, before.reason):
                level = logging.WARNING if status.reason else logging.INFO
                said = ": ".join(filter(None, (status.phase, status.reason)))
                log.log(level, "store %s: move to %s: %s", quote(component), quote(status.target), said)
            if status != before:
                self._changed()
            before = status


async def _cancel(store: Store) -> None:
    with contextlib.suppress(StateError):  # then it is cancelled as abandoned
        if move := store.gate.move:
            await start.cancel(store, move)
