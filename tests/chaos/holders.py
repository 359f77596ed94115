"""Holders race for a few locks. Some freeze until theirs has expired, or release it, and go on writing."""

import asyncio
import contextlib
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from time import perf_counter

from msgspec import json

from tests.chaos.callers import OWN, STATE, Caller, append
from tests.chaos.checks import Finding
from tests.chaos.history import Outcome
from tests.chaos.workload import STORE

STALE_WRITE = "a write landed after its lock was lost"
TOKEN_FELL = "a fencing token did not grow"
TWO_HOLDERS = "a lock had two holders"
WRONG_REPLY = "a guarded write did not do what its reply said"
STOPPED = "writes refused for a lost lock"

_RESOURCES, _HOLDERS = 3, 9
_EXPIRY = 1
_SURELY_LASTS = 0.9 * _EXPIRY
_WRITES_FOR_A_LOG = 300


@dataclass
class Grant:
    owner: str
    token: int
    start: float
    end: float
    held_until: float
    """At least."""
    released: float = math.inf
    """At the latest."""
    writes: list["Write"] = field(default_factory=list)


@dataclass
class Write:
    number: int
    log: str | None
    """The list that it adds to. None for a plain save, which no other write can make conflict."""
    start: float
    """It cannot have reached the store before this."""
    outcome: Outcome


class Holders:
    def __init__(self, system, record, chance):
        self.counts = Counter()
        self._caller, self._record, self._chance = Caller(system, chance), record, chance
        self._gates = [gate for store in system.stores for gate in store.gates]
        self._is_delaying = False
        # The hash tag puts a lock and its keys in one slot of a Redis Cluster.
        self._grants = {f"{{lock-{number}}}": [] for number in range(_RESOURCES)}
        self._highest_saved, self._logs = Counter(), defaultdict(set)
        self._numbers, self._found = itertools.count(), []

    async def run(self):
        await asyncio.gather(*map(self._work, itertools.islice(itertools.cycle(self._grants), _HOLDERS)))

    async def findings(self):
        for resource, grants in self._grants.items():
            logs = {log: await self._caller.read(log) for log in self._logs[resource]}
            self._found += [Finding(kind, f"{resource} {what}") for kind, what in check(grants, logs)]
        return self._found

    async def _work(self, resource):
        chance = self._chance
        while not self._record.is_over:
            if not (grant := await self._take(resource)):
                await asyncio.sleep(0.05)
                continue
            for _ in range(chance.randint(1, 4)):
                await self._write(resource, grant)
                if chance.random() < 0.2:
                    await self._renew(resource, grant)
            if chance.random() < 0.1:
                await asyncio.sleep(_EXPIRY * chance.uniform(0.9, 1.5))
                await self._write(resource, grant)
            elif chance.random() < 0.1 and not self._is_delaying:
                await self._save_late(resource, grant)
            # Writes that are under way as the lock changes hands, and one that comes after.
            writes = [self._write(resource, grant) for _ in range(chance.choice([0, 2]))]
            await asyncio.gather(self._release(resource, grant), *writes)
            if chance.random() < 0.3:
                await self._write(resource, grant)

    async def _take(self, resource):
        owner, start = f"owner-{next(self._numbers)}", perf_counter()
        path, wait = f"/v1.0-alpha1/lock/{STORE}", self._chance.choice([0, 0, 1])
        reply = await self._on_lock(path, resource, owner, expiryInSeconds=_EXPIRY, waitInSeconds=wait)
        if not reply.get("success"):
            return None
        self.counts["grants"] += 1
        grant = Grant(owner, reply["fencingToken"], start, perf_counter(), start + _SURELY_LASTS)
        self._grants[resource].append(grant)
        return grant

    async def _renew(self, resource, grant):
        start = perf_counter()
        reply = await self._on_lock(f"{OWN}/renew", resource, grant.owner, expiryInSeconds=_EXPIRY)
        if reply.get("status") == 0:
            grant.held_until = start + _SURELY_LASTS

    async def _release(self, resource, grant):
        grant.held_until = min(grant.held_until, perf_counter())
        if "status" in await self._on_lock(f"/v1.0-alpha1/unlock/{STORE}", resource, grant.owner):
            grant.released = perf_counter()

    async def _on_lock(self, path, resource, owner, **fields):
        reply = await self._caller.send("POST", path, {"resourceId": resource, "lockOwner": owner, **fields})
        return json.decode(reply.body) if reply.outcome is Outcome.OK else {}

    async def _write(self, resource, grant):
        number, log = next(self._numbers), None
        query = _guard(resource, grant)
        if self._chance.random() < 0.3:
            query["metadata.idempotencyKey"] = f"guarded-{number}"
        if self._chance.random() < 0.5:
            await self._check_latest(resource)
            path, body = STATE, [{"key": f"{resource}latest", "value": grant.token}]
        else:
            log = f"{resource}log-{self.counts['guarded writes'] // _WRITES_FOR_A_LOG}"
            if log not in self._logs[resource]:
                await self._caller.start_list(log)
                self._logs[resource].add(log)
            path, body = f"{STATE}/transaction", {"operations": [append(log, [grant.token, number])]}
        start = perf_counter()
        reply = await self._caller.send("POST", path, body, query)
        grant.writes.append(Write(number, log, start, reply.outcome))
        if reply.outcome is Outcome.OK:
            self.counts["guarded writes"] += 1
            if not log:
                self._highest_saved[resource] = max(self._highest_saved[resource], grant.token)
        elif b'"LOCK_NOT_HELD"' in reply.body:
            self.counts[STOPPED] += 1

    async def _save_late(self, resource, grant):
        """The worst moment to freeze: a write that has been sent arrives under the next holder."""
        number, held = next(self._numbers), set()
        mark = f"late-write-{number}."

        def has_the_write(end):
            if not end.faces_server and any(mark.encode() in data for data in end._held):
                held.add(end)
            return end in held

        start, self._is_delaying = perf_counter(), True
        body = [{"key": f"{resource}late", "value": mark}]
        with contextlib.ExitStack() as stack:
            for gate in self._gates:
                stack.enter_context(gate.holding(has_the_write))
            saving = asyncio.create_task(self._caller.send("POST", STATE, body, _guard(resource, grant)))
            while self._grants[resource][-1] is grant and perf_counter() < start + 3 * _EXPIRY:
                await asyncio.sleep(0.02)
            if held:
                start = perf_counter()
                self.counts["writes held back in the network"] += 1
        outcome = (await saving).outcome
        if outcome is Outcome.UNKNOWN and await self._caller.read(f"{resource}late") == mark:
            outcome = Outcome.OK
        grant.writes.append(Write(number, None, start, outcome))
        self._is_delaying = False

    async def _check_latest(self, resource):
        least = self._highest_saved[resource]
        if (token := await self._caller.read(f"{resource}latest") or 0) < least:
            self._found.append(Finding(STALE_WRITE, f"{resource} holds token {token}, saved over {least}"))


