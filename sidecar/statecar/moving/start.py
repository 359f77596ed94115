"""How a move begins and ends, in the records of its source and its target."""

import contextlib
import uuid

from msgspec.structs import replace

from statecar.errors import Misconfigured, StateError
from statecar.moving.fence import Fence, fence_key
from statecar.moving.sides import Blocked, claims_of
from statecar.state import move_notices, survey
from statecar.state.election import Deposed, Seat
from statecar.state.key_changes import accept_keys
from statecar.state.keys import ACTORS, PLAIN, Space
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.move_gate import change_move, moved_away
from statecar.state.move_journal import erase
from statecar.state.move_record import Arrival, Move, MoveStatus, encoding_id, place_id
from statecar.state.plan import Plan
from statecar.state.shared_key import SharedKey
from statecar.state.store import Store

_MOST_ORIGINS = 16


async def begin(source: Store, target: Store, name: str, *, snapshot: bool) -> None:
    """Reserves the target, and records the move in the source unless another sidecar has."""
    _check_plans(source.plan, target.plan, snapshot)
    if is_one_database := await _is_one_database(source, target):
        _check_within_one_database(source.plan, target.plan)
    at_source = await (source.record.read() if snapshot else file_lineage(source))
    before = at_source.arrival
    move = Move(
        id=uuid.uuid4().hex[:12],
        arrival="",
        lineage=before.lineage if before else at_source.lineage or place_id(source.plan),
        status=MoveStatus("Copying", name),
        actors_of=source.plan.app_id if source.plan.common.actor_store else "",
        copies_actors=source.plan.common.actor_store and not is_one_database,
        copies_outbox=source.plan.common.has_outbox and not (is_one_database or snapshot),
        encoding=encoding_id(target.plan),
        snapshot=snapshot,
    )
    target.follow_doubts(checked := await target.record.read())
    if space := await _space_with_other_data(target, move, _claimed(checked, move)):
        raise _other_data(target, space)

    def reserve(record: KeyspaceRecord) -> KeyspaceRecord:
        claimed = _claimed(record, move)
        if record.arrival and not record.arrival.complete:
            return record
        if (record.arrival, record.move) != (checked.arrival, checked.move):
            raise Deposed("the target has changed since it was checked")
        after = before.id if before else ""
        return replace(record, arrival=Arrival(move.id, move.lineage, (), claimed, after, name))

    await accept_keys(target)
    arrival = (await target.record.update(reserve, strong=True)).arrival
    assert arrival
    if not snapshot:
        await move_notices.post(source)
    recorded = replace(move, arrival=arrival.id)
    await source.record.update(lambda record: replace(record, move=record.move or recorded))


async def claim_the_keys(source: Store, target: Store, move: Move) -> None:
    """A lease after the target was reserved, nothing else writes there. Only then is it known to be empty."""

    def reserved(record: KeyspaceRecord) -> Arrival:
        if not record.arrival or record.arrival.id != move.arrival or record.arrival.complete:
            raise Deposed("the target is no longer reserved for this move")
        return record.arrival

    def settle(record: KeyspaceRecord) -> KeyspaceRecord:
        arrival = reserved(record)
        if arrival.claimed != claimed:
            raise Deposed("another sidecar has begun the copy")
        if occupied:
            return record if claimed else replace(record, arrival=None)
        return replace(record, arrival=replace(arrival, claimed=tuple(sorted({*claimed, *claims_of(move)}))))

    claimed = reserved(await target.record.read()).claimed
    occupied = await _space_with_other_data(target, move, claimed)
    await target.record.update(settle, strong=True)
    if occupied:
        await cancel(source, move)
        raise Deposed(str(_other_data(target, occupied)))


async def complete(source: Store, target: Store, move: Move) -> None:
    """Opens the target to calls, once the source says that the data has moved."""
    arrival, doubts = (await target.record.read()).arrival, set[int]()
    if not (move.snapshot or (arrival and arrival.complete)):
        # The switch can be read before a quorum has it, and a failover must not undo it after this.
        saved = await change_move(source, lambda found: replace(found, saves=found.saves + 1), strong=True)
        if not (saved and saved.moved and saved.id == move.id):
            raise Deposed("the source has lost the switch")
        if move.actors_of and not move.copies_actors:  # their state stays among the source's placeholders
            doubts.update((await source.record.read()).doubts)
    fence = await fence_key(target).read()

    def open_to_calls(record: KeyspaceRecord) -> KeyspaceRecord:
        arrival = record.arrival
        if not arrival or arrival.id != move.arrival:
            if record.move and record.move.moved and record.move.lineage == move.lineage:
                raise moved_away(record.move)  # the manifest is from before a later move
            raise Blocked(
                "the app's data has moved, but not to the place that the target now describes: mend the "
                "target or, if it has lost the data, delete the source's keyspace record to start again"
            )
        # A snapshot must not be taken for the place that the app has moved to.
        origins = dict.fromkeys(() if move.snapshot else (*arrival.origins, place_id(source.plan)))
        if not arrival.complete:
            if arrival.revoked == move.id or fence.move != move.id or fence.writes < move.fence_writes:
                return replace(record, arrival=replace(arrival, revoked=move.id))
            suffix = "" if fence.keeps_etags else "-" + move.id[:8]
            arrival = replace(arrival, complete=True, actors_of=move.actors_of, etag_suffix=suffix)
            record = replace(
                record, move=None, doubts=tuple(sorted({*doubts, *record.doubts, *fence.doubts}))
            )
        return replace(record, arrival=replace(arrival, origins=tuple(origins)[:_MOST_ORIGINS]))

    arrival = (await target.record.update(open_to_calls, strong=True)).arrival
    if not (arrival and arrival.complete):
        await change_move(source, lambda found: None if found.id == move.id else found, strong=True)
        raise Deposed("the target lost writes just after the switch, so the move starts again")


