"""Moves and Redis indexes wait while the operator sees a pod that does not read the keyspace record."""

from msgspec.structs import replace

from statecar.state import health
from statecar.state.index_record import Phase
from statecar.testing.harness import eventually

NAMED = "the pod old may write these keys"


def with_writer(snapshot, named):
    return replace(snapshot, stores=[replace(each, outside_writer=named) for each in snapshot.stores])


def tell(pod, named):
    pod.registry.apply(with_writer(pod.registry._snapshot, named))


async def test_a_move_neither_begins_nor_switches(pod, redis, sqlite):
    one = await pod(redis)
    await one.save("a", b"1")
    apply = one.registry.apply
    one.registry.apply = lambda snapshot: apply(with_writer(snapshot, named))
    named = NAMED
    await one.serve(redis, sqlite, holdCutover="true")
    await one.reaches("Blocked", NAMED)
    assert (await one.store.record.read()).move is None

    tell(one, named := "")
    await one.reaches("Ready")
    tell(one, named := NAMED)
    await one.serve(redis, sqlite)

    async def mover_has_objected():
        return (await one.store.record.read()).move.status.reason == NAMED

    await eventually(mover_has_objected)
    tell(one, named := "")
    await one.reaches("Moved")


async def test_a_redis_index_is_not_built(pod, redis, monkeypatch):
    monkeypatch.setattr(health, "INTERVAL_SECONDS", 0.05)
    one = await pod(redis)
    apply = one.registry.apply
    one.registry.apply = lambda snapshot: apply(with_writer(snapshot, NAMED))
    await one.serve(redis, indexes="status")
    for _ in range(30):  # longer than a lease and a pass
        await one.store.gate.changed()
    assert (one.store.indexes.ready, NAMED in one.report.progress) == ((), True)
    apply(with_writer(one.registry._snapshot, ""))

    async def is_ready():
        return one.store.indexes.statuses()[0].phase is Phase.READY

    await eventually(is_ready)
