"""Sidecars without a transport, in one event loop, so that a test can stop one at an exact step."""

import asyncio
import itertools
import uuid

import pytest

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Snapshot
from statecar.components.registry import Registry
from statecar.moving import abandoned, following, mover, relocation, tenure
from statecar.state import election, lease, move_gate
from statecar.testing.harness import STORE, Client, eventually


@pytest.fixture
def short_waits(monkeypatch):
    for module in (lease, move_gate, tenure, following):
        monkeypatch.setattr(module, "LEASE_SECONDS", 0.4)
    monkeypatch.setattr(election, "TERM_SECONDS", 0.6)
    monkeypatch.setattr(abandoned, "_PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(move_gate, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(mover, "_FOLLOW_SECONDS", 0.05)
    monkeypatch.setattr(mover, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(relocation, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(relocation, "_CHECK_SECONDS", 0.05)


class Pod(Client):
    _revisions = itertools.count(1)

    def __init__(self, app):
        super().__init__(Registry(Identity(app)), {})

    async def serve(self, place, target=None, *, last_good=None, **metadata):
        """A place is a store type and its metadata. The target is the Component "next"."""
        moving = {"moveTo": "next", "moveKeysPerSecond": "0"} if target else {}
        stores = [Assignment(self.define(STORE, place, **moving | metadata), last_good)]
        stores += [Assignment(self.define("next", target))] if target else []
        self.registry.apply(Snapshot(stores))
        await self.registry.slot(STORE).tried.wait()
        return self

    def define(self, name, place, **metadata):
        metadata = {field.lower(): value for field, value in (place | metadata).items()}
        revision, store_type = next(self._revisions), metadata.pop("type")
        secrets = {field: "key" for field in metadata if field == "primaryencryptionkey"}
        return Definition(
            name=name,
            type=store_type,
            metadata=metadata,
            secret_names=secrets,
            generation=revision,
            revision=revision,
        )

    @property
    def report(self):
        return self.registry.slot(STORE).report()

    async def reaches(self, phase, mentioning=""):
        async def is_there():
            move = self.report.move
            return move and move.phase == phase and mentioning in (move.reason or "")

        try:
            await eventually(is_there)
        except AssertionError:
            pytest.fail(f"not {phase}: {self.report}")
        return self.report.move


@pytest.fixture
def app():
    return f"app-{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def pod(app, short_waits):
    pods = []

    def start(*arguments, app=app, **metadata):
        pods.append(Pod(app))
        return pods[-1].serve(*arguments, **metadata)

    yield start
    await asyncio.gather(*(each.registry.close() for each in pods))


@pytest.fixture
def redis(shared_redis):
    return {"type": "state.redis", "redisHost": shared_redis.address}


@pytest.fixture
def sqlite(tmp_path):
    return {"type": "state.sqlite", "connectionString": str(tmp_path / "state.db")}
