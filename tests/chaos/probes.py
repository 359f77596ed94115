"""With --indexes: while the faults strike, a query must find each key that has just been written."""

import asyncio
import json
from collections import Counter

import httpx
import redis

from tests.chaos.checks import Finding
from tests.chaos.workload import STORE

_AT_ONCE = 4
_QUERY = f"/v1.0-alpha1/state/{STORE}/query?consistency=strong"


class Probes:
    def __init__(self, system, record, chance):
        self.keys, self.findings, self.answers = [], [], Counter()
        self._system, self._record, self._chance = system, record, chance

    async def run(self):
        async with httpx.AsyncClient(timeout=30, trust_env=False) as self._http:
            await asyncio.gather(*(self._probe() for _ in range(_AT_ONCE)))

    async def _probe(self):
        while not self._record.is_over:
            await asyncio.sleep(0.05)
            key, mark = f"probe-{len(self.keys)}", -10 - len(self.keys)
            self.keys.append(key)
            if not await self._write(key, {"write": mark, "balance": 0}):
                continue
            if not (reply := await self._post(_QUERY, {"filter": {"EQ": {"write": mark}}})):
                continue
            page = reply.json() if reply.content else {"results": []}
            if [row["key"] for row in page["results"]] == [key]:
                self.answers["from an index" if page["metadata"]["keysRead"] == "1" else "by a scan"] += 1
            else:
                self.findings.append(Finding("a query missed a row", key))

    async def _write(self, key, value):
        store = self._system.store
        if store.type == "state.redis" and not store.fails_over and self._chance.random() < 0.5:
            return await asyncio.to_thread(_write_as_dapr, store.server, key, value)
        item = {"key": key, "value": value, "options": {"consistency": "strong"}}
        return await self._post(f"/v1.0/state/{STORE}", [item])

    async def _post(self, path, body):
        """To any sidecar. None if it failed."""
        try:
            reply = await self._http.post(self._chance.choice(self._system.sidecars).url + path, json=body)
        except httpx.TransportError:
            return None
        return reply if reply.is_success else None


def _write_as_dapr(server, key, value):
    try:
        return server.client.hset(f"app||{key}", mapping={"data": json.dumps(value), "version": 1})
    except redis.RedisError:
        return False
