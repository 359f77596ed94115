"""Runs one call against a store: retry around breaker around timeout, as in Dapr."""

import asyncio
import contextlib
import enum
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from time import perf_counter
from typing import TypeVar

from statecar.components.registry import Registry
from statecar.components.slot import Slot
from statecar.errors import (
    BadRequest,
    Conflict,
    OutcomeUnknown,
    Overloaded,
    StateError,
    Unavailable,
    UnreadableValue,
)
from statecar.state.retries import DEFAULT_RETRY, RetryPolicy, retried
from statecar.state.store import Store
from statecar.telemetry.tally import Spending, Spent, tally

T = TypeVar("T")

caller_left: ContextVar[Callable[[], Awaitable[object]] | None] = ContextVar("caller_left", default=None)
"""Set by a transport that does not cancel a call when its caller leaves: returns when that happens."""


class Effect(enum.Enum):
    READ = enum.auto()
    PLAIN_WRITE = enum.auto()
    """Sending it twice does no harm that the user's own retry policy has not accepted."""
    CONDITIONAL_WRITE = enum.auto()
    """A second sending could meet the first one's result, and report a false conflict."""


class Calls:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._metrics = registry.metrics

    async def run(
        self,
        name: str,
        operation: str,
        effect: Effect,
        attempt: Callable[[Store], Awaitable[T]],
        retry: RetryPolicy | None = None,
    ) -> T:
        """Each attempt gets the store as it then is, so a retry follows a reload."""
        slot = self._registry.slot(name)
        started = perf_counter()
        writes = effect is not Effect.READ
        try:
            try:
                if (store := slot.writable if writes else slot.serving) and not slot.breaker:
                    result = await store.run(attempt, writes, slot.policy.timeout)
                else:
                    result = await _attempt(slot, writes, attempt)
            except (Unavailable, OutcomeUnknown) as error:
                result = await self._retry(slot, operation, effect, attempt, retry, error, started)
        except StateError as error:
            self._metrics.calls[name, operation, False].observe(perf_counter() - started)
            if isinstance(error, Conflict):
                self._metrics.conflicts[name, operation] += 1
            raise
        self._metrics.calls[name, operation, True].observe(perf_counter() - started)
        return result

    async def writable_store(self, name: str, retry: RetryPolicy | None) -> Store:
        """The store, for checks that do not reach its database. Waits for it as a write would."""

        async def hand_over(store: Store) -> Store:
            return store

        return self._registry.slot(name).writable or await self.run(
            name, "set", Effect.PLAIN_WRITE, hand_over, retry
        )

    async def _retry(
        self,
        slot: Slot,
        operation: str,
        effect: Effect,
        attempt: Callable[[Store], Awaitable[T]],
        retry: RetryPolicy | None,
        error: StateError,
        started: float,
    ) -> T:
        def again() -> Awaitable[T]:
            self._metrics.retries[slot.name, operation] += 1
            tally().retries += 1
            return _attempt(self._registry.slot(slot.name), effect is not Effect.READ, attempt)

        own_policy = retry or slot.policy.retry
        may_resend = own_policy is not None and effect is Effect.PLAIN_WRITE
        return await retried(
            again,
            error,
            own_policy or DEFAULT_RETRY,
            started,
            may_resend=may_resend,
            pause=caller_leaves_within,
        )


async def _attempt(slot: Slot, writes: bool, attempt: Callable[[Store], Awaitable[T]]) -> T:
    if not (store := slot.writable if writes else slot.serving):
        with Spending(Spent.LOAD):
            store = await slot.store_when_tried(writes)
    breaker = slot.breaker
    ticket = breaker.admit() if breaker else 0
    healthy = None
    try:
        result = await store.run(attempt, writes, slot.policy.timeout)
        healthy = True
        return result
    except (BadRequest, Overloaded):
        raise
    except StateError as error:
        healthy = isinstance(error, Conflict | UnreadableValue)
        raise
    finally:
        if breaker:
            breaker.settle(ticket, healthy)


async def caller_leaves_within(seconds: float) -> bool:
    """A write must not land long after its caller has given up and moved on."""
    left = caller_left.get() or asyncio.Event().wait
    with Spending(Spent.RETRY), contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await left()
            return True
    return False
