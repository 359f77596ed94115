"""Writes to a target whose transactions cannot include the fence, so that a late write does no harm.

A save or a delete carries the ETag that the key had while this mover still held the fence. A key that is
absent has no ETag, so it first gets a placeholder, and the fence says so before that is sent.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Protocol

from statecar.errors import BadRequest, Conflict, StateError
from statecar.moving.fence import Fence
from statecar.moving.sides import Side, cannot_move
from statecar.state.move_journal import Name
from statecar.state.placeholders import Doubts, doubts_about, placeholder_for
from statecar.state.reads import Result
from statecar.state.store import Write

_MOST_KEYS = 256
"""At once, as a mover that stops leaves them in doubt for good."""


class FenceHolder(Protocol):
    fence: Fence

    async def check_fence(self) -> None: ...

    async def record_doubts(self, doubts: Doubts) -> None: ...


class UnfencedWriter:
    def __init__(self, target: Side, holder: FenceHolder) -> None:
        self._target, self._store, self._holder = target, target.store, holder
        self._turn = asyncio.Lock()

    async def write(self, writes: Sequence[tuple[Name, Write]]) -> list[Name]:
        """Returns the keys that were not written, as they expired or changed in the target meanwhile."""
        changed: list[Name] = []
        async with self._turn:
            while writes:
                names = [name for name, _ in writes[:_MOST_KEYS]]
                found = await self._target.read_some(names, as_stored=True)
                changed += await self._write_batch(dict(writes[: len(found)]), found)
                writes = writes[len(found) :]
        return changed

    async def _write_batch(self, batch: dict[Name, Write], found: Sequence[Result]) -> list[Name]:
        holder, doubts = self._holder, self._holder.fence.doubts
        writes: dict[Name, Write] = {}
        creates: dict[Name, Write] = {}
        for (name, write), current in zip(batch.items(), found, strict=True):
            if isinstance(current, StateError):
                raise cannot_move(name, current)
            write.etag = current.etag if current else await self._hidden_etag(write)
            write.guard_only = True
            if current or write.etag:
                writes[name] = write
            elif write.value is not None:
                writes[name] = creates[name] = write
        if not writes:
            return []
        if creates:
            await holder.record_doubts(doubts_about((write.key for write in creates.values()), doubts))
        failures = await _failures({name: self._hold_place(name, write) for name, write in creates.items()})
        await holder.check_fence()  # so all these ETags are from before any later mover's writes
        failures |= await _failures(
            {name: self._send(name, write) for name, write in writes.items() if name not in failures}
        )
        changed = [name for name, failure in failures.items() if isinstance(failure, Conflict)]
        for name in changed:  # it leaves no placeholder of this batch
            del failures[name]
        doubts = doubts_about((creates[name].key for name in failures if name in creates), doubts)
        self._store.hide_placeholders(doubts)
        await holder.record_doubts(doubts)
        if failures:
            raise next(iter(failures.values()))
        return changed

    async def _hidden_etag(self, write: Write) -> str | None:
        """Even a delete must replace a placeholder, or the value that a former mover has just swapped in."""
        if not self._holder.fence.doubts:
            return None
        found = await self._store.run(lambda store: store.hide_placeholders(()).in_doubt_at(write))
        return found.etag if found else None

    async def _hold_place(self, name: Name, write: Write) -> None:
        placeholder = placeholder_for(write, can_expire=self._store.plan.capabilities.ttl)
        write.etag = await self._send(name, placeholder)
        assert write.etag

    async def _send(self, name: Name, write: Write) -> str | None:
        try:
            return await self._store.run(lambda store: store.write(write), writes=True)
        except BadRequest as error:
            raise cannot_move(name, error) from None


async def _failures(calls: dict[Name, Awaitable[object]]) -> dict[Name, BaseException]:
    outcomes = await asyncio.gather(*calls.values(), return_exceptions=True)
    return {name: each for name, each in zip(calls, outcomes, strict=True) if isinstance(each, BaseException)}
