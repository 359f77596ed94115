from dataclasses import dataclass, replace

from statecar.errors import Misconfigured
from statecar.stores._shared.cloud_settings import AWS_INERT_FIELDS, AwsSettings
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec


@dataclass(frozen=True, kw_only=True)
class DynamoSettings(AwsSettings):
    table: str = setting("table", locates=True)
    key_attribute: str = setting("partitionKey", default="key", locates=True)
    ttl_attribute: str = setting("ttlAttributeName", default="")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({self.key_attribute, self.ttl_attribute, "value", "etag"}) < 4:
            raise Misconfigured(
                "partitionKey and ttlAttributeName must differ from each other, value and etag"
            )


SPECS = (
    StoreSpec(
        title="AWS DynamoDB",
        types=("state.aws.dynamodb",),
        settings=DynamoSettings,
        driver="statecar.stores.drivers.dynamodb.driver:DynamoDriver",
        capabilities=Capabilities(
            transactions=True,
            checks=True,
            ttl=True,
            max_operations=100,
            max_key_bytes=2048,
            max_value_bytes=395 * 1024,  # an item holds 400 KiB, its key and attribute names included
        ),
        narrow=lambda settings, declared: replace(declared, ttl=bool(settings.ttl_attribute)),
        tested_against="an emulator (moto)",
        extra="aws",
        inert_fields=AWS_INERT_FIELDS,
    ),
)
