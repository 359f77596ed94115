"""Writes to a target whose transactions cannot include the fence, each under its key's own ETag."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

from statecar.errors import BadRequest, Conflict, StateError, Unavailable
from statecar.moving.sides import Side, cannot_move
from statecar.state.lease import LEASE_SECONDS
from statecar.state.move_journal import Name
from statecar.state.reads import Result
from statecar.state.store import Write


class FenceHolder(Protocol):
    async def check_fence(self) -> None: ...

    async def pass_fence(self) -> None: ...


class UnfencedWriter:
    def __init__(self, target: Side, holder: FenceHolder) -> None:
        self._target, self._store, self._holder = target, target.store, holder
        self._checked_at = 0.0

    async def write(self, writes: Sequence[tuple[Name, Write]]) -> None:
        by_name = dict(writes)
        async for batch in self._target.read(list(by_name), as_stored=True):
            await self._check_fence()  # so these ETags are from before any later mover's writes
            outcomes = await asyncio.gather(
                *(self._swap(name, by_name[name], found) for name, found in batch), return_exceptions=True
            )
            if failure := next(filter(None, outcomes), None):
                raise failure
            await self._holder.pass_fence()

    async def _swap(self, name: Name, write: Write, current: Result) -> None:
        if isinstance(current, StateError):
            raise cannot_move(name, current)
        if not current and write.value is None:
            return
        write.etag, write.create_only = current.etag if current else None, not current
        write.guard_only = True
        # No ETag stops a late create. A successor waits out a lease before it writes.
        while not current and time.monotonic() > self._checked_at + LEASE_SECONDS:
            await self._check_fence()
        try:
            await self._store.run(lambda store: store.write(write), writes=True)
        except Conflict:
            raise Unavailable("a key of the target changed while it was copied") from None
        except BadRequest as error:
            raise cannot_move(name, error) from None

    async def _check_fence(self) -> None:
        asked = time.monotonic()
        await self._holder.check_fence()
        self._checked_at = asked
