"""Builds and drops declared indexes, and the functions that they call, while apps write."""

import asyncio

from statecar.errors import Misconfigured
from statecar.stores._shared.sql_pool import Pool
from statecar.stores.drivers.postgresql.dialect import PostgresDialect
from statecar.stores.drivers.postgresql.session import PostgresSession
from statecar.stores.query import Index, IndexStep

_STEP_SECONDS = 1.0


class Indexes:
    """The server builds an index in one statement, which runs in the background while steps watch it."""

    def __init__(self, dialect: PostgresDialect, pool: Pool[PostgresSession]) -> None:
        self._dialect, self._pool = dialect, pool
        self._builds: dict[str, asyncio.Task[None]] = {}

    async def close(self) -> None:
        for name in list(self._builds):
            await self._stop(name)

    async def build(self, index: Index, cursor: str | None) -> IndexStep:
        """The cursor is the number of rows that steps have reported."""
        name, reported = self._dialect.index_name(index), int(cursor or 0)
        if build := self._builds.get(name):
            await asyncio.wait([build], timeout=_STEP_SECONDS)
            if build.done():
                self._builds.pop(name, build).result()
        async with self._pool.session() as session:
            ((is_valid, rows, is_table_busy, fraction),) = await session.fetch(
                "SELECT (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($2)), "
                "greatest(reltuples, 0)::float8, pid IS NOT NULL, CASE WHEN index_relid = to_regclass($2) "
                "AND phase LIKE 'building index%' THEN blocks_done::float8 / nullif(blocks_total, 0) END "
                "FROM pg_class c LEFT JOIN pg_stat_progress_create_index "
                "ON relid = c.oid AND datname = current_database() WHERE c.oid = $1::text::regclass LIMIT 1",
                self._dialect.table,
                f"{self._dialect.schema}.{name}",
            )
        if is_valid:
            return IndexStep(None, keys=max(int(rows) - reported, 0) if cursor else 0)
        if name not in self._builds:
            if is_table_busy:  # perhaps for a sidecar that was killed; two builds on a table can deadlock
                await asyncio.sleep(_STEP_SECONDS)
            else:
                self._builds[name] = asyncio.create_task(self._create(index))
        done = max(reported, int(rows * (fraction or 0)))
        return IndexStep(str(done), keys=done - reported)

    async def drop(self, index: Index) -> None:
        await self._stop(self._dialect.index_name(index))
        async with self._pool.own_session() as session:
            await _lift_timeouts(session)
            await self._drop(session, index)

    async def _stop(self, name: str) -> None:
        if build := self._builds.pop(name, None):
            build.cancel()
            await asyncio.gather(build, return_exceptions=True)

    async def _create(self, index: Index) -> None:
        dialect = self._dialect
        columns = [*dialect.index_columns(index), dialect.key_terms(index)[0][0]]
        async with self._pool.own_session() as session:
            if not await provide_functions(session, dialect):
                raise Misconfigured(
                    f"an index needs a role that owns the table {dialect.table} and has CREATE on its schema"
                )
            await _lift_timeouts(session)
            await self._drop(session, index)  # a build that was interrupted leaves an invalid index
            await session.execute(
                f"CREATE INDEX CONCURRENTLY {dialect.index_name(index)} ON {dialect.table} "
                f"({', '.join(f'({column})' for column in columns)}) WHERE {dialect.index_rows(index)}"
            )

    async def _drop(self, session: PostgresSession, index: Index) -> None:
        name = f"{self._dialect.schema}.{self._dialect.index_name(index)}"
        await session.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


async def provide_functions(
    session: PostgresSession, dialect: PostgresDialect, *, create: bool = True
) -> bool:
    """Creates them if this role may. Those of any role but the table's owner are never called."""
    signatures = [f"{function.name}({function.arguments})" for function in dialect.functions]
    ((present, may_create, owner),) = await session.fetch(
        "SELECT (SELECT count(*) FROM pg_proc WHERE oid IN (to_regprocedure($2), to_regprocedure($3)) "
        "AND pg_has_role(proowner, relowner, 'MEMBER')), pg_has_role(relowner, 'USAGE') "
        "AND has_schema_privilege(relnamespace, 'CREATE') "
        "AND NOT current_setting('transaction_read_only')::boolean, "
        # A login role that owned them could not be dropped, as rotating credentials are.
        "CASE WHEN has_schema_privilege(relowner, relnamespace, 'CREATE') "
        "THEN relowner::regrole::text ELSE 'CURRENT_USER' END "
        "FROM pg_class WHERE oid = $1::text::regclass",
        dialect.table,
        *signatures,
    )
    may_create = may_create and create
    if present < len(signatures) and may_create:
        # Every role that writes to the table runs an index's functions.
        definitions = "".join(
            f"CREATE OR REPLACE FUNCTION {signature} RETURNS {function.result} LANGUAGE plpgsql IMMUTABLE "
            f"AS $body$ {function.body} $body$; ALTER FUNCTION {signature} OWNER TO {owner};"
            f"GRANT EXECUTE ON FUNCTION {signature} TO PUBLIC;"
            for signature, function in zip(signatures, dialect.functions, strict=True)
        )
        await session.execute(f"SELECT pg_advisory_xact_lock(hashtext('statecar tables')); {definitions}")
    dialect.has_functions = bool(present == len(signatures) or may_create)
    return dialect.has_functions


async def _lift_timeouts(session: PostgresSession) -> None:
    """A role's limits are meant for calls. Behind a pooler, the change would stay on for other clients."""
    if not await session.is_pooled():
        await session.execute("SET statement_timeout = 0; SET lock_timeout = 0")
