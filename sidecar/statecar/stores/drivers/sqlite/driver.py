"""SQLite, off the event loop. Writes, reads and queries each have a thread, so none holds up another."""

import asyncio
import contextlib
import functools
import sqlite3
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, Self, TypeVar

from statecar.errors import Conflict, Misconfigured, OutcomeUnknown, StoreFailure, Unavailable
from statecar.stores._shared.background import BackgroundJobs
from statecar.stores._shared.bounded_reads import COALESCED_BYTES, Result
from statecar.stores._shared.coalesce import Coalescer
from statecar.stores._shared.sql_select import Fetch, Hint, SelectingDriver
from statecar.stores._shared.subscribers import Notify, Subscribers
from statecar.stores.base import KeyPage, Read, Record, Write
from statecar.stores.common import Interval, ordered_page
from statecar.stores.drivers.sqlite.change_log import ChangeLog
from statecar.stores.drivers.sqlite.dialect import LEAST_VERSION, SqliteDialect
from statecar.stores.drivers.sqlite.indexes import IndexTable
from statecar.stores.drivers.sqlite.settings import SqliteSettings
from statecar.stores.drivers.sqlite.table import Table
from statecar.stores.query import Index, IndexStep

T = TypeVar("T")

_POLL_SECONDS = 0.25
_INDEX_STEP_SECONDS = 1.0
_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_TRANSIENT = (*_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_MISCONFIGURED = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_ERROR,
)


