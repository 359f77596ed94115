from dataclasses import dataclass

from statecar.stores._shared.cloud_settings import GOOGLE_INERT_FIELDS, GoogleSettings, google_name
from statecar.stores.common import sql_name
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec


@dataclass(frozen=True, kw_only=True)
class SpannerSettings(GoogleSettings):
    instance: str = setting("instance", "instance_id", parse=google_name, locates=True)
    database: str = setting("database", "database_id", parse=google_name, locates=True)
    table: str = setting("tableName", default="state", parse=sql_name, locates=str.lower)


SPECS = (
    StoreSpec(
        title="Google Spanner",
        types=("state.gcp.spanner",),
        settings=SpannerSettings,
        driver="statecar.stores.drivers.spanner.driver:SpannerDriver",
        capabilities=Capabilities(
            transactions=True, checks=True, ttl=True, max_key_bytes=8000, max_value_bytes=10 * 2**20
        ),
        tested_against="an emulator (Google's)",
        extra="gcp",
        in_dapr=False,
        inert_fields=GOOGLE_INERT_FIELDS,
    ),
)
