"""`lock.redis`: locks in Dapr's layout, so that they exclude daprd's. It holds no state."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from statecar.errors import NotSupported
from statecar.stores.base import KeyPage, Read, Record, Write
from statecar.stores.drivers.redis import reading, script
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.stores.locks import LOCK_NAME, OWN_PATH, Holder

_RESERVED = "||||"
"""In the sidecar's own keys, such as fencing counters, and in no other."""


class _LockPacker(script.Packer):
    script = script.Script(Path(__file__).with_name("lock.lua").read_bytes())


class RedisLockDriver(RedisDriver):
    keeps_etags = False

    def check(self, write: Write) -> None:
        _refuse_state(write.key)

    async def get(self, key: str, read: Read) -> Record | None:
        _refuse_state(key)
        if not (dapr_key := _dapr_key(key)):
            return await super().get(key, read)
        if not (found := await super().get(dapr_key, read)):
            return None
        owner = found.value.decode(errors="replace")
        return Record(msgspec.json.encode(Holder(owner)), owner, found.expires_at)

    async def get_many(self, keys: Sequence[str], read: Read) -> reading.Results:
        return [await self.get(key, read) for key in keys]

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        """Lists only fencing counters, which show that locks were granted here."""
        _refuse_state(prefix)
        return await super().scan(prefix, cursor, limit, strong)

    async def _write(self, writes: Sequence[Write], strong: bool, packer: script.Packer | None = None) -> str:
        (write,) = writes
        if dapr_key := _dapr_key(write.key):
            owner = write.value and msgspec.json.decode(write.value, type=Holder).owner.encode()
            write, packer = msgspec.structs.replace(write, key=dapr_key, value=owner), _LockPacker()
        return await super()._write((write,), strong, packer)


def _dapr_key(key: str) -> str | None:
    prefix, is_lock, resource = key.partition(OWN_PATH + LOCK_NAME)
    return prefix + resource if is_lock else None


def _refuse_state(key: str) -> None:
    if _RESERVED not in key:
        raise NotSupported("this is a lock.redis Component, which holds no state")
