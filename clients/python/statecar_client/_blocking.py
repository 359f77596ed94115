"""`AsyncStore`'s calls with no event loop: over a link that blocks, each coroutine ends in one step."""

import contextlib
import functools
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from typing import Concatenate, ParamSpec, Self, TypeVar, Unpack

from statecar_client._link import BlockingLink
from statecar_client._locks import Lock
from statecar_client._store import AsyncStore, Settings

P = ParamSpec("P")
T = TypeVar("T")


class _Calls(AsyncStore):
    _link_type = BlockingLink


def _finish(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call tried to suspend")


def _blocking(
    call: Callable[Concatenate[AsyncStore, P], Awaitable[T]],
) -> Callable[Concatenate["Store", P], T]:
    @functools.wraps(call)
    def method(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(call(self._calls, *args, **kwargs))

    return method


def _iterating(
    call: Callable[Concatenate[AsyncStore, P], AsyncGenerator[T]],
) -> Callable[Concatenate["Store", P], Generator[T]]:
    @functools.wraps(call)
    def method(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        items = call(self._calls, *args, **kwargs)
        try:
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield _finish(anext(items))
        finally:
            _finish(items.aclose())

    return method


class Store:
    """One state store. Times are in seconds. Threads can share it."""

    def __init__(self, name: str, **settings: Unpack[Settings]) -> None:
        self._calls = _Calls(name, **settings)

    close = _blocking(AsyncStore.close)
    get = _blocking(AsyncStore.get)
    save = _blocking(AsyncStore.save)
    delete = _blocking(AsyncStore.delete)
    update = _blocking(AsyncStore.update)
    patch = _blocking(AsyncStore.patch)
    increment = _blocking(AsyncStore.increment)
    transact = _blocking(AsyncStore.transact)
    keys = _iterating(AsyncStore.keys)
    entries = _iterating(AsyncStore.entries)
    query = _iterating(AsyncStore.query)
    watch = _iterating(AsyncStore.watch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def lock(
        self, resource: str, *, ttl: int = 30, wait: float = 30, on_lost: Callable[[], object] | None = None
    ) -> Iterator[Lock]:
        """Holds the lock for the block, and renews it from a thread. Raises `LockLost` if it did not last."""
        if inspect.iscoroutinefunction(on_lost):
            raise TypeError("on_lost is called from a thread: give a plain function, or use AsyncStore")
        stop = threading.Event()

        async def stops_within(seconds: float) -> bool:
            return stop.wait(seconds)

        holder = self._calls._holder(resource, ttl, on_lost)
        _finish(holder.take(wait))
        keeping = threading.Thread(target=lambda: _finish(holder.keep(stops_within)), daemon=True)
        try:
            keeping.start()
            yield holder.lock
        finally:
            stop.set()
            keeping.join()
            was_held = _finish(holder.release())
        if not was_held:
            raise holder.loss()
