"""What replicas make of each other, and of taking the lead."""

import asyncio
from types import SimpleNamespace

from statecar_operator.callers import Callers
from statecar_operator.directory import Directory
from statecar_operator.peers import Peers
from statecar_operator.status import StatusWriter
from statecar_operator.streams import Streams
from tests.operator.fake_api import FakeApi
from tests.operator.samples import CONFIG, TRUST, password_secret, redis_component, until


async def test_a_peer_that_has_lost_its_address_stops_nothing():
    def replica(name, **status):
        metadata = {"name": name, "creationTimestamp": "2026-01-01T00:00:00Z"}
        return {"metadata": metadata, "spec": {"serviceAccountName": CONFIG.name}, "status": status}

    async def listed(*_):
        ready = [{"type": "Ready", "status": "True"}]
        return [replica("own", phase="Running", conditions=ready), replica("rebooted", phase="Running")], 1

    kube = SimpleNamespace(list=listed)
    peers = Peers(kube, CONFIG, Directory(kube), own_pod="own", trust=lambda: TRUST)
    running = asyncio.create_task(peers.run())
    await until(lambda: peers.leading)
    assert not running.done()
    running.cancel()


async def test_beside_dapr_a_warning_that_was_due_before_any_replica_led_is_posted_once(monkeypatch):
    monkeypatch.setattr("statecar_operator.status.NEWS_SECONDS", 0)
    api, events = FakeApi(), []
    api.put("components", redis_component(secret="absent"))
    directory = Directory(api)
    await directory.resync("")

    async def post(method, url, body):
        events.append((body["type"], body["reason"]))

    peers = SimpleNamespace(leading=False, all_heard=True, censuses={})
    streams = Streams(directory, Callers(api, CONFIG), lambda: TRUST)
    writer = StatusWriter(SimpleNamespace(call=post), directory, streams, peers, events_only=True)
    warning = ("Warning", "MissingSecret")
    for peers.leading, expected in ((False, []), (True, [warning]), (True, [warning])):
        await writer._publish_what_is_due()
        assert events == expected


async def test_no_store_is_called_healthy_while_a_replica_is_unheard(monkeypatch):
    monkeypatch.setattr("statecar_operator.status.NEWS_SECONDS", 0)
    api, reasons = FakeApi(), []
    api.put("secrets", password_secret("first"))
    api.put("components", redis_component())
    directory = Directory(api)
    await directory.resync("")

    async def post(method, url, body):
        reasons.append(body["reason"])

    peers = SimpleNamespace(leading=True, censuses={})
    streams = Streams(directory, Callers(api, CONFIG), lambda: TRUST)
    writer = StatusWriter(SimpleNamespace(call=post), directory, streams, peers, events_only=True)
    for peers.all_heard, doubt_seconds, expected in (
        (True, 1000, ["Valid"]),
        (False, 1000, []),
        (False, 0, ["ReplicaUnheard"]),
        (True, 1000, ["Valid"]),
    ):
        monkeypatch.setattr("statecar_operator.status.DOUBT_SECONDS", doubt_seconds)
        reasons.clear()
        await writer._publish_what_is_due()
        assert reasons == expected
