"""Repeats an optimistic step (read, decide, write with checks) until it has an answer."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

from statecar.errors import Conflict, OutcomeUnknown, Overloaded, Refused, StateError, Unavailable
from statecar.service.calls import Calls, Effect, caller_leaves_within
from statecar.service.pin import DataMoved, Pin
from statecar.state.limits import MAX_CALLS_IN_FLIGHT
from statecar.state.retries import RetryPolicy
from statecar.state.store import Store
from statecar.telemetry.tally import Spending, Spent, tally

T = TypeVar("T")

GIVE_UP_SECONDS = 60.0
SETTLE_SECONDS = 10.0
_LONGEST_PAUSE = 0.05
_LONGEST_SETTLING_PAUSE = 0.5

Attempt = Callable[[Store], Awaitable[T | None]]
"""Reads and writes one store. Gives None if another writer came between."""


class Attempts:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._waiting: Counter[str] = Counter()

    async def repeat(
        self,
        name: str,
        operation: str,
        attempt: Attempt[T],
        contended: Iterable[str],
        retry: RetryPolicy | None = None,
        pin: Pin | None = None,
    ) -> T:
        """This sidecar's calls take turns at the `contended` keys, so only other sidecars come between."""
        if self._waiting[name] >= MAX_CALLS_IN_FLIGHT:
            raise Overloaded(f"{MAX_CALLS_IN_FLIGHT} updates are already waiting; nothing was written")
        calls, deadline = pin or self._calls, monotonic() + GIVE_UP_SECONDS
        self._waiting[name] += 1
        try:
            async with contextlib.AsyncExitStack() as turns:
                with Spending(Spent.CONTENTION):
                    for key in sorted(set(contended)):  # in one order, so that two calls cannot deadlock
                        await turns.enter_async_context(self._turns.setdefault((name, key), asyncio.Lock()))
                while (started := monotonic()) < deadline:
                    result = await calls.run(name, operation, Effect.CONDITIONAL_WRITE, attempt, retry)
                    if result is not None:
                        return result
                    tally().retries += 1
                    with Spending(Spent.CONTENTION):
                        await asyncio.sleep(random.uniform(0, min(monotonic() - started, _LONGEST_PAUSE)))
        finally:
            self._waiting[name] -= 1
            if not self._waiting[name]:  # the name may be any text
                del self._waiting[name]
        raise Unavailable(f"the key was busy for {GIVE_UP_SECONDS:g}s; nothing was written")

    async def settle(
        self,
        name: str,
        operation: str,
        attempt: Attempt[T],
        contended: Iterable[str],
        retry: RetryPolicy | None = None,
        pin: Pin | None = None,
    ) -> T:
        """Also goes on after a lost reply. The attempt must know its own write, however late it lands."""
        pin, contended = pin or Pin(self._calls), tuple(contended)
        try:
            return await self.repeat(name, operation, attempt, contended, retry, pin)
        except OutcomeUnknown as error:
            doubt = error.with_traceback(None)
        deadline, pause = monotonic() + SETTLE_SECONDS, _LONGEST_PAUSE
        while monotonic() < deadline and not await caller_leaves_within(pause):
            tally().retries += 1
            try:
                return await self.repeat(name, operation, attempt, contended, retry, pin)
            except (Conflict, Refused):
                raise
            except StateError as error:
                if isinstance(error, DataMoved) or not (error.is_transient or isinstance(error, Overloaded)):
                    break
            pause = min(2 * pause, _LONGEST_SETTLING_PAUSE)
        raise doubt
