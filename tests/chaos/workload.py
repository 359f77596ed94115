"""Clients that race on a few keys and move money between accounts, and write down what they see."""

import asyncio
import contextlib
import itertools
from collections import Counter
from time import perf_counter
from typing import NamedTuple

from msgspec import json

from tests.chaos.history import ABSENT, Op, Outcome

STORE = "store"
MIXES = ("all", "updates", "transfers")

# Old keys are left alone, so that a write lost later, in a restart, is still there to be missed.
_CALLS_FOR_A_REGISTER = 100
_PAUSE_AFTER_AN_ERROR = 0.05


class Reply(NamedTuple):
    outcome: Outcome
    etag: str | None = None
    body: bytes = b""


class Seen(NamedTuple):
    value: int
    etag: str | None = None
    balance: int = 0
    since: float | None = None


class Record:
    """What all clients share. Keys grow with clients, so that a few race on each."""

    def __init__(self, clients, revisits=0.0):
        """`revisits` is the share of calls that go back to an old key."""
        # The hash tag puts them in one slot of a Redis Cluster, as a transaction there needs.
        self.accounts = [f"{{account}}-{number}" for number in range(clients + 1)]
        self._live_registers = clients // 2 + 1
        self.history = []
        self.calls = Counter()
        self.values = itertools.count(1)
        self.is_over = False
        self.moves_begun = 0
        self.fault_is_ending = asyncio.Event()
        self.errors = Counter()
        self._picks, self._revisits = 0, revisits

    @property
    def answered(self):
        return self.calls[Outcome.OK] + self.calls[Outcome.CONFLICT]

    def pick_register(self, chance):
        self._picks += 1
        if chance.random() < self._revisits:
            return f"register-{chance.randint(0, self._picks // _CALLS_FOR_A_REGISTER)}"
        return f"register-{self._picks // _CALLS_FOR_A_REGISTER + chance.randrange(self._live_registers)}"


class Client:
    def __init__(self, api, record, chance, consistency, pause):
        self.api, self._record, self._chance, self._consistency = api, record, chance, consistency
        self._seen, self._pause = {}, pause

    async def work(self, mix):
        """The mix "updates" has only reads, and saves with an ETag, of keys that exist."""
        while not self._record.is_over:
            if self._pause:
                await asyncio.sleep(self._chance.uniform(0, 2 * self._pause))
            if mix == "updates":
                await self._touch()
            elif mix == "transfers" or self._chance.random() < 0.2:
                await self._transfer()
            else:
                await self._use_register(self._record.pick_register(self._chance))

    async def come_late(self):
        """Calls only as a long fault ends, since a call from before it may rightly see an old value."""
        while not self._record.is_over:
            await self.api.connect()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._record.fault_is_ending.wait(), 0.5)
                if self._chance.random() < 0.6:
                    await self._transfer()
                else:
                    await self.save(self._record.pick_register(self._chance), None)

    async def read(self, key):
        """None if it failed."""
        reply, start, end = await self._call(self.api.get, key, self._consistency)
        if reply.outcome is not Outcome.OK:
            return None
        stored = json.decode(reply.body) if reply.body else {"write": ABSENT, "balance": 0}
        seen = self._seen[key] = Seen(stored["write"], reply.etag, stored["balance"], start)
        self._record.history.append(Op(key, False, seen.value, start, end, etag=seen.etag))
        return seen

    async def save(self, key, over):
        """`over` is what the key must hold, or None for a plain save."""
        value = next(self._record.values)
        item = self._item(key, value, over, over.balance if over else 0)
        reply, start, end = await self._call(self.api.save, item)
        self._note_write(key, value, over, reply, start, end)
        if reply.etag:
            self._seen[key] = Seen(value, reply.etag, since=start)
        return reply.outcome

    async def _use_register(self, key):
        # What this client saw last may be long out of date, which is the point.
        seen, dice = self._seen.get(key), self._chance.random()
        if not seen or self._chance.random() < 0.5:
            seen = await self.read(key)
        if not seen or dice < 0.15:
            return
        if dice < 0.65:
            await self.save(key, seen)
        elif dice < 0.75:
            await self.save(key, Seen(ABSENT))
        elif dice < 0.87:
            await self.save(key, None)
        else:
            await self.delete(key, seen if seen.etag and dice < 0.96 else None)

    async def delete(self, key, over):
        reply, start, end = await self._call(self.api.delete, self._item(key, ABSENT, over, 0))
        self._note_write(key, ABSENT, over, reply, start, end)

    async def _touch(self):
        key = self._chance.choice(self._record.accounts)
        if seen := await self.read(key):
            await self.save(key, seen)

    async def _transfer(self):
        keys, amount = self._chance.sample(self._record.accounts, 2), self._chance.randrange(1, 1000)
        before = [await self.read(key) for key in keys]
        if not all(before):
            return
        value = next(self._record.values)
        items = [
            self._item(key, value, seen, seen.balance + change)
            for key, seen, change in zip(keys, before, (-amount, amount), strict=True)
        ]
        reply, start, end = await self._call(self.api.transact, items)
        for key, seen in zip(keys, before, strict=True):
            self._note_write(key, value, seen, reply, start, end, in_transaction=True)

    def _note_write(self, key, value, over, reply, start, end, in_transaction=False):
        expected, since = over and over.value, over.since if over and over.etag else None
        self._record.history.append(
            Op(key, True, value, start, end, reply.outcome, expected, reply.etag, in_transaction, since)
        )

    def _item(self, key, value, over, balance):
        options = {"consistency": self._consistency} | ({"concurrency": "first-write"} if over else {})
        item = {"key": key, "value": {"write": value, "balance": balance}, "options": options}
        return item | {"etag": over.etag} if over and over.etag else item

    async def _call(self, send, *request):
        await self.api.connect()
        start = perf_counter()
        reply = await send(*request)
        end, outcome = perf_counter(), reply.outcome
        self._record.calls[outcome] += 1
        if outcome in (Outcome.REFUSED, Outcome.UNKNOWN):
            self._record.errors[reply.body] += 1
            await asyncio.sleep(_PAUSE_AFTER_AN_ERROR)
        return reply, start, end
