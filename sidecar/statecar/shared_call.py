"""Lets concurrent callers share one run of a coroutine, such as a reconnect."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from statecar.errors import Unavailable

T = TypeVar("T")


class SharedCall(Generic[T]):
    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._running: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._work())
            # Every caller may have gone by the time it fails.
            self._running.add_done_callback(lambda task: task.cancelled() or task.exception())
        running = self._running
        await asyncio.wait([running])  # unlike a plain await, cancelling one caller leaves the work running
        if running.cancelled():
            raise Unavailable("the store was closed")
        return running.result()

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
