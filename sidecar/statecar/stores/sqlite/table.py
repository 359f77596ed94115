"""Dapr's SQLite table, through one blocking connection."""

import base64
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from statecar.errors import Conflict, OutcomeUnknown
from statecar.stores.base import Record, Write
from statecar.stores.common import check_condition, expiry, new_etag, prefix_end
from statecar.stores.sqlite import SqliteSettings

_LIVE = "(expiration_time IS NULL OR expiration_time > CURRENT_TIMESTAMP)"


class Table:
    def __init__(self, uri: str, settings: SqliteSettings) -> None:
        self._settings = settings
        self._name = f'"{settings.table}"'
        self._db = sqlite3.connect(uri, uri=True, timeout=settings.busy_timeout, isolation_level=None)

    def close(self) -> None:
        self._db.close()

    def prepare(self) -> None:
        self._db.execute(f"PRAGMA journal_mode = {'DELETE' if self._settings.disable_wal else 'WAL'}")
        # Anything less can lose an acknowledged write when the power fails.
        self._db.execute("PRAGMA synchronous = FULL")
        metadata = f'"{self._settings.metadata_table}"'
        with self._transaction():
            # Dapr inserts by position: keep these columns, in this order.
            self._db.execute(
                f"CREATE TABLE IF NOT EXISTS {self._name} (key TEXT NOT NULL PRIMARY KEY, "
                "value TEXT NOT NULL, is_binary BOOLEAN NOT NULL, etag TEXT NOT NULL, "
                "expiration_time TIMESTAMP DEFAULT NULL, "
                "update_time TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP)"
            )
            self._db.execute(
                f"CREATE TABLE IF NOT EXISTS {metadata} (key TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL)"
            )
            self._db.execute(f"INSERT OR IGNORE INTO {metadata} VALUES ('migrations', '1')")
            self.read([""])  # a table of this name with other columns fails the load, not each call

    def read(self, keys: Sequence[str]) -> list[Record | None]:
        query = (
            "SELECT CAST(value AS BLOB), is_binary, etag, CAST(strftime('%s', expiration_time) AS INTEGER) "
            f"FROM {self._name} WHERE key = ? AND {_LIVE}"
        )
        rows = (self._db.execute(query, (key,)).fetchone() for key in keys)
        return [
            row and Record(base64.b64decode(row[0]) if row[1] else row[0], row[2], row[3]) for row in rows
        ]

    def keys(self, prefix: str, after: str | None, limit: int) -> list[str]:
        start = prefix if after is None else max(prefix, after + "\0")
        # A blob sorts after all text.
        rows = self._db.execute(
            f"SELECT key FROM {self._name} WHERE key >= ? AND key < ? AND {_LIVE} ORDER BY key LIMIT ?",
            (start, prefix_end(prefix) or b"", limit),
        )
        return [key for (key,) in rows]

    def write(self, calls: Sequence[Sequence[Write]]) -> list[str | Conflict]:
        """The calls share one commit, which is most of their cost. Gives each one's last new ETag."""
        with self._transaction():
            return [self._apply(writes) for writes in calls]

    def data_version(self) -> int:
        """Changes when any other connection commits."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def purge(self) -> None:
        self._db.execute(f"DELETE FROM {self._name} WHERE NOT {_LIVE}")

    def _apply(self, writes: Sequence[Write]) -> str | Conflict:
        for write in writes:
            if write.etag is not None or write.create_only:
                query = f"SELECT etag FROM {self._name} WHERE key = ? AND {_LIVE}"
                row = self._db.execute(query, (write.key,)).fetchone()
                try:
                    check_condition(write, row is not None, row and row[0])
                except Conflict as conflict:
                    return conflict
        etag = ""
        for write in writes:
            if write.value is None:
                self._db.execute(f"DELETE FROM {self._name} WHERE key = ?", (write.key,))
            else:
                etag = self._save(write, write.value)
        return etag

    def _save(self, write: Write, value: bytes) -> str:
        etag, expires_at = new_etag(), expiry(write)
        self._db.execute(
            f"INSERT OR REPLACE INTO {self._name} "
            "(key, value, is_binary, etag, expiration_time, update_time) "
            "VALUES (?, ?, ?, ?, datetime(?, 'unixepoch'), CURRENT_TIMESTAMP)",
            (
                write.key,
                (value if write.is_json else base64.b64encode(value)).decode(),
                not write.is_json,
                etag,
                # The layout has whole seconds; rounding up never ends a lease early.
                expires_at and math.ceil(expires_at),
            ),
        )
        return etag

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            try:
                self._db.execute("COMMIT")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_IOERR:
                    raise OutcomeUnknown(f"SQLite could not finish the commit: {error}") from None
                raise
        finally:
            self._db.rollback()