async def cancel(source: Store, move: Move) -> None:
    def drop(found: Move) -> Move | None:
        nonlocal move
        if found.id != move.id or found.moved:
            return found
        move = found
        return None

    if not await change_move(source, drop, strong=True):
        await erase_journals(source, move)


async def release(target: Store) -> None:
    """Lets calls reach the partial copy of a move that was cancelled."""

    def drop(record: KeyspaceRecord) -> KeyspaceRecord:
        doubts = tuple(sorted({*record.doubts, *fence.doubts}))
        return replace(record, arrival=None, move=None, doubts=doubts) if _is_partial(record) else record

    if _is_partial(await target.record.read()):
        fence = await fence_key(target).update(
            lambda fence: Fence(writes=fence.writes + 1, doubts=fence.doubts), strong=True
        )
        await target.record.update(drop, strong=True)


async def erase_journals(source: Store, move: Move) -> None:
    with contextlib.suppress(StateError):  # what is left does no harm
        for writer, followed in move.writers.items():
            await erase(source, writer, followed)
        await seat_key(source).delete()


def seat_key(source: Store) -> SharedKey[Seat]:
    return source.shared_key(source.plan.prefix, "mover", Seat())


async def file_lineage(source: Store) -> KeyspaceRecord:
    """Sidecars must agree on it before one of them reserves the target."""
    mine = place_id(source.plan)
    return await source.record.update(
        lambda record: record if record.arrival or record.lineage else replace(record, lineage=mine)
    )


def _is_partial(record: KeyspaceRecord) -> bool:
    return bool(record.arrival and not record.arrival.complete)


def _claimed(record: KeyspaceRecord, move: Move) -> tuple[str, ...]:
    """Which keys of the target may be replaced: those of an earlier try, or that this data left behind."""
    if record.arrival and not record.arrival.complete:
        if record.arrival.lineage != move.lineage:
            raise Blocked("the target is reserved for a move of other data: choose another place")
        return record.arrival.claimed
    if left := record.move:
        if not left.moved or left.lineage != move.lineage:
            raise Blocked("the target is the source of another move: choose another place")
        return tuple(claims_of(left))
    return ()


async def _space_with_other_data(target: Store, move: Move, claimed: tuple[str, ...]) -> Space | None:
    for claim, space in claims_of(move).items():
        if claim not in claimed and await _has_values(target, space):
            return space
    return None


async def _has_values(target: Store, space: Space) -> bool:
    if not (await target.record.read()).doubts:  # otherwise a key that is listed may be a placeholder
        return await survey.has_keys(target, space)
    async for _ in survey.stored_values(target, space):
        return True
    return False


def _check_plans(source: Plan, target: Plan, snapshot: bool) -> None:
    for plan, side in ((source, "source"), (target, "target")):
        if not plan.capabilities.scan:
            raise Blocked(
                f"the {side}, a {plan.spec.title} store, cannot list its keys, so they cannot be compared"
            )
    if target.capabilities.in_process and not snapshot:
        raise Blocked("the target is in one sidecar's memory: choose a database")


def _check_within_one_database(source: Plan, target: Plan) -> None:
    if source.prefix == target.prefix:
        raise Blocked("the target is the same place as the source: give it another database or keyPrefix")
    encodings = {
        (each.primary_key, each.secondary_key, each.write_unencrypted, each.compression, each.codecs)
        for each in (source.common, target.common)
    }
    if source.common.actor_store and len(encodings) > 1:
        raise Blocked(
            "actor state stays in its place within one database: give the target the same encryption and "
            "compression, and change those afterwards"
        )


async def _is_one_database(source: Store, target: Store) -> bool:
    """Two addresses may name one database, so it looks for a key of the target in the source."""
    if source.plan.database == target.plan.database:
        return True
    name = f"probe-{uuid.uuid4().hex[:12]}"
    probe = target.shared_key(target.plan.prefix, name, Fence())
    try:
        await probe.swap(Fence(name), None)
        with contextlib.suppress(Misconfigured):  # the source's account may have no right to that prefix
            return await source.shared_key(target.plan.prefix, name, Fence()).read() != Fence()
        return False
    finally:
        await probe.delete()


def _other_data(target: Store, space: Space) -> Blocked:
    kind = {PLAIN: "keys", ACTORS: "actor state"}[space]
    return Blocked(
        f"the target already has {kind} of this app, under {target.root(space)!r}: "
        "delete that data, or choose another place"
    )
