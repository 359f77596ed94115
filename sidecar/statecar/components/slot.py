"""The store that serves one Component: what a call gets, and what is reported. `Loader` chooses it."""

import asyncio
import contextlib
import logging
from functools import partial
from weakref import WeakSet

from statecar.components.definitions.component import written_name
from statecar.components.definitions.model import Assignment, Definition, Problem, StoreReport
from statecar.components.held_edits import DataLeftBehind
from statecar.components.loader import Loader
from statecar.components.moves import Moves
from statecar.components.owner import Owner
from statecar.components.plan import claims_actor_store
from statecar.components.resiliency.breaker import Breaker
from statecar.components.resiliency.policies import StorePolicy
from statecar.components.risks import Risks
from statecar.errors import Misconfigured, StateError, StoreReadOnly, Unavailable
from statecar.state.indexer import Indexer
from statecar.state.plan import BY_ITS_COMPONENT
from statecar.state.store import Store
from statecar.text import quote

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.2


class Slot:
    def __init__(self, assignment: Assignment, owner: Owner) -> None:
        self.name = assignment.wanted.name
        self.serving: Store | None = None
        self.served: Definition | None = None
        """The definition of `serving`."""
        self.writable: Store | None = None
        """`serving`, unless it is read-only, or an edit that turns encryption on has yet to load."""
        self.read_only = ""
        """Why it is, if it is."""
        self.risks = Risks(self.name, owner.slot_changed)
        self.policy = StorePolicy()
        self.breaker: Breaker | None = None
        self.tried = asyncio.Event()
        """Set once the wanted definition has had its first attempt."""
        self.moves = Moves(self.name, owner, self._arrive)
        self._load_error: StateError | None = None
        self._logged_read_only = ""
        self._outside_writer = assignment.outside_writer
        self._owner = owner
        self._replaced = asyncio.Event()
        self._stores: WeakSet[Store] = WeakSet()
        """`serving`, and those before it, whose calls may still be under way."""
        self._loader = Loader(assignment, self, self.moves, owner)
        self.decide_on_writes()

    @property
    def wanted(self) -> Definition:
        return self._loader.wanted

    @property
    def error(self) -> StateError | None:
        if self._load_error or not (store := self.serving):
            return self._load_error
        is_in_a_move = self.moves.is_running or self.name in self._owner.move_targets
        return store.health.error or (None if is_in_a_move else store.gate.refusal)

    @property
    def claims_actors(self) -> bool:
        if self.serving:
            return self.serving.plan.common.actor_store
        return any(map(claims_actor_store, filter(None, (self.wanted, self._loader.last_good))))

    def assign(self, assignment: Assignment) -> None:
        self._outside_writer = assignment.outside_writer
        if self.serving:
            self.serving.outside_writer = self._outside_writer
        self._loader.assign(assignment)

    def set_policy(self, policy: StorePolicy) -> None:
        if policy.breaker != self.policy.breaker:
            self.breaker = Breaker(policy.breaker) if policy.breaker else None
        self.policy = policy

    def close(self) -> None:
        self._loader.stop()
        self._load_error = Unavailable("its Component was removed")
        self.serve(None, None)
        self.moves.close()
        self.tried.set()

    async def store_when_tried(self, for_write: bool) -> Store:
        """The slow path of a call, when there is no store to hand."""
        self._loader.hurry()
        while not (self.tried.is_set() or (for_write and self._stays_read_only())):
            await self.tried.wait()
        if for_write and self.read_only:
            raise StoreReadOnly(self.read_only)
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
        if healthy := self.serving is not None and await self.serving.health.check():
            await self.risks.check()
        return healthy

    def report(self) -> StoreReport:
        served, move = self.served, self.moves.status
        indexing = self.serving.indexes.progress() if self.serving else ""
        cause = self.error.cause if isinstance(self.error, Misconfigured) else "Unreachable"
        return StoreReport(
            name=self.name,
            wanted_generation=self.wanted.generation,
            wanted_revision=self.wanted.revision,
            serving_generation=served.generation if served else None,
            serving_revision=served.revision if served else None,
            problem=Problem(cause, str(self.error)) if self.error else None,
            holds_edit=isinstance(self.error, DataLeftBehind) and self.error.is_certain,
            progress=" ".join(filter(None, (move.sentence() if move else "", indexing))),
            move=move,
            read_only=self.read_only,
            risks=self.risks.found,
        )

    def _arrive(self, target: Store) -> None:
        self.serve(target, self.served)
        if not self._loader.serves(self.wanted):  # it is being judged against the place that has been left
            self._loader.load_anew()
        self._owner.slot_changed()

    async def _heir_of(self, store: Store) -> Store | None:
        while (
            self.serving is store
            and store.gate.refusal
            and ((self.moves.is_running and not self.moves.is_blocked) or not self.tried.is_set())
        ):
            with contextlib.suppress(TimeoutError):  # a switch to a target that lost writes is undone
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._replaced.wait()
        if self.serving is store:
            return None
        return self.serving if self.read_only else self.writable  # a read-only store refuses writes itself

    def serve(self, store: Store | None, definition: Definition | None) -> None:
        previous, self.serving, self.served = self.serving, store, definition
        if store:
            self._stores.add(store)
        self.decide_on_writes()
        self.moves.follow(store, definition)
        self.risks.follow(store)
        self._replaced.set()
        self._replaced = asyncio.Event()
        if store:
            store.outside_writer = self._outside_writer
            store.gate.find_heir = partial(self._heir_of, store)
            store.health.start(self._health_checked)
            if store.plan.indexes or not self._only_ever_reads():  # else the writers look after any index
                Indexer.start(store)
        if previous:
            previous.health.stop()
            self._owner.spawn(previous.close())

    def decide_on_writes(self) -> None:
        store, pending = self.serving, list(filter(None, (self.wanted, self._loader.newer_last_good())))
        is_plain = store and not store.plan.encrypts_writes
        unsafe = is_plain and any(map(self.moves.wants_encrypted_writes, pending))
        self.read_only = self._why_read_only(pending)
        self.writable = None if unsafe or self.read_only else store
        for each in self._stores:
            each.set_read_only(self.read_only)
        if store and self.read_only != self._logged_read_only:
            self._logged_read_only = self.read_only
            state = f"read-only, as {self.read_only}" if self.read_only else "no longer read-only"
            log.info("store %s: %s", quote(self.name), state)

    def _why_read_only(self, pending: list[Definition]) -> str:
        if reason := self._owner.read_only.reason(written_name(self.name)):
            return reason
        asks = self.moves.asks_for_read_only
        if self.served and asks(self.served):
            return BY_ITS_COMPONENT
        if any(asks(each, self.served) for each in pending):
            return (
                "an edit of its Component that has not loaded has readOnly"
                if self.served
                else BY_ITS_COMPONENT
            )
        return ""

    def _stays_read_only(self) -> bool:
        """Otherwise the edit that is loading may allow writes again."""
        return bool(self.read_only) and (
            self._is_flagged() or self.moves.asks_for_read_only(self.wanted, self.served)
        )

    def _only_ever_reads(self) -> bool:
        """Of the store that serves now."""
        return self._is_flagged() or bool(self.served and self.moves.asks_for_read_only(self.served))

    def _is_flagged(self) -> bool:
        return self._owner.read_only.covers(written_name(self.name))

    def settle(self, error: StateError | None) -> None:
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
