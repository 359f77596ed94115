"""The faults. Each one strikes, and has healed when it returns."""

import contextlib
import signal
import sqlite3
from asyncio import sleep, to_thread

SIDECAR_FAULTS = ("kill-sidecar", "freeze-sidecar")


class Faults:
    def __init__(self, system, chance):
        self._system, self._store, self._chance = system, system.store, chance

    def strike(self, name):
        return getattr(self, name.replace("-", "_"))()

    async def kill_sidecar(self):
        await self._system.restart(self._chance.choice(self._system.sidecars))

    async def freeze_sidecar(self):
        process = self._chance.choice(self._system.sidecars).process
        process.send_signal(signal.SIGSTOP)
        try:
            await sleep(self._a_while())
        finally:
            process.send_signal(signal.SIGCONT)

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
        await to_thread(self._system.edit)
        await sleep(0.5)

    async def rotate_password(self):
        """The hard way: the old one stops working before the sidecars have the new one."""
        await to_thread(self._store.change_password, f"password-{self._system.edition + 1}")
        await sleep(self._chance.random())
        await self.reload()

    async def crash_primary(self):
        """With one or both replicas behind, so that it takes writes with it."""
        sentinels = self._store.server
        await to_thread(sentinels.settle)
        old = sentinels.primary
        gate = self._store.gate_of[old]
        feeds = [end for end in gate.ends if end.feeds_a_replica][: self._chance.choice([1, 2])]
        with gate.holding(lambda end: end in feeds):
            await sleep(self._chance.uniform(0.2, 0.8))
            old.kill()
            gate.cut()
        await to_thread(sentinels.settle, old)
        await to_thread(sentinels.bring_back, old)

    async def isolate_primary(self):
        """When the network heals, it still takes itself for the primary, and gets the writes that waited."""
        sentinels = self._store.server
        await to_thread(sentinels.settle)
        old = sentinels.primary
        with self._store.gate_of[old].holding():
            while sentinels.public_ports[old] == (await to_thread(sentinels.sentinels[0].view))["port"]:
                await sleep(0.2)
        await to_thread(sentinels.settle)

    async def fail_over(self):
        await to_thread(self._store.server.settle)
        await to_thread(self._store.server.fail_over)

    def _a_while(self):
        """Often longer than the Component's timeouts."""
        return self._chance.choice([0.2, 1, 3])

    def _some_gates(self):
        return self._chance.sample(self._store.gates, self._chance.choice([1, 1, 2, 3]))
