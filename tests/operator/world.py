"""A replica and its sidecars on loopback, with an API server in memory."""

import asyncio
import contextlib
import ssl
from datetime import UTC, datetime

from statecar.components.definitions.model import Problem, StoreReport
from statecar.components.sources.operator import OperatorSource
from statecar_operator.components.directory import Directory
from statecar_operator.components.records import Records
from statecar_operator.injection.pod import inject
from statecar_operator.streams.callers import Callers
from statecar_operator.streams.server import Streams
from statecar_operator.tls import pki
from tests.operator.fake_api import FakeApi
from tests.operator.samples import CONFIG, annotated_pod, password_secret, until

TLS = pki.renew({}, ["localhost"], datetime.now(UTC), 86400, 86400)
TRUST = TLS["ca.crt"].decode()


class Sidecar:
    """Serves any definition whose host is not `bad`, or among those that it is told to hold."""

    def __init__(self, holds=()):
        self.holds = {"bad", *holds}
        self.snapshots = []
        self.stores = {}
        self.move_targets = ()

    def apply(self, snapshot):
        self.snapshots.append(snapshot)
        self.stores = {store.wanted.name: store for store in snapshot.stores}

    def setting(self, name, of="wanted"):
        definition = getattr(self.stores.get("statestore"), of, None)
        return definition and definition.metadata[name]

    def reports(self):
        return [
            StoreReport(
                name=name,
                wanted_generation=store.wanted.generation,
                wanted_revision=store.wanted.revision,
                serving_generation=None if bad else store.wanted.generation,
                serving_revision=None if bad else store.wanted.revision,
                problem=Problem("Not a reason!", "two\nlines" * 1000) if bad else None,
                move_targets=self.move_targets,
            )
            for name, store in self.stores.items()
            for bad in [store.wanted.problem or store.wanted.metadata["redishost"] in self.holds]
        ]

    async def reports_changed(self, seen):
        await until(lambda: self.reports() != seen)
        return self.reports()


class World:
    def __init__(self, folder):
        self.api = FakeApi()
        self.streams = None
        self._folder = folder
        self._sources = {}
        self._serving = []

    async def __aenter__(self):
        (self._folder / "tls.pem").write_bytes(TLS["tls.crt"] + TLS["tls.key"])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "tls.pem")
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", ssl=context)
        self._port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        for name in list(self._sources):
            await self.stop(name)
        self.fail()
        self._server.close()
        await asyncio.gather(*self._serving)

    async def _serve(self, reader, writer):
        self._serving.append(asyncio.current_task())
        if self.streams:
            await self.streams.serve(reader, writer)
        writer.close()

    async def new_directory(self):
        directory = Directory(self.api)
        self.records = Records(self.api, CONFIG, directory)
        await self.records.load_key()
        await directory.resync("")
        await self.records.restore("")
        return directory

    async def lose_every_replica(self):
        """And every pod, so that only the API server remembers anything."""
        assert await self.records.save()
        for name in list(self._sources):
            await self.stop(name)
        self.take_over(await self.new_directory())

    def served(self):
        """The generation that each app is known to have served."""
        served_specs = self.directory.entry(("shop", "statestore")).last_good.all()
        return {
            app_id: served.spec.definition.generation for served in served_specs for app_id in served.apps
        }

    async def set_secret(self, value, name="redis"):
        self.api.put("secrets", password_secret(value, name))
        self.directory.secret_changed(("shop", name))
        await self.directory.resolved("")

    def fail(self):
        if self.streams:
            self.streams.close()
        self.streams = None

    def take_over(self, directory):
        self.fail()
        self.directory = directory
        self.streams = Streams(directory, Callers(self.api, CONFIG), lambda: TRUST)

    def apply(self, component):
        self.directory.components.observe(self.api.put("components", component))

    async def stop(self, name):
        if task := self._sources.pop(name, None):
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def start(
        self, name, app_id="orders", namespace="shop", token=None, holds=(), run=None, **annotations
    ):
        """For a name that was started before, this restarts the container.

        `run(source)` takes the place of the stand-in sidecar.
        """
        folder = self._folder / name
        if not folder.exists():
            folder.mkdir()
            pod, _ = inject(annotated_pod({"app-id": app_id, **annotations}), CONFIG, TRUST)
            pod["metadata"]["name"] = name
            self.api.put("pods", pod, namespace)
        await self.stop(name)
        (folder / "token").write_text(token or f"{namespace}/{name}")
        source = OperatorSource(
            "localhost", self._port, trust=TRUST, token_file=folder / "token", cache_folder=folder
        )
        if run:
            self._sources[name] = asyncio.create_task(run(source))
            return None
        sidecar = Sidecar(holds)
        self._sources[name] = asyncio.create_task(source.run(sidecar))
        if not token:
            await until(lambda: sidecar.snapshots)
        return sidecar
