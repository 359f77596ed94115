"""A caller saves keys that expire, and checks that each keeps its expiry until it is gone for good."""

import asyncio
import itertools
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from msgspec import json

from tests.chaos.callers import STATE, Caller
from tests.chaos.checks import Finding
from tests.chaos.history import Outcome

EARLY = "a key expired early, or was about to"
LATE = "a key lost its expiry, or outlasted it"
LIVE, GONE = "reads of a key that will expire", "reads of an expired key"

_STRONG = {"consistency": "strong"}
_ROUNDING_SECONDS = 2
_KEYS_AT_ONCE = 20
# A copy's expiry counts from when it lands, and a fault may hold it up.
_LONGEST_DELAY = 10


@dataclass
class Saved:
    key: str
    earliest: float
    latest: float
    """Its expiry is between these, but for what moves add."""
    moves: int


class Expirers:
    def __init__(self, system, record, chance):
        self.counts = Counter()
        self._caller, self._record, self._chance = Caller(system, chance), record, chance
        self._saved, self._found = [], {}

    async def run(self):
        for number in itertools.takewhile(lambda _: not self._record.is_over, itertools.count()):
            key, ttl, began = f"expiring-{number}", self._chance.choice([2, 5, 20, 3600]), time.time()
            item = {"key": key, "value": 1, "metadata": {"ttlInSeconds": str(ttl)}, "options": _STRONG}
            moves = self._record.moves_begun
            if (await self._caller.send("POST", STATE, [item])).outcome is Outcome.OK:
                self._saved.append(Saved(key, began + ttl, time.time() + ttl, moves))
                await self._check(self._chance.sample(self._saved, min(len(self._saved), _KEYS_AT_ONCE)))
            await asyncio.sleep(0.1)

    async def findings(self):
        for first in range(0, len(self._saved), _KEYS_AT_ONCE):
            while not await self._check(self._saved[first : first + _KEYS_AT_ONCE]):
                await asyncio.sleep(0.05)
        return list(self._found.values())

    async def _check(self, saved):
        """Says whether the store answered."""
        keys = {"keys": [each.key for each in saved]}
        reply = await self._caller.send("POST", f"{STATE}/bulk", keys, _STRONG)
        if reply.outcome is not Outcome.OK or any(row.get("error") for row in json.decode(reply.body)):
            return False
        for each, row in zip(saved, json.decode(reply.body), strict=True):
            self.counts[LIVE if "data" in row else GONE] += 1
            expiry = _expiry(row) if "data" in row else time.time()
            moves = self._record.moves_begun - each.moves + 1
            if expiry < each.earliest - _ROUNDING_SECONDS:
                self._found.setdefault(each.key, Finding(EARLY, f"{each}: {row}"))
            elif "data" in row and expiry > each.latest + _LONGEST_DELAY + moves * _ROUNDING_SECONDS:
                self._found.setdefault(each.key, Finding(LATE, f"{each}: {row}"))
        return True


def _expiry(row):
    written = row.get("metadata", {}).get("ttlExpireTime")
    return datetime.fromisoformat(written).timestamp() if written else float("inf")
