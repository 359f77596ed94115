"""The sidecar's source and the operator's streams, talking TLS to each other on loopback."""

import asyncio
import contextlib
import json
import random
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from statecar.definitions.model import Problem, StoreReport
from statecar.definitions.operator import OperatorSource
from statecar_operator import pki
from statecar_operator.callers import Callers
from statecar_operator.directory import Directory
from statecar_operator.injection.pod import inject
from statecar_operator.kube import path
from statecar_operator.streams import Streams
from tests.operator.fake_api import FakeApi
from tests.operator.samples import CONFIG, annotated_pod, password_secret, redis_component, until

TLS = pki.renew({}, ["localhost"], datetime.now(UTC), 86400, 86400)
TRUST = TLS["ca.crt"].decode()


class Sidecar:
    """Serves any definition whose host is not `bad`."""

    def __init__(self):
        self.snapshots = []
        self.stores = {}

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
            )
            for name, store in self.stores.items()
            for bad in [store.wanted.metadata["redishost"] == "bad" or store.wanted.problem]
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
            await self._stop(name)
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
        await directory.resync("")
        return directory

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

    async def _stop(self, name):
        if task := self._sources.pop(name, None):
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def start(self, name, app_id="orders", namespace="shop", token=None):
        """For a name that was started before, this restarts the container."""
        folder = self._folder / name
        if not folder.exists():
            folder.mkdir()
            pod, _ = inject(annotated_pod({"app-id": app_id}), CONFIG, TRUST)
            pod["metadata"]["name"] = name
            self.api.put("pods", pod, namespace)
        await self._stop(name)
        (folder / "token").write_text(token or f"{namespace}/{name}")
        source = OperatorSource(
            "localhost", self._port, trust=TRUST, token_file=folder / "token", cache_folder=folder
        )
        sidecar = Sidecar()
        self._sources[name] = asyncio.create_task(source.run(sidecar))
        if not token:
            await until(lambda: sidecar.snapshots)
        return sidecar


@pytest.fixture
async def world(tmp_path, monkeypatch):
    monkeypatch.setattr("statecar.definitions.operator.FIRST_WAIT_SECONDS", 0.02)
    async with World(tmp_path) as world:
        world.api.put("secrets", password_secret("first\n"))
        world.api.put("components", redis_component())
        world.take_over(await world.new_directory())
        yield world


async def test_a_pod_gets_only_its_namespace_and_scope(world):
    world.api.put("components", redis_component("theirs", scopes=["bank"]))
    await world.directory.resync("")
    assert list((await world.start("orders")).stores) == ["statestore"]
    assert sorted((await world.start("bank", "bank")).stores) == ["statestore", "theirs"]
    assert (await world.start("far", "bank", "next-door")).stores == {}


async def test_a_bad_token_gets_nothing(world, caplog):
    sidecar = await world.start("orders", token="shop/nobody")
    await until(lambda: "not a pod's token" in caplog.text)
    assert sidecar.snapshots == []


async def test_edits_secrets_scopes_and_deletions_are_followed(world):
    sidecar = await world.start("orders")
    assert sidecar.setting("redispassword") == "first"
    world.api.put("secrets", password_secret("second"))
    world.directory.secret_changed(("shop", "redis"))
    await until(lambda: sidecar.setting("redispassword") == "second")
    world.apply(redis_component(scopes=["bank"]))
    await until(lambda: not sidecar.stores)
    world.apply(redis_component(host="other"))
    await until(lambda: sidecar.setting("redishost") == "other")
    world.api.remove("components", "statestore")
    await world.directory.resync("")
    await until(lambda: not sidecar.stores)


async def test_a_resync_or_an_edit_out_of_scope_sends_nothing(world):
    sidecar = await world.start("orders")
    await until(lambda: world.streams.sidecars()[0].sent.stores["statestore"].proven)
    updates = REGISTRY.get_sample_value("statecar_operator_updates_total")
    world.api.put("components", redis_component("theirs", scopes=["bank"]))
    await world.directory.resync("")
    world.directory.resiliencies.observe(world.api.put("resiliencies", {"metadata": {"name": "last"}}))
    await until(lambda: sidecar.snapshots[-1].resiliencies)
    assert REGISTRY.get_sample_value("statecar_operator_updates_total") == updates + 1


async def test_after_a_bad_edit_only_apps_that_had_the_last_good_definition_get_it(world):
    world.apply(redis_component(host="good", scopes=["orders"]))
    first = await world.start("first")
    await until(lambda: getattr(world.directory.entry(("shop", "statestore")).proven, "scopes", None))
    world.apply(redis_component(host="bad", scopes=["orders", "bank"]))
    await until(lambda: first.setting("redishost") == "bad")
    assert (await world.start("late")).setting("redishost", of="proven") == "good"
    assert (await world.start("bank", "bank")).setting("redishost", of="proven") is None

    await until(lambda: any(tally.problem for tally in world.streams.census().tallies))
    problem = next(tally.problem for tally in world.streams.census().tallies if tally.problem)
    assert (problem.reason, "\n" in problem.message, len(problem.message)) == ("StoreFailure", False, 1000)


