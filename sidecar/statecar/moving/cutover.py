"""Holds the app's calls, copies its last writes, and switches."""

import asyncio
import contextlib
import uuid
from time import monotonic

from msgspec.structs import replace

from statecar.errors import StateError, Unavailable
from statecar.moving.copier import Version, version_of
from statecar.moving.following import Follower
from statecar.moving.sides import by_space
from statecar.moving.tenure import Tenure
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.move_gate import HOLD_SECONDS, end_hold
from statecar.state.move_journal import Consent, Name
from statecar.state.move_record import Move

_DRAIN_SECONDS = 1.0
_POLL_SECONDS = 0.01


class Cutover:
    def __init__(self, tenure: Tenure, follower: Follower) -> None:
        self._tenure, self._follower = tenure, follower
        self._hold, self._held_at = uuid.uuid4().hex[:12], 0.0

    async def run(self) -> bool:
        """False if it must be tried again. Whatever happens, the hold ends."""
        tenure, follower = self._tenure, self._follower
        copied = await tenure.copier.copy(list(self._names_in_heads()))
        self._held_at = monotonic()
        try:
            await tenure.save(lambda move: replace(move, hold=self._hold), strong=True)
            if not (silent := await self._drain()) and self._all_agree():
                await self._converge(copied)
                await tenure.copier.pass_fence()
                if tenure.checkpoint.stage == "done":
                    await self._switch()
                    return True
        finally:
            with contextlib.suppress(StateError):  # then any sidecar ends it
                await end_hold(tenure.source.store, self._hold)
        if silent:
            await follower.mark_absent(silent)
        return False

    async def _drain(self) -> list[str]:
        """Returns the writers that have not named the hold in time."""
        while True:
            asked = monotonic()
            await self._follower.read_heads()
            silent = [id for id, head in self._follower.present.items() if head.held != self._hold]
            if not silent or asked > self._held_at + _DRAIN_SECONDS:
                return silent
            await asyncio.sleep(_POLL_SECONDS)

    def _all_agree(self) -> bool:
        follower = self._follower
        return not follower.has_loss and all(head.consent == Consent() for head in follower.present.values())

    async def _converge(self, copied: dict[Name, Version]) -> None:
        """Ends on a reading that finds each key as it was copied, so no late transaction is split."""
        listed = self._names_in_heads()
        for writer in self._follower.heads:
            async for _, names in self._follower.pages(writer):
                listed.update(names)
                self._check_the_time()
        listed = {*copied, *filter(self._tenure.copier.covers, listed)}
        changed = [name for name in listed if name not in copied]
        while True:
            copied |= await self._tenure.copier.copy(changed)
            changed = [
                name
                async for batch in self._tenure.source.read(by_space(listed), as_stored=True)
                for name, found in batch
                if version_of(found) != copied[name]
            ]
            if not changed:
                return
            self._check_the_time()

    async def _switch(self) -> None:
        def switch(record: KeyspaceRecord) -> KeyspaceRecord:
            self._check_the_time()
            if not (move := record.move) or move.hold != self._hold:
                raise _too_slow()
            if move.snapshot:
                return replace(record, move=None)
            return replace(record, move=_moved(move, self._tenure.fence_writes), arrival=None)

        await self._tenure.source.store.record.update(switch, strong=True)

    def _names_in_heads(self) -> set[Name]:
        return {name for head in self._follower.heads.values() for name in head.names}

    def _check_the_time(self) -> None:
        if monotonic() > self._held_at + HOLD_SECONDS:
            raise _too_slow()


def _moved(move: Move, fence_writes: int) -> Move:
    total = move.checkpoint.total
    status = replace(
        move.status, phase="Moved", keys_done=total, keys_total=total, seconds_left=None, reason=None
    )
    return replace(move, moved=True, hold="", fence_writes=fence_writes, status=status)


def _too_slow() -> Unavailable:
    return Unavailable(f"the last writes were not copied within {HOLD_SECONDS:g}s, so calls were let through")
