"""When the event loop could not run, as the process was busy, throttled or frozen.

Without it, a slow call would blame the database for that time.
"""

import asyncio
import math
from collections import deque
from time import perf_counter

_TICK_SECONDS = 0.2
_NOTABLE_SECONDS = 0.02
_MOST_KEPT = 512


class LoopLag:
    def __init__(self) -> None:
        self._due = math.inf
        self._late: deque[tuple[float, float]] = deque(maxlen=_MOST_KEPT)
        """When each late tick was due, and when it came."""

    async def run(self) -> None:
        while True:
            self._due = perf_counter() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            if (now := perf_counter()) - self._due > _NOTABLE_SECONDS:
                self._late.append((self._due, now))

    def in_the_last(self, seconds: float) -> float:
        """A lower bound: the part of a pause that comes before a tick is due goes unseen."""
        now = perf_counter()
        start = now - seconds
        lag = max(now - max(self._due, start), 0.0)
        for due, came in reversed(self._late):
            if came <= start:
                break
            lag += came - max(due, start)
        return lag
