"""Reports writes through LISTEN, whoever makes them.

NOTIFY makes commits queue, so a trigger sends it only while someone listens. Two advisory locks tell it:
each listener shares WATCHED, and a transaction shares QUIET before it looks, and until it ends. A new
listener takes WATCHED, and then waits for QUIET to come free; from then on no write goes unreported.
"""

import asyncio
import contextlib
from collections.abc import Callable

from statecar.errors import Misconfigured, NotSupported, Unavailable
from statecar.stores.drivers.postgresql.session import PostgresSession

_WATCHED, _QUIET = 0x53544301, 0x53544302
_HEARTBEAT_SECONDS = 3.0
_NAME = "statecar_notify"


async def listen(
    session: PostgresSession,
    table: str,
    prefix: str,
    notify: Callable[[str | None], None],
    *,
    may_add_trigger: bool,
) -> None:
    def on_notice(_connection: object, _pid: int, _channel: str, key: object) -> None:
        if str(key).startswith(prefix):
            notify(str(key))

    async with asyncio.timeout(4 * _HEARTBEAT_SECONDS):
        if await session.is_pooled():
            raise NotSupported("notifications do not pass through a connection pooler")
        await session.execute("SET lock_timeout = '250ms'")
        state = await _table_state(session, table)
        if not state[1]:
            raise NotSupported("a view or a partitioned table cannot report its writes")
        if not state[-1]:
            if not may_add_trigger:
                raise NotSupported(f"a read-only store adds no trigger to {table}")
            await _add_trigger(session, table)
            state = await _table_state(session, table)
        lock = f"'{table}'::regclass::oid::int"
        await session.listen(f"statecar_{state[0]}", on_notice)
        await session.execute(f"SELECT pg_advisory_lock_shared({_WATCHED}, {lock})")
        await session.execute(f"SELECT pg_advisory_xact_lock({_QUIET}, {lock})")
    notify(None)
    closed = asyncio.Event()
    session.connection.add_termination_listener(lambda _connection: closed.set())
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT_SECONDS):
                await closed.wait()
        async with asyncio.timeout(_HEARTBEAT_SECONDS):
            latest = await _table_state(session, table)
        if latest != state:
            raise Unavailable(f"the table {table} was truncated or replaced, or has lost its trigger")


async def _table_state(session: PostgresSession, table: str) -> tuple[object, ...]:
    (row,) = await session.fetch(
        "SELECT oid, relkind = 'r', relfilenode, (SELECT xmin::text FROM pg_trigger "
        f"WHERE tgrelid = c.oid AND tgname = '{_NAME}' AND tgenabled <> 'D') "
        "FROM pg_class c WHERE oid = $1::text::regclass",
        table,
    )
    return tuple(row)


async def _add_trigger(session: PostgresSession, table: str) -> None:
    lock = f"'{table}'::regclass::oid::int"
    function = "".join(table.rpartition(".")[:2]) + f"{_NAME}_{table.rpartition('.')[2]}"
    try:
        await session.execute(
            f"""BEGIN;
            SELECT pg_advisory_xact_lock(hashtext('statecar tables'));
            CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_notify('statecar_' || TG_RELID, key)
                FROM unnest(ARRAY[OLD.key, NEW.key]) key WHERE octet_length(key) < 8000;
                RETURN NULL;
            END $$;
            DROP TRIGGER IF EXISTS {_NAME} ON {table};
            CREATE TRIGGER {_NAME} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW WHEN (CASE
                WHEN NOT pg_try_advisory_xact_lock_shared({_QUIET}, {lock}) THEN true
                WHEN NOT pg_try_advisory_lock({_WATCHED}, {lock}) THEN true
                ELSE NOT pg_advisory_unlock({_WATCHED}, {lock})
            END) EXECUTE FUNCTION {function}();
            COMMIT"""
        )
    except Misconfigured as error:
        raise NotSupported(f"cannot add a trigger to {table}: {error}") from None
