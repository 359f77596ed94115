"""One sidecar's or command's part in a move that it wants: it starts it, stands for mover, and follows."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from statecar.errors import Misconfigured, StateError
from statecar.moving import shards, start
from statecar.moving.sides import Blocked
from statecar.moving.target import has_arrived
from statecar.state.election import Deposed, Election
from statecar.state.index_settings import KEY_ORDER
from statecar.state.indexer import Indexer
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.move_journal import Consent, Name
from statecar.state.move_record import Arrival, Move, MoveStatus, encoding_id
from statecar.state.plan import Plan
from statecar.state.store import Store, Write
from statecar.text import quote

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_HURRIED_SECONDS = 0.1
_RESIGN_SECONDS = 2.0


class Relocation:
    def __init__(
        self,
        source: Store,
        target: Plan,
        name: str,
        *,
        snapshot: bool = False,
        uses_transactions: Callable[[], bool] = lambda: False,
    ) -> None:
        """`source` is open, with its keys accepted. `target` is from `target_plan`; `name` is for people.

        A `snapshot` leaves the target as the source was at one moment, and the source in use.
        """
        self._source, self._plan, self._name, self._is_snapshot = source, target, name, snapshot
        self._uses_transactions = uses_transactions
        self._problem: StateError | None = None
        self._agreed = ""
        """The move whose target this sidecar has just reached."""
        self._awaited = self._misfit = ""
        self._is_indexing = self._has_arrived = False
        self._leading: asyncio.Task[None] | None = None
        self._snapshot: Move | None = None
        self._led: Move | None = None

    @property
    def status(self) -> MoveStatus:
        move, problem = self._source.gate.move, self._problem
        status = move.status if move and self._is_named(move) else MoveStatus("Copying", self._name)
        if self._has_arrived:
            return replace(status, phase="Moved")
        phase = "Verifying" if status.phase == "Moved" else status.phase
        if self._source.outside_writer and not (move and move.moved):
            problem = Blocked(self._source.outside_writer)
        if not problem:
            return replace(status, phase=phase)
        phase = phase if problem.is_transient else "Blocked"
        return replace(status, phase=phase, reason=str(problem), seconds_left=None)

    async def run(self, arrive: Callable[[Store], None]) -> None:
        """Gives `arrive` the open target, to close, once that has the data; then tidies up and returns.

        It never fails: `status` says what stands in the way. If it is cancelled, another can resume the move.
        """
        gate = self._source.gate
        gate.consent, gate.wants = self._consent, self._wants
        source = await self._source.without_gate()
        try:
            while True:
                try:
                    return await self._take_part(source, arrive)
                except StateError as error:
                    self._problem, self._agreed = error, ""
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._agreed = ""
            await source.close()

    async def cancel(self) -> None:
        if (move := (await self._source.record.read()).move) and self._is_named(move):
            await start.cancel(self._source, move)

    async def seal(self) -> None:
        """Once the move has ended, either way. It reads all that is left, so be ready to cancel it."""
        from statecar.moving import leftovers

        plan = self._source.plan if self._has_arrived else self._plan
        if not self._led or plan.capabilities.in_process:
            return
        try:
            place = await Store.open(plan, self._source.budget)
            place.gate.bypass()
            try:
                await leftovers.seal(place, self._led, self._source.plan.common.move_rate)
            finally:
                await place.close()
        except StateError as error:
            log.debug("store %s: what its move left is not sealed: %s", quote(plan.name), error)

    async def _take_part(self, source: Store, arrive: Callable[[Store], None]) -> None:
        opened = await Store.open(self._plan, source.budget)
        target, self._is_indexing = await opened.without_gate(), False
        if target.shard_of(Write(target.plan.prefix, None)):
            self._source.gate.note_written = partial(self._check_shards, target)
        try:
            while True:
                try:
                    if await self._step(source, target):
                        break
                    self._problem = None
                    await self._rest()
                except StateError as error:
                    self._problem, self._agreed = error, ""
                    move = self._source.gate.move
                    await asyncio.sleep(_HURRIED_SECONDS if move and move.moved else _RETRY_SECONDS)
            arrived = await _with_lease(await opened.successor(self._plan))
            self._has_arrived = True
            arrive(arrived)
            await self._stop_leading()
            if move := self._snapshot or self._source.gate.move:
                await start.erase_journals(source, move)
        finally:
            await self._stop_leading()
            await target.close()
            await opened.close()

    async def _step(self, source: Store, target: Store) -> bool:
        """Does what the two records call for next. True once the target has the data."""
        if self._snapshot:
            await self._complete_snapshot(source, target, self._snapshot)
            return True
        gate = self._source.gate
        if not (gate.move and gate.move.moved):
            before = gate.move, gate.arrival
            if not self._is_snapshot and await has_arrived(source.plan, target):
                await self._mark_as_moved(source, target, before)
                return True
            await self._source.lease.read_now()
        if not gate.move:
            await self._begin(source, target)
        if self._snapshot or not (move := gate.move):
            return False
        if move.moved:
            self._check_the_actors(move)
            await start.complete(source, target, move)
            return True
        await self._check_that_it_is_ours(target, move)
        await self._join(source, target, move)
        return False

    async def _complete_snapshot(self, source: Store, target: Store, snapshot: Move) -> None:
        try:
            await start.complete(source, target, snapshot)
        except Deposed:
            self._snapshot = None
            raise

    async def _begin(self, source: Store, target: Store) -> None:
        if self._is_snapshot and self._leading:  # it may have just switched
            await asyncio.wait([self._leading], timeout=_RESIGN_SECONDS)
        if self._snapshot:
            return
        await self._stop_leading()
        if self._source.outside_writer:
            raise Blocked(self._source.outside_writer)
        _check_the_target(source.plan, target.plan)
        await start.begin(source, target, self._name, snapshot=self._is_snapshot)
        await self._source.lease.read_now()

    async def _check_that_it_is_ours(self, target: Store, move: Move) -> None:
        """Another sidecar may have begun it, from another definition."""
        if not self._is_named(move):
            raise Deposed("a backup is under way" if move.snapshot else "another move is under way")
        _check_the_target(self._source.plan, target.plan)
        if move.encoding != encoding_id(target.plan):
            raise _Elsewhere("the target's encryption or compression is not what the move began with")
        await target.lease.read_now()
        if not (arrival := target.gate.arrival) or arrival.id != move.arrival:
            if self._is_snapshot:
                raise Deposed("another backup is under way")
            raise _Elsewhere("this sidecar's target is not the place that the move is copying to")

    async def _join(self, source: Store, target: Store, move: Move) -> None:
        """Agrees to the move, and stands for its mover."""
        if source.plan.common.actor_store and not move.actors_of:  # an app that shares the keys began it
            await start.cancel(source, move)
            await start.begin(source, target, self._name, snapshot=self._is_snapshot)
            return
        self._check_the_actors(move)
        if not self._is_indexing and not self._is_snapshot:
            self._is_indexing = True
            Indexer.start(target)
        self._agreed, self._awaited = move.id, target.indexes.progress()
        can_lead = move.actors_of in ("", source.plan.app_id)
        if can_lead and (not self._leading or self._leading.done()):
            self._leading = asyncio.create_task(self._stand_for_mover(source, target, move))

    async def _rest(self) -> None:
        gate = self._source.gate
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS):
                while not (self._snapshot or (gate.move and gate.move.moved)):
                    await gate.changed()

    async def _stand_for_mover(self, source: Store, target: Store, move: Move) -> None:
        from statecar.moving.mover import Mover  # most sidecars never need it

        async def lead(_: int) -> None:
            await source.lease.read_now()  # it says how the source's ETags end
            self._led = move
            ended = await Mover(source, target, move).run()
            self._snapshot = ended if move.snapshot else None

        election = Election(start.seat_key(source), 0)
        try:
            await election.run(lead)
        except StateError as error:
            log.debug("store %s: not the mover: %s", quote(source.plan.name), error)
        finally:
            with contextlib.suppress(StateError, TimeoutError):
                async with asyncio.timeout(_RESIGN_SECONDS):
                    await election.resign(forget=True)

    async def _stop_leading(self) -> None:
        if leading := self._leading:
            self._leading = None
            leading.cancel()
            await asyncio.wait([leading])

    async def _mark_as_moved(
        self, source: Store, target: Store, before: tuple[Move | None, Arrival | None]
    ) -> None:
        """The source may have lost its record, or the last change to it."""

        def mark(record: KeyspaceRecord) -> KeyspaceRecord:
            if record.move and record.move.moved:
                return record
            if not arrival or (record.move, record.arrival) != before:
                raise Deposed("the data has moved again")
            status = MoveStatus("Moved", self._name)
            moved = Move(arrival.id, arrival.id, arrival.lineage, status, arrival.actors_of, moved=True)
            return replace(record, move=moved, arrival=None)

        arrival = (await target.record.read()).arrival
        try:
            async with asyncio.timeout(_RESIGN_SECONDS):
                await source.record.update(mark)
        except Deposed:
            await self._source.lease.read_now()
            raise
        except (StateError, TimeoutError):
            pass  # it may be gone for good

    def _check_the_actors(self, move: Move) -> None:
        plan = self._source.plan
        if plan.common.actor_store and move.actors_of != plan.app_id:
            raise Blocked(
                f"the app {quote(plan.app_id)} shares these keys, and has actor state that this move does "
                "not cover: give the actors a Component of their own"
            )

    def _check_shards(self, target: Store, written: Sequence[Name]) -> None:
        self._misfit = self._misfit or shards.objection(self._source, target, written)

    def _is_named(self, move: Move) -> bool:
        return (move.status.target, move.snapshot) == (self._name, self._is_snapshot)

    def _wants(self, move: Move) -> bool:
        if self._is_snapshot:
            return self._agreed == move.id
        return self._is_named(move) and not isinstance(self._problem, _Elsewhere)

    def _consent(self, move: Move) -> Consent:
        if self._agreed == move.id:
            objection = self._source.outside_writer or self._lacking() or self._misfit
            return Consent(objection, self._source.plan.common.hold_cutover, self._awaited)
        app, problem = quote(self._source.plan.app_id), self._problem
        said = f"a sidecar of the app {app} cannot use the target: {problem or 'it is connecting'}"
        return Consent(said) if problem and not problem.is_transient else Consent(awaited=said)

    def _lacking(self) -> str:
        gate, can = self._source.gate, self._plan.capabilities
        indexes = set(self._source.plan.indexes) - {*self._plan.indexes, KEY_ORDER if can.key_ranges else ""}
        if indexes:
            return f"the target lacks the index {quote(min(indexes))}: declare it there, or remove it here"
        if not can.transactions and (gate.largest_transaction or self._uses_transactions()):
            need = "transactions"
        elif can.max_operations and gate.largest_transaction > can.max_operations:
            need = f"transactions of {gate.largest_transaction} operations"
        elif not can.strong and gate.wrote_strongly:
            need = "strong consistency"
        elif not can.ttl and (gate.wrote_expiry or self._source.plan.common.default_ttl):
            need = "expiry"
        else:
            return ""
        return f"the app uses {need}, which a {self._plan.spec.title} store lacks: choose another target"


def _check_the_target(source: Plan, target: Plan) -> None:
    if target.common.read_only:
        raise Blocked("the target has readOnly: remove it there, and keep it on the Component that moves")
    if source.encrypts_writes and not (target.encrypts_writes or target.common.write_unencrypted):
        raise Blocked(
            "the values are encrypted, and the target would store them as plain text: give it a "
            'primaryEncryptionKey or, to decrypt them, writeUnencrypted: "true"'
        )


async def _with_lease(target: Store) -> Store:
    try:
        with contextlib.suppress(StateError):  # its health check reports it
            await target.lease.renew()
    except BaseException:
        await target.close()
        raise
    return target


class _Elsewhere(Misconfigured):
    """The move is not the one that this sidecar wants. It starts again once no sidecar wants it."""
