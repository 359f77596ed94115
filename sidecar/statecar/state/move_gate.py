"""Decides whether a store may answer a call, by what its keyspace record says of a move."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from statecar.errors import Conflict, Misconfigured, OutcomeUnknown, StateError, Unavailable
from statecar.shared_call import SharedCall, start_task
from statecar.state import move_notices
from statecar.state.keyspace_record import KeyspaceRecord, RecordKey
from statecar.state.lease import LEASE_SECONDS, Lease
from statecar.state.move_journal import Consent, Journal, Name, Source, Use, erase
from statecar.state.move_record import Arrival, Move, place_id
from statecar.stores.base import Record, Write
from statecar.telemetry.tally import Spending, Spent
from statecar.text import quote

log = logging.getLogger(__name__)

HOLD_SECONDS = 1.5
HEARTBEAT_SECONDS = 0.5
WRITERS_SHARE = 2 / 3
"""Of a lease, for which a writer trusts a reading. The mover takes the rest to find that it is silent."""
_POLL_SECONDS = 0.1
_POLL_SECONDS_IN_HOLD = 0.02
_PATIENCE_SECONDS = 10.0

Deliver = Callable[[Sequence[Write]], Awaitable[str | None]]


class Shut(Unavailable):
    """`Store.run` makes the attempt again, on the store that `Gate.next_store` gives."""


class Unsent(Unavailable):
    """The cause of the cancellation of a write that was still waiting for the journal."""


class Host(Source, Protocol):
    """A `Store`."""

    lease: Lease
    gate: "Gate[Any]"

    @property
    def record(self) -> RecordKey: ...

    async def confirm_writes(self, consistency: str | None) -> None: ...

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]: ...


S = TypeVar("S", bound=Host)


class Gate(Generic[S]):
    def __init__(self, store: S) -> None:
        self.is_active = False
        """If not, a call needs only the lease."""
        self.move: Move | None = None
        self.arrival: Arrival | None = None
        self.etag_suffix = ""
        self.consent: Callable[[Move], Consent] = self._has_no_target
        self.wants: Callable[[Move], bool] = lambda _move: False
        """Whether this sidecar is running the move, or stands ready to."""
        self.find_heir: Callable[[], Awaitable[S | None]] | None = None
        """Set on a store that serves calls. Gives the one that serves after it."""
        self.largest_transaction = 0
        self.wrote_strongly = self.wrote_expiry = False
        """What the app has asked for during the move."""
        self.note_written: Callable[[Sequence[Name]], None] | None = None
        """Gets the keys of each write or transaction that succeeds during the move."""
        self._store = store
        self._journal: Journal | None = None
        self._keeping: asyncio.Task[None] | None = None
        self._join = SharedCall(self._add_to_writers)
        self._changed = asyncio.Event()
        self._is_bypassed = self._is_closed = False
        self._hold_seen_at = self._unmoved_until = self._next_renewal = 0.0

    def bypass(self) -> None:
        """For the mover, which reads the source during a hold and writes a target that is not complete."""
        self._is_bypassed = True

    @property
    def refusal(self) -> Misconfigured | None:
        if self.arrival and not self.arrival.complete:
            return unfinished_arrival()
        return moved_away(self.move) if self.move and self.move.moved else None

    @property
    def lineage(self) -> str:
        """The same in each place that the data has been moved to."""
        known = self.move or self.arrival
        return known.lineage if known else place_id(self._store.plan)

    def follow(self, key: RecordKey, record: KeyspaceRecord) -> None:
        if key.prefix != self._store.plan.prefix:
            return
        move, arrival = record.move, record.arrival
        if move and move.hold and not (self.move and self.move.hold):
            self._hold_seen_at = monotonic()
        self.move, self._unmoved_until, self._next_renewal = move, 0.0, 0.0
        if arrival != self.arrival:
            self.arrival = arrival
            self.etag_suffix = arrival.etag_suffix if arrival and arrival.complete else ""
        if self._is_bypassed:
            return
        self.is_active = bool(move or self.refusal)
        self._follow_with_journal(move if move and not move.moved else None)
        self._wake()

    def check(self) -> None:
        if self.is_active and (self._is_closed or self.refusal or (self.move and self.move.hold)):
            raise Shut("the store's data is moving")

    async def changed(self) -> None:
        """Returns at the next reading of the record."""
        await self._changed.wait()

    async def next_store(self) -> S:
        """After `Shut`."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._wait_out_hold()
                has_left = self._is_closed or (self.move and self.move.moved)
                if has_left and self.find_heir and (heir := await self.find_heir()):
                    return heir
                if self._is_closed:
                    raise Unavailable("the store was closed")
                if self.refusal:
                    await self._store.lease.read_now()
        except TimeoutError:
            raise Unavailable("a store did not answer in time while the data moved") from None
        if refusal := self.refusal:
            raise refusal
        return self._store

    async def confirm_read(self) -> None:
        """Raises `Shut` if the data may have moved before the store replied."""
        lease, arrival = self._store.lease, self.arrival
        if not self.is_active:
            # A sidecar may have been frozen or cut off through a whole move.
            if not self.find_heir or monotonic() < max(lease.expires, self._unmoved_until):
                return
            await self._look_for_a_move()
        elif not self._is_writer() or self._is_out_of_date():
            self.check()
            await lease.read_now()
        self.check()
        if self.arrival != arrival:
            raise Shut("the data has arrived since the store replied")

    async def _look_for_a_move(self) -> None:
        """Raises if it cannot rule one out. Reads need neither a quorum nor the right to write."""
        if (asked := monotonic()) >= self._next_renewal:
            try:
                async with asyncio.timeout(LEASE_SECONDS):
                    await self._store.lease.renew()
                return
            except (StateError, TimeoutError):  # reads spend a small share of their time on asking
                self._next_renewal = asked + 10 * (monotonic() - asked)
        asked, record = monotonic(), await self._record_unless_never_moved()
        if record and (record.move or record.arrival != self.arrival):
            await self._store.lease.read_now()
        else:
            self._unmoved_until = asked + LEASE_SECONDS

    async def _record_unless_never_moved(self) -> KeyspaceRecord | None:
        """Where no move has begun, the loss of the record's node must not stop reads of the others."""
        reading = start_task(self._store.record.read_any_copy())
        try:
            await asyncio.wait([reading], timeout=_POLL_SECONDS)
            is_out_of_reach = not reading.done() or isinstance(reading.exception(), Unavailable)
            # Only the record says how ETags end and where placeholders lie, so it must have been seen.
            if (
                is_out_of_reach
                and self._store.lease.seen
                and await move_notices.no_move_has_begun(self._store)
            ):
                return None
            return await reading
        finally:
            reading.cancel()

    def with_suffix(self, record: Record) -> Record:
        """Two databases may count to the same ETag, so one from before a move must not be taken for ours."""
        if not (self.etag_suffix and record.etag):
            return record
        return Record(record.value, record.etag + self.etag_suffix, record.expires_at)

    async def send(self, writes: Sequence[Write], deliver: Deliver) -> str | None:
        self.check()
        arrival, suffix = self.arrival, self.etag_suffix
        writes = [_without_suffix(write, suffix) if write.etag else write for write in writes]
        if self._journal:
            etag = await self._send_listed(self._journal, writes, deliver)
        else:
            etag = await deliver(writes)
            await self.confirm_write(writes, arrival)
        return etag and etag + suffix

    async def _send_listed(self, journal: Journal, writes: Sequence[Write], deliver: Deliver) -> str | None:
        arrival = self.arrival
        self.largest_transaction = max(self.largest_transaction, len(writes) if len(writes) > 1 else 0)
        self.wrote_strongly |= any(write.strong for write in writes)
        self.wrote_expiry |= any(write.ttl for write in writes)
        with journal.writing(writes) as uses:
            try:
                await journal.wait_until_listed(uses)
                if any(write.strong for write in writes) and not all(use.has_quorum for use in uses):
                    await self._confirm_listing(uses)
                while not self._is_writer() or self._is_out_of_date():
                    self.check()
                    if self._journal is not journal:
                        raise Shut("the move has ended")
                    await self._join()
            except asyncio.CancelledError as cancelled:
                raise cancelled from Unsent
            etag = await deliver(writes)
            if self.note_written:
                self.note_written(journal.names_of(writes))
            await self.confirm_write(writes, arrival, journal)
            return etag

    async def _confirm_listing(self, uses: Sequence[Use]) -> None:
        """The journal may lie on another shard than the key, and fail over by itself."""
        if not self._is_writer():
            await self._join()
        try:
            await self._store.confirm_writes("strong")
        except OutcomeUnknown as error:
            raise Unavailable(f"the journal of a move has no quorum: {error}") from None
        for use in uses:
            use.has_quorum = True

    async def confirm_write(
        self, writes: Sequence[Write], arrival: Arrival | None, listed_in: Journal | None = None
    ) -> None:
        """Returns once a write that the store took is sure to be in any copy. `arrival` is from before it."""
        try:
            while True:
                if self._journal and self._is_out_of_date():
                    await self._store.lease.read_now()
                elif monotonic() > self._store.lease.expires:
                    await self._store.lease.renew()
                if self._is_bypassed:
                    return None
                if self.refusal or (self.arrival and self.arrival.id) != (arrival and arrival.id):
                    raise Unavailable("the data moved")
                if not self.move or (self._journal is listed_in and self._is_writer()):
                    return None
                if not (journal := self._journal) or self._is_closed:
                    return await (await self._gate_of_heir()).confirm_write(writes, arrival)
                if self.move.hold:
                    with Spending(Spent.MOVE):
                        await self._wait_out_hold()
                elif journal is listed_in:
                    await self._join()
                else:
                    with journal.writing(writes) as uses:
                        await journal.wait_until_listed(uses)
                        return await self.confirm_write(writes, arrival, journal)
        except OutcomeUnknown:
            raise
        except StateError as error:
            raise OutcomeUnknown(f"the store took the write, but then: {error}") from None

    async def _gate_of_heir(self) -> "Gate[Any]":
        """A store that an edit has replaced keeps no journal, so its last writes go in the next one's."""
        heir = await self.find_heir() if self.find_heir else None
        if not heir or heir.plan.place != self._store.plan.place:
            raise Unavailable("the store was closed while its data was moving")
        return heir.gate

    async def close(self) -> None:
        """Tells the mover, which would otherwise wait out a lease. Later calls go to the heir."""
        self._is_closed = True
        self._wake()
        if journal := self._journal:
            journal.closing = True
            journal.has_work.set()
        if self._keeping:
            await asyncio.wait([self._keeping], timeout=LEASE_SECONDS)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _is_writer(self) -> bool:
        writer = self.move and self._journal and self.move.writers.get(self._journal.id)
        return bool(writer and not writer.absent)

    def _is_out_of_date(self) -> bool:
        return self._store.lease.has_used(WRITERS_SHARE)

    def _follow_with_journal(self, move: Move | None) -> None:
        if (journal := self._journal) and not (move and move.id == journal.move_id):
            journal.has_work.set()
            journal = self._journal = None
        if move and not journal and not self._is_closed:
            journal = self._journal = Journal(self._store, move.id)
            self.largest_transaction, self.wrote_strongly, self.wrote_expiry = 0, False, False
            self._keeping = self._store.spawn(self._keep(journal))
            self._store.spawn(self._poll(journal))
        if move and journal:
            journal.followed = move.writers.get(journal.id, journal.followed)
            journal.consent = Consent() if move.snapshot else self.consent(move)
            if journal.hold != move.hold:
                journal.hold = move.hold
                journal.has_work.set()

    async def _poll(self, journal: Journal) -> None:
        while self._journal is journal and self.move:
            await asyncio.sleep(_POLL_SECONDS_IN_HOLD if (hold := self.move.hold) else _POLL_SECONDS)
            with contextlib.suppress(StateError):  # the health check reports it
                if hold and monotonic() - self._hold_seen_at > HOLD_SECONDS:
                    await end_hold(self._store, hold)
                await self._store.lease.read_now()

    async def _keep(self, journal: Journal) -> None:
        """Turns the journal's pages, and shows the mover that this writer is alive."""
        while self._journal is journal:
            journal.has_work.clear()
            try:
                is_last = journal.closing and not journal.writes
                if not journal.hold:
                    await journal.turn_page()
                await journal.commit_anew()
                if is_last:
                    return
                if not (self._is_writer() or journal.closing):
                    await self._join()
            except StateError as error:
                log.debug("the journal of a move could not be written: %s", error)
                await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await journal.has_work.wait()
        with contextlib.suppress(StateError):
            await erase(self._store, journal.id, journal.followed)

    async def _add_to_writers(self) -> None:
        def add(move: Move) -> Move:
            if not journal or move.id != journal.move_id or move.hold or move.moved:
                return move
            writer = replace(move.writers.get(journal.id, journal.followed), absent=False)
            return replace(move, writers=move.writers | {journal.id: writer})

        if journal := self._journal:
            await journal.commit()  # the mover takes a writer with no head for a loss
            await change_move(self._store, add)
        await self._store.lease.read_now()

    async def _wait_out_hold(self) -> None:
        while self.move and self.move.hold and not self._is_closed:
            await self.changed()

    def _has_no_target(self, move: Move) -> Consent:
        plan = self._store.plan
        return Consent(
            f"a sidecar or command of the app {quote(plan.app_id)} uses these keys through a Component "
            f"{quote(plan.name)} that lacks moveTo: {move.status.target}"
        )


