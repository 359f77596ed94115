"""Callers read, save and delete actors' state, with no ETags, and each key is checked as a register."""

import asyncio
from collections import Counter

from tests.chaos import checks
from tests.chaos.callers import Caller
from tests.chaos.history import Outcome
from tests.chaos.workload import Client, Record

CALLS = "calls on actor state"

_CALLERS = 4
_CALLS_FOR_AN_ACTOR = 10


class _ActorState:
    """Each key is the one key of an actor of its own."""

    def __init__(self, caller):
        self._caller = caller

    async def connect(self):
        pass

    async def get(self, key, consistency):
        reply = await self._caller.send("GET", f"{_route(key)}/state", None, {"consistency": consistency})
        return reply._replace(etag=None)

    def save(self, item):
        return self._change(item, "upsert", value=item["value"])

    def delete(self, item):
        return self._change(item, "delete")

    def _change(self, item, operation, **request):
        body = [{"operation": operation, "request": {"key": "state"} | request}]
        return self._caller.send("POST", _route(item["key"]), body, item["options"])


def _route(key):
    return f"/v1.0/actors/cart/{key}/state"


class Actors:
    def __init__(self, system, record, chance):
        self._run, self._record, self._chance = record, Record(_CALLERS), chance
        self._client = Client(_ActorState(Caller(system, chance)), self._record, chance, "strong", 0)

    @property
    def counts(self):
        return Counter({CALLS: self._record.calls.total()})

    async def run(self):
        await asyncio.gather(*(self._work() for _ in range(_CALLERS)))

    async def findings(self):
        for key in sorted({op.key for op in self._record.history}):
            while not await self._client.read(key):
                pass
        assert self._record.calls[Outcome.OK], self._record.errors
        found = checks.check(self._record.history, [])
        return [finding._replace(key=f"the actor {finding.key}") for finding in found]

    async def _work(self):
        client = self._client
        while not self._run.is_over:
            await self._chance.choice([client.save, client.save, client.delete])(self._pick(), None)
            await client.read(self._pick())
            await asyncio.sleep(self._chance.uniform(0, 0.1))

    def _pick(self):
        """Mostly a recent actor, so that old ones keep what a move may have lost."""
        newest = self._record.calls.total() // _CALLS_FOR_AN_ACTOR
        oldest = 0 if self._chance.random() < 0.1 else max(newest - _CALLERS, 0)
        return str(self._chance.randint(oldest, newest))
