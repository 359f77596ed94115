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


def _make_store(name, folder, options):
    store = STORES[name](folder, options.sidecar == "daprd")
    store.name = name
    return store


class System(contextlib.AsyncExitStack):
    def __init__(self, folder, options):
        super().__init__()
        self.stores = [_make_store(name, folder, options) for name in (options.store, *options.move_to)]
        self.store = self.stores[0]
        self._places = [(self.store, None, {})] * SIDECARS
        self.sidecars = []
        self.edition = 0
        self.unasked_exits = 0
        self._folder, self._options = folder, options
        self._restarting = set()

    async def start(self):
        for store in self.stores:
            for gate in store.gates:
                await self.enter_async_context(gate.open())
            await to_thread(store.server.__enter__)
            self.push_async_callback(to_thread, store.server.__exit__, None, None, None)
            await to_thread(store.prepare)
        for number in range(SIDECARS):
            self.sidecars.append(sidecar := self._make_sidecar(*self._manifests(number)))
            self.callback(sidecar.stop, signal.SIGKILL)
        await asyncio.gather(*(to_thread(sidecar.start) for sidecar in self.sidecars))

    def edit(self):
        self.edition += 1
        for number, sidecar in enumerate(self.sidecars):
            sidecar.apply(*self._manifests(number))

    def point(self, number, store, target=None, settings=None):
        """Edits one sidecar's Component to name `store`, and to move to any `target`."""
        self._places[number] = store, target, settings
        self.sidecars[number].apply(*self._manifests(number))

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

    def _manifests(self, number):
        store, target, settings = self._places[number]
        if not target:
            return [self._manifest(STORE, store, number)]
        return [
            self._manifest(STORE, store, number, moveTo="next", **settings),
            # A frozen sidecar's write may have landed there since it was left.
            self._manifest("next", target, number, allowDeleteByPrefix="true"),
        ]

    def _manifest(self, name, store, number, **metadata):
        metadata |= store.metadata(number, self.edition)
        if self._options.indexes:
            metadata["indexes"] = INDEXES
        if self._options.actors and name == STORE:
            metadata["actorStateStore"] = "true"
        if self._options.is_fault_free:  # then a timeout could only mean a slow machine
            metadata |= {field: "60s" for field in ("timeout", "readTimeout") if field in metadata}
        make = statecar_component if self._options.sidecar == "behind-daprd" else component
        return make(name, store.type, version=store.version, **metadata)

    def _make_sidecar(self, manifest):
        if self._options.sidecar == "daprd":
            return Daprd(self._folder, manifest)
        if self._options.sidecar == "behind-daprd":
            return self.enter_context(ThroughDaprd(self._folder, manifest))
        changes = [*filter(None, [self._options.plant]), *["stop-token-clock"] * self._options.locks]
        if not changes:
            return Sidecar(self._folder, manifest)
        sidecar = Sidecar(self._folder, manifest)
        sidecar.command[1:3] = [str(Path(__file__).with_name("planted.py")), ",".join(changes)]
        return sidecar
