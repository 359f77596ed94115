import dataclasses

from statecar.stores.drivers.etcd.settings import EtcdSettings
from statecar.stores.spec import Capabilities, StoreSpec

_ROOM_FOR_THE_KEY = 2**14


def _narrow(settings: EtcdSettings, declared: Capabilities) -> Capabilities:
    return dataclasses.replace(
        declared,
        max_operations=settings.max_operations,
        max_value_bytes=settings.max_request_bytes - _ROOM_FOR_THE_KEY,
    )


SPECS = tuple(
    StoreSpec(
        title="etcd",
        types=("state.etcd",),
        version=version,
        settings=EtcdSettings,
        driver=f"statecar.stores.drivers.etcd.driver:Etcd{version.upper()}Driver",
        capabilities=_narrow(
            EtcdSettings(endpoints=()),
            Capabilities(transactions=True, checks=True, ttl=True, key_ranges=True),
        ),
        tested_against="real server",
        extra="etcd",
        narrow=_narrow,
    )
    for version in ("v1", "v2")
)
