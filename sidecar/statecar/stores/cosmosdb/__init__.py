from dataclasses import dataclass

from statecar.stores.cloud_settings import EntraSettings, azure_key, http_url
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec

MAX_KEY_BYTES = 1023
MAX_OPERATIONS = 100
MAX_VALUE_BYTES = 2_000_000


@dataclass(frozen=True, kw_only=True)
class CosmosSettings(EntraSettings):
    url: str = setting("url", parse=http_url, locates=True)
    database: str = setting("database", locates=True)
    collection: str = setting("collection", locates=True)
    master_key: str = setting("masterKey", default="", parse=azure_key, secret=True)


SPECS = (
    StoreSpec(
        title="Azure Cosmos DB",
        types=("state.azure.cosmosdb",),
        settings=CosmosSettings,
        driver="statecar.stores.cosmosdb.driver:CosmosDriver",
        capabilities=Capabilities(
            transactions=True,
            ttl=True,
            max_operations=MAX_OPERATIONS,
            max_key_bytes=MAX_KEY_BYTES,
            max_value_bytes=MAX_VALUE_BYTES,
        ),
        tested_against=(
            "a third party's emulator (cosmosdb-server); transactions, TTL and strong reads, which it lacks, "
            "only against a model of the documented behaviour"
        ),
        extra="azure",
        inert_fields=("contentType",),
    ),
)
