"""One mover's tenure: its changes to the source's record, which fail once another mover has claimed it."""

import asyncio
import uuid
from collections.abc import Callable
from time import monotonic

from msgspec.structs import replace

from statecar.errors import Unavailable
from statecar.moving.copier import Copier
from statecar.moving.leftovers import check_seal
from statecar.moving.sides import Side, copied_spaces_of
from statecar.state.election import Deposed
from statecar.state.lease import LEASE_SECONDS
from statecar.state.move_gate import change_move
from statecar.state.move_record import Checkpoint, Move


class Tenure:
    def __init__(self, source: Side, target: Side, move: Move) -> None:
        self.source, self.target, self.copier = source, target, Copier(source, target, copied_spaces_of(move))
        self.move = move
        """As last read or written."""
        self.checkpoint, self.status = move.checkpoint, move.status
        """For the next `save`."""
        self._id = uuid.uuid4().hex[:12]
        self._has_claimed = False
        self._saves = self._most_fence_writes = 0
        self._leases_end = 0.0

    @property
    def fence_writes(self) -> int:
        return self.copier.fence.writes if self.copier.fence.move == self.move.id else 0

    async def claim(self) -> None:
        """Also after any failure, as a write whose outcome is unknown may have changed the fence."""

        def take(move: Move) -> Move:
            if move.id != self.move.id or move.moved or (self._has_claimed and move.mover != self._id):
                raise Deposed("another sidecar has taken over the move")
            return replace(move, mover=self._id, hold="")

        self._most_fence_writes = max(self._most_fence_writes, self.fence_writes)
        await self.copier.read_fence()
        await change_move(self.source.store, take, strong=True)
        self.outlast_leases()
        await self.save()
        await check_seal(
            self.target.store, self.copier.fence, self.move, self.source.store.plan.common.move_rate
        )
        await self.copier.take_fence(self.move.id, self._id)

    async def save(self, change: Callable[[Move], Move] = lambda move: move, *, strong: bool = False) -> None:
        def apply(move: Move) -> Move:
            self._see(move)
            saved = replace(move, checkpoint=self.checkpoint, status=self.status)
            saved = change(replace(saved, fence_writes=self.fence_writes))
            return move if saved == move else replace(saved, saves=move.saves + 1)

        if not (saved := await change_move(self.source.store, apply, strong=strong)):
            raise Deposed("the move has ended")
        self.move, self._saves = saved, saved.saves

    async def reread(self) -> None:
        if not (move := (await self.source.store.record.read()).move):
            raise Deposed("the move has ended")
        self._see(move)

    def copy_again(self) -> None:
        if self.checkpoint.stage != "count":
            self.checkpoint = Checkpoint("prune", total=self.checkpoint.total)

    def outlast_leases(self, share: float = 1.0) -> None:
        """Call it after a change to a record that all sidecars must follow."""
        self._leases_end = max(self._leases_end, monotonic() + share * LEASE_SECONDS)

    @property
    def leases_have_ended(self) -> bool:
        return monotonic() >= self._leases_end

    async def wait_out_leases(self) -> None:
        await asyncio.sleep(self._leases_end - monotonic())

    def _see(self, move: Move) -> None:
        if (move.id, move.mover) != (self.move.id, self._id) or move.moved:
            raise Deposed("another sidecar has taken over the move")
        if not self._has_claimed:  # only now has the last mover stopped saving
            self._has_claimed, self.checkpoint, self.status = True, move.checkpoint, move.status
        if self.fence_writes < max(self._most_fence_writes, move.fence_writes):  # the target has lost writes
            self._most_fence_writes = 0
            self.copy_again()
        self.move, saves, self._saves = move, self._saves, move.saves
        if move.saves < saves:
            self.copy_again()
            raise Unavailable("the source has lost writes, so the copy starts again")
