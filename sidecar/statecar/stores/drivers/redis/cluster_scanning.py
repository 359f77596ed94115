"""Lists the state entries in a Redis Cluster, whose slots may move meanwhile.

A listing visits one node at a time, for the slots that it has yet to list. A slot that stays for the whole
visit is done; one that leaves is listed again at its new owner. So only the keys of such slots repeat.
"""

import base64
import zlib
from functools import partial

import msgspec
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from statecar.errors import Unavailable
from statecar.stores.base import KeyPage
from statecar.stores.drivers.redis import scanning
from statecar.stores.drivers.redis.cluster import Cluster
from statecar.stores.drivers.redis.cluster_layout import Shard

_EVERY_SLOT = (1 << REDIS_CLUSTER_HASH_SLOTS) - 1
_SET_BYTES = REDIS_CLUSTER_HASH_SLOTS // 8


class _Visit(msgspec.Struct, array_like=True):
    node: str = ""
    """Its id."""
    source: str = ""
    """The node that was visited just before, and was giving the slots to this one."""
    process: str = ""
    place: int = 0


class _Listing:
    """Sets of slots are sets of bits."""

    def __init__(self, cursor: str | None) -> None:
        self.unlisted, self.listing, self.visit = _EVERY_SLOT, 0, _Visit()
        if cursor is None:
            return
        try:
            packed = zlib.decompressobj().decompress(base64.urlsafe_b64decode(cursor), 3 * _SET_BYTES)
            self.visit = msgspec.json.decode(packed[2 * _SET_BYTES :], type=_Visit)
        except (ValueError, zlib.error):
            raise scanning.ForeignToken from None
        self.unlisted = int.from_bytes(packed[:_SET_BYTES])
        self.listing = int.from_bytes(packed[_SET_BYTES : 2 * _SET_BYTES])
        if not (self.unlisted and 0 <= self.visit.place < 2**64):
            raise scanning.ForeignToken

    def cursor(self) -> str | None:
        if not self.unlisted:
            return None
        sets = self.unlisted.to_bytes(_SET_BYTES) + self.listing.to_bytes(_SET_BYTES)
        return base64.urlsafe_b64encode(zlib.compress(sets + msgspec.json.encode(self.visit))).decode()

    def keep_slots_of(self, shard: Shard) -> int:
        self.listing &= shard.slots | shard.imports.get(self.visit.source, 0)
        return self.listing

    def end_visit(self, shard: Shard) -> None:
        """A half-moved slot's keys go one way, so they are at its source, or later at its target."""
        leaving = {target: slots & self.listing for target, slots in shard.exports.items()}
        self.unlisted &= ~(self.listing - sum(leaving.values()))
        target = max(leaving, key=leaving.__getitem__, default="")
        self.listing, self.visit = leaving.get(target, 0), _Visit(target, source=shard.id)


async def scan(cluster: Cluster, prefix: str, cursor: str | None, limit: int) -> KeyPage:
    at = _Listing(cursor)
    shards = await cluster.shards()
    node = next((node for node, shard in shards.items() if shard.id == at.visit.node), None)
    if not (node and at.keep_slots_of(shards[node])):
        node = max(shards, key=lambda node: (shards[node].slots & at.unlisted).bit_count())
        at.listing, at.visit = shards[node].slots & at.unlisted, _Visit(shards[node].id)
        if not at.listing:
            raise Unavailable("the Redis Cluster nodes disagree about who has some slots")
    if (process := scanning.fingerprint(await cluster.run_id(node))) != at.visit.process:
        at.visit.process, at.visit.place = process, 0

    ask = partial(scanning.ask_unsized, node)
    at.visit.place, names = await scanning.names_from(ask, prefix, at.visit.place, limit)
    at.keep_slots_of(shard := await cluster.shard(node))
    names = [name for name in names if at.listing >> key_slot(name.encode()) & 1]
    keys = await scanning.entries_among(cluster, node, names)
    if not at.visit.place and scanning.fingerprint(await cluster.run_id(node)) == process:
        at.end_visit(shard)
    return KeyPage(keys, at.cursor())
