"""The faults. Each one strikes, and has healed when it returns."""

import contextlib
import random
import signal
import sqlite3
from asyncio import sleep, to_thread, wait_for

SIDECAR_FAULTS = ("kill-sidecar", "freeze-sidecar")
LASTING_FAULTS = ("freeze-until-moved", "stall-until-moved")
"""One sidecar misses a cutover."""


@contextlib.contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Lane:
    """Faults that strike one after another, in rounds that have each once."""

    def __init__(self, names, options):
        self.names = [name for name in names if options.faults is None or name in options.faults]
        self.chance = random.Random(f"{options.seed} {self.names}")
        self._order = []

    def draw(self):
        self._order = self._order or self.chance.sample(self.names, len(self.names))
        return self._order.pop()


class Faults:
    def __init__(self, system, record, chance, store, victim=None, has_moved=None):
        """`victim` is the number of a sidecar that must be among those struck."""
        self._system, self._store, self._record, self._chance = system, store, record, chance
        self._victim, self._has_moved = victim, has_moved

    def strike(self, name):
        return getattr(self, name.replace("-", "_"))()

    async def kill_sidecar(self):
        await self._system.restart(self._one_of(self._system.sidecars))

    async def freeze_sidecar(self):
        with _frozen(self._one_of(self._system.sidecars).process):
            await sleep(self._a_while())

    async def freeze_until_moved(self):
        with _frozen(self._one_of(self._system.sidecars).process):
            await self._outlast_the_move()

    async def stall_until_moved(self):
        """Where the gates are those of servers, none of them cuts off just one sidecar."""
        if self._store.fails_over:
            return await self.freeze_until_moved()
        with self._one_of(self._store.gates).holding():
            return await self._outlast_the_move()

    async def cut(self):
        for gate in self._some_gates():
            gate.cut()

    async def stall(self):
        with contextlib.ExitStack() as stack:
            for gate in self._some_gates():
                stack.enter_context(gate.holding())
            await sleep(self._a_while())

    async def drop_replies(self):
        with contextlib.ExitStack() as stack:
            for gate in self._some_gates():
                stack.enter_context(gate.holding(lambda end: end.faces_server and not end.feeds_a_replica))
                stack.callback(gate.cut)
            await sleep(self._chance.uniform(0.1, 0.4))

    async def restart_store(self):
        await to_thread(self._store.crash)
        await sleep(self._chance.random())
        await to_thread(self._store.server.start)

    async def lock_file(self):
        with contextlib.closing(sqlite3.connect(self._store.path, 60, check_same_thread=False)) as database:
            with contextlib.suppress(sqlite3.OperationalError):  # the sidecars never let go
                await to_thread(database.execute, "BEGIN EXCLUSIVE")
            await sleep(self._a_while())

    async def reload(self):
        self._system.edit()  # not on a thread, where it would race the edits of a move
        await sleep(0.5)

    async def rotate_password(self):
        """The hard way: the old one stops working before the sidecars have the new one."""
        await to_thread(self._store.change_password, f"password-{self._system.edition + 1}")
        await sleep(self._chance.random())
        await self.reload()

    async def crash_primary(self):
        """With some or all of its replicas behind, so that it takes writes with it."""
        old = await self._a_primary()
        gate = self._store.gate_of[old]
        feeds = [end for end in gate.ends if end.feeds_a_replica][: self._chance.choice([1, 2])]
        with gate.holding(lambda end: end in feeds):
            await sleep(self._a_while())
            await to_thread(self._store.crash_primary, old)
            gate.cut()
        await to_thread(self._store.replace, old)
        await to_thread(self._store.bring_back, old)

    async def isolate_primary(self):
        """When the network heals, it still takes itself for the primary, and gets the writes that waited."""
        old = await self._a_primary()
        with self._store.gate_of[old].holding():
            await to_thread(self._store.replace, old)
        await to_thread(self._store.primaries)

    async def freeze_primary(self):
        """The same for a server that its peers reach past the gate."""
        old = await self._a_primary()
        with _frozen(old.process):
            await to_thread(self._store.replace, old)
        await to_thread(self._store.primaries)

    async def fail_over(self):
        await to_thread(self._store.fail_over, await self._a_primary())

    async def move_slots(self):
        await to_thread(self._store.move_slots, self._keys_in_use(), self._chance)

    async def _outlast_the_move(self):
        with contextlib.suppress(TimeoutError):
            await wait_for(self._has_moved.wait(), 30)
        await sleep(self._a_while())
        self._record.fault_is_ending.set()
        self._record.fault_is_ending.clear()
        await sleep(0.2)

    def _one_of(self, choices):
        return self._chance.choice(choices) if self._victim is None else choices[self._victim % len(choices)]

    async def _a_primary(self):
        return self._chance.choice(await to_thread(self._store.primaries))

    def _keys_in_use(self):
        return sorted({op.key for op in self._record.history[-200:]})

    def _a_while(self):
        """Often longer than the Component's timeouts."""
        return self._chance.choice([0.2, 1, 3])

    def _some_gates(self):
        gates = self._store.gates
        first = self._one_of(gates)
        others = [gate for gate in gates if gate is not first]
        return [first, *self._chance.sample(others, min(self._chance.choice([0, 0, 1, 2]), len(others)))]