async def test_a_restarted_container_serves_from_its_cache_and_catches_up(world, tmp_path):
    await world.start("orders")
    world.fail()
    world.api.put("components", redis_component(host="other"))
    sidecar = await world.start("orders")
    assert sidecar.setting("redishost") == "redis:6379"
    assert (tmp_path / "orders/definitions.json").stat().st_mode & 0o077 == 0
    world.take_over(await world.new_directory())
    await until(lambda: sidecar.setting("redishost") == "other")


async def test_sidecars_spread_their_attempts_to_reconnect(tmp_path, monkeypatch):
    async def refused(*_):
        raise ConnectionRefusedError

    async def waits_of_a_sidecar():
        waits = []

        async def sleep(seconds):
            waits.append(seconds)
            if len(waits) == 6:
                raise StopAsyncIteration

        monkeypatch.setattr("statecar.definitions.operator.asyncio", SimpleNamespace(sleep=sleep))
        source = OperatorSource("localhost", 1, trust=TRUST, token_file=tmp_path, cache_folder=tmp_path)
        with pytest.raises(StopAsyncIteration):
            await source._stay_connected(Sidecar())
        return waits

    monkeypatch.setattr(OperatorSource, "_follow", refused)
    monkeypatch.setattr("statecar.definitions.operator.random", random.Random(1))
    attempts = zip(*[await waits_of_a_sidecar() for _ in range(100)], strict=True)
    for waits, longest in zip(attempts, (1, 2, 4, 8, 8, 8), strict=True):
        assert {int(4 * wait / longest) for wait in waits} == {0, 1, 2, 3}


async def test_a_replica_that_is_behind_undoes_nothing(world):
    behind = await world.new_directory()
    sidecar = await world.start("orders")
    world.api.put("secrets", password_secret("second"))
    world.api.put("components", redis_component("new"))
    await world.directory.resync("")
    await until(lambda: "new" in sidecar.stores and sidecar.setting("redispassword") == "second")
    seen = len(sidecar.snapshots)
    world.take_over(behind)
    await until(lambda: world.streams.census().tallies)
    for snapshot in sidecar.snapshots[seen - 1 :]:
        assert [store.wanted.metadata["redispassword"] for store in snapshot.stores] == ["second"] * 2


@pytest.mark.parametrize("replica", ["running", "new"])
async def test_a_secret_that_cannot_be_read_stalls_nothing_and_takes_no_store_away(
    world, monkeypatch, tmp_path, replica
):
    monkeypatch.setattr("statecar_operator.directory.RETRY_SECONDS", 0.02)
    near, far = await world.start("orders"), await world.start("far", namespace="next-door")
    cache = tmp_path / "orders/definitions.json"
    await until(lambda: json.loads(cache.read_text())["stores"]["statestore"]["proven"])
    world.fail()
    world.api.failing.add(path("secrets", "shop", "redis"))
    for namespace in ("shop", "next-door"):
        world.api.put("secrets", password_secret("own", name="own"), namespace)
        world.api.put("components", redis_component("new", secret="own"), namespace)
    directory = world.directory if replica == "running" else Directory(world.api)
    await asyncio.wait_for(directory.resync(""), 30)
    world.take_over(directory)
    await until(lambda: "new" in near.stores and "new" in far.stores)
    assert directory.entry(("shop", "statestore")).problem.reason == "UnreadableSecret"
    assert near.setting("redispassword", of="proven") == "first"

    world.api.put("secrets", password_secret("second"))
    world.api.failing.clear()
    await until(lambda: not near.stores["statestore"].wanted.problem)
    assert near.setting("redispassword") == "second"


@pytest.mark.parametrize(
    ("secret", "reason"),
    [
        (password_secret("x", name="other"), "MissingSecret"),
        ({"metadata": {"name": "own"}}, "MissingSecretKey"),
        (password_secret(b"\xff\xfe", name="own"), "InvalidSecret"),
    ],
)
async def test_a_secret_that_cannot_be_used_spoils_only_its_own_store(world, secret, reason):
    world.api.put("secrets", secret)
    world.api.put("components", redis_component("spoiled", secret="own"))
    await world.directory.resync("")
    stores = (await world.start("orders")).stores
    assert (stores["spoiled"].wanted.problem.reason, stores["statestore"].wanted.problem) == (reason, None)
