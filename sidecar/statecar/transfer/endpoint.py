"""A command's connection to a store. It retries through a short outage, and fails on a long one."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from statecar.errors import Misconfigured, OutcomeUnknown, StateError
from statecar.state.batches import BatchSize
from statecar.state.key_changes import check_keys
from statecar.state.keys import ACTORS, Space
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.move_gate import moved_away, unfinished_arrival
from statecar.state.plan import Plan
from statecar.state.reads import ReadOptions, Result
from statecar.state.retries import RetryPolicy, asked_wait, retried
from statecar.state.scan import Scan
from statecar.state.store import Store, Write
from statecar.text import quote
from statecar.transfer.entries import Name, TransferError
from statecar.transfer.keyspace import register_writer

T = TypeVar("T")

RETRY = RetryPolicy(interval=0.05, retries=None, growth=2, jitter=0.2, max_interval=2, give_up_after=60)
_DECODED = ReadOptions(latest=True)
_AS_STORED = ReadOptions(latest=True, as_stored=True)


class Endpoint:
    def __init__(self, store: Store) -> None:
        self.store, self.plan = store, store.plan
        self._batch = BatchSize()
        self.is_registered = self.is_dry_run = self._shared_prefix = False
        self._registering = asyncio.Lock()

    def __str__(self) -> str:
        return _title(self.plan)

    def shares(self, space: Space, other: "Endpoint") -> bool:
        """Whether both endpoints reach the same stored keys in this space.

        Two apps with one keyPrefix share plain keys. Two Components of one app share its actor state.
        """
        return self.plan.database == other.plan.database and self.store.root(space) == other.store.root(space)

    async def check_keys(self) -> None:
        """Fails unless this Component has the encryption keys that the stored data needs."""
        await self._with_retries(lambda: check_keys(self.store))

    async def record(self) -> KeyspaceRecord:
        self.store.follow_doubts(record := await self._with_retries(self.store.record.read))
        return record

    async def check_place(self) -> None:
        """Fails for a place that the data has left, or has yet to reach. Reads do not check that."""
        record = await self.record()
        if record.arrival and not record.arrival.complete:
            raise TransferError(f"{self}: {unfinished_arrival()}")
        if record.move and record.move.moved:
            raise TransferError(f"{self}: {moved_away(record.move)}")

    def will_write(self, spaces: Iterable[Space], *, shared_prefix: bool) -> None:
        """Limits the command to the keyspace records of the spaces that it writes.

        Adding its encryption key to any other record could stop the sidecars that write there.
        """
        self.store.follow_records_of(spaces)
        self._shared_prefix = shared_prefix

    async def register(self) -> None:
        """Changes the keyspace record, so call it only once there is something to write."""
        async with self._registering:
            if not self.is_registered:
                await self._with_retries(
                    lambda: register_writer(self.store, shared_prefix=self._shared_prefix)
                )
                self.is_registered = True

    def scan(self, space: Space, prefix: str) -> Scan:
        return Scan(lambda _, read: self._with_retries(lambda: self.store.run(read)), space, prefix, _DECODED)

    async def read(self, names: Sequence[Name]) -> list[Result]:
        """Reads as many of the leading names as fit in one batch, so the result may be shorter."""
        return await self._read(names, _DECODED)

    async def read_as_stored(self, names: Sequence[Name]) -> list[Result]:
        return await self._read(names, _AS_STORED)

    async def write_each(self, writes: Sequence[Write]) -> list[str | StateError]:
        """Each write's new ETag, which is empty for a delete, or its error. None is sent twice."""
        results = await asyncio.gather(*map(self._write, writes))
        if refusal := next((each for each in results if isinstance(each, Misconfigured)), None):
            raise TransferError(f"{self}: {refusal}")
        if any(isinstance(each, OutcomeUnknown) for each in results):
            # The keyspace record may have changed to forbid these writes; renewing raises if it has.
            await self._with_retries(self.store.lease.renew)
        await asyncio.sleep(min(max(map(asked_wait, results), default=0), RETRY.give_up_after))
        return results

    async def _write(self, write: Write) -> str | StateError:
        try:
            return await self.store.run(lambda store: store.write(write), writes=True) or ""
        except StateError as error:
            return error

    async def _read(self, names: Sequence[Name], options: ReadOptions) -> list[Result]:
        space = ACTORS if names[0].space.actors else names[0].space
        alike = itertools.takewhile(
            lambda name: (name.space.actors, name.is_own) == (space.actors, names[0].is_own),
            names[: self._batch.keys],
        )
        keys: list[str] = []
        partitions: dict[str, str] = {}
        for name in alike:
            keys.append(key := name.space.path + name.key if space.actors else name.key)
            partition = self.store.partition(name.space) if space.actors else name.partition
            if partitions.setdefault(key, partition or "") != (partition or ""):
                keys.pop()  # a batch can name only one partition for each key
                break
        return await self._with_retries(
            lambda: self.store.run(
                lambda store: store.get_some(keys, options, self._batch, space, partitions)
            )
        )

    async def _with_retries(self, call: Callable[[], Awaitable[T]]) -> T:
        started = time.perf_counter()
        try:
            try:
                return await call()
            except StateError as error:
                return await retried(call, error, RETRY, started)
        except StateError as error:
            raise TransferError(f"{self}: {error}") from None


@contextlib.asynccontextmanager
async def connected(plan: Plan) -> AsyncIterator[Endpoint]:
    if plan.capabilities.in_process:
        raise TransferError(f"{_title(plan)}: an in-memory store can be reached only through its sidecar")
    try:
        store = await Store.open(plan)
    except StateError as error:
        raise TransferError(f"{_title(plan)}: {error}") from None
    try:
        yield Endpoint(store)
    finally:
        await store.close()


def _title(plan: Plan) -> str:
    return f"the {plan.spec.title} store {quote(plan.name)}"
