"""A Component's `moveTo`: finds its target, and runs the move beside the store that serves."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING

import msgspec

from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.model import Assignment, Definition, Snapshot
from statecar.components.encryption_keys import wants_encrypted_writes
from statecar.components.owner import Owner
from statecar.components.plan import make_plan
from statecar.components.read_only import asks_here_for_read_only
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.moving import start
from statecar.moving.abandoned import cancel_if_abandoned
from statecar.moving.sides import Blocked
from statecar.moving.target import has_arrived, refuse_if_wiped, target_plan
from statecar.state.move_gate import moved_away
from statecar.state.move_record import Move, MoveStatus
from statecar.state.plan import Plan
from statecar.state.store import Store
from statecar.text import quote

if TYPE_CHECKING:
    from statecar.moving.relocation import Relocation

log = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0


class _WithTarget(Definition, frozen=True, kw_only=True):
    """So that an edit of the target is an edit of the Component that moves."""

    target: Definition


def target_name(definition: Definition | None) -> str:
    return definition.metadata.get("moveto", "").strip() if definition else ""


def with_targets(snapshot: Snapshot) -> dict[str, Assignment]:
    described = {each.wanted.name: _as_target(each) for each in snapshot.stores}
    return {
        each.wanted.name: msgspec.structs.replace(
            each,
            wanted=_with_target(each.wanted, described),
            last_good=each.last_good and _with_target(each.last_good, described),
            as_served=each.as_served and _with_target(each.as_served, described),
        )
        for each in snapshot.stores
    }


def _as_target(assignment: Assignment) -> Definition:
    wanted, last_good = assignment.wanted, assignment.last_good
    if not (wanted.problem and last_good):
        return wanted
    turns_encryption_on = wants_encrypted_writes(wanted) and not wants_encrypted_writes(last_good)
    turns_read_only = asks_here_for_read_only(wanted, last_good) and not asks_here_for_read_only(last_good)
    return wanted if turns_encryption_on or turns_read_only else last_good


def _with_target(definition: Definition, described: Mapping[str, Definition]) -> Definition:
    if not (target := described.get(target_name(definition))):
        return definition
    target = msgspec.structs.replace(target, generation=0, revision=0)
    fields = msgspec.structs.asdict(definition)
    fields["target"] = target
    return _WithTarget(**fields)


def with_target_of(served: Definition | None, last_good: Definition | None) -> Definition | None:
    """The last good definition keeps the target that it served with, which may since be edited or deleted."""
    if not last_good or not isinstance(served, _WithTarget):
        return last_good
    return _with_target(last_good, {served.target.name: served.target})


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
    except StateError as error:
        raise Blocked(f"the target {quote(name)}: {error}") from None


class Moves:
    """One slot's. Once the data has moved, a definition with `moveTo` stands for its target."""

    def __init__(self, component: str, owner: Owner, arrive: Callable[[Store], None]) -> None:
        self._component, self._owner, self._arrive = component, owner, arrive
        self._name = ""
        self._relocation: Relocation | None = None
        self._running: asyncio.Task[None] | None = None
        self._sealing: asyncio.Task[None] | None = None
        self._settled: MoveStatus | None = None
        self._left: Plan | None = None
        """The place that the data has moved from."""

    @property
    def status(self) -> MoveStatus | None:
        return self._relocation.status if self._relocation else self._settled

    @property
    def is_running(self) -> bool:
        return self._relocation is not None

    @property
    def is_blocked(self) -> bool:
        return bool((status := self.status) and status.phase == "Blocked")

    def plan(self, definition: Definition) -> Plan:
        """Of the place where its data is known to be."""
        plan = self._own_plan(definition)
        return plan_of_target(definition, plan, self._own_plan) if self._has_left(plan) else plan

    def wants_encrypted_writes(self, definition: Definition) -> bool:
        """In the place where its data is known to be."""
        with contextlib.suppress(StateError):
            if self._left and self._has_left(self._own_plan(definition)):
                return isinstance(definition, _WithTarget) and wants_encrypted_writes(definition.target)
        return wants_encrypted_writes(definition)

    def asks_for_read_only(self, definition: Definition, before: Definition | None = None) -> bool:
        """Once the data has moved, the target's Component counts too."""
        has_moved = self._left and self._left.common.move_to == target_name(definition)
        if has_moved and isinstance(definition, _WithTarget) and asks_here_for_read_only(definition.target):
            return True
        return asks_here_for_read_only(definition, before)

    async def cancel_unless_named(self, store: Store) -> None:
        """Before `store` serves an edit. One that is too late to cancel is refused, so that calls go on."""
        if not self._relocation or store.plan.common.move_to == self._name:
            return
        # The source may be down, or refuse the old password. The move is then cancelled as abandoned.
        with contextlib.suppress(StateError):
            await self._relocation.cancel()
        with contextlib.suppress(Unavailable):
            if (move := (await store.record.read()).move) and move.moved:
                raise moved_away(move)

    async def after_any_move(self, definition: Definition, plan: Plan) -> Plan:
        """Asks the target too, as the source may be gone or have lost its record."""

        async def is_at(target: Plan) -> bool | StateError:
            try:
                async with _opened(target, self._owner) as store:
                    return await has_arrived(plan, store)
            except StateError as error:
                return error

        async def stop_asking_if_under_way() -> None:
            with contextlib.suppress(StateError):
                async with _opened(plan, self._owner) as store:
                    if (move := (await store.record.read()).move) and not move.moved:
                        asking.cancel()  # a target that does not answer must not hold calls up

        if not plan.common.move_to:
            return plan
        try:
            target = plan_of_target(definition, plan, self._own_plan)
        except Blocked as error:
            await self._refuse_if_wiped(plan, error)  # the target may once have loaded, and have the data
            return plan
        async with asyncio.TaskGroup() as group:
            asking = group.create_task(is_at(target))
            watching = group.create_task(stop_asking_if_under_way())
            asking.add_done_callback(lambda _: watching.cancel())
        if asking.cancelled() or not (answer := asking.result()):
            return plan
        if isinstance(answer, StateError):
            await self._refuse_if_wiped(plan, answer)
            return plan
        self._left = plan
        return target

    async def _refuse_if_wiped(self, plan: Plan, outage: StateError) -> None:
        async with _opened(plan, self._owner) as source:
            await refuse_if_wiped(source, outage)

    def follow(self, store: Store | None, definition: Definition | None) -> None:
        """Call it whenever another store serves."""
        name, before, left = target_name(definition), self.status, self._left
        if self._running:
            self._running.cancel()
        if store and self._relocation and (left or name != self._name):  # it has moved, or was cancelled
            self.close()
            self._sealing = self._owner.spawn(self._relocation.seal())
        unwanted = self._name if name != self._name else ""
        self._name, self._relocation, self._running, self._settled, self._left = name, None, None, None, None
        if not (store and definition):
            return
        store.spawn(cancel_if_abandoned(store))
        if (move := store.gate.move) and not move.snapshot and move.status.target == unwanted:
            store.spawn(_cancel(store, move))
        if store.plan.common.move_to:
            self._start(store, definition)
        elif name:
            total = before.keys_total if before and before.target == name else None
            self._left, self._settled = left, MoveStatus("Moved", name, total or 0, total)

    def close(self) -> None:
        if self._sealing:
            self._sealing.cancel()

    @contextlib.asynccontextmanager
    async def former_store(self) -> AsyncIterator[Store | None]:
        """The place that the data has left, for as long as the Component names it."""
        if not self._left or self._left.capabilities.in_process:
            yield None
            return
        async with _opened(self._left, self._owner) as store:
            yield store

    def _has_left(self, plan: Plan) -> bool:
        left = self._left
        return bool(left and (left.place, left.common.move_to) == (plan.place, plan.common.move_to))

    def _start(self, store: Store, definition: Definition) -> None:
        from statecar.moving.relocation import Relocation  # most sidecars never need it

        def uses_transactions() -> bool:
            return (self._component, "transaction", True) in self._owner.metrics.calls

        store.spawn(_file_lineage(store))
        try:
            target = plan_of_target(definition, store.plan, self._own_plan)
        except Blocked as error:
            self._settled = MoveStatus("Blocked", self._name, reason=str(error))
            self._log(self._settled)
        else:
            self._relocation = Relocation(store, target, self._name, uses_transactions=uses_transactions)
            self._running = self._owner.spawn(self._run(self._relocation, store.plan))

    async def _run(self, relocation: "Relocation", source: Plan) -> None:
        def arrive(target: Store) -> None:
            reporting.cancel()
            self._left, self._running = source, None  # it has yet to tidy up
            self._log(MoveStatus("Moved", self._name))
            self._arrive(target)

        reporting = asyncio.create_task(self._keep_reporting(relocation))
        try:
            await relocation.run(arrive)
        finally:
            reporting.cancel()

    async def _keep_reporting(self, relocation: "Relocation") -> None:
        before = None
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            status = relocation.status
            if not before or status.sentence() != before.sentence():
                self._log(status)
            if status != before:
                self._owner.slot_changed()
            before = status

    def _log(self, status: MoveStatus) -> None:
        level = logging.WARNING if status.reason else logging.INFO
        log.log(level, "store %s: %s", quote(self._component), status.sentence())

    def _own_plan(self, definition: Definition) -> Plan:
        try:
            return make_plan(with_environment(definition), self._owner.identity)
        except StateError:
            raise
        except Exception as error:  # a store package's own parser; its message may hold a secret
            raise Misconfigured(f"reading spec.metadata failed with {type(error).__name__}") from None


@contextlib.asynccontextmanager
async def _opened(plan: Plan, owner: Owner) -> AsyncIterator[Store]:
    store = await Store.open(plan, owner.budget)
    try:
        yield store
    finally:
        owner.spawn(store.close())


async def _file_lineage(store: Store) -> None:
    """With a record, a source that has no keys is not taken for one that was wiped after its move."""
    with contextlib.suppress(StateError):  # the move tries again as it begins
        await start.file_lineage(store)


async def _cancel(store: Store, move: Move) -> None:
    with contextlib.suppress(StateError):  # then it is cancelled as abandoned
        await start.cancel(store, move)
