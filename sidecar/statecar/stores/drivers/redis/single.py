"""One address, which may have replicas behind it or be moved to a new primary by a hosted service."""

import re

from statecar.errors import Misconfigured
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.pipe import pack_command
from statecar.stores.drivers.redis.quorum import Quorum
from statecar.stores.drivers.redis.replies import error_code
from statecar.stores.drivers.redis.topology import COUNT_FRESH_FOR, Topology


class Single(Topology):
    def __init__(self, dialer: Dialer, quorum: Quorum) -> None:
        super().__init__(quorum)
        self._node = self.only_node = Node(dialer.settings.addresses[0], dialer)

    async def open(self) -> None:
        await self.run_id(self._node)
        await self.ping()

    async def run_id(self, node: Node) -> str:
        """Checks the mode each time: a Cluster of one shard serves as one server only until it grows."""
        server = await node.info("server")
        mode = server.get("redis_mode") or server.get("server_mode") or server.get("mode")
        if mode == "sentinel":
            raise Misconfigured(f"{node.label} is a Sentinel: set failover to true, and sentinelMasterName")
        if mode == "cluster" and not await self._has_every_key():
            raise Misconfigured(f"{node.label} is part of a Redis Cluster: set redisType to cluster")
        return server.get("run_id", node.label)

    def close(self) -> None:
        self._node.close()

    async def node_for(self, key: str, writing: bool) -> Node:
        return self._node

    async def confirm(self, node: Node) -> None:
        has_no_replicas = self.quorum.most_replicas_seen.get("") == 0
        await self.count_replicas(node, COUNT_FRESH_FOR if has_no_replicas else 0)

    async def _has_every_key(self) -> bool:
        reply = await self._node.send(pack_command(("CLUSTER", "INFO")))
        if isinstance(reply, bytes):
            return re.search(rb"cluster_size:1\b", reply) is not None
        return error_code(reply) != "NOPERM"  # a proxy that hides its Cluster has no such command
