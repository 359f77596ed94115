from statecar.stores.drivers.mongodb.settings import MongoSettings
from statecar.stores.spec import Capabilities, StoreSpec

SPECS = (
    StoreSpec(
        title="MongoDB",
        types=("state.mongodb",),
        settings=MongoSettings,
        driver="statecar.stores.drivers.mongodb.driver:MongoDriver",
        # A document holds 16 MiB, with its key and other fields.
        capabilities=Capabilities(
            transactions=True,
            checks=True,
            ttl=True,
            key_ranges=True,
            indexes=True,
            max_value_bytes=2**24 - 2**16,
        ),
        tested_against="real server",
        extra="mongodb",
    ),
)
