from dataclasses import dataclass

from statecar.stores.spec import Capabilities, StoreSpec


@dataclass(frozen=True)
class MemorySettings:
    pass


SPECS = (
    StoreSpec(
        title="In-memory",
        types=("state.in-memory",),
        settings=MemorySettings,
        driver="statecar.stores.drivers.memory.driver:MemoryDriver",
        capabilities=Capabilities(transactions=True, checks=True, ttl=True, in_process=True, key_ranges=True),
        tested_against="itself",
    ),
)
