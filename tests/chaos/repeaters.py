"""Callers send each write many times under one idempotency key: at once, after hanging up, and much later."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass

from tests.chaos.callers import OWN, STATE, Caller, append
from tests.chaos.checks import Finding
from tests.chaos.history import Outcome

NOT_ONCE = "a repeated write did not apply exactly once"
OTHER_REPLY = "a repeat got another reply than the first"
REPEATS = "repeats"

_CALLERS = 4
_REQUESTS_FOR_A_KEY = 200
_MOST_STOCK = 3


@dataclass
class Request:
    number: int
    path: str
    body: object
    first: tuple | None = None
    """The first reply that was an answer."""

    @property
    def succeeded(self):
        return self.first[0] is Outcome.OK


class Repeaters:
    def __init__(self, system, record, chance):
        self.counts = Counter()
        self._caller, self._record, self._chance = Caller(system, chance), record, chance
        self._numbers, self._answered, self._found = itertools.count(), [], []
        self._expected, self._logs = Counter(), {}

    async def run(self):
        await asyncio.gather(*(self._work() for _ in range(_CALLERS)))

    async def findings(self):
        for key, expected in self._expected.items():
            if (found := await self._caller.read(key) or 0) != expected:
                self._found.append(Finding(NOT_ONCE, f"{key} is {found}, not {expected}"))
        for key, expected in self._logs.items():
            found = Counter(await self._caller.read(key))
            if wrong := (found - Counter(expected)) + (Counter(expected) - found):
                self._found.append(Finding(NOT_ONCE, f"{key} is wrong for requests {sorted(wrong)}"))
        return self._found

    async def _work(self):
        while not self._record.is_over:
            number = next(self._numbers)
            tag = f"{{once-{number // _REQUESTS_FOR_A_KEY}}}"
            await self._chance.choice([self._count, self._trade, self._trade, self._overwrite])(number, tag)
            await self._send(self._chance.choice(self._answered))

    async def _count(self, number, tag):
        await self._settle(Request(number, f"{OWN}/increment", {"key": f"{tag}count"}))
        self._expected[f"{tag}count"] += 1

    async def _trade(self, number, tag):
        """The bounds refuse many. A refusal must stand, though the stock has changed since."""
        stock, log, by = f"{tag}stock", f"{tag}log", self._chance.choice([-1, 1])
        if log not in self._logs:
            await self._caller.start_list(log)
            self._logs.setdefault(log, [])
        change = {"operation": "increment", "request": {"key": stock, "by": by, "min": 0, "max": _MOST_STOCK}}
        request = Request(number, f"{STATE}/transaction", {"operations": [append(log, number), change]})
        await self._settle(request)
        if request.succeeded:
            self._expected[stock] += by
            self._logs[log].append(number)

    async def _overwrite(self, number, tag):
        """A bulk save and then a delete. No repeat of the save may bring a key back."""
        keys = [f"{tag}saved-{number}-{item}" for item in range(self._chance.randint(1, 2))]
        await self._settle(Request(number, STATE, [{"key": key, "value": 1} for key in keys]))
        await self._settle(Request(next(self._numbers), f"{OWN}/delete", [{"key": key} for key in keys]))
        self._expected.update(dict.fromkeys(keys, 0))

    async def _settle(self, request):
        while not request.first:
            patiences = self._chance.choice([[None], [None, None], [self._chance.uniform(0, 0.02), None]])
            await asyncio.gather(*(self._send(request, patience) for patience in patiences))
        self.counts["requests with an idempotency key"] += 1
        self._answered.append(request)

    async def _send(self, request, patience=None):
        query = {"metadata.idempotencyKey": f"once-{request.number}", "consistency": "strong"}
        reply = await self._caller.send("POST", request.path, request.body, query, patience=patience)
        is_refusal = any(word in reply.body for word in (b'"OUT_OF_BOUNDS"', b'"PATCH_FAILED"', b"_REUSED"))
        if reply.outcome not in (Outcome.OK, Outcome.CONFLICT) and not is_refusal:
            await asyncio.sleep(0.05)
        elif not request.first:
            request.first = reply
        elif reply == request.first:
            self.counts[REPEATS] += 1
        else:
            self._found.append(
                Finding(OTHER_REPLY, f"request {request.number}: {request.first}, then {reply}")
            )
