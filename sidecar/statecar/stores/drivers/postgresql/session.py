"""One connection.

Statements are unnamed, and are parsed and run in one round trip. Nothing is left on the server's session,
so a pooler may hand each transaction to a different one.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from statecar.errors import (
    BadRequest,
    Misconfigured,
    StateError,
    StatementTimeout,
    StoreFailure,
    Throttled,
    Unavailable,
)
from statecar.stores._shared.coalesce import encode_batch
from statecar.stores._shared.contention import Contended
from statecar.stores._shared.sql_session import (
    ConnectionLost,
    DiskFull,
    ReadOnly,
    Replication,
    Session,
    like_prefix,
)
from statecar.stores.base import KeyPage, Record, Write
from statecar.stores.drivers.postgresql.layout import Layout, WriteStatements, packed
from statecar.stores.drivers.postgresql.standbys import QUERY, Standbys

_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_READ_ONLY, _COMPLETION_UNKNOWN = "25006", "40003"
_BY_CODE: dict[str, type[StateError]] = {_READ_ONLY: ReadOnly, "53100": DiskFull, "57014": StatementTimeout}
_BY_CLASS: dict[str, type[StateError]] = {
    **dict.fromkeys(("22", "54"), BadRequest),
    **dict.fromkeys(("25", "55", "57"), Unavailable),
    "40": Contended,
    **dict.fromkeys(("3F", "42"), Misconfigured),
    "53": Throttled,
}


class PostgresSession(Session):
    def __init__(
        self, connection: "asyncpg.Connection[asyncpg.Record]", layout: Layout, standbys: Standbys
    ) -> None:
        super().__init__()
        self.connection = connection
        self._layout = layout
        self._standbys = standbys
        self._described: dict[str, PreparedStatement[asyncpg.Record]] = {}
        connection.add_log_listener(self._on_warning)

    @property
    def is_usable(self) -> bool:
        return not (self.must_reconnect or self.connection.is_closed() or self.connection.is_in_transaction())

    async def close(self) -> None:
        try:
            # Gives the cancelling of an abandoned statement time to reach the server.
            with contextlib.suppress(Exception):
                await self.connection.close(timeout=2)
        finally:
            self.connection.terminate()

    async def execute(self, statement: str) -> None:
        try:
            await self.connection.execute(statement)
        except _FAILURES as error:
            raise self._translate(error) from None

    async def listen(self, channel: str, on_notice: Callable[[Any, int, str, object], None]) -> None:
        try:
            await self.connection.add_listener(channel, on_notice)
        except _FAILURES as error:
            raise self._translate(error) from None

    async def fetch(self, query: str, *arguments: Any) -> Sequence[Any]:
        try:
            if (statement := self._described.get(query)) is None:
                statement = self._described[query] = await self.connection.prepare(query, name="")
            return await statement.fetch(*arguments)
        except _FAILURES as error:
            failure = self._translate(error)
            unsent = statement is None and isinstance(failure, ConnectionLost)
            raise (Unavailable(str(failure)) if unsent else failure) from None

    async def fetch_once(self, query: str) -> Sequence[Any]:
        """For a statement that is not worth remembering. It takes two round trips, so begin a transaction."""
        try:
            return await self.connection.fetch(query)
        except _FAILURES as error:
            raise self._translate(error) from None

    async def is_pooled(self) -> bool:
        """A pooler answers the login itself, with a process id of its own making."""
        ((pid,),) = await self.fetch("SELECT pg_backend_pid()")
        return bool(pid != self.connection.get_server_pid())

    async def begin_reading(self, strong: bool, setup: str) -> str:
        """Begins a transaction, unless one is open. Gives the status of the setup's last statement."""
        begin = "" if self.connection.is_in_transaction() else "BEGIN; SET LOCAL jit = off;"
        try:
            status = await self.connection.execute(begin + setup)
        except _FAILURES as error:
            raise self._translate(error) from None
        # Inside the transaction, which a pooler keeps on one server.
        if strong and (await self.fetch("SELECT pg_is_in_recovery()"))[0][0]:
            raise self._on_standby()
        return status

    async def read(
        self, keys: Sequence[str], max_value_bytes: int | None, strong: bool = False
    ) -> dict[str, Record | StateError | int]:
        bound = [max_value_bytes] if max_value_bytes else []
        query = self._layout.selects[bool(bound), strong]
        rows = await self.fetch(query, [key for key in keys if "\0" not in key], *bound)
        if strong and any(row[0] is None for row in rows):
            raise self._on_standby()
        return {row[0]: self._layout.decode(row) if row[4] is None else row[4] for row in rows}

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        if "\0" in (cursor or ""):
            raise BadRequest("the token is malformed")
        if "\0" in prefix:
            return KeyPage([], None)
        # With stale statistics, the planner would sort all of the prefix's keys for every page.
        await self.begin_reading(strong, "SET LOCAL enable_sort = off")
        rows = await self.fetch(self._layout.keys, like_prefix(prefix), cursor or "", limit)
        await self.execute("COMMIT")
        return KeyPage([key for key, live in rows if live], rows[-1][0] if len(rows) == limit else None)

    def _on_standby(self) -> ReadOnly:
        self.must_reconnect = True  # a new connection may find the primary
        return ReadOnly("a strong read needs the primary, and this PostgreSQL server is a standby")

    async def save(self, write: Write, value: bytes) -> str | None:
        (row,), statements = await self._rows([write]), self._statements(write)
        if write.etag is None:
            query = statements.create if write.create_only else statements.upsert
            saved = await self.fetch(query, *packed([row]))
        elif "\0" in write.etag:
            return None
        else:
            saved = await self.fetch(statements.update, *row, write.etag, write.kept_expiry is not None)
        return saved[0][1] if saved else None

    async def overwrite(self, writes: Sequence[Write]) -> None:
        statements = self._statements(max(writes, key=lambda write: write.strong))
        await self.fetch(statements.upsert, *packed(await self._rows(writes)))
        if deleted := [write.key for write in writes if write.value is None]:
            await self.fetch(statements.delete_all, deleted)

    async def delete_batch(self, writes: Sequence[Write]) -> bool:
        """Of one consistency, with no ETags. Says whether any row was deleted."""
        return bool(
            await self.fetch(self._statements(writes[0]).delete_batch, [write.key for write in writes])
        )

    async def save_batch(self, writes: Sequence[Write]) -> list[str | None]:
        """Of one kind and consistency, with different keys and no ETags. Results are as `save`'s."""
        statements = self._statements(writes[0])
        query = statements.create_batch if writes[0].create_only else statements.upsert_batch
        # In key order, as transactions lock their rows.
        etags = dict(await self.fetch(query, *packed(sorted(await self._rows(writes)))))
        return [etags.get(write.key) for write in writes]

    async def delete(self, write: Write) -> bool:
        statements = self._statements(write)
        if write.etag is None:
            return bool(await self.fetch(statements.delete, write.key))
        return "\0" not in write.etag and bool(await self.fetch(statements.delete_if, write.key, write.etag))

    async def lock(self, write: Write) -> bool:
        assert write.etag is not None
        query = self._statements(write).lock_if
        return "\0" not in write.etag and bool(await self.fetch(query, write.key, write.etag))

    async def purge(self) -> int:
        return len(await self.fetch(self._layout.purge))

    async def require_writable(self) -> None:
        ((is_standby, is_read_only),) = await self.fetch(
            "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean"
        )
        if is_read_only:
            self.must_reconnect = True  # a new connection may find the primary, or the setting lifted
            cause = "it is a standby" if is_standby else "default_transaction_read_only is on"
            raise ReadOnly(f"this PostgreSQL server is read-only: {cause}")

    async def replication(self) -> Replication:
        (row,) = await self.fetch(QUERY)
        return self._standbys.read(*row)

    def _on_warning(self, _connection: object, warning: asyncpg.PostgresLogMessage) -> None:
        """A commit whose wait for standbys is cancelled succeeds, with a warning in the server's language."""
        self.wait_was_cancelled |= getattr(warning, "server_source_function", "") == "SyncRepWaitForLSN"

    async def _rows(self, writes: Sequence[Write]) -> list[tuple[str, int | None, bytes, bool]]:
        contents = await encode_batch(
            writes, lambda n: self._layout.encode(writes[n], writes[n].value or b"")
        )
        return [(write.key, write.ttl, *content) for write, content in zip(writes, contents, strict=True)]

    def _statements(self, write: Write) -> WriteStatements:
        return self._layout.strong if write.strong else self._layout.eventual

    def _translate(self, error: Exception) -> Exception:
        code = getattr(error, "sqlstate", None) or "08"
        # Only a plain error proves a rollback: a fatal one can follow a commit.
        if code.startswith(("08", "57P")) or getattr(error, "severity_en", None) in ("FATAL", "PANIC"):
            self.must_reconnect = True
            return ConnectionLost(f"the connection to PostgreSQL was lost: {error}")
        if code == _COMPLETION_UNKNOWN:  # unlike the rest of its class, it is no rollback
            return ConnectionLost("PostgreSQL cannot tell whether the statement took effect")
        self.must_reconnect |= code == _READ_ONLY  # after a failover, a new connection finds the new primary
        kind = _BY_CODE.get(code) or _BY_CLASS.get(code[:2], StoreFailure)
        # The detail is left out, as it can quote a value.
        return kind(f"PostgreSQL: {getattr(error, 'message', code)}")
