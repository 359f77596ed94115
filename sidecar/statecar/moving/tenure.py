"""One mover's tenure: its changes to the source's record, which fail once another mover has claimed it."""

import asyncio
import uuid
from collections.abc import Callable
from time import monotonic

from msgspec.structs import replace

from statecar.errors import Unavailable
from statecar.moving.copier import Copier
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
        self._saves = 0
        self._leases_end = 0.0

    async def claim(self) -> None:
        """Also after any failure, as a write whose outcome is unknown may have changed the fence."""
        is_new, written = True, self.copier.fence.writes

        def take(move: Move) -> Move:
            nonlocal is_new
            if move.id != self.move.id or move.moved:
                raise Deposed("the move has ended")
            is_new = move.mover != self._id
            return replace(move, mover=self._id, hold="")

        fence = await self.copier.read_fence()
        try:
            claimed = await change_move(self.source.store, take, strong=True)
        finally:
            if is_new:
                self.outlast_leases()
        if not claimed:
            raise Deposed("the move has ended")
        if is_new:
            self.checkpoint, self.status = claimed.checkpoint, claimed.status
        self._see(claimed)
        if (fence.writes if fence.move == claimed.id else 0) < max(written, claimed.fence_writes):
            self.copy_again()  # the target has lost writes
        await self.save()
        await self.copier.take_fence(claimed.id, self._id)

    async def save(self, change: Callable[[Move], Move] = lambda move: move, *, strong: bool = False) -> None:
        def apply(move: Move) -> Move:
            self._see(move)
            saved = replace(move, checkpoint=self.checkpoint, status=self.status)
            fence = self.copier.fence
            saved = change(replace(saved, fence_writes=fence.writes if fence.move == move.id else 0))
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

    def outlast_leases(self) -> None:
        """Call it after a change to a record that all sidecars must follow."""
        self._leases_end = monotonic() + LEASE_SECONDS

    @property
    def leases_have_ended(self) -> bool:
        return monotonic() >= self._leases_end

    async def wait_out_leases(self) -> None:
        await asyncio.sleep(self._leases_end - monotonic())

    def _see(self, move: Move) -> None:
        if (move.id, move.mover) != (self.move.id, self._id) or move.moved:
            raise Deposed("another sidecar has taken over the move")
        self.move, saves, self._saves = move, self._saves, move.saves
        if move.saves < saves:
            self.copy_again()
            raise Unavailable("the source has lost writes, so the copy starts again")
