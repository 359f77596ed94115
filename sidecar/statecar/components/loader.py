"""Brings a slot to its latest definition, or else to the last good one, and judges each edit on the way."""

import asyncio
import contextlib
import logging
import math
import time
from typing import Protocol

from statecar.components import held_edits
from statecar.components.definitions.component import lock_store_name
from statecar.components.definitions.model import Assignment, Definition
from statecar.components.held_edits import DataLeftBehind
from statecar.components.moves import Moves, with_target_of
from statecar.components.owner import Owner
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.moving.target import has_arrived
from statecar.state.health import Outage
from statecar.state.key_changes import accept_keys, accept_last_good_keys
from statecar.state.plan import Plan
from statecar.state.store import Store
from statecar.text import quote

log = logging.getLogger(__name__)

GONE_AFTER_SECONDS = 60.0
"""An old place that has been down this long no longer holds an edit."""
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


class Served(Protocol):
    """A `Slot`."""

    name: str
    serving: Store | None
    served: Definition | None
    tried: asyncio.Event

    def serve(self, store: Store | None, definition: Definition | None) -> None: ...

    def decide_on_writes(self) -> None: ...

    def settle(self, error: StateError | None) -> None: ...


class Loader:
    def __init__(self, assignment: Assignment, slot: Served, moves: Moves, owner: Owner) -> None:
        self.wanted, self.last_good = assignment.wanted, assignment.last_good
        self._as_served, self._held = assignment.as_served, assignment.held
        self._slot, self._moves, self._owner = slot, moves, owner
        self._fallback_outage = Outage()
        self._refusal: StateError | None = None
        self._refused_until = 0.0
        """Checking an edit may read every value, so a refusal stands for a while."""
        self._wake = asyncio.Event()
        self._loading = owner.spawn(self._follow())

    def assign(self, assignment: Assignment) -> None:
        edited = not assignment.wanted.opens_the_same_store(self.wanted)
        self.wanted, self.last_good = (
            assignment.wanted,
            with_target_of(self._slot.served, assignment.last_good),
        )
        self._as_served, self._held = assignment.as_served, assignment.held
        if self.serves(self.wanted):
            self._slot.served = self.wanted
        self._keep_only_what_is_safe()
        if edited:
            self._slot.tried.clear()
            self.load_anew()
        elif self.newer_last_good():
            self._wake.set()

    def hurry(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._loading.cancel()

    def load_anew(self) -> None:
        """Forgets what it had found out about the wanted definition."""
        self._loading.cancel()
        self._refusal = None
        self._loading = self._owner.spawn(self._follow())

    async def _follow(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self.serves(self.wanted):
            try:
                await self._load_the_edit()
            except StateError as error:
                if not self._slot.tried.is_set():
                    self._owner.metrics.reloads[self._slot.name, False] += 1
                await self._fall_back()
                self._slot.settle(error)
                await self._rest(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        self._slot.settle(None)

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
        plan, old = self._moves.plan(self.wanted), self._old_plan()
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
        last_good = self.newer_last_good()
        if last_good and not last_good.opens_the_same_store(self.wanted):
            try:
                await self._load(last_good, self._moves.plan(last_good))
            except StateError as error:
                self._fallback_outage.note(error)
            self._keep_only_what_is_safe()  # a newer one may have arrived while this one opened
        if not self._slot.serving and (as_served := self._as_served):
            with contextlib.suppress(StateError):
                plan, newest = self._moves.plan(as_served), self._last_good_plan()
                if newest and newest.place == plan.place:
                    await self._load(as_served, plan)
            self._keep_only_what_is_safe()

    def _keep_only_what_is_safe(self) -> None:
        if self._others_have_moved():
            log.warning(
                "store %s: other sidecars have moved its data, so the old place is left",
                quote(self._slot.name),
            )
            self._serve(None, None)
            self._refusal = None
            self._wake.set()
        self._slot.decide_on_writes()

    async def _load(self, definition: Definition, plan: Plan) -> None:
        if not (self._slot.serving and self._slot.serving.plan.place == plan.place):
            plan = await self._moves.after_any_move(definition, plan)
        store = await (
            self._slot.serving.successor(plan) if self._slot.serving else Store.open(plan, self._owner.budget)
        )
        try:
            if self.wanted.opens_the_same_store(definition):
                await self._check_the_edit(store)
                await self._moves.cancel_unless_named(store)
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
        self._owner.metrics.reloads[self._slot.name, True] += 1
        log.info(
            "store %s: serving generation %d of %s",
            quote(self._slot.name),
            definition.generation,
            plan.spec.types[0],
        )

    async def _check_the_edit(self, store: Store) -> None:
        old = self._old_plan()
        if self._slot.name not in self._owner.move_targets:
            await held_edits.check_for_moves(old, store, is_first=not self._slot.serving)
        if self._may_leave_data(store.plan) and not (old and await has_arrived(old, store)):
            await held_edits.refuse_to_leave_data(old, self._slot.serving, store, held=self._held)
        stays = old is not None and old.place == store.plan.place
        previous, is_reload = old.cipher if old and stays else None, stays and bool(self._slot.serving)
        try:
            await accept_keys(store, previous, is_reload=is_reload)
        except Unavailable:
            # An edit with no keys to check need not wait out an outage: the lease guards its writes.
            if previous or store.plan.cipher or not is_reload:
                raise

    def _may_leave_data(self, plan: Plan) -> bool:
        name, arrival = self._slot.name, self._slot.serving.gate.arrival if self._slot.serving else None
        if name in self._owner.move_targets and arrival and arrival.component == name:
            return False  # the data there is that of the Component which moves
        old = self._old_plan()
        if old and old.spec.holds_only_locks and lock_store_name(name) in self._owner.slots:
            return False  # the lock Component goes on, beside a new state Component of the same name
        if not (self._slot.serving and self._slot.served):
            if not self.last_good or self.last_good.opens_the_same_store(self.wanted):
                return False
        elif self._moves.plan(self._slot.served).place != self._slot.serving.plan.place:
            return False  # with {uuid} in its place, the data is meant to last for one load
        return held_edits.may_leave_data(old, plan) and not self._old_place_is_gone()

    def _old_place_is_gone(self) -> bool:
        outage = self._slot.serving.health.outage if self._slot.serving else self._fallback_outage
        return outage.seconds >= GONE_AFTER_SECONDS

    def _old_plan(self) -> Plan | None:
        return self._last_good_plan() or (self._slot.serving.plan if self._slot.serving else None)

    def _last_good_plan(self) -> Plan | None:
        try:
            return self._moves.plan(last_good) if (last_good := self.newer_last_good()) else None
        except Misconfigured:
            return None

    def newer_last_good(self) -> Definition | None:
        last_good, served = self.last_good, self._slot.served
        if not last_good or last_good.problem:
            return None
        if not served or (last_good.revision > served.revision and not self.serves(last_good)):
            return last_good
        return None

    def _others_have_moved(self) -> bool:
        if not self._slot.serving or self.serves(self.wanted) or not self.newer_last_good():
            return False
        last_good = self._last_good_plan()
        return last_good is None or last_good.place != self._slot.serving.plan.place

    def serves(self, definition: Definition) -> bool:
        return self._slot.served is not None and self._slot.served.opens_the_same_store(definition)

    def _serve(self, store: Store | None, definition: Definition | None) -> None:
        self._fallback_outage = Outage()
        self._slot.serve(store, definition)


def _later(began: float) -> float:
    """When work that began then may be done again, so that it takes a small share of the time."""
    now = time.monotonic()
    return now + 4 * (now - began)
