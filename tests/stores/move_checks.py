"""A live move to a store that has no transactions across keys, and back."""

import asyncio
import uuid

import pytest

from statecar.errors import Conflict
from statecar.service.keyspace.scope import Scope
from statecar.testing.keyspace import all_keys
from tests.sidecar.moves.conftest import Pod
from tests.sidecar.moves.test_unfenced import VALUE, Network, assert_absent


async def check_a_move_there_and_back(harness, folder, monkeypatch):
    app = f"app-{uuid.uuid4().hex[:8]}"
    source = {"type": "state.sqlite", "connectionString": str(folder / "source.db")}
    target = {"type": harness.type} | harness.metadata
    network, old, new = Network(monkeypatch, app), Pod(app), Pod(app)
    values = {"a": VALUE, "b": VALUE, "bytes": b"\x00\xff", "odd/?#": b'"text"', "expiring": b"1"}
    try:
        await old.serve(source)
        for key, value in values.items():
            await old.save(key, value, is_json=None, ttl=3600 if key == "expiring" else None)
        await old.serve(source, target)
        await asyncio.wait_for(network.has_held.wait(), 120)
        await old.registry.close()

        await new.serve(source, target)
        await new.reaches("Moved")
        assert {key: await new.value(key) for key in await all_keys(new, Scope(), 10)} == values
        assert [key for key in values if (await new.get(key)).expires_at] == ["expiring"]
        for key in values.keys() - {"b"}:
            await new.delete(key)
        assert await network.deliver(new)
        await assert_absent(new)
        await new.save("a", b"2", concurrency="first-write")
        with pytest.raises(Conflict):
            await new.save("a", b"3", concurrency="first-write")
        assert not (await new.get("a")).expires_at

        await new.delete("a")
        assert await network.deliver(new)
        await new.serve(target)
        await new.serve(target, source)
        await new.reaches("Moved")
        await assert_absent(new)
    finally:
        await asyncio.gather(old.registry.close(), new.registry.close())
