import contextlib
from collections.abc import AsyncIterator
from typing import Any

from statecar.errors import Misconfigured
from statecar.stores._shared.sql import SqlDriver
from statecar.stores._shared.sql_select import Fetch, Hint
from statecar.stores.drivers.mysql import replicas
from statecar.stores.drivers.mysql.connect import connect
from statecar.stores.drivers.mysql.dialect import MySqlDialect
from statecar.stores.drivers.mysql.indexes import Indexes
from statecar.stores.drivers.mysql.layout import COLUMNS, Layout
from statecar.stores.drivers.mysql.session import MySqlSession
from statecar.stores.drivers.mysql.settings import MySqlSettings
from statecar.stores.query import Index, IndexStep


class MySqlDriver(SqlDriver[MySqlSettings, MySqlSession]):
    dialect: MySqlDialect

    def __init__(self, settings: MySqlSettings) -> None:
        super().__init__(
            settings, max_connections=10, max_idle=60, cleanup_interval=settings.cleanup_interval
        )
        self.call_timeout = settings.timeout
        self._layout = Layout(f"`{settings.schema}`.`{settings.table}`")

    async def connect(self) -> MySqlSession:
        return MySqlSession(await connect(self.settings), self._layout, self.settings)

    async def prepare(self, session: MySqlSession) -> None:
        layout, schema = self._layout, self.settings.schema
        ((version, layout.max_packet_bytes),) = await session.fetch("SELECT VERSION(), @@max_allowed_packet")
        layout.is_mariadb = "MariaDB" in version
        layout.replica_listing = replicas.listing(version)
        if not (columns := await self._columns(session)):
            if not await session.fetch(
                "SELECT 1 FROM information_schema.schemata WHERE schema_name = %(name)s", name=schema
            ):
                await session.execute(f"CREATE DATABASE IF NOT EXISTS `{schema}`")
            await self._alter(
                session,
                f"CREATE TABLE IF NOT EXISTS {layout.table} ({layout.key_column} PRIMARY KEY, {COLUMNS}) "
                "ENGINE = InnoDB",
            )
            columns = await self._columns(session)
        if not columns.keys() >= {"id", "value", "isbinary", "etag"}:
            raise Misconfigured(f"the table {layout.table} lacks the columns of state.mysql: check tableName")
        if "expiredate" not in columns:
            await self._alter(
                session,
                f"ALTER TABLE {layout.table} ADD expiredate TIMESTAMP(6) NULL, "
                "ADD INDEX expiredate_idx (expiredate)",
            )
        layout.parses_json = columns["value"][0] == "json"
        layout.has_exact_keys = columns["id"][1] in ("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
        self.dialect = MySqlDialect(layout)

    @contextlib.asynccontextmanager
    async def statements(self, index: Index | None, strong: bool) -> AsyncIterator[Fetch]:
        async def fetch(statement: str, _hint: Hint | None) -> list[Any]:
            return await session.fetch(statement)

        async with self.pool.session() as session:
            if strong:
                await session.require_writable()
            yield fetch

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        self.dialect.require_followable(index)
        async with self.pool.own_session() as session:
            await Indexes(session, self.dialect, self.settings).build(index)
        return IndexStep(None)

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        async with self.pool.own_session() as session:
            await Indexes(session, self.dialect, self.settings).drop(index)
        return IndexStep(None)

    async def _alter(self, session: MySqlSession, statement: str) -> None:
        await session.execute(f"USE `{self.settings.schema}`")  # replication filters judge it by that
        await session.execute(statement)

    async def _columns(self, session: MySqlSession) -> dict[str, tuple[str, str | None]]:
        """The type and collation of each."""
        rows = await session.fetch(
            "SELECT column_name, CAST(data_type AS CHAR), collation_name FROM information_schema.columns "
            "WHERE table_schema = %(schema)s AND table_name = %(table)s",
            schema=self.settings.schema,
            table=self.settings.table,
        )
        return {name.lower(): (kind, collation) for name, kind, collation in rows}
