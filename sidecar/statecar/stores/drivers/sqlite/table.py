"""Dapr's SQLite table, through one blocking connection."""

import base64
import math
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from statecar.errors import Conflict, OutcomeUnknown, Unavailable
from statecar.stores._shared.bounded_reads import Result, first_that_fit
from statecar.stores.base import Record, Write
from statecar.stores.common import check_condition, expiry, new_etag, prefix_end
from statecar.stores.drivers.sqlite.settings import SqliteSettings

LIVE = "(expiration_time IS NULL OR expiration_time > CURRENT_TIMESTAMP)"
_PURGE_ROWS = 2000
_INSTRUCTIONS_PER_CHECK = 500_000


class Table:
    def __init__(self, uri: str, settings: SqliteSettings, kept_statements: int = 16) -> None:
        self._settings = settings
        self._name = f'"{settings.table}"'
        self._db = sqlite3.connect(
            uri,
            uri=True,
            timeout=settings.busy_timeout,
            isolation_level=None,
            cached_statements=kept_statements,
        )
        self._metadata = f'"{settings.metadata_table}"'
        # Anything less can lose an acknowledged write when the power fails.
        for pragma in ("synchronous = FULL", *settings.database.pragmas):
            self._db.execute(f"PRAGMA {pragma}")
        self._path = None if settings.database.is_in_memory else self._file_name()
        self._inode = self._inode_at_path()

    def close(self) -> None:
        self._db.close()

    def prepare(self) -> None:
        self._db.execute(f"PRAGMA journal_mode = {'DELETE' if self._settings.disable_wal else 'WAL'}")
        metadata = self._metadata
        with self.transaction():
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

    def read(self, keys: Sequence[str], max_bytes: int | None = None) -> list[Result]:
        query = (
            "SELECT CAST(value AS BLOB), is_binary, etag, CAST(strftime('%s', expiration_time) AS INTEGER) "
            f"FROM {self._name} WHERE key = ? AND {LIVE}"
        )
        rows = (self._db.execute(query, (key,)).fetchone() for key in keys)
        records = (
            row and Record(base64.b64decode(row[0]) if row[1] else row[0], row[2], row[3]) for row in rows
        )
        return first_that_fit(records, max_bytes)

    def keys(self, prefix: str, after: str | None, limit: int) -> list[str]:
        start = prefix if after is None else max(prefix, after + "\0")
        # A blob sorts after all text.
        rows = self._db.execute(
            f"SELECT key FROM {self._name} WHERE key >= ? AND key < ? AND {LIVE} ORDER BY key LIMIT ?",
            (start, prefix_end(prefix) or b"", limit),
        )
        return [key for (key,) in rows]

    def fetch(self, statement: str, *parameters: object) -> list[Any]:
        return self._db.execute(statement, parameters).fetchall()

    def has_all(self, names: Sequence[str]) -> bool:
        """Of tables, indexes or triggers."""
        marks = ", ".join("?" * len(names))
        found = self.fetch(f"SELECT 1 FROM sqlite_master WHERE name COLLATE NOCASE IN ({marks})", *names)
        return len(found) == len(names)

    def write(self, calls: Sequence[Sequence[Write]]) -> list[str | Conflict]:
        """The calls share one commit, which is most of their cost. Gives each one's last new ETag."""
        with self.transaction():
            return [self._apply(writes) for writes in calls]

    def data_version(self) -> int:
        """Changes when any other connection commits."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def purge(self, after: str) -> str | None:
        """Deletes the expired rows among the next few keys. Gives the last of those, unless none follow."""
        window = f"SELECT key FROM {self._name} WHERE key > ? ORDER BY key LIMIT {_PURGE_ROWS}"
        count, last = self._db.execute(f"SELECT count(*), max(key) FROM ({window})", (after,)).fetchone()
        self._db.execute(f"DELETE FROM {self._name} WHERE key > ? AND key <= ? AND NOT {LIVE}", (after, last))
        return str(last) if count == _PURGE_ROWS else None

    def prove_room_for(self, size: int) -> None:
        """Only a commit is sure to reach the disk."""
        with self.transaction():
            self._db.execute(
                f"INSERT OR REPLACE INTO {self._metadata} VALUES ('statecar-probe', zeroblob(?))", (size,)
            )
        self._db.execute(f"DELETE FROM {self._metadata} WHERE key = 'statecar-probe'")

    def require_own_file(self) -> None:
        """SQLite would go on writing to a file that has been deleted, and lose it all on closing."""
        if self._inode_at_path() != self._inode:
            raise Unavailable(f"the SQLite file {self._path} was removed or replaced: restart the sidecar")

    def _file_name(self) -> str:
        return os.fsdecode(
            self._db.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()[0]
        )

    def _inode_at_path(self) -> int | None:
        try:
            return os.stat(self._path).st_ino if self._path else None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unavailable(f"the SQLite file {self._path} cannot be reached: {error.strerror}") from None

    def _apply(self, writes: Sequence[Write]) -> str | Conflict:
        for write in writes:
            if write.etag is not None or write.create_only:
                query = f"SELECT etag FROM {self._name} WHERE key = ? AND {LIVE}"
                row = self._db.execute(query, (write.key,)).fetchone()
                try:
                    check_condition(write, row is not None, row and row[0])
                except Conflict as conflict:
                    return conflict
        etag = ""
        for write in writes:
            if write.check_only:
                continue
            if write.value is None:
                self._db.execute(f"DELETE FROM {self._name} WHERE key = ?", (write.key,))
            else:
                etag = self._save(write, write.value)
        return etag

    def _save(self, write: Write, value: bytes) -> str:
        etag, expires_at = write.new_etag or new_etag(), expiry(write)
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
    def snapshot(self, is_abandoned: Callable[[], bool] | None = None) -> Iterator[None]:
        """For reads that must agree with each other, and that stop once nobody waits for them."""
        self._db.execute("BEGIN")
        self._db.set_progress_handler(is_abandoned, _INSTRUCTIONS_PER_CHECK)
        try:
            yield
        finally:
            self._db.set_progress_handler(None, 0)
            self._db.rollback()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.require_own_file()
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
