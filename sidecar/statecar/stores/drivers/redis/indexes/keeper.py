"""The driver's calls that concern indexes."""

import asyncio
import contextlib
from collections.abc import Sequence

from statecar.errors import NotSupported, StateError, Unavailable
from statecar.stores.base import Candidates, KeyPage, Write
from statecar.stores.drivers.redis import scanning, script
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.indexes import building, layout, planning, selecting
from statecar.stores.drivers.redis.indexes.follower import Follower
from statecar.stores.drivers.redis.indexes.following import Following
from statecar.stores.drivers.redis.replies import CrossSlot
from statecar.stores.drivers.redis.settings import NO_INDEXES_ON_CLUSTER
from statecar.stores.drivers.redis.topology import Topology
from statecar.stores.query import Index, IndexStep, KeyRange, Selection

_HAND_OVER_SECONDS = 1.0


class Keeper:
    def __init__(self, topology: Topology, dialer: Dialer) -> None:
        self.successor: Keeper | None = None
        """That of the driver which a reload opens in this one's place."""
        self._topology, self._dialer = topology, dialer
        self._packers: dict[str, layout.IndexedWrites] = {}
        self._followings: dict[str, Following] = {}

    def keep(self, root: str, indexes: Sequence[Index]) -> None:
        if indexes:
            self._packers[root] = layout.IndexedWrites(root, indexes)
            if root not in self._followings:
                self._followings[root] = Following(self._topology, self._dialer, root)
            self._followings[root].indexes = tuple(indexes)
        elif self._packers.pop(root, None):
            self._followings.pop(root).close()

    async def close(self) -> None:
        """First vouches for the indexes to whoever has just joined them, which spares those a pass."""
        try:
            with contextlib.suppress(StateError, TimeoutError):
                async with asyncio.timeout(_HAND_OVER_SECONDS):
                    if self.successor:
                        await self.successor.advance()
                    await self.advance()
        finally:
            for root in list(self._followings):
                self.keep(root, ())

    async def advance(self) -> None:
        for following in list(self._followings.values()):
            await (await following.follower()).advance()

    def packer_for(self, writes: Sequence[Write]) -> script.Packer:
        for root, packer in self._packers.items():
            for write in writes:
                if layout.is_own(root, write.key):
                    return packer
        return script.UNINDEXED

    async def build(self, index: Index, cursor: str | None) -> IndexStep:
        try:
            return await building.step(await self._follower(index.root), index, cursor)
        except CrossSlot:
            raise NotSupported(NO_INDEXES_ON_CLUSTER) from None

    async def check(self, index: Index) -> None:
        await (await self._follower(index.root)).vouch_for(index)

    async def drop(self, index: Index) -> IndexStep:
        """Redis frees the memory in another thread. Without its entries, no write adds to an index."""
        node = await self._topology.node_for(index.root, True)
        for name in layout.key_names(index):
            await node.ask("UNLINK", name)
        return IndexStep(None)

    async def select(
        self, selection: Selection, cursor: str | None, get_many: selecting.GetMany
    ) -> Candidates | None:
        if (plan := planning.choose(selection)) is None:
            return None
        follower = await self._follower(selection.root, selection.strong)
        page = await selecting.select(follower, plan, selection, cursor, get_many)
        if selection.strong:
            await self._topology.confirm(follower.node)
        return page

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        follower = await self._follower(keys.root, strong)
        page = await selecting.names_in(follower, keys, limit)
        page.keys = await scanning.entries_among(self._topology, follower.node, page.keys)
        if strong:
            await self._topology.confirm(follower.node)
        return page

    async def _follower(self, root: str, strong: bool = False) -> Follower:
        if root not in self._followings:
            raise Unavailable("the index is no longer declared")
        return await self._followings[root].follower(strong)
