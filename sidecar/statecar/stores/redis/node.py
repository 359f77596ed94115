"""The connections to one Redis server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from statecar.errors import Unavailable
from statecar.shared_call import SharedCall
from statecar.stores.redis.connect import connect, describe
from statecar.stores.redis.pipe import Pipe
from statecar.stores.redis.settings import Address, RedisSettings

_DEFAULT_POOL_SIZE = 32
_DEFAULT_STRONG_TIMEOUT = 1.0


class Node:
    def __init__(self, address: Address, settings: RedisSettings) -> None:
        self.address = address
        self.strong_timeout = settings.strong_timeout or _DEFAULT_STRONG_TIMEOUT
        self._settings = settings
        self._shared: Pipe | None = None
        self._reconnect = SharedCall(self._connect_shared)
        self._idle: list[Pipe] = []
        self._private_slots = asyncio.Semaphore(settings.pool_size or _DEFAULT_POOL_SIZE)
        self._closed = False

    async def shared_pipe(self) -> Pipe:
        pipe = self._shared
        return pipe if pipe is not None and pipe.is_open else await self._reconnect()

    @asynccontextmanager
    async def private_pipe(self) -> AsyncIterator[Pipe]:
        """WAIT counts only its own connection's writes, and blocks it."""
        try:
            async with asyncio.timeout(2 * self.strong_timeout):
                await self._private_slots.acquire()
        except TimeoutError:
            raise Unavailable(
                f"too many strong writes wait for replicas of {describe(self.address)}"
            ) from None
        try:
            self._idle = [pipe for pipe in self._idle if pipe.is_open]
            pipe = (
                self._idle.pop()
                if self._idle
                else await connect(self.address, self._settings, self.strong_timeout)
            )
            try:
                yield pipe
            finally:
                self._idle.append(pipe)
                if self._closed:
                    self.close()
        finally:
            self._private_slots.release()

    def disconnect(self) -> None:
        """The next call dials again, and so looks the name up again."""
        for pipe in (self._shared, *self._idle):
            if pipe:
                pipe.close()

    def close(self) -> None:
        self._closed = True
        self._reconnect.cancel()
        self.disconnect()

    async def _connect_shared(self) -> Pipe:
        if self._closed:
            raise Unavailable(f"the connection to {describe(self.address)} closed")
        self._shared = await connect(self.address, self._settings)
        return self._shared
