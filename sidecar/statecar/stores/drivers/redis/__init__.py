from collections.abc import Mapping
from dataclasses import replace

from statecar.errors import Misconfigured
from statecar.stores.drivers.redis.settings import INERT_FIELDS, NO_INDEXES_ON_CLUSTER, RedisSettings
from statecar.stores.spec import Capabilities, StoreSpec


def _validate(metadata: Mapping[str, str]) -> None:
    if metadata.get("indexes", "").strip() and metadata.get("redistype", "").strip().lower() == "cluster":
        raise Misconfigured(NO_INDEXES_ON_CLUSTER)


SPECS = (
    StoreSpec(
        title="Redis",
        types=("state.redis",),
        settings=RedisSettings,
        driver="statecar.stores.drivers.redis.driver:RedisDriver",
        capabilities=Capabilities(transactions=True, checks=True, ttl=True, scan_repeats=True, indexes=True),
        tested_against="real server",
        switched_extras=(("useEntraID", "azure"), ("useAzureAD", "azure"), ("useAWSIAM", "aws")),
        inert_fields=INERT_FIELDS,
        narrow=lambda settings, declared: replace(declared, indexes=not settings.cluster),
        validate=_validate,
    ),
)
LOCK_SPEC = replace(
    SPECS[0],
    title="lock.redis",
    types=("lock.redis",),
    driver="statecar.stores.drivers.redis.lock_driver:RedisLockDriver",
    capabilities=Capabilities(transactions=False, ttl=True, scan_repeats=True),
    narrow=lambda _settings, declared: declared,
)
