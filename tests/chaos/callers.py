"""Calls through any sidecar, each on a connection of its own, so that a caller can walk away from one."""

import asyncio
import contextlib
from urllib.parse import urlencode

from msgspec import json

from tests.chaos.history import Outcome
from tests.chaos.over_http import Connection
from tests.chaos.workload import STORE, Reply

STATE, OWN = f"/v1.0/state/{STORE}", f"/statecar/v1/{STORE}"


def append(key, item):
    """A transaction's operation, on a key that holds a list."""
    return {
        "operation": "patch",
        "request": {"key": key, "jsonPatch": [{"op": "add", "path": "/-", "value": item}]},
    }


class Caller:
    def __init__(self, system, chance):
        self._system, self._chance = system, chance

    async def send(self, method, path, body=None, query=None, *, patience=None):
        """Its outcome is unknown if it takes longer than `patience`."""
        loop, reply = asyncio.get_running_loop(), Reply(Outcome.UNKNOWN)
        target = f"{path}?{urlencode(query or {})}"
        try:
            port = self._chance.choice(self._system.sidecars).port
            transport, connection = await loop.create_connection(Connection, "127.0.0.1", port)
        except OSError:
            await asyncio.sleep(0.05)
            return Reply(Outcome.REFUSED)
        with contextlib.closing(transport), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                if not transport.is_closing():
                    reply = await connection.call(method, target, json.encode(body) if body else b"")
        if patience is None and reply.outcome is Outcome.UNKNOWN:
            await asyncio.sleep(0.05)
        return reply

    async def read(self, key):
        while (
            reply := await self.send("GET", f"{STATE}/{key}", None, {"consistency": "strong"})
        ).outcome is not Outcome.OK:
            await asyncio.sleep(0.05)
        return json.decode(reply.body or b"null")

    async def start_list(self, key):
        item = {"key": key, "value": [], "options": {"concurrency": "first-write", "consistency": "strong"}}
        while (await self.send("POST", STATE, [item])).outcome not in (Outcome.OK, Outcome.CONFLICT):
            await asyncio.sleep(0.05)
