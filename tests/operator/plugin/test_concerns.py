"""`check` and `status`, on the report of a real replica whose sidecars use a real Redis."""

import asyncio
import functools
import json
import sys

import msgspec
import pytest

from statecar import __version__
from statecar.components import risks
from statecar.components.definitions.identity import Identity
from statecar.components.read_only import ReadOnlyFlags
from statecar.components.registry import Registry
from statecar.components.sources import wire
from statecar_operator.kube.client import ApiError, path
from statecar_operator.plugin import main
from statecar_operator.plugin.cluster import Install
from statecar_operator.replica.lifecycle import Replica
from statecar_operator.status.report import ReplicaReport
from tests.operator.samples import CONFIG, annotated_pod, until
from tests.operator.world import TLS, World
from tests.support.redis_server import RedisServer
from tests.support.sidecar import component


class Cluster:
    """As the plugin sees one, at one moment."""

    namespace = "shop"

    def __init__(self, pods, report):
        self._pods, self._report = pods, report

    def install(self):
        return Install(CONFIG, 1, [{"metadata": {"name": "operator"}, "status": {"conditions": [READY]}}])

    def report(self, _pod):
        return self._report

    def items(self, url):
        return [
            pod for pod in self._pods if url in (path("pods"), path("pods", pod["metadata"]["namespace"]))
        ]

    def find(self, _url):
        return None

    def call(self, _method, url, *_, **__):
        if url != "/version":
            raise ApiError(403, "forbidden")
        return {"gitVersion": "v1.33.0"}


READY = {"type": "Ready", "status": "True"}


class Shop:
    def __init__(self, world, replica, redis, monkeypatch, capsys):
        self.world, self.redis, self._replica = world, redis, replica
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def define(self, **metadata):
        self.world.apply(component("statestore", "state.redis", redisHost=self.redis.address, **metadata))

    async def start(self, name, version=__version__, flags=None, **annotations):
        async def run(source):
            registry = Registry(Identity("orders"), flags)
            try:
                await source.run(registry)
            finally:
                await registry.close()

        def hello(real, *arguments, **named):
            return real(*arguments, **named | {"version": version})

        with self._monkeypatch.context() as patch:
            if version != __version__:
                patch.setattr(wire, "Hello", functools.partial(hello, wire.Hello))
            await self.world.start(name, run=run, **annotations)
            await until(
                lambda: any(s.caller.pod == name and s.reports for s in self.world.streams.sidecars())
            )

    async def plugin(self, *words):
        report = msgspec.json.decode((await self._replica._report(None)).body, type=ReplicaReport)
        pods = [
            pod | {"status": {"phase": "Running"}} for pod in (await self.world.api.list(path("pods")))[0]
        ]
        self._monkeypatch.setattr(
            "statecar_operator.plugin.cluster.Cluster", lambda *_: Cluster(pods, report)
        )
        self._monkeypatch.setattr(sys, "argv", ["kubectl-statecar", *words])
        with pytest.raises(SystemExit):
            main.main()
        printed = self._capsys.readouterr().out
        return json.loads(printed) if "json" in words else printed

    async def status_when(self, condition):
        async with asyncio.timeout(60):
            while not condition(status := await self.plugin("status", "-o", "json")):
                await asyncio.sleep(0.02)
        return status

    async def findings(self, check):
        found = (await self.plugin("check", "-o", "json"))["findings"]
        return [each for each in found if each["check"] == check and each["result"] != "ok"]


@pytest.fixture
async def shop(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(risks, "INTERVAL_SECONDS", 0.05)
    with RedisServer(tmp_path, "--appendonly", "yes", "--maxmemory", "100mb") as redis:
        async with World(tmp_path) as world:
            replica = Replica(world.api, CONFIG, "operator")
            replica._certificates.serving = TLS["tls.crt"]
            world.directory, world.streams = replica._directory, replica._streams
            await world.directory.resync("")
            shop = Shop(world, replica, redis, monkeypatch, capsys)
            shop.define()
            yield shop


async def test_they_name_older_sidecars_and_missing_ones_with_the_fix(shop):
    await shop.start("current")
    await shop.start("full", **{"statecar.io/sidecar-image": "full"})
    await shop.start("newer", "10000.0.0")
    assert (await shop.plugin("status", "-o", "json"))["concerns"] == []

    await shop.start("released", "", **{"statecar.io/sidecar-image": "full"})
    await shop.start("pinned", "0.0.9", **{"statecar.io/sidecar-image": "statecar:0.0.9"})
    for namespace in ("shop", "bank"):
        bare = annotated_pod()
        bare["metadata"]["name"] = "bare"
        shop.world.api.put("pods", bare, namespace)
    concerns = (await shop.plugin("status", "-o", "json"))["concerns"]
    assert [(each["reason"], each["pods"]) for each in concerns] == [
        ("NoSidecar", ["bare"]),
        ("OlderSidecar", ["pinned"]),
        ("OlderSidecar", ["released"]),
    ]
    assert "remove the annotation statecar.io/sidecar-image" in concerns[1]["fix"]
    assert concerns[2]["fix"].startswith(f"new pods get {CONFIG.sidecar.image}-full too")
    printed = await shop.plugin("status")
    assert all(each["message"] in printed and each["fix"] in printed for each in concerns)
    findings = await shop.findings("pods")
    assert [each["result"] for each in findings] == ["failed", "failed", "warning", "warning"]
    assert findings[2]["message"].endswith(f"0.0.9, than the operator's {__version__}: pinned")


async def test_they_follow_a_redis_that_evicts_and_the_component_stays_ready(shop):
    await shop.start("one")
    await shop.start("two")
    shop.redis.client.config_set("maxmemory-policy", "allkeys-lru")
    status = await shop.status_when(lambda found: [c["pods"] for c in found["concerns"]] == [["one", "two"]])
    assert (status["concerns"][0]["reason"], status["concerns"][0]["component"]) == ("Eviction", "statestore")
    assert status["components"][0]["ready"] == "True"
    (finding,) = await shop.findings("databases")
    assert (finding["result"], finding["fix"]) == ("warning", "set maxmemory-policy to noeviction")
    assert f"shop/statestore can lose state: Redis at {shop.redis.address}" in finding["message"]
    shop.redis.client.config_set("maxmemory-policy", "noeviction")
    await shop.status_when(lambda found: not found["concerns"])


async def test_the_status_says_who_is_read_only_and_who_is_too_old_to_be(shop):
    def says(text):
        return shop.status_when(lambda found: text in found["components"][0]["message"])

    await shop.start("writer")
    await shop.start("reader", flags=ReadOnlyFlags(every_store=True))
    status = await says("It is read-only for some of them.")
    assert [bool(pod["stores"][0]["readOnly"]) for pod in status["pods"]] == [True, False]
    assert "read-only, as this app has the annotation" in await shop.plugin("status")
    shop.define(readOnly="true")
    assert (await says("It is read-only."))["components"][0]["ready"] == "True"
    await shop.world.start("released")  # a stand-in that knows nothing of it
    assert (await says("too old to know readOnly"))["components"][0]["reason"] == "ReadOnlyIgnored"


async def test_they_name_a_read_only_store_that_the_app_lacks(shop):
    await shop.start("one", **{"statecar.io/read-only-stores": "statestore, archive"})
    (finding,) = await shop.findings("pods")
    assert (finding["result"], "has no store archive" in finding["message"]) == ("warning", True)
