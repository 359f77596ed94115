"""A move carries locks, fencing counters and receipts."""

import pytest
from msgspec import Raw

from statecar.service.updates import edits, locks
from statecar.state.changes import Change
from statecar.state.keys import OWN
from statecar.state.survey import stored_values
from statecar.testing.harness import STORE
from statecar.testing.locks import Holder


@pytest.mark.parametrize("made", ["before the move", "after the copy"])
async def test_they_hold_in_the_new_place(pod, redis, sqlite, monkeypatch, made):
    monkeypatch.setattr(locks, "time_ns", lambda: 0)
    target = sqlite | {"keyPrefix": "other", "primaryEncryptionKey": "00" * 16}
    one = await pod(redis)
    ann, bob = Holder(one, "ann"), Holder(one, "bob")

    def count():
        request = Change("n", None, metadata={"idempotencyKey": "a"})
        return one.service.updater.update(STORE, request, edits.increment(Raw("1")))

    if made == "after the copy":
        await one.serve(redis, target, holdCutover="true")
        await one.reaches("Ready")
    token, first = await ann.take(), await count()
    await one.serve(redis, target)
    await one.reaches("Moved")

    assert one.store.plan.spec.title == "SQLite"
    assert (await count(), await one.value("n")) == (first, b"1")
    assert not await bob.take()
    await ann.save("k", b"1", token)
    await ann.release()
    assert await bob.take() > token
    assert [value.endswith(b"||key") async for value in stored_values(one.store, OWN)] == [True] * 3
