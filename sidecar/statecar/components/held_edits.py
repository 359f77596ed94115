"""Finds an edit that would leave an app's data behind."""

import contextlib

from statecar.errors import Misconfigured, Overloaded, StateError, Unavailable
from statecar.moving import start
from statecar.state import survey
from statecar.state.keys import ACTORS, OWN, PLAIN, Space
from statecar.state.move_gate import moved_away, unfinished_arrival
from statecar.state.plan import Plan
from statecar.state.store import Store

_WAY_ON = 'undo the edit, and move the data with moveTo; or, to start empty, add leaveDataBehind: "true"'
_WAY_ON_FOR_LOCKS = 'stop the holders of its locks, and then add leaveDataBehind: "true"'


class DataLeftBehind(Misconfigured):
    cause = "DataLeftBehind"

    def __init__(self, finding: str, new: Plan, *, is_certain: bool) -> None:
        way_on = _WAY_ON_FOR_LOCKS if new.spec.holds_only_locks else _WAY_ON
        super().__init__(f"the edit names a place where the app has no data, and {finding}: {way_on}")
        self.is_certain = is_certain


def may_leave_data(old: Plan | None, new: Plan) -> bool:
    """`old` is None if the old definition can no longer be read."""
    if new.common.leave_data_behind:
        return False
    if old is None:
        return True
    if new.spec.holds_only_locks and not old.spec.holds_only_locks:
        return False  # a state Component was deleted, and a lock Component has the same name
    return not old.capabilities.in_process and (old.place != new.place or _drops_actors(old, new))


async def refuse_to_leave_data(old_plan: Plan | None, old: Store | None, new: Store, *, held: bool) -> None:
    """`old` is None if the old place cannot be opened. A `held` edit's place may have half a copy."""
    if new.plan.spec.holds_only_locks or (old_plan and old_plan.spec.holds_only_locks):
        moved = [OWN]
    else:
        moved = [space for space in new.spaces if _moves(space, old_plan, new.plan)]
    empty = {space for space in moved if held or not await _has_keys(new, space, if_unknown=False)}
    if old_plan and _drops_actors(old_plan, new.plan):
        empty.add(ACTORS)
    if not old:
        if empty and (old_plan or len(empty) == len(moved)):
            raise DataLeftBehind("the old place cannot be opened", new.plan, is_certain=False)
        return
    try:
        for space in old.spaces:
            if space in empty and await _has_keys(old, space, if_unknown=True):
                raise DataLeftBehind("would leave behind what it has", new.plan, is_certain=True)
        # A store may hold nothing but locks, which the new place would grant a second time.
        if (
            not empty.isdisjoint((PLAIN, OWN))
            and await _has_keys(old, OWN, if_unknown=False)
            and (held or not await _has_keys(new, OWN, if_unknown=False))
        ):
            raise DataLeftBehind(
                "would leave behind its locks, fencing counters or receipts", new.plan, is_certain=True
            )
    except Unavailable:
        raise DataLeftBehind("the old place does not answer", new.plan, is_certain=False) from None


async def check_for_moves(old: Plan | None, new: Store, *, is_first: bool) -> None:
    """The app's data must not be sought in a place that it has left, or has yet to reach."""
    if new.plan.common.leave_data_behind:
        with contextlib.suppress(Unavailable):  # the gate goes on refusing calls
            await start.release(new)
    is_elsewhere = old and old.place != new.plan.place
    # A new sidecar checks too: what it serves becomes the last good definition of the others.
    if not (is_elsewhere or is_first):
        return
    record = await new.record.read()
    if is_elsewhere and record.arrival and not record.arrival.complete:
        raise unfinished_arrival()
    move = record.move
    if move and move.moved and (is_elsewhere or move.status.target != new.plan.common.move_to):
        raise moved_away(move)


def _moves(space: Space, old: Plan | None, new: Plan) -> bool:
    if old is None:
        return True
    # Actors' keys do not follow `keyPrefix`.
    return old.common.actor_store and old.database != new.database if space.actors else old.place != new.place


def _drops_actors(old: Plan, new: Plan) -> bool:
    """Another Component may be about to take the role, with none of the state."""
    return old.common.actor_store and not new.common.actor_store


async def _has_keys(store: Store, space: Space, *, if_unknown: bool) -> bool:
    try:
        return await survey.has_keys(store, space)
    except (Unavailable, Overloaded):
        raise
    except StateError:  # the store cannot list, or this account may not
        return if_unknown
