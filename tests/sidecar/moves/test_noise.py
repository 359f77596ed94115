"""A move that nothing hinders neither warns nor is `Blocked`."""

import logging

from statecar.components.definitions.model import Assignment, Snapshot
from statecar.testing.harness import STORE, eventually

HELD = {"holdCutover": "true"}


async def test_sidecars_with_different_addresses_of_the_source_may_each_begin(pod, redis, sqlite):
    async def has_ended():
        return not (await one.store.record.read()).move

    by_name = redis | {"redisHost": redis["redisHost"].replace("127.0.0.1", "localhost")}
    one = await pod(redis, sqlite, **HELD)
    await one.reaches("Ready")
    await one.serve(redis)  # the target is now reserved and the source has no move, as when one begins
    await eventually(has_ended)
    await one.registry.close()
    await (await pod(by_name, sqlite)).reaches("Moved")


async def test_the_targets_indexes_cause_no_warning(pod, redis, sqlite, caplog):
    one = await pod(redis, indexes="total")
    await one.save("a", b'{"total":1}')
    await one.serve(redis, sqlite | {"indexes": "total"}, indexes="total", **HELD)
    await one.reaches("Ready")
    for _ in range(10):  # each reading wakes one of its indexer's chores
        await one.registry.slot("next").serving.health.check()
    await one.serve(redis, sqlite | {"indexes": "total"}, indexes="total")
    await one.reaches("Moved")
    assert not [
        each.message for each in caplog.records if each.levelno > logging.INFO and "index" in each.message
    ]


async def test_deleting_the_target_is_no_loss_even_to_a_later_sidecar_unless_it_calls_it(pod, redis, sqlite):
    one = await pod(redis, sqlite)
    await one.reaches("Moved")
    later, caller = await pod(sqlite), await pod(sqlite)
    for each in (one, later, caller):
        stores = [Assignment(each.define(name, sqlite)) for name in (STORE, "next")]
        each.registry.apply(Snapshot(stores))
        for slot in each.registry.slots.values():
            await slot.tried.wait()
        if each is caller:
            await each.service.get("next", "key")
        each.registry.apply(Snapshot(stores[:1]))
        [report] = each.registry.reports()
        expected = ((), ["next"]) if each is caller else (("next",), [])
        assert (report.move_targets, list(each.registry.metrics.removed)) == expected
