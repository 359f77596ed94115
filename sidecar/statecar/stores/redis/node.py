"""The connections to one Redis server."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from statecar.errors import Unavailable
from statecar.shared_call import SharedCall
from statecar.stores.redis.connect import Dialer
from statecar.stores.redis.pipe import Pipe, pack_command
from statecar.stores.redis.recent import Recent
from statecar.stores.redis.replies import checked, is_forbidden
from statecar.stores.redis.settings import Address

_DEFAULT_POOL_SIZE = 64
# A firewall may drop a quiet connection without a word, and a write sent on it would be in doubt.
_LONGEST_IDLE = 30.0


class Node:
    def __init__(self, address: Address, dialer: Dialer) -> None:
        self.address = address
        self.label = dialer.describe(address)
        self.strong_timeout = dialer.settings.strong_timeout
        self.replication = Recent(lambda: self.info("replication"))
        self._dialer = dialer
        self._shared: Pipe | None = None
        self._reconnect = SharedCall(self._connect_shared)
        self._private: set[Pipe] = set()
        self._idle_since: dict[Pipe, float] = {}
        self._private_slots = asyncio.Semaphore(dialer.settings.pool_size or _DEFAULT_POOL_SIZE)
        self.is_closed = False

    def send(self, packed: bytes, replies: int = 1) -> Awaitable[Any]:
        """As `Pipe.send`, on the connection that all calls share."""
        pipe = self._shared
        if pipe is not None and pipe.is_open:
            return pipe.send(packed, replies)
        return self._connect_and_send(packed, replies)

    async def ask(self, *command: str | bytes | int) -> Any:
        return checked(await self.send(pack_command(command)))

    async def info(self, section: str) -> dict[str, str]:
        """Empty if the user may not run INFO."""
        reply = await self.send(pack_command(("INFO", section)))
        lines = [] if is_forbidden(reply) else checked(reply).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    @asynccontextmanager
    async def private_pipe(self) -> AsyncIterator[Pipe]:
        """WAIT counts only its own connection's writes, and blocks it."""
        try:
            async with asyncio.timeout(2 * self.strong_timeout):
                await self._private_slots.acquire()
        except TimeoutError:
            raise Unavailable(
                f"too many strong writes wait for replicas of {self.label}: see poolSize"
            ) from None
        try:
            self.drop_idle()
            pipe = self._idle_since.popitem()[0] if self._idle_since else await self._connect(private=True)
            self._private.add(pipe)
            try:
                yield pipe
            finally:
                self._private.discard(pipe)
                if pipe.is_busy:  # the call was cancelled, and its WAIT would hold up the next one
                    pipe.close()
                self._idle_since[pipe] = time.monotonic()
        finally:
            self._private_slots.release()

    def drop_idle(self, longer_than: float = _LONGEST_IDLE) -> None:
        oldest = time.monotonic() - longer_than
        for pipe, since in list(self._idle_since.items()):
            if since <= oldest or not pipe.is_open:
                pipe.close()
                del self._idle_since[pipe]

    def redial(self) -> None:
        """The next call connects again, and so looks the name up again. Calls in flight finish."""
        self.drop_idle(0)
        self.replication.asked_at = float("-inf")
        for pipe in (self._shared, *self._private):
            if pipe:
                pipe.retire()

    def close(self) -> None:
        self.is_closed = True
        self._reconnect.cancel()
        self.drop_idle(0)
        for pipe in (self._shared, *self._private):
            if pipe:
                pipe.close()

    async def _connect_and_send(self, packed: bytes, replies: int) -> Any:
        return await (await self._reconnect()).send(packed, replies)

    async def _connect_shared(self) -> Pipe:
        self._shared = await self._connect(private=False)
        return self._shared

    async def _connect(self, private: bool) -> Pipe:
        if not self.is_closed:
            pipe = await self._dialer.connect(self.address, self.strong_timeout if private else 0)
            if not self.is_closed:
                return pipe
            pipe.close()
        raise Unavailable(f"the connection to {self.label} closed")


class Nodes:
    """The servers that a deployment has named lately."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._named: dict[Address, tuple[Node, float]] = {}
        self._closed = False

    def __getitem__(self, address: Address) -> Node:
        if self._closed:
            raise Unavailable("the store was closed")
        node = self._named[address][0] if address in self._named else Node(address, self._dialer)
        self._named[address] = node, time.monotonic()
        return node

    def forget_unnamed(self) -> None:
        oldest = time.monotonic() - _LONGEST_IDLE
        for address, (_, named_at) in list(self._named.items()):
            if named_at < oldest:
                self._named.pop(address)[0].close()

    def close(self) -> None:
        self._closed = True
        for node, _ in self._named.values():
            node.close()
