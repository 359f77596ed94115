"""A move does not change the app's data, so a read-only Component may move. It stays read-only."""

import pytest

from statecar.errors import StoreReadOnly


async def test_a_read_only_store_moves_and_stays_read_only(pod, redis, sqlite):
    one = await pod(redis)
    await one.save("k", b"1")
    await one.serve(redis, sqlite, readOnly="true")
    await one.reaches("Moved")
    assert (one.store.plan.spec.title, await one.value("k")) == ("SQLite", b"1")
    with pytest.raises(StoreReadOnly):
        await one.save("k", b"2")
    await one.serve(redis, sqlite)
    await one.save("k", b"2")
    await one.serve(redis, sqlite | {"readOnly": "ture"})
    with pytest.raises(StoreReadOnly):
        await one.save("k", b"3")


async def test_nothing_moves_to_a_read_only_target(pod, redis, sqlite):
    one = await pod(redis, sqlite | {"readOnly": "true"})
    await one.reaches("Blocked", "the target has readOnly")
    await one.save("k", b"1")