def was_unsent(timeout: TimeoutError) -> bool:
    cancelled = timeout.__context__
    return cancelled is not None and isinstance(cancelled.__cause__, Unsent)


def _without_suffix(write: Write, suffix: str) -> Write:
    assert write.etag
    if not write.etag.endswith(suffix) or write.etag == suffix:
        raise Conflict(write.key)
    return replace(write, etag=write.etag.removesuffix(suffix))


async def change_move(
    store: Host, change: Callable[[Move], Move | None], *, strong: bool = False
) -> Move | None:
    """Does nothing if the store's record has no move."""

    def apply(record: KeyspaceRecord) -> KeyspaceRecord:
        return replace(record, move=change(record.move)) if record.move else record

    return (await store.record.update(apply, strong=strong)).move


async def end_hold(store: Host, hold: str) -> None:
    await change_move(store, lambda move: replace(move, hold="") if move.hold == hold else move, strong=True)


def moved_away(move: Move) -> Misconfigured:
    return Misconfigured(
        f"the app's data has moved from this place to that of the Component {quote(move.status.target)}: "
        "give this Component that one's spec",
        "DataMoved",
    )


def unfinished_arrival() -> Misconfigured:
    return Misconfigured(
        "this place has the partial copy of a move that has not reached Moved: let the move finish or, "
        'once it is cancelled, add leaveDataBehind: "true" to use what is here',
        "MoveUnfinished",
    )
