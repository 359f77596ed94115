"""One connection."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import aiomysql

from statecar.errors import (
    BadRequest,
    IllegalKey,
    Misconfigured,
    StateError,
    StatementTimeout,
    StoreFailure,
    Throttled,
    TooLarge,
    Unavailable,
)
from statecar.stores._shared.coalesce import encode_batch
from statecar.stores._shared.contention import Contended
from statecar.stores._shared.sql_session import (
    PURGE_ROWS,
    ConnectionLost,
    DiskFull,
    ReadOnly,
    Replication,
    Session,
    json_record,
    like_prefix,
)
from statecar.stores.base import KeyPage, Record, Write
from statecar.stores.common import new_etag, ordered_page, prefix_end
from statecar.stores.drivers.mysql import replicas
from statecar.stores.drivers.mysql.connect import Connection, connect
from statecar.stores.drivers.mysql.layout import ID_BYTES, LIVE, Layout
from statecar.stores.drivers.mysql.settings import MySqlSettings
from statecar.text import quote

_IS_KEY = f"id = %(key)s AND {ID_BYTES} = CAST(%(key)s AS BINARY)"
_HAS_ETAG = f"CAST(eTag AS BINARY) = CAST(%(etag)s AS BINARY) AND {LIVE}"
_KEYS_IN_A_STATEMENT = 500
_KILL_SECONDS = 2.0

_READ_ONLY = (1290, 1792, 1836)
_TIMED_OUT = (1969, 3024)
# Each proves that the statement was not applied. The server's words are used only where they quote no value.
_REFUSALS: dict[int, tuple[type[StateError], str]] = {
    **dict.fromkeys((1020, 1213), (Contended, "")),
    **dict.fromkeys((1047, 1205), (Unavailable, "")),
    **dict.fromkeys(_READ_ONLY, (ReadOnly, "")),
    **dict.fromkeys((1021, 1114), (DiskFull, "")),
    **dict.fromkeys((1226, 1637), (Throttled, "")),
    **dict.fromkeys((1044, 1049, 1054, 1142, 1143, 1146, 1176, 1227, 1273, 1665), (Misconfigured, "")),
    **dict.fromkeys((1069, 1071, 1709, 1845, 1846, 1901), (Misconfigured, "")),  # of an index
    1117: (Misconfigured, "the table's definition has no room for this index: declare fewer or shorter ones"),
    **dict.fromkeys((1038, 1197, 1644), (StoreFailure, "")),
    **dict.fromkeys(
        (1267, 1270, 1271, 1366, 3988), (BadRequest, "the key column's character set lacks a character")
    ),
    **dict.fromkeys((3140, 3157, 3819, 4025), (BadRequest, "a check on the table refused the value")),
    **dict.fromkeys((1292, 1441), (BadRequest, "ttlInSeconds reaches past the last date of a TIMESTAMP")),
    **dict.fromkeys(
        (1118, 1153, 1301, 1406, 3151), (TooLarge, "the key or value is too large for the table")
    ),
}


class MySqlSession(Session):
    def __init__(self, connection: Connection, layout: Layout, settings: MySqlSettings) -> None:
        super().__init__()
        self._connection = connection
        self._layout = layout
        self._settings = settings
        self._is_abandoned = False
        self._may_list_replicas = True

    @property
    def is_usable(self) -> bool:
        return not self.must_reconnect and self._connection.is_open

    async def close(self) -> None:
        await self._connection.hang_up()
        if self._is_abandoned:
            # A statement that waits for a lock does not see its client leave, and would run later.
            with contextlib.suppress(StateError, aiomysql.MySQLError, OSError):
                async with asyncio.timeout(_KILL_SECONDS):
                    other = await connect(self._settings)
                    try:
                        await other.rows(f"KILL CONNECTION {self._connection.thread_id():d}")
                    finally:
                        await other.hang_up()

    async def execute(self, statement: str) -> None:
        await self.fetch(statement)

    async def fetch(self, statement: str, **values: Any) -> list[Any]:
        text = (statement % {name: self._literal(value) for name, value in values.items()}).encode()
        # The server would hang up, which would look like a lost reply.
        if len(text) + 16 > self._layout.max_packet_bytes:
            raise TooLarge(
                f"the value is over MySQL's max_allowed_packet of {self._layout.max_packet_bytes} bytes"
            )
        try:
            return await self._connection.rows(text)
        except (aiomysql.MySQLError, OSError) as error:
            code, words = (*error.args, None, None)[:2]
            if code in _TIMED_OUT and text.startswith(b"SELECT"):  # a write may have been applied
                raise StatementTimeout(f"MySQL: {words}") from None
            if isinstance(error, OSError) or code not in _REFUSALS:
                self.must_reconnect = True
                lost = isinstance(error, OSError) or not self._connection.is_open
                raise ConnectionLost(
                    f"the connection to MySQL was lost: {error}" if lost else f"MySQL error {code}"
                ) from None
            self.must_reconnect |= code in _READ_ONLY
            kind, advice = _REFUSALS[code]
            raise kind(f"MySQL: {advice or words}") from None
        except BaseException:
            self.must_reconnect = self._is_abandoned = True
            self._connection.close()
            raise

    async def read(
        self, keys: Sequence[str], max_value_bytes: int | None, strong: bool = False
    ) -> dict[str, Record | StateError | int]:
        if strong:
            await self.require_writable()
        found: dict[str, Record | StateError | int] = {}
        is_large = f"LENGTH(value) > {max_value_bytes}" if max_value_bytes else "false"
        for start in range(0, len(keys), _KEYS_IN_A_STATEMENT):
            rows = await self.fetch(
                f"SELECT id, IF({is_large}, CONCAT('#', LENGTH(value)), CAST(value AS CHAR)), "
                "isbinary, eTag, UNIX_TIMESTAMP(expiredate) "
                f"FROM {self._layout.table} WHERE id IN %(keys)s AND {LIVE}",
                keys=tuple(keys[start : start + _KEYS_IN_A_STATEMENT]),
            )
            for key, value, is_binary, etag, expiry in rows:
                if value.startswith("#"):  # which no JSON text does
                    found[key] = int(value[1:])
                else:
                    found[key] = json_record(value, is_binary, etag, float(expiry) if expiry else None)
        return found

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        if strong:
            await self.require_writable()
        end, conditions = prefix_end(prefix), [LIVE, "true" if cursor is None else "id > %(cursor)s"]
        if self._layout.has_exact_keys:
            conditions += ["id >= %(prefix)s", "id < %(end)s" if end else "true"]
        else:
            # A pattern's range in the index can miss a key with an emoji right after the fixed part.
            conditions += [
                "id LIKE %(wider)s ESCAPE '!'",
                f"{ID_BYTES} LIKE CAST(%(pattern)s AS BINARY) ESCAPE '!'",
            ]
        rows = await self.fetch(
            f"SELECT id FROM {self._layout.table} FORCE INDEX (PRIMARY) "
            f"WHERE {' AND '.join(conditions)} ORDER BY id LIMIT {limit:d}",
            cursor=cursor,
            prefix=prefix,
            end=end,
            pattern=like_prefix(prefix),
            wider=like_prefix(prefix[:-1]),
        )
        return ordered_page([key for (key,) in rows], limit)

    async def save(self, write: Write, value: bytes) -> str | None:
        table, new = self._layout.table, new_etag()
        ((text, is_binary),) = await encode_batch([write], lambda _: self._layout.encode(write))
        expiry = "NOW(6) + INTERVAL %(ttl)s SECOND" if write.ttl else "NULL"
        if write.etag is not None:
            statement = (
                f"UPDATE {table} SET value = %(text)s, isbinary = %(binary)s, eTag = %(new)s, "
                f"expiredate = {'expiredate' if write.kept_expiry else expiry} "
                f"WHERE {_IS_KEY} AND {_HAS_ETAG}"
            )
        else:
            # Assignments run in order, so the later ones can ask whether the first took place.
            statement = (
                f"INSERT INTO {table} (id, value, isbinary, eTag, expiredate) "
                f"VALUES (%(key)s, %(text)s, %(binary)s, %(new)s, {expiry}) ON DUPLICATE KEY UPDATE "
                f"eTag = IF(NOT {LIVE} OR ({'false' if write.create_only else _IS_KEY}), %(new)s, eTag), "
            ) + ", ".join(
                f"{column} = IF(eTag = %(new)s, VALUES({column}), {column})"
                for column in ("id", "value", "isbinary", "expiredate")
            )
        await self.fetch(
            statement, key=write.key, text=text, binary=is_binary, new=new, ttl=write.ttl, etag=write.etag
        )
        if self._connection.affected_rows():
            return new
        if write.etag is None and not self._layout.has_exact_keys:
            await self._refuse_a_clash(write)
        return None

    async def delete(self, write: Write) -> bool:
        check = "true" if write.etag is None else _HAS_ETAG
        await self.fetch(
            f"DELETE FROM {self._layout.table} WHERE {_IS_KEY} AND {check}", key=write.key, etag=write.etag
        )
        return bool(self._connection.affected_rows())

    async def lock(self, write: Write) -> bool:
        query = f"SELECT 1 FROM {self._layout.table} WHERE {_IS_KEY} AND {_HAS_ETAG} FOR UPDATE"
        return bool(await self.fetch(query, key=write.key, etag=write.etag))

    async def purge(self) -> int:
        await self.fetch(f"DELETE FROM {self._layout.table} WHERE expiredate <= NOW(6) LIMIT {PURGE_ROWS}")
        return int(self._connection.affected_rows())

    async def require_writable(self) -> None:
        (switches,) = await self.fetch("SELECT @@global.read_only, @@global.innodb_read_only")
        if any(switch not in (0, "OFF") for switch in switches):  # a word in newer versions of MariaDB
            self.must_reconnect = True
            raise ReadOnly("this MySQL server is read-only: writes and strong reads need the primary")

    async def replication(self) -> Replication:
        status = dict(await self.fetch(replicas.STATUS))
        settings = dict(await self.fetch(replicas.SETTINGS)) if replicas.may_wait(status) else {}
        return replicas.read(status, settings, await self._listed_replicas())

    async def _listed_replicas(self) -> int:
        """MariaDB's status has their number. MySQL tells it only to a user with REPLICATION SLAVE."""
        if self._may_list_replicas and self._layout.replica_listing:
            try:
                return len(await self.fetch(self._layout.replica_listing))
            except (Misconfigured, ConnectionLost):  # proxies refuse it with error codes of their own
                if not self._connection.is_open:
                    raise
                self._may_list_replicas = self.must_reconnect = False
        return 0

    def _literal(self, value: str | int | tuple[str, ...] | None) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self._literal, value))})"
        if isinstance(value, str):
            return f"'{self._connection.escape_string(value)}'"
        return "NULL" if value is None else f"{value:d}"

    async def _refuse_a_clash(self, write: Write) -> None:
        table = self._layout.table
        if not write.create_only or await self.fetch(
            f"SELECT 1 FROM {table} WHERE id = %(key)s AND NOT ({_IS_KEY})", key=write.key
        ):
            raise IllegalKey(
                f"the table's collation cannot tell the key {quote(write.key)} from one that it holds; "
                f"to keep them apart, run ALTER TABLE {table} MODIFY {self._layout.key_column}"
            )
