"""Keeps one Component's store open, and moves it toward the latest definition."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any, Protocol

from statecar.definitions.environment import with_environment
from statecar.definitions.model import Assignment, Definition, Problem, StoreReport
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.identity import Identity
from statecar.metrics import Metrics
from statecar.resiliency.breaker import Breaker
from statecar.resiliency.policies import StorePolicy
from statecar.state.encryption import wants_encrypted_writes
from statecar.state.plan import Plan, make_plan
from statecar.state.store import Backend, Store, open_driver, without_secrets
from statecar.text import quote

log = logging.getLogger(__name__)

_HEALTH_INTERVAL = 3.0
_PING_TIMEOUT = 10.0
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


class Owner(Protocol):
    identity: Identity
    metrics: Metrics

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...

    def slot_changed(self) -> None: ...


class Slot:
    def __init__(self, assignment: Assignment, owner: Owner) -> None:
        self.name = assignment.wanted.name
        self.wanted = assignment.wanted
        self.serving: Store | None = None
        self.writable: Store | None = None
        """`serving`, unless an edit that turns encryption on has yet to load."""
        self.error: StateError | None = None
        self.policy = StorePolicy()
        self.breaker: Breaker | None = None
        self.tried = asyncio.Event()
        """Set once the wanted definition has had its first attempt."""
        self._proven = assignment.proven
        self._owner = owner
        self._wake = asyncio.Event()
        self._task = owner.spawn(self._follow())

    def assign(self, assignment: Assignment) -> None:
        edited = not assignment.wanted.opens_the_same_store(self.wanted)
        self.wanted, self._proven = assignment.wanted, assignment.proven
        if self.serving and self.wanted.opens_the_same_store(self.serving.definition):
            self.serving.definition = self.wanted
        self._keep_only_what_is_safe()
        if edited:
            self._task.cancel()
            self.tried.clear()
            self._task = self._owner.spawn(self._follow())

    def set_policy(self, policy: StorePolicy) -> None:
        if policy.breaker != self.policy.breaker:
            self.breaker = Breaker(policy.breaker) if policy.breaker else None
        self.policy = policy

    def close(self) -> None:
        self._task.cancel()
        self.error = Unavailable("its Component was removed")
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
        if not (store := self.serving):
            return False
        error = await _ping(store)
        if store is self.serving and self._serves(self.wanted):
            self._settle(error)
        return error is None

    def report(self) -> StoreReport:
        served = self.serving.definition if self.serving else None
        cause = self.error.cause if isinstance(self.error, Misconfigured) else "Unreachable"
        return StoreReport(
            name=self.name,
            wanted_generation=self.wanted.generation,
            wanted_revision=self.wanted.revision,
            serving_generation=served.generation if served else None,
            serving_revision=served.revision if served else None,
            problem=Problem(cause, str(self.error)) if self.error else None,
        )

    async def _follow(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._serves(self.wanted):
            try:
                await self._load(self.wanted)
            except StateError as error:
                if not self.tried.is_set():
                    self._owner.metrics.reloads[self.name, False] += 1
                await self._fall_back()
                self._settle(error)
                await self._rest(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        self._settle(None)
        while self.serving:
            await asyncio.sleep(_HEALTH_INTERVAL)
            self._settle(await _ping(self.serving))

    async def _rest(self, seconds: float) -> None:
        """Cut short when a call needs the store, so that it recovers as soon as its database does."""
        self._wake.clear()
        await asyncio.sleep(_SHORTEST_PAUSE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds - _SHORTEST_PAUSE):
                await self._wake.wait()

    async def _fall_back(self) -> None:
        proven = self._newer_proven()
        if proven and not proven.opens_the_same_store(self.wanted):
            with contextlib.suppress(StateError):
                await self._load(proven)
            self._keep_only_what_is_safe()  # a newer one may have been proven while this one opened

    def _keep_only_what_is_safe(self) -> None:
        if self._others_have_moved():
            log.warning(
                "store %s: other sidecars have moved its data, so the old place is left", quote(self.name)
            )
            self._serve(None)
            self._wake.set()
        else:
            self._serve(self.serving)

    async def _load(self, definition: Definition) -> None:
        plan = self._plan(definition)
        self._refuse_to_lose_a_key(plan)
        previous = self.serving
        if previous and (previous.plan.spec, previous.plan.settings) == (plan.spec, plan.settings):
            backend = previous.backend
        else:
            backend = await self._open(plan, definition.init_timeout)
        # The generation may have moved on while the store opened.
        definition = self.wanted if self.wanted.opens_the_same_store(definition) else definition
        self._serve(Store(definition, plan, backend))
        self._owner.metrics.reloads[self.name, True] += 1
        log.info(
            "store %s: serving generation %d of %s",
            quote(self.name),
            definition.generation,
            plan.spec.types[0],
        )

    async def _open(self, plan: Plan, timeout: float) -> Backend:
        backend = None
        try:
            driver_class = await asyncio.to_thread(plan.spec.load_driver)
            backend = Backend(driver_class(plan.settings))
            if self.serving and self.serving.plan.database == plan.database:
                backend.driver.inherit(self.serving.driver)
            await open_driver(backend, plan, timeout)
        except BaseException as error:
            if backend:
                self._owner.spawn(backend.drain_and_close())
            if isinstance(error, Exception):
                raise without_secrets(error, plan, Misconfigured) from None
            raise
        return backend

    def _plan(self, definition: Definition) -> Plan:
        try:
            return make_plan(with_environment(definition), self._owner.identity)
        except StateError:
            raise
        except Exception as error:  # a store package's own parser; its message may hold a secret
            raise Misconfigured(f"reading spec.metadata failed with {type(error).__name__}") from None

    def _proven_plan(self) -> Plan | None:
        try:
            return self._plan(proven) if (proven := self._newer_proven()) else None
        except Misconfigured:
            return None

    def _refuse_to_lose_a_key(self, plan: Plan) -> None:
        previous = self._proven_plan() or (self.serving.plan if self.serving else None)
        if not (previous and previous.cipher and previous.database == plan.database):
            return
        if not plan.cipher and previous.cipher.encrypts_writes:
            raise Misconfigured(
                "primaryEncryptionKey was removed, which would return stored values as ciphertext: "
                'restore it, or to turn encryption off first add writeUnencrypted: "true"',
                "InvalidEncryptionKey",
            )
        if plan.cipher and (name := plan.cipher.replaces_a_key_of(previous.cipher)):
            raise Misconfigured(
                f"the encryption key in secret {quote(name)} was changed in place, which would make stored "
                "values unreadable: restore it, and put the new key in a secret of another name",
                "InvalidEncryptionKey",
            )

    def _newer_proven(self) -> Definition | None:
        proven, serving = self._proven, self.serving
        if proven and (
            not serving or (proven.revision > serving.definition.revision and not self._serves(proven))
        ):
            return proven
        return None

    def _others_have_moved(self) -> bool:
        if not self.serving or self._serves(self.wanted) or not self._newer_proven():
            return False
        proven = self._proven_plan()
        return proven is None or proven.place != self.serving.plan.place

    def _serves(self, definition: Definition) -> bool:
        return self.serving is not None and self.serving.definition.opens_the_same_store(definition)

    def _serve(self, store: Store | None) -> None:
        previous, self.serving = self.serving, store
        pending = filter(None, (self.wanted, self._newer_proven()))
        unsafe = store and not store.encrypts_writes and any(map(wants_encrypted_writes, pending))
        self.writable = None if unsafe else store
        if previous and (not store or store.backend is not previous.backend):
            self._owner.spawn(previous.backend.drain_and_close())

    def _settle(self, error: StateError | None) -> None:
        if error and str(error) != str(self.error):
            kept = self.serving and not self._serves(self.wanted)
            log.error(
                "store %s: %s%s", quote(self.name), error, "; the last good definition serves" if kept else ""
            )
        elif self.error and not error:
            log.info("store %s: recovered", quote(self.name))
        self.error = error
        self.tried.set()
        self._owner.slot_changed()


async def _ping(store: Store) -> StateError | None:
    try:
        async with asyncio.timeout(_PING_TIMEOUT):
            await store.driver.ping()
    except TimeoutError:
        return Unavailable(f"{store.plan.spec.title} did not answer within {_PING_TIMEOUT:g}s")
    except Exception as error:
        return without_secrets(error, store.plan, Unavailable)
    return None
