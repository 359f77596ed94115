"""Declared indexes: each is a table of codes, which triggers keep in step whichever program writes.

SQLite's own CREATE INDEX would lock the file until it had read every value. A table can be filled in steps.
"""

from statecar.errors import Misconfigured
from statecar.stores._shared.sql_codes import UNKNOWN
from statecar.stores._shared.sql_dialect import all_of
from statecar.stores.common import prefix_end
from statecar.stores.drivers.sqlite.dialect import SqliteDialect
from statecar.stores.drivers.sqlite.table import Table
from statecar.stores.query import Index, IndexStep

_STEP_ROWS = 500
_TRIGGERS = ("insert", "update", "delete")
_COMPLETE = "complete"


class IndexTable:
    """How far it is filled is the one row of a second table: `complete`, or `from` and the next key."""

    def __init__(self, dialect: SqliteDialect, index: Index) -> None:
        self._dialect, self._index = dialect, index
        self._name = dialect.index_name(index)

    def require_complete(self, table: Table) -> None:
        if self._progress(table) != _COMPLETE:
            raise Misconfigured(f"the table {self._name} is incomplete, or has lost a trigger")

    def fill_some(self, table: Table) -> IndexStep:
        if self._progress(table) == _COMPLETE:
            return IndexStep(None)
        dialect, root = self._dialect, self._index.root
        with table.transaction():
            if (progress := self._progress(table) or self._create(table)) == _COMPLETE:
                return IndexStep(None)
            start = progress.removeprefix("from ")
            ((count, last),) = table.fetch(
                f"SELECT count(*), max(key) FROM (SELECT key FROM {dialect.table} WHERE "
                f"{all_of(dialect.keys_between(start, prefix_end(root)))} ORDER BY key LIMIT {_STEP_ROWS})"
            )
            table.fetch(self._insert("key BETWEEN ? AND ?", "OR REPLACE"), start, last)
            self._record(table, _COMPLETE if count < _STEP_ROWS else f"from {last}\0")
        return IndexStep(None if count < _STEP_ROWS else "", keys=count)

    def drop_some(self, table: Table) -> IndexStep:
        name = self._name
        with table.transaction():
            self._drop_triggers(table)
            table.fetch(f"DROP TABLE IF EXISTS {name}_progress")
            if table.has_all([name]) and (
                deleted := table.fetch(
                    f"DELETE FROM {name} WHERE entry_key IN "
                    f"(SELECT entry_key FROM {name} ORDER BY entry_key LIMIT {_STEP_ROWS}) RETURNING 1"
                )
            ):
                return IndexStep("", keys=len(deleted))
            table.fetch(f"DROP TABLE IF EXISTS {name}")
        return IndexStep(None)

    def _progress(self, table: Table) -> str | None:
        name = self._name
        if not table.has_all([name, *(f"{name}_{part}" for part in ("progress", "order", *_TRIGGERS))]):
            return None
        return next((progress for (progress,) in table.fetch(f"SELECT * FROM {name}_progress")), None)

    def _record(self, table: Table, progress: str) -> None:
        table.fetch(f"DELETE FROM {self._name}_progress")
        table.fetch(f"INSERT INTO {self._name}_progress VALUES (?)", progress)

    def _create(self, table: Table) -> str:
        name, columns = self._name, ", ".join(self._dialect.index_columns(self._index))
        self._drop_triggers(table)
        table.fetch(f"DROP TABLE IF EXISTS {name}")
        table.fetch(f"CREATE TABLE {name} (entry_key TEXT PRIMARY KEY, {columns}) WITHOUT ROWID")
        table.fetch(f"CREATE TABLE IF NOT EXISTS {name}_progress (progress TEXT)")
        table.fetch(f"CREATE INDEX {name}_order ON {name} ({columns}, entry_key)")
        # The row that INSERT OR REPLACE removes fires no trigger.
        add = f"DELETE FROM {name} WHERE entry_key = NEW.key; {self._insert('key = NEW.key')};"
        remove = f"DELETE FROM {name} WHERE entry_key = OLD.key;"
        for event, body in zip(_TRIGGERS, (add, remove + add, remove), strict=True):
            table.fetch(
                f"CREATE TRIGGER {name}_{event} AFTER {event} ON {self._dialect.table} BEGIN {body} END"
            )
        return f"from {self._index.root}"

    def _drop_triggers(self, table: Table) -> None:
        for event in _TRIGGERS:
            table.fetch(f"DROP TRIGGER IF EXISTS {self._name}_{event}")

    def _insert(self, keys: str, on_conflict: str = "") -> str:
        dialect, paths = self._dialect, self._index.paths
        unknown = dialect.blob(UNKNOWN)
        codes = ", ".join(f"CASE WHEN doubt THEN {unknown} ELSE {dialect.code(path)} END" for path in paths)
        return (
            f"INSERT {on_conflict} INTO {self._name} SELECT key, {codes} FROM ("
            f"SELECT key, value, is_binary, {dialect.doubt(paths)} AS doubt FROM {dialect.table} "
            f"WHERE {keys} AND {dialect.is_own_key(self._index.root)} {dialect.computed_once})"
        )
