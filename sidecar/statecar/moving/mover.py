"""The elected sidecar's job: copy, compare and cut over, following the journals all the while."""

import asyncio
import contextlib
import math
from collections.abc import Sequence
from time import monotonic

from msgspec.structs import replace

from statecar.errors import BadRequest, StateError
from statecar.moving import comparison, start
from statecar.moving.cutover import Cutover
from statecar.moving.following import Follower
from statecar.moving.pace import Pace
from statecar.moving.sides import Blocked, Side, compared_spaces_of, copied_spaces_of, describe, space_of
from statecar.moving.tenure import Tenure
from statecar.state.election import Deposed
from statecar.state.keys import PLAIN
from statecar.state.move_journal import Name
from statecar.state.move_record import Checkpoint, Move, Phase, Stage
from statecar.state.store import Store

_FOLLOW_SECONDS = 0.25
_LONGEST_FOLLOW_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_NEXT: dict[Stage, Stage] = {
    "count": "prune",
    "prune": "copy",
    "copy": "compare",
    "compare": "extras",
    "extras": "done",
}
_PASSES_AHEAD: dict[Stage, int] = {"prune": 3, "copy": 3, "compare": 2, "extras": 1}


class Mover:
    def __init__(self, source: Store, target: Store, move: Move) -> None:
        """Both stores bypass their gates."""
        self._pace = Pace(source.plan.common.move_rate)
        self._tenure = Tenure(Side(source), Side(target), move)
        self._follower = Follower(self._tenure, self._pace)
        self._next_follow_at = self._next_hold_at = 0.0
        self._pause_after_hold = _RETRY_SECONDS
        self._seconds_per_key = 0.0
        self._blocked_by = ""

    async def run(self) -> Move:
        """Returns the move as it was just before the switch. Raises only `Deposed`."""
        tenure, has_waited = self._tenure, False
        while True:
            try:
                await tenure.claim()
                while tenure.checkpoint.stage == "count" and not tenure.leases_have_ended:
                    await self._next_page()
                # A successor goes on with a copy at once. Its hold still comes a lease after its claim.
                has_waited |= tenure.checkpoint.stage not in ("count", "prune")
                if not has_waited:
                    await tenure.wait_out_leases()
                    has_waited = True
                await start.claim_the_keys(tenure.source.store, tenure.target.store, tenure.move)
                while not await self._advance():
                    pass
            except Deposed:
                raise
            except StateError as error:
                self._blocked_by = "" if error.is_transient else str(error)
                self._describe(waiting_for=str(error))
                with contextlib.suppress(StateError):
                    await tenure.save()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                return tenure.move

    async def _advance(self) -> bool:
        await self._follow_if_due()
        if self._tenure.checkpoint.stage == "done":
            return await self._cut_over_if_agreed()
        try:
            await self._next_page()
            self._blocked_by = ""
        except Blocked as error:  # the journals must still be followed
            self._blocked_by = str(error)
            self._describe()
            await self._tenure.save()
            await asyncio.sleep(_RETRY_SECONDS)
        return False

    async def _follow_if_due(self) -> None:
        """A slow catch-up leaves the pass as much time as it took, up to a limit, so neither starves."""
        if (began := monotonic()) > self._next_follow_at:
            await self._follower.catch_up()
            self._describe()
            await self._tenure.save()
            took = min(monotonic() - began, _LONGEST_FOLLOW_SECONDS)
            self._next_follow_at = monotonic() + max(took, _FOLLOW_SECONDS)

    async def _next_page(self) -> None:
        tenure, began = self._tenure, monotonic()
        at = tenure.checkpoint
        spaces = (copied_spaces_of if at.stage == "copy" else compared_spaces_of)(tenure.move)
        side = tenure.target if at.stage in ("prune", "extras") else tenure.source
        size = self._pace.batch_keys
        try:
            names, cursor = await side.page(spaces[at.space], at.cursor, self._pace.page_keys)
        except BadRequest:
            if at.cursor is None:
                raise
            tenure.checkpoint = replace(at, cursor=None)  # the server that gave it has been replaced
            return
        unexplained = at.unexplained
        for first in range(0, len(names) if at.stage != "count" else 0, size):
            batch = names[first : first + size]
            await self._pace.wait_for_turn(len(batch))
            sent = monotonic()
            unexplained = await self._handle(at.stage, batch) or unexplained
            await self._follow_if_due()
            self._pace.batch_took(monotonic() - sent)
        if at.stage == "count" or not names:
            await self._pace.wait_for_turn(size)
        elif at.stage != "prune":
            spent = (monotonic() - began) / len(names)
            self._seconds_per_key += (spent - self._seconds_per_key) * (0.1 if self._seconds_per_key else 1)
        if tenure.checkpoint is not at:
            return  # the copy has started again
        at = replace(at, cursor=cursor, done=at.done + len(names), unexplained=unexplained)
        if cursor is None:
            at = replace(at, space=at.space + 1) if at.space + 1 < len(spaces) else _next_stage(at)
        tenure.checkpoint = at
        if at.stage == "compare" and at.blamed and not (at.done or at.cursor or at.space):
            await asyncio.sleep(_RETRY_SECONDS)

    async def _handle(self, stage: Stage, names: Sequence[Name]) -> str:
        """Returns what is wrong, if a key differs for no reason that the journals give."""
        tenure = self._tenure
        if stage in ("prune", "extras"):
            names = await comparison.lacking(tenure.source, names)
        if stage == "prune" and names:
            _check_that_they_are_ours(tenure.target.store, names)
        if stage in ("prune", "copy"):
            await tenure.copier.copy(names)
            return ""
        if not (differing := await comparison.differing(tenure.source, tenure.target, names)):
            return ""
        unlisted = await self._follower.catch_up(differing)
        culprit = min((name for name in unlisted if differing[name]), default=None)
        if culprit and stage == "extras":  # it may be another program's only copy
            await tenure.copier.copy([name for name in unlisted if not differing[name]])
            return (
                f"{describe(culprit)} is only in the target, so a program that does not follow the move has "
                "saved it there or deleted it from the source: stop that program, and save or delete the key"
            )
        await tenure.copier.copy(list(unlisted))
        if not culprit:
            return ""
        return (
            f"{describe(culprit)} was changed by a program that does not follow the move, such as daprd's "
            "own driver or an earlier Statecar: stop or upgrade it"
        )

    async def _cut_over_if_agreed(self) -> bool:
        tenure, follower = self._tenure, self._follower
        self._blocked_by = ""
        await follower.catch_up(gently=not follower.all_agree)  # what it leaves is copied while calls wait
        if follower.all_agree and tenure.leases_have_ended and monotonic() > self._next_hold_at:
            try:
                if tenure.checkpoint.stage == "done" and await Cutover(tenure, follower).run():
                    return True
            finally:  # holds that keep failing must take a small share of the time
                self._next_hold_at = monotonic() + self._pause_after_hold
                self._pause_after_hold = min(2 * self._pause_after_hold, 30 * _RETRY_SECONDS)
        await asyncio.sleep(_FOLLOW_SECONDS)
        return False

    def _describe(self, waiting_for: str = "") -> None:
        at, reason = self._tenure.checkpoint, self._blocked_by
        phase: Phase = "Copying" if at.stage in ("count", "prune", "copy") else "Verifying"
        reason = reason or at.unexplained or at.blamed
        if at.stage == "done":
            consents = [head.consent for head in self._follower.present.values()]
            reason = reason or max((each.objection for each in consents), default="")
            waiting_for = waiting_for or max((each.awaited for each in consents), default="")
            if any(each.waits for each in consents) and not waiting_for:
                phase = "Ready"
        halves = {"copy": 2 * at.done, "compare": at.done, "extras": at.total + at.done, "done": 2 * at.total}
        keys_ahead = max(_PASSES_AHEAD.get(at.stage, 0) * at.total - at.done, 0)
        is_timed = self._seconds_per_key and not (reason or waiting_for)
        self._tenure.status = replace(
            self._tenure.status,
            phase="Blocked" if reason else phase,
            keys_done=min(halves.get(at.stage, 0) // 2, at.total),
            keys_total=None if at.stage == "count" else at.total,
            seconds_left=math.ceil(keys_ahead * self._seconds_per_key) if is_timed else None,
            reason=reason or waiting_for or None,
        )


def _check_that_they_are_ours(target: Store, names: Sequence[Name]) -> None:
    if space_of(names[0]) is PLAIN and not (target.plan.prefix or target.plan.common.delete_by_prefix):
        raise Blocked(
            f"{describe(names[0])} is only in the target, and with keyPrefix none it may be another app's: "
            'add allowDeleteByPrefix: "true" to the target to delete such keys'
        )


def _next_stage(at: Checkpoint) -> Checkpoint:
    total = at.done if at.stage in ("count", "copy") else at.total
    if at.stage == "compare":
        return Checkpoint("extras", total=total, unexplained=at.unexplained, blamed=at.blamed)
    if at.unexplained:
        return Checkpoint("compare", total=total, blamed=at.unexplained)
    return Checkpoint(_NEXT[at.stage], total=total)
