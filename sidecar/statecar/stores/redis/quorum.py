"""How many replicas a strong write waits for."""

import re
import time

from hiredis import ReplyError

from statecar.errors import NotSupported, Unavailable
from statecar.shared_call import SharedCall
from statecar.stores.redis.node import Node
from statecar.stores.redis.pipe import pack_command
from statecar.stores.redis.replies import translate

_FRESH_FOR = 0.1


class Quorum:
    def __init__(self, node: Node, configured: int | None) -> None:
        self.most_replicas_seen = 0
        self.refresh = SharedCall(self._count_replicas)
        self._node = node
        self._configured = configured
        self._online: int | None = None
        self._counted_at = 0.0

    async def replicas_needed(self) -> int:
        """Refuses before anything is written if too few are connected."""
        if self._configured == 0:
            return 0
        if time.monotonic() - self._counted_at > _FRESH_FOR:
            await self.refresh()
        if self._online is None and self._configured is None:
            raise NotSupported("strong writes need the count of replicas: allow INFO, or set strongReplicas")
        # With the primary, this many replicas are a majority.
        needed = self._configured or (self.most_replicas_seen + 1) // 2
        if self._online is not None and self._online < needed:
            raise Unavailable(
                f"a strong write needs {needed} Redis replicas, and {self._online} are connected"
            )
        return needed

    async def _count_replicas(self) -> None:
        pipe = await self._node.shared_pipe()
        info = await pipe.send(pack_command(("INFO", "replication")))
        if isinstance(info, ReplyError):
            if not str(info).startswith(("NOPERM", "ERR unknown command")):
                raise translate(info)
            self._online = None
        else:
            states = re.findall(rb"^slave\d+:.*?state=(\w+)", info, re.MULTILINE)
            self._online = states.count(b"online")
            self.most_replicas_seen = max(self.most_replicas_seen, len(states))
        self._counted_at = time.monotonic()
