"""Sends each call to the Redis Cluster node that holds its key, and follows the key when it moves."""

import array
import asyncio
import contextlib
import functools
import time
from collections.abc import Sequence

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from statecar.errors import Unavailable
from statecar.stores.base import Write
from statecar.stores.drivers.redis.cluster_layout import Shard, address_of, own_shard
from statecar.stores.drivers.redis.cluster_map import SlotMap
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.quorum import Need, Quorum
from statecar.stores.drivers.redis.replies import CrossSlot, Redirect
from statecar.stores.drivers.redis.topology import COUNT_FRESH_FOR, Attempt, T, Topology
from statecar.text import quote

_MAP_FRESH_FOR = 0.05
_FOLLOW_FOR = 2.0
_HOPS_WITHOUT_PAUSE = 2
_PAUSE = 0.02
_SUFFIXES_FOR_EVERY_SLOT = 1_000_000
_NUMBERS_FOR_EVERY_SLOT = 109_758


class Cluster(Topology):
    def __init__(self, dialer: Dialer, quorum: Quorum) -> None:
        super().__init__(quorum)
        self._map = SlotMap(dialer)
        self._ids: dict[Node, str] = {}

    async def open(self) -> None:
        """One shard that is down must not keep the others from serving."""
        primaries = await self._map.primaries.within(0)
        errors = await self._check_all(primaries)
        for error in errors:
            if len(errors) == len(primaries) or not isinstance(error, Unavailable):
                raise error

    async def ping(self) -> None:
        primaries = await self._map.primaries.within(0)
        self._ids = {node: self._ids[node] for node in primaries if node in self._ids}
        if errors := await self._check_all(primaries):
            raise errors[0]

    def close(self) -> None:
        self._map.close()

    async def node_for(self, key: str, writing: bool) -> Node:
        slot = key_slot(key.encode())
        if self._map.owners[slot] is None:
            await self._map.primaries.within(_MAP_FRESH_FOR)
        if node := self._map.owners[slot]:
            return node
        raise Unavailable(f"no Redis Cluster node serves slot {slot}")

    async def primaries(self) -> list[Node]:
        return await self._map.primaries.within(_MAP_FRESH_FOR)

    async def group(self, keys: Sequence[str], strong: bool) -> dict[Node, Sequence[str]]:
        groups: dict[Node, list[str]] = {}
        for key in keys:
            node = self._map.owners[key_slot(key.encode())] or await self.node_for(key, strong)
            groups.setdefault(node, []).append(key)
        return dict(groups)

    async def key_on_each_primary(self, stem: str) -> dict[Node, str]:
        """For each primary that can hold one, a key that starts with `stem`."""
        wanted = len(await self.primaries())
        if None in self._map.owners:
            raise Unavailable("some Redis Cluster slots have no node")
        if key_slot(f"{stem}0".encode()) == key_slot(f"{stem}1".encode()):  # it has a hash tag
            wanted = 1
        keys: dict[Node, str] = {}
        for number in range(_SUFFIXES_FOR_EVERY_SLOT):
            if node := self._map.owners[key_slot((key := f"{stem}{number}").encode())]:
                keys.setdefault(node, key)
            if len(keys) == wanted:
                break
        return keys

    async def confirm(self, node: Node) -> None:
        """A Cluster node that has lost a slot says so itself or, if it is cut off, drops out of the map."""

    def check_transaction(self, writes: Sequence[Write]) -> None:
        slot = key_slot(writes[0].key.encode())
        if other := next((write for write in writes if key_slot(write.key.encode()) != slot), None):
            raise CrossSlot(f"the keys {quote(writes[0].key)} and {quote(other.key)}")

    async def recover(self, error: Unavailable, node: Node, key: str, attempt: Attempt[T]) -> T:
        deadline, hops = time.monotonic() + _FOLLOW_FOR, 0
        while isinstance(error, Redirect) and (hops < _HOPS_WITHOUT_PAUSE or time.monotonic() < deadline):
            if error.code == "TRYAGAIN":
                await asyncio.sleep(_PAUSE)
                node = await self.node_for(key, False)
            else:
                if hops >= _HOPS_WITHOUT_PAUSE:  # the nodes disagree for a moment
                    await asyncio.sleep(_PAUSE)
                node = self._map.nodes[address_of(error.target, node.address)]
            if error.code == "MOVED":
                self._map.owners[key_slot(key.encode())] = node
                self._reload_soon()
            hops += 1
            try:
                return await attempt(node, error.code == "ASK")
            except Unavailable as again:
                error = again
        with contextlib.suppress(Unavailable):  # so that a retry finds a promoted replica
            await self._map.primaries.within(_MAP_FRESH_FOR)
        raise error

    async def shard(self, node: Node) -> Shard:
        shard = own_shard(await node.ask("CLUSTER", "NODES"), node.address)
        self._ids[node] = shard.id
        self.quorum.observe(len(shard.replicas), shard.id, shard.replicas)
        return shard

    async def shards(self) -> dict[Node, Shard]:
        shards: dict[Node, Shard] = {}
        nodes = await self._map.primaries.within(0)
        if None in self._map.owners:
            raise Unavailable("some Redis Cluster slots have no node, so the keys cannot all be listed")
        for _ in range(2):  # a node that imports its first slot is not in the map yet
            shards |= zip(nodes, await asyncio.gather(*map(self.shard, nodes)), strict=True)
            targets = {self._map.nodes[address] for shard in shards.values() for address in shard.exports_to}
            nodes = list(targets - shards.keys())
        return shards

    async def replicas_needed(self, node: Node) -> Need:
        if self.quorum.configured == 0:
            return Need(0)
        name = self._ids.get(node) or (await self.shard(node)).id
        return self.quorum.need(await self.count_replicas(node, COUNT_FRESH_FOR, name), name)

    async def check_health(self, node: Node) -> None:
        node.pool.drop_idle()
        await self.count_replicas(node, 0, (await self.shard(node)).id)

    async def _check_all(self, nodes: list[Node]) -> list[BaseException]:
        outcomes = await asyncio.gather(*map(self.check_health, nodes), return_exceptions=True)
        return [outcome for outcome in outcomes if outcome]

    def _reload_soon(self) -> None:
        if time.monotonic() - self._map.primaries.asked_at > _MAP_FRESH_FOR:
            self._map.primaries.renew_soon()


def hash_tag_for(key: str) -> str:
    """A short tag that puts another key into this one's slot."""
    return f"{{{_number_for_each_slot()[key_slot(key.encode())]}}}"


@functools.cache
def _number_for_each_slot() -> "array.array[int]":
    numbers = array.array("l", [0]) * REDIS_CLUSTER_HASH_SLOTS
    for number in range(_NUMBERS_FOR_EVERY_SLOT):
        numbers[key_slot(b"%d" % number)] = number
    return numbers
