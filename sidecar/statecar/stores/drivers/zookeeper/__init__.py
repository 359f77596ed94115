import functools
import posixpath
from dataclasses import dataclass, replace

from statecar import text
from statecar.stores._shared.endpoints import Address, Login, addresses
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec

_DEFAULT_BUFFER = 2**20
_ROOM_FOR_PATHS = 32 * 1024


def _root(written: str) -> str:
    return posixpath.normpath("/" + written.strip().lstrip("/")).rstrip("/")


def _buffer_size(written: str) -> int:
    if 0 < (size := text.size(written)) <= _ROOM_FOR_PATHS:
        raise ValueError(f"must be over {_ROOM_FOR_PATHS}")
    return size or _DEFAULT_BUFFER


@dataclass(frozen=True, kw_only=True)
class ZooKeeperSettings(Login):
    servers: tuple[Address, ...] = setting(
        "servers", parse=functools.partial(addresses, default_port=2181), locates=frozenset
    )
    session_timeout: float = setting("sessionTimeout", default=10.0, parse=text.positive_duration)
    root: str = setting("keyPrefixPath", default="/dapr", parse=_root, locates=True)
    buffer_size: int = setting("maxBufferSize", default=_DEFAULT_BUFFER, parse=_buffer_size)


SPECS = (
    StoreSpec(
        title="ZooKeeper",
        types=("state.zookeeper",),
        settings=ZooKeeperSettings,
        driver="statecar.stores.drivers.zookeeper.driver:ZooKeeperDriver",
        capabilities=Capabilities(
            transactions=True,
            checks=True,
            ttl=False,
            key_ranges=True,
            max_value_bytes=_DEFAULT_BUFFER - _ROOM_FOR_PATHS,
        ),
        tested_against="real server",
        extra="zookeeper",
        inert_fields=("maxConnBufferSize",),
        narrow=lambda settings, declared: replace(
            declared, max_value_bytes=settings.buffer_size - _ROOM_FOR_PATHS
        ),
    ),
)
