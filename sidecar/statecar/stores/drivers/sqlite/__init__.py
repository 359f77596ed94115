from dataclasses import replace

from statecar.stores.drivers.sqlite.settings import SqliteSettings
from statecar.stores.spec import Capabilities, StoreSpec

SPECS = (
    StoreSpec(
        title="SQLite",
        types=("state.sqlite", "state.sqlite3"),
        settings=SqliteSettings,
        driver="statecar.stores.drivers.sqlite.driver:SqliteDriver",
        capabilities=Capabilities(transactions=True, checks=True, ttl=True, key_ranges=True, indexes=True),
        narrow=lambda settings, declared: replace(declared, in_process=settings.database.is_in_memory),
        tested_against="real files",
    ),
)
