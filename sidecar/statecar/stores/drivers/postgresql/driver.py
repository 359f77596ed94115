import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Self

from statecar.errors import (
    Conflict,
    IllegalKey,
    Misconfigured,
    OutcomeUnknown,
    StateError,
    StoreFailure,
    Unavailable,
)
from statecar.stores._shared.coalesce import BatchRefused, Coalescer
from statecar.stores._shared.sql import SqlDriver, apply_together
from statecar.stores._shared.sql_select import Fetch, Hint
from statecar.stores._shared.sql_session import DiskFull
from statecar.stores.base import KeyPage, Write
from statecar.stores.drivers.postgresql import notifications, schema
from statecar.stores.drivers.postgresql.connect import connect
from statecar.stores.drivers.postgresql.dialect import PostgresDialect, V1Dialect, V2Dialect
from statecar.stores.drivers.postgresql.indexes import Indexes, provide_functions
from statecar.stores.drivers.postgresql.layout import V1, V2
from statecar.stores.drivers.postgresql.session import PostgresSession
from statecar.stores.drivers.postgresql.settings import V1Settings, V2Settings
from statecar.stores.drivers.postgresql.standbys import Standbys
from statecar.stores.query import Index, IndexStep
from statecar.text import quote

_INDEX_CHECK_SECONDS = 300


class _OneItemFailed(StateError):
    """The server refused a batch's statement."""


class PostgresDriver(SqlDriver[V1Settings | V2Settings, PostgresSession]):
    dialect: PostgresDialect

    def __init__(self, settings: V1Settings | V2Settings) -> None:
        pool_size = max(settings.max_connections, 0) or int(settings.options.get("pool_max_conns", 0))
        super().__init__(
            settings,
            max_connections=pool_size or 10,
            max_idle=settings.max_idle if settings.max_idle > 0 else 60,
            cleanup_interval=settings.cleanup_interval,
        )
        self.call_timeout = settings.timeout
        self.reads_is_json = isinstance(settings, V1Settings)
        self._layout = V1(settings) if isinstance(settings, V1Settings) else V2(settings)
        self._writes: dict[tuple[bool, ...], Coalescer[Write, str | None]] = defaultdict(
            lambda: Coalescer(self._write_batch, max_items=256)
        )
        self._standbys = Standbys()
        self.dialect = (V1Dialect if isinstance(settings, V1Settings) else V2Dialect)(self._layout)
        self._indexes = Indexes(self.dialect, self.pool)
        self._has_json_column = False
        self._next_index_check = self._next_function_check = 0.0

    def inherit(self, previous: Self) -> None:
        super().inherit(previous)
        self._standbys = previous._standbys

    async def connect(self) -> PostgresSession:
        return PostgresSession(await connect(self.settings), self._layout, self._standbys)

    async def prepare(self, session: PostgresSession) -> None:
        await schema.prepare(session, self._layout, self.settings.metadata_table)
        ((self.dialect.schema, self.dialect.is_utf8, self._has_json_column),) = await session.fetch(
            "SELECT relnamespace::regnamespace::text, current_setting('server_encoding') = 'UTF8', "
            "atttypid = 'json'::regtype FROM pg_class c JOIN pg_attribute ON attrelid = c.oid "
            "WHERE c.oid = $1::text::regclass AND attname = 'value'",
            self._layout.table,
        )

    async def close(self) -> None:
        await self._indexes.close()
        await super().close()

    def check(self, write: Write) -> None:
        if "\0" in write.key:
            raise IllegalKey(f"the key {quote(write.key)} has a NUL character, which PostgreSQL cannot store")

    async def save(self, write: Write, value: bytes) -> str:
        if write.etag is None:
            batches = self._writes[write.strong, write.create_only, write.value is None]
            try:
                if (etag := await batches.submit(write, write.key, len(value))) is None:
                    raise Conflict(write.key)
                return etag
            except BatchRefused:
                pass
        return await super().save(write, value)

    async def delete(self, write: Write) -> None:
        await self.save(write, b"")

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        self._want_key_order()
        return await super().scan(prefix, cursor, limit, strong)

    async def can_judge(self) -> bool:
        if self._has_json_column or not self.dialect.is_utf8:
            return False
        if isinstance(self.dialect, V2Dialect) and time.monotonic() > self._next_function_check:
            with contextlib.suppress(Misconfigured, StoreFailure, DiskFull):  # queries work without them
                async with self.pool.session() as session:
                    await provide_functions(session, self.dialect, create=not self.is_read_only)
            self._next_function_check = time.monotonic() + _INDEX_CHECK_SECONDS
        return True

    @contextlib.asynccontextmanager
    async def statements(self, index: Index | None, strong: bool) -> AsyncIterator[Fetch]:
        """With no statistics on codes, the planner must be told to follow an index and not to sort."""

        async def fetch(statement: str, hint: Hint | None) -> Sequence[Any]:
            follows_keys = hint is Hint.IN_KEY_ORDER and not index
            if follows_keys:
                self._want_key_order()
            if not (index and session.connection.is_in_transaction()):
                setup = f"SET LOCAL enable_sort = {'off' if follows_keys or index else 'on'};"
                if index:
                    name = self.dialect.text(f"{self.dialect.schema}.{self.dialect.index_name(index)}")
                    setup += "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;"
                    setup += f"SELECT {name}::regclass;"  # which raises if the index is gone
                # Sent along, it takes no round trip of its own to learn that there are no rows.
                setup += statement if hint is Hint.SELDOM_FINDS else ""
                if await session.begin_reading(strong, setup) == "SELECT 0":
                    return []
            return await session.fetch_once(statement)

        try:
            async with self.pool.session() as session:
                yield fetch
                await session.execute("COMMIT")
        except Misconfigured:
            self._next_function_check = 0.0  # they may have been dropped
            raise

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        if self._has_json_column or not self.dialect.is_utf8:
            raise Misconfigured(
                "an index needs a database in UTF8, and a value column that is not of type json"
            )
        for path in index.paths:
            if not self.dialect.can_follow(path):
                raise Misconfigured(f"the path {quote(path)} is too long to index, or has a NUL")
        return await self._indexes.build(index, cursor)

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        await self._indexes.drop(index)
        return IndexStep(None)

    async def changes(self, prefix: str, notify: Callable[[str | None], None]) -> None:
        try:
            async with self.pool.own_session() as session:
                await notifications.listen(
                    session, self._layout.table, prefix, notify, may_add_trigger=not self.is_read_only
                )
        except TimeoutError:
            raise Unavailable("PostgreSQL has gone silent") from None

    def _want_key_order(self) -> None:
        if time.monotonic() > self._next_index_check and not self.is_read_only:
            self._next_index_check = time.monotonic() + _INDEX_CHECK_SECONDS
            self.jobs.start("index the keys", self._index_keys)

    async def _index_keys(self) -> None:
        async with self.pool.own_session() as session:
            await schema.index_keys_in_byte_order(session, self._layout)

    async def _write_batch(self, writes: list[Write]) -> Sequence[str | Exception | None]:
        async def send(session: PostgresSession, must_log: bool) -> Sequence[str | None]:
            try:
                if writes[0].value is not None:
                    return await session.save_batch(writes)
                if not await session.delete_batch(writes) and must_log:
                    await apply_together(session, writes[:1])
                return [""] * len(writes)
            except OutcomeUnknown:
                raise
            except StateError:
                raise _OneItemFailed from None

        try:
            return await self.commit(writes, writes[0].strong, send)
        except _OneItemFailed:
            return [BatchRefused() for _ in writes]
