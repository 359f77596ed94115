from statecar.stores.drivers.mysql.settings import MySqlSettings
from statecar.stores.spec import Capabilities, StoreSpec

SPECS = (
    StoreSpec(
        title="MySQL",
        types=("state.mysql",),
        settings=MySqlSettings,
        driver="statecar.stores.drivers.mysql.driver:MySqlDriver",
        capabilities=Capabilities(
            transactions=True, checks=True, ttl=True, key_ranges=True, indexes=True, max_key_bytes=255
        ),
        tested_against="real server (MariaDB)",
        extra="mysql",
        inert_fields=("metadataTableName",),
    ),
)
