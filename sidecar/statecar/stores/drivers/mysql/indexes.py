"""Declared indexes: each is an index on invisible, virtual columns, which are NULL for other apps' rows."""

from statecar.stores._shared.sql_codes import CODE_BYTES, UNKNOWN
from statecar.stores.drivers.mysql.dialect import MySqlDialect
from statecar.stores.drivers.mysql.layout import ID_BYTES
from statecar.stores.drivers.mysql.session import MySqlSession
from statecar.stores.drivers.mysql.settings import MySqlSettings
from statecar.stores.query import Index

_KEY_BYTES = 4 * 255
_LOCK_SECONDS = 2
"""While ALTER waits for a long transaction to end, every call on the table waits behind it."""


class Indexes:
    """Each method needs a session of its own, and goes on from whatever an interrupted one left."""

    def __init__(self, session: MySqlSession, dialect: MySqlDialect, settings: MySqlSettings) -> None:
        self._session, self._dialect, self._settings = session, dialect, settings

    async def build(self, index: Index) -> None:
        dialect = self._dialect
        has_columns, has_index = await self._parts(index)
        is_own, doubt = dialect.is_own_key(index.root), dialect.doubt(index.paths)
        columns = {
            column: f"VARBINARY({CODE_BYTES + 1}) AS (CASE WHEN NOT {is_own} THEN NULL "
            f"WHEN {doubt} THEN {dialect.blob(UNKNOWN)} ELSE {dialect.code(path)} END)"
            for column, path in zip(dialect.index_columns(index), index.paths, strict=True)
        }
        columns[dialect.index_key(index)] = f"VARBINARY({_KEY_BYTES}) AS (IF({is_own}, {ID_BYTES}, NULL))"
        if not has_columns:
            await self._alter(
                ", ".join(f"ADD {name} {made} VIRTUAL INVISIBLE" for name, made in columns.items())
            )
        if not has_index:
            await self._alter(f"ADD INDEX {dialect.index_name(index)} ({', '.join(columns)})")

    async def drop(self, index: Index) -> None:
        dialect = self._dialect
        has_columns, has_index = await self._parts(index)
        if has_index:
            await self._alter(f"DROP INDEX {dialect.index_name(index)}")
        if has_columns:
            columns = [*dialect.index_columns(index), dialect.index_key(index)]
            await self._alter(", ".join(f"DROP COLUMN {name}" for name in columns))

    async def _parts(self, index: Index) -> tuple[int, int]:
        in_table = "WHERE table_schema = %(schema)s AND table_name = %(table)s"
        ((has_columns, has_index),) = await self._session.fetch(
            f"SELECT EXISTS (SELECT 1 FROM information_schema.columns {in_table} AND column_name = %(key)s), "
            f"EXISTS (SELECT 1 FROM information_schema.statistics {in_table} AND index_name = %(index)s)",
            schema=self._settings.schema,
            table=self._settings.table,
            key=self._dialect.index_key(index),
            index=self._dialect.index_name(index),
        )
        return has_columns, has_index

    async def _alter(self, change: str) -> None:
        await self._session.execute(f"USE `{self._settings.schema}`")  # replication filters judge it by that
        await self._session.execute(f"SET SESSION lock_wait_timeout = {_LOCK_SECONDS}")
        await self._session.execute(f"ALTER TABLE {self._dialect.table} {change}, LOCK = NONE")
