"""A circuit breaker with the states and counts of the one in Dapr."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from statecar.components.resiliency.trip import COUNTS, compile_trip
from statecar.errors import Unavailable


class BreakerOpen(Unavailable):
    is_transient = False
    may_be_logged = True


@dataclass(frozen=True, kw_only=True)
class BreakerPolicy:
    max_requests: int
    interval: float
    timeout: float
    trip: str


class Breaker:
    def __init__(self, policy: BreakerPolicy, clock: Callable[[], float] = time.monotonic) -> None:
        self.policy = policy
        self._trips = compile_trip(policy.trip)
        self._clock = clock
        self._period = 0
        self._begin("closed")

    def admit(self) -> int:
        """Returns a ticket for `settle`."""
        age = self._clock() - self._began
        if self._state == "open" and age >= self.policy.timeout:
            self._begin("half-open")
        elif self._state == "closed" and 0 < self.policy.interval <= age:
            self._begin("closed")
        if self._state == "open" or (
            self._state == "half-open" and self._counts["requests"] >= self.policy.max_requests
        ):
            raise BreakerOpen("the circuit breaker is open after repeated failures")
        self._counts["requests"] += 1
        return self._period

    def settle(self, ticket: int, healthy: bool | None) -> None:
        """None is for a call that says nothing about the store, such as one that was cancelled."""
        if ticket != self._period:
            return
        counts = self._counts
        if healthy is None:
            counts["requests"] -= 1
        elif healthy:
            counts["totalSuccesses"] += 1
            counts["consecutiveSuccesses"] += 1
            counts["consecutiveFailures"] = 0
            if self._state == "half-open" and counts["consecutiveSuccesses"] >= self.policy.max_requests:
                self._begin("closed")
        else:
            counts["totalFailures"] += 1
            counts["consecutiveFailures"] += 1
            counts["consecutiveSuccesses"] = 0
            if self._state == "half-open" or self._trips(counts):
                self._begin("open")

    def _begin(self, state: Literal["closed", "open", "half-open"]) -> None:
        self._state = state
        self._began = self._clock()
        self._period += 1
        self._counts = dict.fromkeys(COUNTS, 0)
