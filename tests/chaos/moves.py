"""Moves the data from store to store as a user would, with faults aimed at each step of the cutover."""

import asyncio
import contextlib
import itertools
import math
import random
import re
from collections import Counter
from functools import partial
from time import perf_counter

from tests.chaos.checks import Finding
from tests.chaos.faults import LASTING_FAULTS, SIDECAR_FAULTS, Faults, Lane
from tests.chaos.history import Cutover
from tests.chaos.over_http import health_of

UNFINISHED = "a move did not finish"

# What a sidecar sends to a store at each step: the hold, a writer's answer, the switch, and the arrival.
_STEPS = {"hold": b'"hold":"', "held": b'"held":"', "switch": b'"moved":true', "arrival": b'"complete":true'}
_ANY_STEP = re.compile(b"|".join(b"(?P<%s>%s)" % (step.encode(), text) for step, text in _STEPS.items()))
_FAILOVERS = ("crash-primary", "fail-over", "isolate-primary", "freeze-primary")
_PATIENCE = 300


def route(stores):
    """Round one way and then the other, so three stores make all six moves."""
    return itertools.pairwise(itertools.cycle([*stores, stores[0], *stores[:0:-1]]))


class Moves:
    def __init__(self, system, options, record, struck):
        self.finished, self.failovers, self.blocked = Counter(), Counter(), set()
        self.cutovers, self.findings = [], []
        self._system, self._options, self._record, self._struck = system, options, record, struck
        self._deadline = math.inf
        self._awaited = []
        """Each a step, and a future for the number of the sidecar that takes it, if its gate tells."""
        self._held_at = None
        self._has_moved = asyncio.Event()

    async def run(self, report):
        system, options = self._system, self._options
        for store in system.stores:
            for number, gate in enumerate(store.gates):
                gate.overhear = partial(self._overhear, None if store.fails_over else number)
        of_stores = dict.fromkeys(name for store in system.stores for name in store.faults)
        lanes = [Lane(names, options) for names in ((*SIDECAR_FAULTS, *LASTING_FAULTS), of_stores)]
        chance = random.Random(f"{options.seed} moves")
        self._deadline = perf_counter() + options.max_seconds
        for source, target in route(system.stores):
            is_enough = self._record.calls.total() >= options.operations
            if self.findings or self._is_late() or (is_enough and self.finished.total() >= options.moves):
                break
            began = perf_counter()
            self._held_at, self._has_moved = None, asyncio.Event()
            async with asyncio.TaskGroup() as faults:
                for lane in lanes:
                    faults.create_task(self._strike(lane, source, target))
                await self._move(source, target, chance)
            report(f"{source.name} to {target.name}: {perf_counter() - began:.1f}s")
        if not self.finished and not self.findings:
            self.findings.append(Finding(UNFINISHED, "not one"))

    async def _move(self, source, target, chance):
        began, moved_at = perf_counter(), math.inf
        self._record.moves_begun += 1
        await self._edit(chance, source, target, chance.choice([{}, {"moveKeysPerSecond": "0"}]))
        if await self._until(any, lambda health: health.get("move", {}).get("phase") == "Moved"):
            moved_at = perf_counter()
        if not (source.type == target.type and source.keeps_etags and target.keeps_etags):
            self.cutovers.append(Cutover(self._held_at or began, moved_at))
        self._has_moved.set()
        for _, taker in self._awaited:
            taker.set_result(None)
        self._awaited.clear()
        if moved_at < math.inf:
            self.finished[f"{source.name} to {target.name}"] += 1
            await asyncio.sleep(chance.choice([0, 1]))
            await self._edit(chance, target)
            await self._until(all, lambda health: health and not (health["error"] or "move" in health))

    async def _edit(self, chance, *place):
        """It reaches the sidecars one by one."""
        for number in chance.sample(range(len(self._system.sidecars)), len(self._system.sidecars)):
            self._system.point(number, *place)
            await asyncio.sleep(chance.choice([0, 0, 0.3]))

    async def _until(self, enough, is_there):
        give_up = perf_counter() + _PATIENCE
        while not self._is_late():
            healths = await asyncio.gather(*map(health_of, self._system.sidecars))
            if enough(map(is_there, healths)):
                return True
            for health in healths:
                if health.get("move", {}).get("phase") == "Blocked":
                    self.blocked.add(health["move"]["reason"])
            if perf_counter() > give_up:
                self.findings.append(Finding(UNFINISHED, str(healths)))
                break
            await asyncio.sleep(0.2)
        return False

    async def _strike(self, lane, source, target):
        """A few faults for each move, as one that met them all the time could never end."""
        chance = lane.chance
        if not lane.names:
            return
        if chance.random() < 0.4:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_moved.wait(), chance.uniform(0, 5))
            await self._strike_one(lane, source, target, None)
        while not self._has_moved.is_set():
            step, taker = chance.choice([*_STEPS, "hold"]), asyncio.get_running_loop().create_future()
            self._awaited.append((step, taker))
            victim = await taker
            await self._strike_one(lane, source, target, chance.choice([victim, None]))
            if chance.random() < 0.6:
                break

    async def _strike_one(self, lane, source, target, victim):
        name, start = lane.draw(), perf_counter()
        stores = [store for store in (source, source, target) if name in store.faults]
        if stores or name in (*SIDECAR_FAULTS, *LASTING_FAULTS):
            store = lane.chance.choice(stores or [source])
            await Faults(self._system, self._record, lane.chance, store, victim, self._has_moved).strike(name)
            self._struck.append((name, start, perf_counter()))
            if name in _FAILOVERS:
                self.failovers["source" if store is source else "target"] += 1

    def _overhear(self, sidecar, data):
        for found in _ANY_STEP.finditer(data):
            if found.lastgroup == "hold":
                self._held_at = self._held_at or perf_counter()
            for awaited in [each for each in self._awaited if each[0] == found.lastgroup]:
                self._awaited.remove(awaited)
                awaited[1].set_result(sidecar)

    def _is_late(self):
        return perf_counter() > self._deadline
