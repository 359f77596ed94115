"""Callers read, save and delete actors' state, with no ETags, and each key is checked as a register."""

import asyncio
from collections import Counter

from tests.chaos import checks
from tests.chaos.callers import Caller
from tests.chaos.history import Outcome
from tests.chaos.workload import Client, Record

CALLS = "calls on actor state"

_CALLERS = 4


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
        self._run, self._record, self._chance = record, Record(_CALLERS, revisits=0.2), chance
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
            key = self._record.pick_register(self._chance)
            await self._chance.choice([client.save, client.delete])(key, None)
            await client.read(self._record.pick_register(self._chance))
            await asyncio.sleep(self._chance.uniform(0, 0.1))
