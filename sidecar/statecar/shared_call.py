"""Lets concurrent callers share one run of a coroutine, such as a reconnect."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from statecar.errors import Unavailable

T = TypeVar("T")


def start_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task whose result may go unused, so that asyncio does not log its failure."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class SharedCall(Generic[T]):
    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._running: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self._running is None or self._running.done():
            self._running = start_task(self._work())  # every caller may have gone by the time it fails
        running = self._running
        await asyncio.wait([running])  # unlike a plain await, cancelling one caller leaves the work running
        if running.cancelled():
            raise Unavailable("the store was closed")
        return running.result()

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
