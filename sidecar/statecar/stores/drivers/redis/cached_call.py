"""An answer from a server that callers share for as long as it is recent enough for them."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from statecar.shared_call import SharedCall, start_task

T = TypeVar("T")


class CachedCall(Generic[T]):
    _answer: T

    def __init__(self, ask: Callable[[], Awaitable[T]]) -> None:
        self.asked_at = -math.inf
        self._ask = ask
        self._shared = SharedCall(self._renew)
        self._background: asyncio.Task[None] | None = None

    async def within(self, seconds: float) -> T:
        """With 0, the question is put after this call began."""
        oldest = time.monotonic() - seconds
        while self.asked_at < oldest:
            await self._shared()
        return self._answer

    def renew_soon(self) -> None:
        if self._background is None or self._background.done():
            # A fault that lasts shows in the next call that waits for an answer.
            self._background = start_task(self._shared())

    def cancel(self) -> None:
        self._shared.cancel()
        if self._background:
            self._background.cancel()

    async def _renew(self) -> None:
        started = time.monotonic()
        self._answer = await self._ask()
        self.asked_at = started
