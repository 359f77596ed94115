from dataclasses import dataclass

from statecar import text
from statecar.stores.common import sql_name
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec


@dataclass(frozen=True, kw_only=True)
class SqliteSettings:
    connection_string: str = setting("connectionString", "url", locates=True)
    table: str = setting("tableName", default="state", parse=sql_name, locates=True)
    metadata_table: str = setting("metadataTableName", default="metadata", parse=sql_name)
    timeout: float = setting("timeout", "timeoutInSeconds", default=20.0, parse=text.positive_duration)
    busy_timeout: float = setting("busyTimeout", default=2.0, parse=text.duration)
    disable_wal: bool = setting("disableWAL", default=False, parse=text.boolean)
    cleanup_interval: float = setting(
        "cleanupInterval", "cleanupIntervalInSeconds", default=3600.0, parse=text.duration
    )


SPECS = (
    StoreSpec(
        title="SQLite",
        types=("state.sqlite", "state.sqlite3"),
        settings=SqliteSettings,
        driver="statecar.stores.sqlite.driver:SqliteDriver",
        capabilities=Capabilities(transactions=True, ttl=True),
        tested_against="real files",
    ),
)
