"""Keeps indexes right whoever writes, and knows when they may not be.

Redis tells each sidecar of every key that changes under the root. Before it reads an index, a sidecar checks
those keys against it. That covers the time since the sidecar joined the index. For the time before, the
index's `checked` must have reached that moment, and any sidecar that is covered in this way can raise it.
So trust passes from one sidecar to the next, and after a gap with none, only a whole pass restores it.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from statecar.errors import NotSupported, Unavailable
from statecar.stores.drivers.redis import tracking
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.indexes.layout import is_own
from statecar.stores.drivers.redis.indexes.upkeep import KEYS_PER_CHECK, State, Upkeep
from statecar.stores.drivers.redis.node import Node
from statecar.stores.query import Index, IndexOutOfStep
from statecar.text import quote

log = logging.getLogger(__name__)

PEER_SECONDS = 3.0
"""How long another sidecar may be silent before it is taken to be gone."""
_LOOK_AGAIN_SECONDS = 0.05
_WARN_EVERY_SECONDS = 600.0
_MOST_HEARD_BYTES = 16 * 2**20
_BYTES_PER_KEY = 120


class Follower:
    """Lasts as long as one connection. All its calls use that, so a reply follows earlier writes' notices."""

    def __init__(self, root: str, node: Node) -> None:
        self.root, self.node = root, node
        self.indexes: Sequence[Index] = ()
        self._joined: dict[Index, State] = {}
        self._last_tick: dict[Index, State] = {}
        self._before_tick: set[str] = set()
        """Keys that are yet to be checked, and were written before `_last_tick`."""
        self._since_tick: set[str] = set()
        self._heard_bytes = 0
        self._turn = asyncio.Lock()
        self._rounds_begun = self._last_round_done = 0
        self._warn_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._pipe.is_open

    async def open(self, dialer: Dialer) -> None:
        try:
            self._pipe = await tracking.connect(dialer, self.node, self.root, self._hear)
        except NotSupported as error:
            raise NotSupported(f"indexes must hear of other programs' writes, but there is {error}") from None
        self.upkeep = Upkeep(self._pipe, self.root)

    def close(self) -> None:
        self._pipe.close()

    async def poll(self) -> None:
        """Leaves the checking to another sidecar if that does it within one poll, and otherwise does it."""
        await tracking.check_primary(self._pipe, self.node)
        async with self._turn:
            earlier = self._last_tick
            heard = await self._tick()
            if any(
                index in earlier and state.checked < earlier[index].clock
                for index, state in self._last_tick.items()
            ):
                self._before_tick |= heard
                await self._advance()
            else:
                self._before_tick = heard

    async def tick(self, index: Index) -> State:
        """A moment in the index's clock that is no earlier than this sidecar joined it."""
        async with self._turn:
            heard = await self._tick(moves_clocks=True)
            self._before_tick |= heard
            if index not in self.indexes:
                raise Unavailable("the index is no longer declared")
            if index not in self._last_tick:
                raise _lost(index)
            return self._last_tick[index]

    async def advance(self) -> None:
        async with self._turn:
            heard = await self._tick()
            self._before_tick |= heard
            await self._advance()

    async def vouch_for(self, index: Index) -> None:
        """Returns once this sidecar has been covered all along, which may take another's word."""
        deadline = time.monotonic() + PEER_SECONDS
        while not self.covers(index, state := await self.upkeep.look(index)):
            if state is None:
                raise _lost(index)
            if index not in self._joined or self._joined[index].epoch != state.epoch:
                await self.tick(index)
            elif state.unseen_milliseconds > 1000 * PEER_SECONDS or time.monotonic() > deadline:
                raise IndexOutOfStep(index, "for a time no sidecar was following the writes to Redis")
            else:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def covers(self, index: Index, state: State | None) -> bool:
        joined = self._joined.get(index)
        return bool(state and joined and state.epoch == joined.epoch and state.checked >= joined.clock)

    async def catch_up(self) -> None:
        """Brings into step every key heard of so far. Callers that wait together share a round."""
        begun = self._rounds_begun
        async with self._turn:
            if self._last_round_done <= begun:
                await self._check_heard()

    async def mend(self, index: Index, keys: Sequence[str]) -> int:
        """Returns how many entries were missing or wrong with no notice of it."""
        surprises = 0
        while keys:
            async with self._turn:
                count, wrong = await self.upkeep.mend([index], keys)
                surprises += sum(
                    key not in self._since_tick and key not in self._before_tick for key in wrong
                )
            keys = keys[count:]
        return surprises

    def _hear(self, key: str | None) -> None:
        if key is None or self._heard_bytes > _MOST_HEARD_BYTES:
            self._pipe.retire()  # the next follower joins afresh
        elif key not in self._since_tick and is_own(self.root, key):
            self._since_tick.add(key)
            self._heard_bytes += _BYTES_PER_KEY + len(key)

    async def _tick(self, moves_clocks: bool = False) -> set[str]:
        """Returns the keys heard of between the tick before and this one."""
        heard, self._since_tick = self._since_tick, set()
        size, self._heard_bytes = self._heard_bytes, 0
        try:
            states = await self.upkeep.tick(self.indexes, self._joined, moves_clocks or bool(heard))
        except BaseException:
            self._since_tick |= heard
            self._heard_bytes += size
            raise
        still = {index: self._joined[index] for index in states if index in self._joined}
        self._joined = states | {
            index: was for index, was in still.items() if was.epoch == states[index].epoch
        }
        self._last_tick = states
        return heard

    async def _advance(self) -> None:
        # Redis may send a write's notice just after the reply to a later command, but not after the next one.
        await self.upkeep.ask("PING")
        await self._check_heard()
        await self.upkeep.advance(
            {
                index: (was.epoch, was.clock, self._last_tick[index].clock)
                for index, was in self._joined.items()
            }
        )

    async def _check_heard(self) -> None:
        self._rounds_begun += 1
        keys = list(self._before_tick | self._since_tick)
        self._before_tick, self._since_tick, self._heard_bytes = set(), set(), 0
        try:
            while keys and self._joined:
                count, wrong = await self.upkeep.mend(list(self._joined), keys[-KEYS_PER_CHECK:])
                first = max(len(keys) - KEYS_PER_CHECK, 0)
                del keys[first : first + count]
                self._warn_of(wrong)
        except BaseException:
            self._since_tick.update(keys)
            self._heard_bytes += sum(map(len, keys)) + _BYTES_PER_KEY * len(keys)
            raise
        self._last_round_done = self._rounds_begun

    def _warn_of(self, keys: Sequence[str]) -> None:
        is_built = all(state.checked for state in self._last_tick.values())
        if keys and is_built and time.monotonic() > self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY_SECONDS
            log.warning("mended the indexes: another program wrote %s without them", quote(keys[0]))


def _lost(index: Index) -> IndexOutOfStep:
    return IndexOutOfStep(index, "Redis has lost a part of the index, to eviction, a flush or a failover")