def _guard(resource, grant):
    return {"metadata.lockResourceId": resource, "metadata.lockOwner": grant.owner}


def check(grants, logs):
    """The grants of one resource. Each log has [token, number] for its writes, in the store's order."""
    for log, entries in logs.items():
        for (earlier, _), (later, number) in itertools.pairwise(entries):
            if later < earlier:
                yield STALE_WRITE, f"write {number} of token {later} follows token {earlier} in {log}"
    landed = Counter(number for entries in logs.values() for _, number in entries)
    replaced = math.inf  # the first time at which a larger token had been granted
    larger = None
    for grant in sorted(grants, key=lambda grant: grant.token, reverse=True):
        if replaced < grant.start or (larger and larger.token == grant.token):
            yield TOKEN_FELL, f"{grant.owner} got {grant.token}"
        elif replaced < grant.held_until:
            yield TWO_HOLDERS, f"{grant.owner} and a later one"
        for write in grant.writes:
            times = landed[write.number]
            if (times or write.outcome is Outcome.OK) and write.start > min(replaced, grant.released):
                yield STALE_WRITE, f"write {write.number} of {grant.owner}"
            possible = {Outcome.OK: (1,), Outcome.UNKNOWN: (0, 1)}.get(write.outcome, (0,))
            if write.log and times not in possible:
                yield WRONG_REPLY, f"write {write.number} was {write.outcome.value}, and landed {times} times"
        replaced, larger = min(replaced, grant.end), grant
