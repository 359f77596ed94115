from statecar.stores.drivers.postgresql.settings import V1Settings, V2Settings
from statecar.stores.spec import Capabilities, StoreSpec

SPECS = tuple(
    StoreSpec(
        title="PostgreSQL",
        types=("state.postgresql", "state.postgres"),
        version=version,
        settings=settings,
        driver="statecar.stores.drivers.postgresql.driver:PostgresDriver",
        # The most that an entry of the primary key's index holds.
        capabilities=Capabilities(
            transactions=True, checks=True, ttl=True, key_ranges=True, indexes=True, max_key_bytes=2692
        ),
        tested_against="real server",
        extra="postgresql",
        inert_fields=("queryExecMode",),
    )
    for version, settings in (("v1", V1Settings), ("v2", V2Settings))
)
