"""Keeps a request of several store calls in one place, whatever is edited meanwhile."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from statecar.errors import BadRequest, Unavailable
from statecar.service.calls import Calls, Effect
from statecar.state.retries import RetryPolicy
from statecar.state.store import Store

T = TypeVar("T")


class DataMoved(Unavailable):
    pass


class _Elsewhere(BadRequest):
    """A `BadRequest`, so that it is not retried and the circuit breaker ignores it."""


class Pin:
    """Used in place of `Calls`. While no attempt has reached a store, the request follows an edit."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._store: Store | None = None
        self._holds = 0

    def hold(self, store: Store) -> None:
        """Stay with this store's data from now on."""
        if self._store is not store:
            if self._store and self._holds and not self._has_the_same_data(self._store, store):
                raise _Elsewhere
            self._store = store
        self._holds += 1

    def _has_the_same_data(self, held: Store, store: Store) -> bool:
        return held.plan.place == store.plan.place or held.gate.lineage == store.gate.lineage

    async def run(
        self,
        name: str,
        operation: str,
        effect: Effect,
        attempt: Callable[[Store], Awaitable[T]],
        retry: RetryPolicy | None = None,
    ) -> T:
        async def attempt_in_place(store: Store) -> T:
            self.hold(store)
            try:
                return await attempt(store)
            except Unavailable:
                self._holds -= 1
                raise

        try:
            return await self._calls.run(name, operation, effect, attempt_in_place, retry)
        except _Elsewhere:
            raise DataMoved("an edit of the Component moved the store's data during this call") from None
