"""Which keys other processes have written. SQLite itself tells only that one of them wrote something."""

from statecar.stores.drivers.sqlite.table import Table

_KEPT_KEYS = 4096
_WRITTEN_ROWS = {"insert": ("NEW",), "update": ("OLD", "NEW"), "delete": ("OLD",)}


class ChangeLog:
    """One reader's place in a table of the last keys written, which triggers fill."""

    def __init__(self, table_name: str) -> None:
        self._table_name, self._name = table_name, f"statecar_changes_{table_name}"
        self._position: int | None = None
        self._data_version = 0

    def read(self, table: Table) -> set[str] | None:
        """The keys written since the last call, or None if that is not known. Needs the writer's table."""
        if not table.has_all([self._name, *(f"{self._name}_{event}" for event in _WRITTEN_ROWS)]):
            self._create(table)
            self._position = None
        seen, version_seen = self._position, self._data_version
        with table.snapshot():
            ((last,),) = table.fetch(f"SELECT coalesce(max(position), 0) FROM {self._name}")
            version = table.data_version()
            is_known = seen is not None and (version == version_seen or 0 <= last - seen <= _KEPT_KEYS)
            query = f"SELECT key FROM {self._name} WHERE position > ?"
            rows = table.fetch(query, seen) if is_known and version != version_seen else []
        self._position, self._data_version = last, version
        return {key for (key,) in rows} if is_known else None

    def _create(self, table: Table) -> None:
        name = self._name
        trim = f"DELETE FROM {name} WHERE position <= (SELECT max(position) FROM {name}) - {_KEPT_KEYS}"
        with table.transaction():
            table.fetch(f"CREATE TABLE IF NOT EXISTS {name} (position INTEGER PRIMARY KEY, key TEXT)")
            # Writes may have gone unlogged. The gap tells the other readers so.
            table.fetch(
                f"INSERT INTO {name} SELECT coalesce(max(position), 0) + {_KEPT_KEYS + 1}, '' FROM {name}"
            )
            for event, rows in _WRITTEN_ROWS.items():
                keys = ", ".join(f"({row}.key)" for row in rows)
                table.fetch(
                    f'CREATE TRIGGER IF NOT EXISTS {name}_{event} AFTER {event} ON "{self._table_name}" '
                    f"BEGIN INSERT INTO {name} (key) VALUES {keys}; {trim}; END"
                )
