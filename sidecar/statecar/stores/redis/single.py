"""One address, which may have replicas behind it or be moved to a new primary by a hosted service."""

import re

from statecar.errors import Misconfigured
from statecar.stores.redis.connect import Dialer
from statecar.stores.redis.node import Node
from statecar.stores.redis.pipe import pack_command
from statecar.stores.redis.quorum import Quorum
from statecar.stores.redis.topology import COUNT_FRESH_FOR, Topology


class Single(Topology):
    def __init__(self, dialer: Dialer, quorum: Quorum) -> None:
        super().__init__(quorum)
        self._node = self.only_node = Node(dialer.settings.addresses[0], dialer)

    async def open(self) -> None:
        node = self._node
        mode = (await node.info("server")).get("redis_mode")
        if mode == "sentinel":
            raise Misconfigured(f"{node.label} is a Sentinel: set failover to true, and sentinelMasterName")
        if mode == "cluster":
            reply = await node.send(pack_command(("CLUSTER", "INFO")))
            if isinstance(reply, bytes) and not re.search(rb"cluster_size:1\b", reply):
                raise Misconfigured(f"{node.label} is part of a Redis Cluster: set redisType to cluster")
        await self.ping()

    def close(self) -> None:
        self._node.close()

    async def node_for(self, key: str, writing: bool) -> Node:
        return self._node

    async def confirm(self, node: Node) -> None:
        has_heirs = self.quorum.most_replicas_seen.get("")
        await self.count_replicas(node, 0 if has_heirs else COUNT_FRESH_FOR)
