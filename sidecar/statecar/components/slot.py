"""Keeps one Component's store open, and moves it toward the latest definition."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Coroutine, Hashable
from functools import partial
from typing import Any, Protocol

from statecar.components import held_edits, moves
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Problem, StoreReport
from statecar.components.encryption_keys import wants_encrypted_writes
from statecar.components.held_edits import DataLeftBehind
from statecar.components.plan import claims_actor_store, make_plan
from statecar.components.resiliency.breaker import Breaker
from statecar.components.resiliency.policies import StorePolicy
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.moving import start
from statecar.moving.relocation import has_arrived
from statecar.state.budget import Budget
from statecar.state.health import Outage
from statecar.state.indexer import Indexer
from statecar.state.key_changes import accept_keys, accept_last_good_keys
from statecar.state.move_record import MoveStatus
from statecar.state.plan import Plan
from statecar.state.store import Store
from statecar.telemetry.metrics import Metrics
from statecar.text import quote

log = logging.getLogger(__name__)

GONE_AFTER_SECONDS = 60.0
"""An old place that has been down this long no longer holds an edit."""
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


class Owner(Protocol):
    identity: Identity
    metrics: Metrics
    budget: Budget
    move_targets: set[str]

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...

    def slot_changed(self) -> None: ...


class Slot:
    def __init__(self, assignment: Assignment, owner: Owner) -> None:
        self.name = assignment.wanted.name
        self.wanted = assignment.wanted
        self.serving: Store | None = None
        self.served: Definition | None = None
        """The definition of `serving`."""
        self.writable: Store | None = None
        """`serving`, unless an edit that turns encryption on has yet to load."""
        self.policy = StorePolicy()
        self.breaker: Breaker | None = None
        self.tried = asyncio.Event()
        """Set once the wanted definition has had its first attempt."""
        self._last_good = assignment.last_good
        self._as_served = assignment.as_served
        self._held = assignment.held
        self._load_error: StateError | None = None
        self._fallback_outage = Outage()
        self._refusal: StateError | None = None
        self._refused_until = 0.0
        """Checking an edit may read every value, so a refusal stands for a while."""
        self._owner = owner
        self._wake = asyncio.Event()
        self._moves = moves.Moves(owner.spawn, owner.slot_changed, self._uses_transactions)
        self._left: tuple[Hashable, str] | None = None
        """The place that the data has moved from, and the `moveTo` that now stands for its target."""
        self._replaced = asyncio.Event()
        self._loading = owner.spawn(self._follow())

    @property
    def error(self) -> StateError | None:
        if self._load_error or not (store := self.serving):
            return self._load_error
        is_in_a_move = self._moves.is_running or self.name in self._owner.move_targets
        return store.health.error or (None if is_in_a_move else store.gate.refusal)

    @property
    def claims_actors(self) -> bool:
        if self.serving:
            return self.serving.plan.common.actor_store
        return any(map(claims_actor_store, filter(None, (self.wanted, self._last_good))))

    def assign(self, assignment: Assignment) -> None:
        edited = not assignment.wanted.opens_the_same_store(self.wanted)
        self.wanted, self._last_good = assignment.wanted, assignment.last_good
        self._as_served, self._held = assignment.as_served, assignment.held
        if self._serves(self.wanted):
            self.served = self.wanted
        self._keep_only_what_is_safe()
        if edited:
            self.tried.clear()
            self._load_anew()
        elif self._newer_last_good():
            self._wake.set()

    def set_policy(self, policy: StorePolicy) -> None:
        if policy.breaker != self.policy.breaker:
            self.breaker = Breaker(policy.breaker) if policy.breaker else None
        self.policy = policy

    def close(self) -> None:
        self._loading.cancel()
        self._load_error = Unavailable("its Component was removed")
        self._serve(None)
        self.tried.set()

    async def store_when_tried(self, for_write: bool) -> Store:
        """The slow path of a call, when there is no store to hand."""
        self._wake.set()
        while not self.tried.is_set():
            await self.tried.wait()
        if store := self.writable if for_write else self.serving:
            return store
        if self.serving:
            raise Misconfigured(
                f"writes are refused until the edit that turns encryption on loads: {self.error}"
            )
        if isinstance(self.error, Misconfigured):
            raise Misconfigured(str(self.error), self.error.cause)
        raise Unavailable(str(self.error))

    async def answers(self) -> bool:
        """Asks the database now, and does not wait for the next health check."""
        return self.serving is not None and await self.serving.health.check()

    def report(self) -> StoreReport:
        served = self.served
        cause = self.error.cause if isinstance(self.error, Misconfigured) else "Unreachable"
        return StoreReport(
            name=self.name,
            wanted_generation=self.wanted.generation,
            wanted_revision=self.wanted.revision,
            serving_generation=served.generation if served else None,
            serving_revision=served.revision if served else None,
            problem=Problem(cause, str(self.error)) if self.error else None,
            holds_edit=isinstance(self.error, DataLeftBehind) and self.error.is_certain,
            progress=self.serving.indexes.progress() if self.serving else "",
            move=self._moves.status,
        )

    def _load_anew(self) -> None:
        self._loading.cancel()
        self._refusal = None
        self._loading = self._owner.spawn(self._follow())

    async def _follow(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._serves(self.wanted):
            try:
                await self._load_the_edit()
            except StateError as error:
                if not self.tried.is_set():
                    self._owner.metrics.reloads[self.name, False] += 1
                await self._fall_back()
                self._settle(error)
                await self._rest(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        self._settle(None)

    async def _rest(self, seconds: float) -> None:
        """Cut short when a call needs the store, so that it recovers as soon as its database does."""
        self._wake.clear()
        await asyncio.sleep(_SHORTEST_PAUSE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds - _SHORTEST_PAUSE):
                await self._wake.wait()

    async def _load_the_edit(self) -> None:
        began = time.monotonic()
        released = isinstance(self._refusal, DataLeftBehind) and self._old_place_is_gone()
        if self._refusal and began < self._refused_until and not released:
            raise self._refusal.with_traceback(None)
        plan, old = self._plan(self.wanted), self._old_plan()
        # A new sidecar opens the last good definition first, to check the edit as a running one would.
        if old and held_edits.may_leave_data(old, plan):
            await self._fall_back()
        try:
            await self._load(self.wanted, plan)
        except DataLeftBehind as refusal:
            # A copy that has only begun must not release a held edit.
            self._refusal, self._refused_until = refusal, math.inf if refusal.is_certain else _later(began)
            raise
        except Misconfigured as refusal:
            if refusal.cause == "InvalidEncryptionKey":
                self._refusal, self._refused_until = refusal, _later(began)
            raise

    async def _fall_back(self) -> None:
        last_good = self._newer_last_good()
        if last_good and not last_good.opens_the_same_store(self.wanted):
            try:
                await self._load(last_good, self._plan(last_good))
            except StateError as error:
                self._fallback_outage.note(error)
            self._keep_only_what_is_safe()  # a newer one may have arrived while this one opened
        if not self.serving and (as_served := self._as_served):
            with contextlib.suppress(StateError):
                plan, newest = self._plan(as_served), self._last_good_plan()
                if newest and newest.place == plan.place:
                    await self._load(as_served, plan)
            self._keep_only_what_is_safe()

    def _keep_only_what_is_safe(self) -> None:
        if self._others_have_moved():
            log.warning(
                "store %s: other sidecars have moved its data, so the old place is left", quote(self.name)
            )
            self._serve(None)
            self._refusal = None
            self._wake.set()
        self._decide_on_writes()

    async def _load(self, definition: Definition, plan: Plan) -> None:
        if not (self.serving and self.serving.plan.place == plan.place):
            plan = await self._after_any_move(definition, plan)
        store = await (self.serving.successor(plan) if self.serving else Store.open(plan, self._owner.budget))
        try:
            if self.wanted.opens_the_same_store(definition):
                await self._check_the_edit(store)
            else:
                await accept_last_good_keys(store)
            with contextlib.suppress(StateError):  # its health check reports it, and reads can go on
                await store.lease.renew()
        except BaseException:
            self._owner.spawn(store.close())
            raise
        # The generation may have moved on while the store opened.
        definition = self.wanted if self.wanted.opens_the_same_store(definition) else definition
        self._serve(store, definition)
        self._owner.metrics.reloads[self.name, True] += 1
        log.info(
            "store %s: serving generation %d of %s",
            quote(self.name),
            definition.generation,
            plan.spec.types[0],
        )

    async def _check_the_edit(self, store: Store) -> None:
        old = self._old_plan()
        if store.plan.common.leave_data_behind and self.name not in self._owner.move_targets:
            await start.release(store)
        elif old and old.place != store.plan.place and self.name not in self._owner.move_targets:
            await held_edits.refuse_unless_in_use(store)
        if self._may_leave_data(store.plan) and not (old and await has_arrived(old, store)):
            await held_edits.refuse_to_leave_data(old, self.serving, store, held=self._held)
        stays = old is not None and old.place == store.plan.place
        previous, is_reload = old.cipher if old and stays else None, stays and bool(self.serving)
        try:
            await accept_keys(store, previous, is_reload=is_reload)
        except Unavailable:
            # An edit with no keys to check need not wait out an outage: the lease guards its writes.
            if previous or store.plan.cipher or not is_reload:
                raise

    def _may_leave_data(self, plan: Plan) -> bool:
        if not (self.serving and self.served):
            if not self._last_good or self._last_good.opens_the_same_store(self.wanted):
                return False
        elif self._plan(self.served).place != self.serving.plan.place:
            return False  # with {uuid} in its place, the data is meant to last for one load
        return held_edits.may_leave_data(self._old_plan(), plan) and not self._old_place_is_gone()

    def _old_place_is_gone(self) -> bool:
        outage = self.serving.health.outage if self.serving else self._fallback_outage
        return outage.seconds >= GONE_AFTER_SECONDS

    async def _after_any_move(self, definition: Definition, plan: Plan) -> Plan:
        """Asks the target first, as the source may be gone or have lost its record."""
        if plan.common.move_to:
            with contextlib.suppress(Misconfigured):
                target = moves.plan_of_target(definition, plan, self._own_plan)
                if await moves.is_at_target(plan, target, self._owner.budget):
                    self._left = plan.place, plan.common.move_to
                    return target
        return plan

    def _start_any_move(self, store: Store | None, definition: Definition | None) -> None:
        name = moves.target_name(definition)
        if not (store and definition and name):
            self._left = None
            self._moves.stay(store)
        elif not store.plan.common.move_to:
            self._moves.stay(store, self._moves.status_when_moved(name))
        else:
            self._left = None
            try:
                target = moves.plan_of_target(definition, store.plan, self._own_plan)
            except Misconfigured as error:
                self._moves.stay(store, MoveStatus("Blocked", name, reason=str(error)))
            else:
                self._moves.move(store, target, name, self._arrive)

    def _arrive(self, target: Store) -> None:
        assert self.serving
        self._left = self.serving.plan.place, self.serving.plan.common.move_to
        self._serve(target, self.served)
        if not self._serves(self.wanted):  # it is being judged against the place that has been left
            self._load_anew()
        self._owner.slot_changed()

    async def _heir_of(self, store: Store) -> Store | None:
        while self.serving is store and self._moves.is_running:
            await self._replaced.wait()
        return None if self.serving is store else self.writable

    def _uses_transactions(self) -> bool:
        return (self.name, "transaction", True) in self._owner.metrics.calls

    def _plan(self, definition: Definition) -> Plan:
        """Of the place where its data is now."""
        plan = self._own_plan(definition)
        if self._left == (plan.place, plan.common.move_to):
            return moves.plan_of_target(definition, plan, self._own_plan)
        return plan

    def _own_plan(self, definition: Definition) -> Plan:
        try:
            return make_plan(with_environment(definition), self._owner.identity)
        except StateError:
            raise
        except Exception as error:  # a store package's own parser; its message may hold a secret
            raise Misconfigured(f"reading spec.metadata failed with {type(error).__name__}") from None

    def _old_plan(self) -> Plan | None:
        return self._last_good_plan() or (self.serving.plan if self.serving else None)

    def _last_good_plan(self) -> Plan | None:
        try:
            return self._plan(last_good) if (last_good := self._newer_last_good()) else None
        except Misconfigured:
            return None

    def _newer_last_good(self) -> Definition | None:
        last_good, served = self._last_good, self.served
        if not last_good or last_good.problem:
            return None
        if not served or (last_good.revision > served.revision and not self._serves(last_good)):
            return last_good
        return None

    def _others_have_moved(self) -> bool:
        if not self.serving or self._serves(self.wanted) or not self._newer_last_good():
            return False
        last_good = self._last_good_plan()
        return last_good is None or last_good.place != self.serving.plan.place

    def _serves(self, definition: Definition) -> bool:
        return self.served is not None and self.served.opens_the_same_store(definition)

    def _serve(self, store: Store | None, definition: Definition | None = None) -> None:
        previous, self.serving, self.served = self.serving, store, definition
        self._fallback_outage = Outage()
        self._decide_on_writes()
        self._start_any_move(store, definition)
        self._replaced.set()
        self._replaced = asyncio.Event()
        if store:
            store.gate.find_heir = partial(self._heir_of, store)
            store.health.start(self._health_checked)
            Indexer.start(store)
        if previous:
            previous.health.stop()
            self._owner.spawn(previous.close())

    def _decide_on_writes(self) -> None:
        store, pending = self.serving, filter(None, (self.wanted, self._newer_last_good()))
        unsafe = store and not store.plan.encrypts_writes and any(map(wants_encrypted_writes, pending))
        self.writable = None if unsafe else store

    def _settle(self, error: StateError | None) -> None:
        kept = "; the last good definition serves" if self.serving else ""
        self._log_change(self._load_error, error, kept)
        self._load_error = error
        self.tried.set()
        self._owner.slot_changed()

    def _health_checked(self, before: StateError | None) -> None:
        # While an edit turns encryption on, the old store is refused by the record that the new one wrote.
        if self.serving and self.tried.is_set():
            self._log_change(before, self.serving.health.error)
            self._owner.slot_changed()

    def _log_change(self, before: StateError | None, error: StateError | None, remark: str = "") -> None:
        if error and str(error) != str(before):
            log.error("store %s: %s%s", quote(self.name), error, remark)
        elif before and not error:
            log.info("store %s: recovered", quote(self.name))


def _later(began: float) -> float:
    """When work that began then may be done again, so that it takes a small share of the time."""
    now = time.monotonic()
    return now + 4 * (now - began)
