"""How much the mover does at once, and when, so that the app's calls seldom wait behind it."""

import asyncio
import math
from time import monotonic

_BATCHES_PER_SECOND = 50
"""At most, when paced. Each costs a commit, and a call may have to wait for one."""
_BATCHES_PER_PAGE = 4
_FEWEST_KEYS, _MOST_KEYS = 8, 2000


class Pace:
    def __init__(self, keys_per_second: int) -> None:
        """0 is unpaced."""
        self._rate = keys_per_second or math.inf
        self._seconds_per_batch = self._next_batch_at = 0.0

    @property
    def batch_keys(self) -> int:
        """Small batches cannot keep the pace if each is slow, as with a distant store or a busy sidecar."""
        keys = self._rate * max(self._seconds_per_batch, 1 / _BATCHES_PER_SECOND)
        return int(min(max(keys, _FEWEST_KEYS), _MOST_KEYS))

    @property
    def page_keys(self) -> int:
        return min(_BATCHES_PER_PAGE * self.batch_keys, _MOST_KEYS)

    async def wait_for_turn(self, keys: int) -> None:
        now = monotonic()
        turn = max(self._next_batch_at, now)
        self._next_batch_at = turn + keys / self._rate
        await asyncio.sleep(turn - now)

    def batch_took(self, seconds: float) -> None:
        self._seconds_per_batch += (seconds - self._seconds_per_batch) * 0.1
