"""The only way to a driver. A rule for every read or write goes here.

Callers name logical keys, and never see a prefix, a stored form or a driver. They make their calls inside
`run`, which bounds them and gives their failures a meaning.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from statecar.errors import (
    BadRequest,
    Conflict,
    NotSupported,
    OutcomeUnknown,
    Overloaded,
    StateError,
    StoreFailure,
    StoreReadOnly,
    TooManyOperations,
    TransactionsNotSupported,
    Unavailable,
)
from statecar.state import bulk_read, garbage
from statecar.state.backend import Backend, in_time, open_backend, without_secrets
from statecar.state.batches import BATCH_BYTES, BatchSize, size_of_values
from statecar.state.budget import SMALL_BYTES, Budget, Claim, Use
from statecar.state.changes import Change, conflict_of, is_conditional, is_strong, one_for_each_key, to_write
from statecar.state.health import Health
from statecar.state.indexes import Indexes
from statecar.state.keys import ACTORS, OUTBOX, PLAIN, SEPARATOR, Space
from statecar.state.keyspace_record import KeyspaceRecord, RecordKey
from statecar.state.lease import Lease
from statecar.state.limits import DEFAULT_MAX_BODY_BYTES, MAX_CALLS_IN_FLIGHT, check_reply_size
from statecar.state.move_gate import Gate, Shut, was_unsent
from statecar.state.options import no_outbox
from statecar.state.placeholders import Doubts, WithoutPlaceholders
from statecar.state.plan import BY_ITS_COMPONENT, Plan
from statecar.state.reads import PLAIN_READ, ReadOptions, Result
from statecar.state.selector import Selector
from statecar.state.shared_key import SharedKey
from statecar.stores.base import Driver, KeyPage, Read, Record
from statecar.stores.base import Shard as Shard
from statecar.stores.base import Write as Write
from statecar.stores.json_bounds import is_json
from statecar.stores.risk import Risk
from statecar.telemetry.tally import Spending, Spent, tally
from statecar.text import quote

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

_NO_PARTITIONS: Mapping[str, str] = {}
_NO_OPTIONS = Read()
_KEY_PAGE_BYTES = 2**20


class Store:
    def __init__(self, plan: Plan, backend: Backend, budget: Budget) -> None:
        self.plan = plan = plan.with_capabilities(backend.driver.learned_capabilities())
        self.spaces = (PLAIN, ACTORS) if plan.common.actor_store else (PLAIN,)
        """The kinds of key that its Component serves."""
        self.health = Health(self._probe)
        self._backend, self._driver = backend, backend.driver
        self._hiding: WithoutPlaceholders | None = None
        self.budget = budget
        self.outside_writer = ""
        """The operator's word of a pod that may write here without reading the keyspace record."""
        self._read_only = BY_ITS_COMPONENT if plan.common.read_only else ""
        self.gate: Gate[Store] = Gate(self)
        self._largest_value = min(
            plan.capabilities.max_value_bytes or DEFAULT_MAX_BODY_BYTES, DEFAULT_MAX_BODY_BYTES
        )
        """What a value is presumed to weigh until it is read, if its driver cannot bound a read."""
        self._tasks: set[asyncio.Task[None]] = set()
        backend.stores += 1
        self.follow_records_of(self.spaces)

    @classmethod
    async def open(cls, plan: Plan, budget: Budget | None = None) -> Self:
        """Call `accept_keys` before a write."""
        return cls(plan, await open_backend(plan), budget or Budget())

    async def successor(self, plan: Plan) -> "Store":
        """Opens the store of an edit. It shares these connections if its settings are the same."""
        if (self.plan.spec, self.plan.settings) == (plan.spec, plan.settings):
            return Store(plan, self._backend, self.budget)
        return Store(plan, await open_backend(plan, (self.plan, self._backend)), self.budget)

    async def without_gate(self) -> "Store":
        """The same place for a move's own reads and writes, which no hold stops. Close it too."""
        store = await self.successor(self.plan)
        store.gate.bypass()
        return store

    async def close(self) -> None:
        """Lets the calls in flight finish."""
        self.health.stop()
        await self.gate.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._backend.stores -= 1
        if not self._backend.stores:
            try:
                await self._backend.drain_and_close()
            finally:
                self.lease.close()

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Runs `work` in the background. `close` cancels it, and waits for it while the driver is open."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def set_read_only(self, reason: str) -> None:
        """Also stops the writes that are under way and not yet sent. With no reason, it allows writes."""
        self._read_only, self._backend.driver.is_read_only = reason, bool(reason)

    async def risks(self) -> tuple[Risk, ...]:
        found, redact = await in_time(self._driver.risks(), self.plan), self.plan.redact
        return tuple(Risk(risk.reason, redact(risk.message), redact(risk.fix)) for risk in found)

    def follow_records_of(self, spaces: Iterable[Space]) -> None:
        """For a command that writes other kinds of key than its Component serves."""
        roots = dict.fromkeys(map(self.root, spaces))
        self.lease = Lease(self.plan, [self.shared_key(root, "keyspace", KeyspaceRecord()) for root in roots])
        self.indexes = Indexes(self.plan, self._backend.driver, self._backend.kept, self.lease)
        self.selector = Selector(self.plan, self._driver, self.indexes, self.claim, self.gate.with_suffix)
        self.lease.followers.append(self.gate.follow)
        self.lease.followers.append(lambda _, record: self.follow_doubts(record))

    def follow_doubts(self, record: KeyspaceRecord) -> None:
        if record.doubts:
            self.hide_placeholders(record.doubts)

    def hide_placeholders(self, doubts: Doubts) -> WithoutPlaceholders:
        """From now on. Until then, they cost a call nothing."""

        def is_filling() -> bool:
            return bool(self.gate.arrival and not self.gate.arrival.complete)

        if not (hiding := self._hiding):
            hiding = WithoutPlaceholders(self._driver, self.plan.capabilities.strong, is_filling)
            self._hiding, self._driver = hiding, cast(Driver[Any], hiding)
            self.selector = Selector(self.plan, self._driver, self.indexes, self.claim, self.gate.with_suffix)
        hiding.doubts.update(doubts)
        return hiding

    @property
    def record(self) -> RecordKey:
        """That of the plain keys, which also has any move of the actors' state."""
        return self.shared_key(self.plan.prefix, "keyspace", KeyspaceRecord())

    def shared_key(self, root: str, name: str, empty: S) -> SharedKey[S]:
        """For the sidecars' own bookkeeping, which neither the lease nor encryption applies to."""
        return SharedKey(self._driver, self.plan, root, name, empty)

    def root(self, space: Space) -> str:
        """What comes before these keys in the database. Two spaces with one root share their keys."""
        if space is OUTBOX:
            return space.path
        return self.plan.app_id + SEPARATOR + space.path if space.actors else self.plan.prefix + space.path

    def partition(self, actor: Space) -> str:
        return self.root(actor).removesuffix(SEPARATOR)

    @property
    def call_timeout(self) -> float | None:
        return self._driver.call_timeout

    @property
    def keeps_etags(self) -> bool:
        return self._driver.keeps_etags

    @property
    def scans_strongly(self) -> bool:
        return self.plan.capabilities.strong and self._driver.scans_strongly

    async def run(
        self, attempt: Callable[["Store"], Awaitable[T]], writes: bool = False, timeout: float | None = None
    ) -> T:
        """Raises only `StateError`, with no secret in it. `timeout` replaces the driver's own."""
        backend, gate = self._backend, self.gate
        if backend.in_flight >= MAX_CALLS_IN_FLIGHT:
            raise Overloaded(
                f"{MAX_CALLS_IN_FLIGHT} calls are already waiting for the store; nothing was written"
            )
        asked_timeout, timeout = timeout, timeout or self._driver.call_timeout
        may_have_written = False
        backend.in_flight += 1
        try:
            if gate.is_active:
                gate.check()
            if writes and monotonic() > self.lease.expires:  # here, a timeout leaves no write in doubt
                async with asyncio.timeout(timeout):
                    await self.lease.renew()
            may_have_written = writes
            try:
                if timeout is None:
                    result = await attempt(self)
                else:
                    async with asyncio.timeout(timeout):
                        result = await attempt(self)
            except Conflict:
                await gate.confirm_read()
                raise
            if not writes and (gate.is_active or monotonic() > self.lease.expires):
                await gate.confirm_read()
            return result
        except Shut:
            pass
        except TimeoutError as error:
            failure = OutcomeUnknown if may_have_written and not was_unsent(error) else Unavailable
            raise failure("the store did not answer in time") from None
        except Conflict:
            raise
        except Exception as error:
            raise without_secrets(error, self.plan, OutcomeUnknown if writes else StoreFailure) from None
        finally:
            backend.in_flight -= 1
        with Spending(Spent.MOVE):
            heir = await gate.next_store()
            # Held calls come at once.
            await heir._backend.wait_for_room(MAX_CALLS_IN_FLIGHT // 2)  # noqa: SLF001
        return await heir.run(attempt, writes, asked_timeout)

    async def get(self, key: str, options: ReadOptions = PLAIN_READ, space: Space = PLAIN) -> Record | None:
        """Returns a large value only once a reply has room for it. The caller counts one `as_stored`."""
        get = self._driver.get if self._driver.bounds_reads else self._get_in_turn
        read = _NO_OPTIONS if options is PLAIN_READ and space is PLAIN else self._read(options, space)
        record = await get(self.stored_key(key, space), read)
        if self.gate.etag_suffix and record:
            record = self.gate.with_suffix(record)
        if record is None or options.as_stored:
            return record
        record = self.decode(record)
        if (size := len(record.value)) <= SMALL_BYTES or self.claim(Use.REPLY).fits(size):
            return record
        del record  # it must not be held while it waits
        return await self._get_when_room(key, options, space, size)

    async def get_many(self, keys: Sequence[str], options: ReadOptions, space: Space = PLAIN) -> list[Result]:
        """One result for each key, or `TooLarge` if they would not fit in one reply."""
        for key in keys:
            self.stored_key(key, space)
        batch, size = BatchSize(), 0
        results: list[Result] = []
        with self.claim(Use.REPLY) as room:
            while rest := keys[(done := len(results)) :]:
                results += await room.fill(
                    partial(self.get_some, rest, options, batch, space),
                    size_of_values,
                    size,
                    batch.expected_bytes(len(rest)),
                )
                check_reply_size(size := size + size_of_values(results[done:]))
        return results

    async def get_some(
        self,
        keys: Sequence[str],
        options: ReadOptions,
        batch: BatchSize,
        space: Space = PLAIN,
        partitions: Mapping[str, str] = _NO_PARTITIONS,
    ) -> list[Result]:
        """The results for the first of these keys: about `BATCH_BYTES`, which are the caller's to count."""
        root, keys = self.root(space), keys[: batch.keys]
        with self.claim(Use.READ) as room:
            found = await bulk_read.read_some(
                self._driver,
                [root + key for key in keys],
                self._read(options, space),
                {root + key: partitions[key] for key in keys if key in partitions} if partitions else {},
                room,
                usual_bytes=batch.bytes_per_key,
                largest_bytes=self._largest_value,
            )
        results: list[Result] = []
        size = 0
        for result in found:
            if isinstance(result, Record):
                try:
                    result = self.gate.with_suffix(result)
                    result = result if options.as_stored else self.decode(result)
                    size += len(result.value)
                except StateError as error:
                    result = error
            elif result is not None:
                result = without_secrets(result, self.plan)
            results.append(result)
            if size > 2 * BATCH_BYTES:  # compressed values can be far larger than they looked
                break
        garbage.handled(size)
        batch.saw(len(results), size)
        tally().keys_read += len(results)
        return results

    def claim(self, use: Use) -> Claim:
        return self.budget.claim(use, self.plan.name)

    def decode(self, record: Record) -> Record:
        """From a record that was read `as_stored`."""
        if len(stored := record.value) > SMALL_BYTES:
            garbage.handled(len(stored))
        if (value := self.plan.values.decode(stored)) is stored:
            return record
        garbage.handled(len(value))
        return Record(value, record.etag, record.expires_at)

    async def scan(
        self, space: Space, prefix: str, cursor: str | None, limit: int, options: ReadOptions
    ) -> KeyPage:
        """A page of the keys that start with `prefix`. It may be short or empty."""
        if not self.plan.capabilities.scan:
            raise NotSupported(f"this {self.plan.spec.title} store cannot list its keys")
        asked = bool(options.consistency and is_strong(options.consistency, self.plan))
        root = self.root(space)
        strong = asked or (options.latest and self.scans_strongly)
        with self.claim(Use.READ) as room:
            await room.resize(_KEY_PAGE_BYTES)
            page = await self._driver.scan(root + prefix, cursor, limit, strong)
        keys = [key[len(root) :] for key in page.keys if self.plan.is_under(root, key)]
        partitions = {key[len(root) :]: partition for key, partition in page.partitions.items()}
        return KeyPage(list(filter(space.holds, keys)), page.cursor, partitions)

    async def changes(self, space: Space, notify: Callable[[str | None], None]) -> None:
        """Reports each key that is written, until cancelled. None means that any may have been."""
        root = self.root(space)

        def notify_of_own(stored_key: str | None) -> None:
            if stored_key is None or self.plan.is_under(root, stored_key):
                notify(stored_key and stored_key[len(root) :])

        try:
            await self._driver.changes(root, notify_of_own)
        except Exception as error:
            raise without_secrets(error, self.plan) from None

    def prepare(self, change: Change, space: Space = PLAIN, *, as_stored: bool = False) -> Write:
        """Checks a save or delete and encodes its value, for this store's `write`. Nothing is sent."""
        if change.is_json is None and self._driver.reads_is_json and change.value:
            change.is_json = is_json(change.value)
        write = to_write(change, self.stored_key(change.key, space), self.plan, as_stored)
        if space.actors and space.is_one_actor:
            write.metadata = {**write.metadata, "partitionKey": self.partition(space)}
        self._driver.check(write)
        return write

    def prepare_swap(
        self,
        change: Change,
        current: Record | None,
        space: Space = PLAIN,
        *,
        keep_expiry: bool = False,
        as_stored: bool = False,
    ) -> Write:
        """A write that conflicts unless the key is still as `current`."""
        if current and not current.etag:
            raise NotSupported("another program wrote this key with no ETag: save or delete it once first")
        write = self.prepare(change, space, as_stored=as_stored)
        write.guard_only = not write.create_only
        write.etag, write.create_only = current.etag if current else None, not current
        if current and keep_expiry:
            write.ttl, write.kept_expiry = None, current.expires_at
        return write

    def write(self, write: Write) -> Awaitable[str | None]:
        """Returns the new ETag of a save."""
        return self._send((write,), atomic=False)

    async def transact_prepared(self, writes: Sequence[Write]) -> None:
        """All or none of these writes, each of another key. Even a lone one may be a check."""
        await self._send(writes, atomic=True)

    def shard_of(self, write: Write) -> Shard | None:
        return self._driver.shard_of(write)

    def check_transaction(self, count: int, space: Space, markers: Sequence[Change] | None) -> None:
        capabilities, title = self.plan.capabilities, self.plan.spec.title
        # Dapr publishes no actor's transaction.
        if self.plan.common.has_outbox and markers is None and not space.actors:
            raise no_outbox("this Component asks for each transaction to be published")
        if not capabilities.transactions:
            raise TransactionsNotSupported(f"this {title} store has no transactions")
        if (most := capabilities.max_operations) and (count := count + len(markers or ())) > most:
            raise TooManyOperations(f"{count} operations are over {title}'s limit of {most}")

    async def transact(
        self, changes: Sequence[Change], space: Space = PLAIN, markers: Sequence[Change] | None = None
    ) -> None:
        """`markers` are daprd's changes to `OUTBOX`. With None, nothing publishes this transaction."""
        self.check_transaction(len(changes), space, markers)
        writes = [self.prepare(change, space) for change in changes]
        if markers:
            writes += [self.prepare(marker, OUTBOX, as_stored=True) for marker in markers]
        try:
            if writes:
                await self._send(one_for_each_key(writes), atomic=True)
        except Conflict as error:
            checked = zip(changes, writes, strict=False)
            failed = (
                change for change, write in checked if write.key == error.key and is_conditional(change)
            )
            raise conflict_of(next(failed, None)) from None

    async def confirm_writes(self, consistency: str | None, space: Space = PLAIN) -> None:
        """For a strong call that found nothing to write, perhaps after a write that has no quorum yet."""
        await self.gate.confirm_read()
        if consistency and is_strong(consistency, self.plan):
            await self._driver.confirm_writes(self.root(ACTORS if space.actors else PLAIN))

    def stored_key(self, key: str, space: Space = PLAIN) -> str:
        """Raises `BadRequest` for one that the database could not hold."""
        stored = (self.plan.prefix if space is PLAIN else self.root(space)) + key
        if (most := self.plan.capabilities.max_key_bytes) and len(stored.encode()) > most:
            raise BadRequest(
                f"the key {quote(key)}, with its prefix, is over {self.plan.spec.title}'s "
                f"key length limit of {most} bytes"
            )
        return stored

    async def _send(self, writes: Sequence[Write], atomic: bool) -> str | None:
        """Every write of an app's data passes here. `run` has checked the lease before it."""
        gate, kept = self.gate, self._backend.kept.by_root
        if gate.is_active or gate.etag_suffix:
            etag = await gate.send(writes, partial(self._deliver, atomic=atomic))
        else:
            arrival = gate.arrival
            etag = await self._deliver(writes, atomic)
            if monotonic() > self.lease.expires or gate.is_active or gate.arrival is not arrival:
                await gate.confirm_write(writes, arrival)
        if kept is not self._backend.kept.by_root:
            await self.indexes.catch_up(writes)
        return etag

    def _deliver(self, writes: Sequence[Write], atomic: bool) -> Awaitable[str | None]:
        if self._read_only:
            raise StoreReadOnly(self._read_only)
        if atomic:
            return self._driver.transact(writes)
        write = writes[0]
        return self._driver.delete(write) if write.value is None else self._driver.save(write, write.value)

    async def _get_in_turn(self, stored_key: str, read: Read) -> Record | None:
        with self.claim(Use.READ) as room:
            await room.resize(self._largest_value)
            return await self._driver.get(stored_key, read)

    async def _get_when_room(self, key: str, options: ReadOptions, space: Space, size: int) -> Record | None:
        async def read() -> Record | None:
            stored = await self.get(key, replace(options, as_stored=True), space)
            return stored and self.decode(stored)

        with self.claim(Use.REPLY) as room:
            return await room.fill(read, lambda record: size_of_values([record]), expected=size)

    def _read(self, options: ReadOptions, space: Space) -> Read:
        strong = options.latest and self.plan.capabilities.strong
        if options.consistency:
            strong = is_strong(options.consistency, self.plan) or strong
        if space.actors and space.is_one_actor:
            return Read(strong, {"partitionKey": self.partition(space)})
        return Read(strong, options.metadata)

    async def _probe(self) -> None:
        await self.lease.renew()
        await in_time(self._driver.ping(), self.plan)