class _Worker:
    """A connection, and the one thread that uses it."""

    def __init__(self, connect: Callable[[], Table]) -> None:
        self._connect = connect
        self._table: Table | None = None
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def run(self, work: Callable[[Table], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._on_thread, work)
        except sqlite3.Error as error:
            if (code := _code(error)) in _MISCONFIGURED:
                raise Misconfigured(f"SQLite: {error}; check connectionString and tableName") from None
            raise (Unavailable if code in _TRANSIENT else StoreFailure)(f"SQLite: {error}") from None

    async def close(self) -> None:
        closed = self._thread.submit(self._close_on_thread)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(closed)

    def _close_on_thread(self) -> None:
        if self._table:
            self._table.close()

    def _on_thread(self, work: Callable[[Table], T]) -> T:
        self._table = self._table or self._connect()
        return work(self._table)


class SqliteDriver(SelectingDriver[SqliteSettings]):
    dialect: SqliteDialect
    bounds_reads = True
    keeps_etags = True

    def __init__(self, settings: SqliteSettings) -> None:
        super().__init__(settings, most_at_once=1)
        self.call_timeout = settings.timeout
        self._purge = Interval(settings.cleanup_interval)
        self._subscribers = Subscribers()
        self._jobs = BackgroundJobs()
        self._bytes_not_written: int | None = None
        # Unlike :memory:, two connections can share this.
        self._uri = settings.database.uri or f"file:/{uuid.uuid4()}?vfs=memdb"
        self._writer = _Worker(lambda: Table(self._uri, settings))
        self._reader = _Worker(lambda: Table(self._uri, settings))
        self._querier = _Worker(lambda: Table(self._uri, settings, kept_statements=0))
        self.dialect = SqliteDialect(settings.table)
        self._reads: Coalescer[str, Record | None] = Coalescer(
            lambda keys: self.get_many(keys, Read(max_bytes=COALESCED_BYTES))
        )
        self._commits = Coalescer(self._commit)

    def inherit(self, previous: Self) -> None:
        self._uri = self.settings.database.uri or previous._uri  # one in memory is found only by its name

    async def open(self) -> None:
        await self._writer.run(Table.prepare)
        await self._reader.run(Table.require_own_file)  # connecting later could make another file

    async def close(self) -> None:
        await self._jobs.close()
        await asyncio.gather(self._querier.close(), self._reader.close(), self._writer.close())

    async def ping(self) -> None:
        await self.get("", Read())
        await self._reader.run(Table.require_own_file)
        if self._purge.due() and not self.is_read_only:
            self._jobs.start("purge expired rows", self._purge_all)
        if (size := self._bytes_not_written) is not None:
            await self._writer.run(lambda table: table.prove_room_for(size))
            self._bytes_not_written = None

    async def get(self, key: str, read: Read) -> Record | None:
        return await self._reads.submit(key)

    async def get_many(self, keys: Sequence[str], read: Read) -> list[Result]:
        return await self._reader.run(lambda table: table.read(keys, read.max_bytes))

    async def save(self, write: Write, value: bytes) -> str:
        return await self._write([write])

    async def delete(self, write: Write) -> None:
        await self._write([write])

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._write(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        return ordered_page(await self._reader.run(lambda table: table.keys(prefix, cursor, limit)), limit)

    async def changes(self, prefix: str, notify: Notify) -> None:
        log = ChangeLog(self.settings.table)
        with self._subscribers.subscribed(prefix, notify):
            while True:
                if (keys := await self._writer.run(log.read)) is None:
                    notify(None)
                for key in keys or ():
                    if key.startswith(prefix):
                        notify(key)
                await asyncio.sleep(_POLL_SECONDS)

    async def can_judge(self) -> bool:
        return sqlite3.sqlite_version_info >= LEAST_VERSION

    @contextlib.asynccontextmanager
    async def statements(self, index: Index | None, strong: bool) -> AsyncIterator[Fetch]:
        # With no WAL, a long read on another connection would make writes fail rather than wait.
        has_wal = not (self.settings.disable_wal or self.settings.database.is_in_memory)
        worker, abandoned = self._querier if has_wal else self._writer, threading.Event()

        def read(statement: str, table: Table) -> list[Any]:
            with table.snapshot(abandoned.is_set):
                if index:
                    IndexTable(self.dialect, index).require_complete(table)
                return table.fetch(statement)

        async def fetch(statement: str, _hint: Hint | None) -> list[Any]:
            await self._reader.run(Table.require_own_file)  # connecting now could make another file
            return await worker.run(functools.partial(read, statement))

        try:
            yield fetch
        finally:
            abandoned.set()

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        if not await self.can_judge():
            raise Misconfigured(f"an index needs SQLite 3.38 or newer, and this is {sqlite3.sqlite_version}")
        self.dialect.require_followable(index)
        return await self._in_turns(IndexTable(self.dialect, index).fill_some)

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        return await self._in_turns(IndexTable(self.dialect, index).drop_some)

    async def _in_turns(self, work: Callable[[Table], IndexStep]) -> IndexStep:
        """It rests more than it works: other processes poll for the lock, and must find it free."""
        keys, ends = 0, time.monotonic() + _INDEX_STEP_SECONDS
        while (started := time.monotonic()) < ends:
            step = await self._writer.run(work)
            keys += step.keys
            if step.cursor is None:
                return IndexStep(None, keys)
            await asyncio.sleep(3 * (time.monotonic() - started))
        return IndexStep("unfinished", keys)  # the file holds how far it has come

    async def _write(self, writes: Sequence[Write]) -> str:
        return await self._commits.submit(
            writes, writes[0].key, sum(len(each.value or b"") for each in writes)
        )

    async def _commit(self, calls: list[Sequence[Write]]) -> list[str | Conflict]:
        loop = asyncio.get_running_loop()

        def write_and_report(table: Table) -> list[str | Conflict]:
            try:
                return table.write(calls)
            except (sqlite3.Error, OutcomeUnknown) as error:
                if _code(error) not in _LOCKED:  # by another process, which is no fault of the file
                    self._bytes_not_written = sum(map(_stored_size, chain(*calls)))
                raise
            finally:  # here, as a write goes on after its call is cancelled
                if self._subscribers.active:
                    loop.call_soon_threadsafe(self._subscribers.report, [*chain(*calls)])

        return await self._writer.run(write_and_report)

    async def _purge_all(self) -> None:
        """In steps, between which writes have their turn."""
        after: str | None = ""
        while after is not None:
            after = await self._writer.run(functools.partial(Table.purge, after=after))


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _stored_size(write: Write) -> int:
    size = len(write.value or b"")
    return 2 * len(write.key) + (size if write.is_json else size * 4 // 3)
