"""Keeps a `Follower` of one root on the current primary."""

import asyncio
import logging
from collections.abc import Sequence

from statecar.errors import Misconfigured, NotSupported, StateError, Unavailable
from statecar.shared_call import SharedCall
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.indexes.follower import Follower
from statecar.stores.drivers.redis.topology import Topology
from statecar.stores.query import Index

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_REFUSED_SECONDS = 5.0


class Following:
    def __init__(self, topology: Topology, dialer: Dialer, root: str) -> None:
        self.indexes: Sequence[Index] = ()
        self._topology, self._dialer, self._root = topology, dialer, root
        self._current: Follower | None = None
        self._connect = SharedCall(self._replace)
        self._polling = asyncio.create_task(self._poll())

    async def follower(self, strong: bool = False) -> Follower:
        node, follower = await self._topology.node_for(self._root, strong), self._current
        if node.is_closed or self._polling.cancelling():
            raise Unavailable("the store was closed")
        if not (follower and follower.is_open and follower.node is node):
            follower = await self._connect()
        follower.indexes = self.indexes
        return follower

    def close(self) -> None:
        self._polling.cancel()
        self._connect.cancel()
        if self._current:
            self._current.close()

    async def _replace(self) -> Follower:
        if self._current:
            self._current.close()
        follower = Follower(self._root, await self._topology.node_for(self._root, False))
        await follower.open(self._dialer)
        self._current = follower
        return follower

    async def _poll(self) -> None:
        while True:
            try:
                await (await self.follower()).poll()
            except StateError as error:  # whoever next reads or builds an index meets it too
                log.debug("cannot follow the writes under %s: %s", self._root, error)
                if isinstance(error, NotSupported | Misconfigured):
                    await asyncio.sleep(_REFUSED_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)
