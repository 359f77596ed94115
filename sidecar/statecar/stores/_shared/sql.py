"""What the PostgreSQL and MySQL drivers share: the order of a write's steps, and the health check."""

import asyncio
import contextlib
import functools
import itertools
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Generic, Self, TypeVar

from statecar.errors import Conflict, OutcomeUnknown, StateError, Unavailable
from statecar.stores._shared.background import BackgroundJobs
from statecar.stores._shared.bounded_reads import COALESCED_BYTES, read_within
from statecar.stores._shared.coalesce import BatchRefused, Coalescer
from statecar.stores._shared.contention import outlasting_contention
from statecar.stores._shared.sql_pool import Pool, SessionT
from statecar.stores._shared.sql_quorum import Quorum, QuorumSettings
from statecar.stores._shared.sql_select import SelectingDriver
from statecar.stores._shared.sql_session import PURGE_ROWS, ConnectionLost, DiskFull, ReadOnly, Session
from statecar.stores.base import KeyPage, Read, Record, Write
from statecar.stores.common import Interval, new_etag

T = TypeVar("T")
SettingsT = TypeVar("SettingsT", bound=QuorumSettings)

_PURGE_STEP_SECONDS = 600
_PROBE_KEY = "||statecar-probe"


class SqlDriver(SelectingDriver[SettingsT], Generic[SettingsT, SessionT]):
    bounds_reads = True

    def __init__(
        self, settings: SettingsT, *, max_connections: int, max_idle: float, cleanup_interval: float
    ) -> None:
        super().__init__(settings, most_at_once=max(max_connections // 2, 1))
        self.pool = Pool(self.connect, max_connections, max_idle)
        self.jobs = BackgroundJobs()
        self._quorum = Quorum(settings, self.pool.session)
        self._reads: dict[bool, Coalescer[str, Record | None]] = {
            strong: Coalescer(functools.partial(self._read_batch, strong)) for strong in (False, True)
        }
        self._purge = Interval(cleanup_interval)
        self._is_for_writing = False
        """False until a write is possible or tried, as a Component may name a replica on purpose."""
        self._bytes_without_room: int | None = None

    @abstractmethod
    async def connect(self) -> SessionT:
        """Raises only a `StateError`."""

    @abstractmethod
    async def prepare(self, session: SessionT) -> None:
        """Changes nothing when the table is ready, so that the right to create tables is not needed."""

    def inherit(self, previous: Self) -> None:
        self._is_for_writing = previous._is_for_writing

    def inherit_quorum(self, previous: Self) -> None:
        self._quorum.most_replicas_seen = previous._quorum.most_replicas_seen

    async def open(self) -> None:
        async with self.pool.session() as session:
            await self.prepare(session)
            with contextlib.suppress(ReadOnly):
                await self._check(session)

    async def close(self) -> None:
        await self.jobs.close()
        await self.pool.close()

    async def ping(self) -> None:
        self.pool.shrink()
        async with self.pool.session() as session:
            if self._purge.due() and not (self.pool.met_read_only or self.is_read_only):
                self.jobs.start("purge expired rows", self._purge_all)
            await self._check(session)

    async def get(self, key: str, read: Read) -> Record | None:
        try:
            return await self._reads[read.strong].submit(key)
        except BatchRefused:
            (found,) = await self.get_many([key], read)
        if isinstance(found, StateError):
            raise found
        return found

    async def get_shared(self, key: str) -> Record | None:
        try:
            return await super().get_shared(key)
        except ReadOnly:
            if self._is_for_writing and not self.is_read_only:
                raise
        return await self.get(key, Read())

    async def get_many(self, keys: Sequence[str], read: Read) -> Sequence[Record | StateError | None]:
        async with self.pool.session() as session:
            return await read_within(
                keys, read.max_bytes, functools.partial(session.read, strong=read.strong)
            )

    async def save(self, write: Write, value: bytes) -> str:
        return await outlasting_contention(lambda: self._write_one(write))

    async def delete(self, write: Write) -> None:
        await outlasting_contention(lambda: self._write_one(write))

    async def transact(self, writes: Sequence[Write]) -> None:
        if len(writes) == 1 and (writes[0].value is not None or not writes[0].create_only):
            await outlasting_contention(lambda: self._write_one(writes[0]))
        else:
            await outlasting_contention(lambda: self._write_all(writes))

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        async with self.pool.session() as session:
            return await session.scan(prefix, cursor, limit, strong)

    async def commit(
        self,
        writes: Sequence[Write],
        strong: bool,
        send: Callable[[SessionT, bool], Awaitable[T]],
        if_lost: type[StateError] = OutcomeUnknown,
    ) -> T:
        """`send` makes the writes. It is told whether they must reach the log even if they change nothing."""
        self._is_for_writing = True
        try:
            if strong:
                return await self._commit_strongly(send, if_lost)
            async with self.pool.session(if_lost) as session:
                if self.pool.met_read_only:
                    await self._require_writable(session)
                return await send(session, False)
        except DiskFull:
            self._bytes_without_room = sum(len(write.value or b"") for write in writes)
            raise

    async def _commit_strongly(
        self, send: Callable[[SessionT, bool], Awaitable[T]], if_lost: type[StateError]
    ) -> T:
        quorum = self._quorum
        try:
            async with (
                asyncio.timeout(None) as patience,
                self.pool.session(if_lost, may_stall=quorum.latest.commits_wait) as session,
            ):
                if self.pool.met_read_only:
                    await self._require_writable(session)
                seen = await quorum.admit(session)
                if seen.commits_wait:
                    patience.reschedule(asyncio.get_running_loop().time() + self.settings.strong_timeout)
                result = await send(session, True)
                receipt = await quorum.receipt(
                    session,
                    seen,
                    lambda: apply_together(session, [Write(f"{_PROBE_KEY}-{new_etag()}", None)]),
                )
        except TimeoutError:
            raise OutcomeUnknown(
                "no quorum for a strong write: the server's synchronous replicas did not confirm it in time"
            ) from None
        if receipt:
            await quorum.wait_for(receipt)
        return result

    async def _check(self, session: SessionT) -> None:
        await session.read([""], None)
        await self._quorum.observe(session)
        try:
            await self._require_writable(session)
        except ReadOnly:
            self.pool.met_read_only = True
            if self._is_for_writing and not self.is_read_only:
                raise
            return
        self._is_for_writing = True
        if (size := self._bytes_without_room) is not None and not self.is_read_only:
            filler = os.urandom(size)  # which cannot be compressed
            async with _transaction(session):
                await session.save(Write(_PROBE_KEY, filler), filler)
            await session.execute("ROLLBACK")
            self._bytes_without_room = None

    async def _require_writable(self, session: SessionT) -> None:
        """A read-only MySQL takes the writes of an administrator, which no other server would ever see."""
        try:
            await session.require_writable()
        except ConnectionLost as error:
            raise Unavailable(str(error)) from None
        self.pool.met_read_only = False

    async def _read_batch(self, strong: bool, keys: list[str]) -> Sequence[Record | Exception | None]:
        async with self.pool.session() as session:
            try:
                return await read_within(
                    keys, COALESCED_BYTES, functools.partial(session.read, strong=strong)
                )
            except ReadOnly:
                raise
            except StateError:
                return [BatchRefused() for _ in keys]

    async def _write_one(self, write: Write) -> str:
        async def send(session: Session, must_log: bool) -> str:
            if write.value is not None or write.etag is not None:
                return await _apply(session, write)
            if not await session.delete(write) and must_log:
                await apply_together(session, [write])
            return ""

        return await self.commit([write], write.strong, send)

    async def _write_all(self, writes: Sequence[Write]) -> None:
        strong = any(write.strong for write in writes)
        await self.commit(writes, strong, lambda session, _: apply_together(session, writes), Unavailable)

    async def _purge_all(self) -> None:
        async with self.pool.own_session() as session:
            purged = PURGE_ROWS
            while purged == PURGE_ROWS:
                async with asyncio.timeout(_PURGE_STEP_SECONDS):
                    purged = await session.purge()


async def apply_together(session: Session, writes: Sequence[Write]) -> None:
    """In one transaction, which reaches the log even if it only deletes keys that are absent."""
    async with _transaction(session):
        # Every sidecar locks rows in the same order, so two transactions cannot deadlock.
        in_order = sorted(writes, key=lambda write: write.key)
        for is_plain, run in itertools.groupby(
            in_order, lambda each: each.etag is None and not each.create_only
        ):
            if is_plain:
                await session.overwrite(list(run))
                continue
            for write in run:
                # Only an insert can lock a key that is absent.
                if write.value is None and write.etag is None and not await session.save(write, b""):
                    raise Conflict(write.key)
                await _apply(session, write)
    try:
        await session.execute("COMMIT")
    except ConnectionLost as error:
        raise OutcomeUnknown(str(error)) from None


@contextlib.asynccontextmanager
async def _transaction(session: Session) -> AsyncIterator[None]:
    """Left open unless it fails."""
    await session.execute("BEGIN")
    try:
        yield
    except StateError:
        await session.execute("ROLLBACK")
        raise


async def _apply(session: Session, write: Write) -> str:
    if write.value is not None:
        if (etag := await session.save(write, write.value)) is None:
            raise Conflict(write.key)
        return etag
    found = await (session.lock(write) if write.check_only else session.delete(write))
    if not found and write.etag is not None:
        raise Conflict(write.key)
    return ""
