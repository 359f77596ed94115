"""What differs between one server, Sentinel and Cluster: where a key lives, and how that is confirmed."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from statecar.errors import Misconfigured, Unavailable
from statecar.stores.base import Write
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.quorum import Need, Quorum, Replicas, replicas_in
from statecar.stores.drivers.redis.replies import NotPrimary, Redirect

T = TypeVar("T")

Attempt = Callable[[Node, bool], Awaitable[T]]
"""A call, given its node and whether each command needs ASKING before it."""

COUNT_FRESH_FOR = 0.1


class Topology(ABC):
    only_node: Node | None = None
    """Where there is no choice, calls skip `node_for`."""

    def __init__(self, quorum: Quorum) -> None:
        self.quorum = quorum

    async def open(self) -> None:
        await self.ping()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    async def node_for(self, key: str, writing: bool) -> Node: ...

    @abstractmethod
    async def confirm(self, node: Node) -> None:
        """After a strong call: raise `Unavailable` if another node may have become the primary."""

    async def primaries(self) -> list[Node]:
        return [await self.node_for("", False)]

    async def group(self, keys: Sequence[str], strong: bool) -> dict[Node, Sequence[str]]:
        """The keys of a bulk read, by the node to ask."""
        return {await self.node_for("", strong): keys}

    async def ping(self) -> None:
        await self.check_health(await self.node_for("", False))

    def check_transaction(self, writes: Sequence[Write]) -> None:
        """Raise `BadRequest` if no one node can apply them all."""
        return

    async def recover(self, error: Unavailable, node: Node, key: str, attempt: Attempt[T]) -> T:
        """Learn from a failed attempt, and make it again only if the node said where it belongs."""
        if isinstance(error, Redirect):
            raise Misconfigured(f"{node.label} is part of a Redis Cluster: set redisType to cluster")
        if isinstance(error, NotPrimary):
            node.redial()
        raise error

    async def run_id(self, node: Node) -> str:
        """Each Redis process orders its keys in its own way, so a SCAN cursor is good for only one."""
        return (await node.info("server")).get("run_id", node.label)

    async def replicas_needed(self, node: Node) -> Need:
        if self.quorum.configured == 0:
            return Need(0)
        return self.quorum.need(await self.count_replicas(node, COUNT_FRESH_FOR))

    async def count_replicas(self, node: Node, max_age: float, name: str = "") -> Replicas | None:
        replication = await node.replication.within(max_age)
        if replication.get("role") in ("slave", "replica"):
            node.redial()  # its name may lead to the new primary by now
            raise NotPrimary(node.label)
        if replicas := replicas_in(replication):
            self.quorum.observe(replicas.count, name)
        return replicas

    async def check_health(self, node: Node) -> None:
        node.pool.drop_idle()
        await self.count_replicas(node, 0)
