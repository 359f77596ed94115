"""A store with its sidecars, which are started again when they exit, as in a pod."""

import asyncio
import contextlib
import signal
from asyncio import to_thread
from pathlib import Path

from tests.chaos.catalog import STORES
from tests.chaos.indexes import INDEXES
from tests.chaos.stores import SIDECARS
from tests.chaos.through_daprd import ThroughDaprd
from tests.chaos.workload import STORE
from tests.support.behind_daprd import statecar_component
from tests.support.daprd import Daprd
from tests.support.redis_topologies import is_running
from tests.support.sidecar import Sidecar, component


class System(contextlib.AsyncExitStack):
    def __init__(self, folder, options):
        super().__init__()
        self.store = STORES[options.store](folder, options.sidecar == "daprd")
        self.sidecars = []
        self.edition = 0
        self.unasked_exits = 0
        self._folder, self._options = folder, options
        self._restarting = set()

    async def start(self):
        for gate in self.store.gates:
            await self.enter_async_context(gate.open())
        await to_thread(self.store.server.__enter__)
        self.push_async_callback(to_thread, self.store.server.__exit__, None, None, None)
        await to_thread(self.store.prepare)
        for number in range(SIDECARS):
            self.sidecars.append(sidecar := self._make_sidecar(self._manifest(number)))
            self.callback(sidecar.stop, signal.SIGKILL)
        await asyncio.gather(*(to_thread(sidecar.start) for sidecar in self.sidecars))

    def edit(self):
        self.edition += 1
        for number, sidecar in enumerate(self.sidecars):
            sidecar.apply(self._manifest(number))

    async def restart(self, sidecar):
        if sidecar in self._restarting:
            return
        self._restarting.add(sidecar)
        sidecar.kill()
        while not is_running(sidecar):
            try:
                await to_thread(sidecar.start)
            except AssertionError:
                # One that was only slow to start has been killed by now.
                self.unasked_exits += sidecar.process.returncode != -signal.SIGKILL
                await asyncio.sleep(0.5)
        self._restarting.remove(sidecar)

    async def supervise(self):
        while True:
            await asyncio.sleep(0.2)
            for sidecar in self.sidecars:
                if sidecar not in self._restarting and not is_running(sidecar):
                    self.unasked_exits += 1
                    await self.restart(sidecar)

    def _manifest(self, number):
        store = self.store
        metadata = store.metadata(number, self.edition) | (
            {"indexes": INDEXES} if self._options.indexes else {}
        )
        make = statecar_component if self._options.sidecar == "behind-daprd" else component
        return make(STORE, store.type, version=store.version, **metadata)

    def _make_sidecar(self, manifest):
        if self._options.sidecar == "daprd":
            return Daprd(self._folder, manifest)
        if self._options.sidecar == "behind-daprd":
            return self.enter_context(ThroughDaprd(self._folder, manifest))
        if not self._options.plant:
            return Sidecar(self._folder, manifest)
        sidecar = Sidecar(self._folder, manifest)
        sidecar.command[1:3] = [str(Path(__file__).with_name("planted.py")), self._options.plant]
        return sidecar
