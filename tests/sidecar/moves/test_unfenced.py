"""A target with no transactions across keys, where a mover's write may land at any later time."""

import asyncio
import contextlib

import pytest

from statecar.errors import Conflict, OutcomeUnknown
from statecar.moving.copier import Copier
from statecar.moving.sides import Side
from statecar.service.keyspace.scope import Scope
from statecar.service.query.aggregate import aggregate
from statecar.state.changes import Change
from statecar.state.keys import PLAIN
from statecar.state.reads import PLAIN_READ
from statecar.stores.base import Write
from statecar.stores.drivers.sqlite.driver import SqliteDriver
from statecar.testing.harness import STORE, eventually
from statecar.testing.keyspace import all_keys
from statecar.testing.locks import Holder
from statecar.testing.queries import query
from statecar.transfer.endpoint import connected
from tests.sidecar.moves.doubles import take_transactions_from_sqlite
from tests.support.redis_topologies import Cluster

VALUE = b'{"n":1}'


class Network:
    """Holds one of the first mover's saves of the key "a", for the test to deliver."""

    def __init__(self, monkeypatch, app):
        self.has_held = asyncio.Event()
        self.holds_the_create, self.times_out = True, False
        self._key, take_fence = f"{app}||a", Copier.take_fence

        def intercept(copier, *arguments):
            driver = copier._store._backend.driver
            if not self.has_held.is_set():
                driver.save = self._holding(driver.save)
            return take_fence(copier, *arguments)

        monkeypatch.setattr(Copier, "take_fence", intercept)

    def _holding(self, save):
        async def holding(write, value):
            if self.has_held.is_set() or (write.key, write.create_only) != (self._key, self.holds_the_create):
                return await save(write, value)
            self._write = write
            self.has_held.set()
            if self.times_out:
                raise OutcomeUnknown("no reply")
            return await asyncio.Future()

        return holding

    async def deliver(self, pod):
        """Says whether the database took it."""
        with contextlib.suppress(Conflict):
            return bool(await pod.store._backend.driver.save(self._write, self._write.value))
        return False


@pytest.fixture
def network(monkeypatch, app):
    return Network(monkeypatch, app)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), "--cluster-node-timeout", 600_000) as deployment:
        yield {"type": "state.redis"} | deployment.metadata


@pytest.fixture
def unfenced(request, sqlite, monkeypatch):
    if getattr(request, "param", "sqlite") == "cluster":
        return request.getfixturevalue("cluster")
    take_transactions_from_sqlite(monkeypatch)
    return sqlite


@pytest.fixture
def interrupted(pod, redis, unfenced, network):
    """Starts a move whose mover is killed as the network holds its write."""

    async def start():
        old = await pod(redis)
        await old.save("a", VALUE)
        await old.save("b", VALUE)
        await old.serve(redis, unfenced)
        await network.has_held.wait()
        await old.registry.close()

    return start


async def assert_absent(pod):
    assert await pod.value("a") is None
    assert (await pod.service.get_many(STORE, ["a", "b"], PLAIN_READ))[0] is None
    assert await all_keys(pod, Scope(), 10) == ["b"]
    assert [key for key, _ in (await query(pod, {})).rows] == ["b"]
    assert (await aggregate(pod.service, STORE, b'{"path":"n"}', Scope()))["count"] == 1


@pytest.mark.parametrize("unfenced", ["sqlite", "cluster"], indirect=True)
async def test_a_create_that_lands_after_a_delete_brings_nothing_back(
    pod, redis, unfenced, network, interrupted
):
    await interrupted()
    new = await pod(redis, unfenced)
    await new.reaches("Moved")
    assert await new.value("a") == VALUE
    await new.delete("a")
    assert await network.deliver(new)
    await assert_absent(new)

    await new.serve(unfenced)
    await assert_absent(await pod(unfenced))
    async with connected(new.store.plan) as command:
        await command.check_place()
        assert await command.store.get("a") is None

    creates = [new.save("a", b"%d" % number, concurrency="first-write") for number in range(5)]
    outcomes = await asyncio.gather(*creates, return_exceptions=True)
    assert sorted(isinstance(each, Conflict) for each in outcomes) == [False, True, True, True, True]
    assert (await new.get("a")).etag in outcomes


@pytest.mark.parametrize("unfenced", ["cluster"], indirect=True)
async def test_a_transaction_creates_a_key_where_a_late_create_has_landed(
    pod, redis, unfenced, network, interrupted
):
    await interrupted()
    new = await pod(redis, unfenced)
    await new.reaches("Moved")
    await new.delete("a")
    assert await network.deliver(new)
    await new.transact(new.change("a", b"2", concurrency="first-write"))
    with pytest.raises(Conflict):
        await new.transact(new.change("a", b"3", concurrency="first-write"))
    assert await new.value("a") == b"2"


async def test_a_create_that_timed_out_brings_no_expired_key_back_nor_moves_on(pod, redis, unfenced, network):
    async def has_expired():
        return await one.value("a") is None

    network.times_out = True
    one = await pod(redis)
    await one.save("a", VALUE)
    await one.save("b", VALUE)
    await one.serve(redis, unfenced)
    await one.reaches("Moved")
    await one.save("a", VALUE, ttl=1)
    await eventually(has_expired)
    assert await network.deliver(one)
    await assert_absent(one)

    await one.serve(unfenced)
    await one.serve(unfenced, redis)
    await one.reaches("Moved")
    await assert_absent(one)
    assert not (await one.store.record.read()).doubts

    await one.serve(redis)
    await one.serve(redis, unfenced)
    await one.reaches("Moved")
    assert await network.deliver(one)
    await assert_absent(one)


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_value_cannot_land_in_the_placeholder_of_a_deleted_key(
    pod, redis, unfenced, network, interrupted, is_cancelled
):
    async def has_ended():
        return not new.store.gate.is_active

    network.holds_the_create = False
    await interrupted()
    new = await pod(redis)
    if is_cancelled:  # then no journal has the delete
        await eventually(has_ended)
    await new.delete("a")
    await new.serve(redis, unfenced)
    await new.reaches("Moved")
    assert not await network.deliver(new)
    await assert_absent(new)


async def test_a_place_that_a_cancelled_move_has_left_shows_no_placeholder(
    pod, redis, unfenced, network, interrupted
):
    await interrupted()
    user = await pod(unfenced, leaveDataBehind="true")
    assert await network.deliver(user)
    await user.delete("b")
    assert await all_keys(user, Scope(), 10) == []

    await user.registry.close()
    again = await pod(redis, unfenced)
    await again.reaches("Moved")
    assert await again.value("a") == VALUE


async def test_a_move_that_nothing_interrupts_leaves_no_doubt(pod, redis, unfenced):
    one = await pod(redis)
    await one.save("a", VALUE)
    await one.serve(redis, unfenced)
    await one.reaches("Moved")
    assert await one.value("a") == VALUE
    assert one.driver is one.store._backend.driver


async def test_a_key_that_expires_as_it_is_copied_is_tried_again_alone(
    pod, redis, unfenced, app, monkeypatch
):
    save, swaps = SqliteDriver.save, []

    async def expire_once(self, write, value):
        if write.key in (f"{app}||a", f"{app}||b") and write.etag:
            swaps.append(write.key[-1])
            if write.key[-1] == "a" and swaps.count("a") == 1:
                await self.delete(Write(write.key, None))
        return await save(self, write, value)

    monkeypatch.setattr(SqliteDriver, "save", expire_once)
    one = await pod(redis)
    await one.save("a", VALUE)
    await one.save("b", VALUE)
    await one.serve(redis, unfenced)
    await one.reaches("Moved")
    assert (await one.value("a"), sorted(swaps)) == (VALUE, ["a", "a", "b"])
    assert not (await one.store.record.read()).doubts


async def test_a_value_that_lands_between_the_movers_two_reads_is_deleted(
    pod, redis, unfenced, network, interrupted, monkeypatch
):
    read_some, landed = Side.read_some, []

    async def land_after(side, names, **options):
        found = await read_some(side, names, **options)
        if side.store.gate.arrival and ("a", "") in names and not landed:
            landed.append(await network.deliver(side))
        return found

    network.holds_the_create = False
    await interrupted()
    new = await pod(redis)
    await new.delete("a")
    monkeypatch.setattr(Side, "read_some", land_after)
    target = await (await pod(unfenced)).store.without_gate()
    await target.lease.read_now()
    copier = Copier(Side(new.store), Side(target), [PLAIN])
    await copier.read_fence()
    await copier.take_fence("move", "successor")
    await copier.copy([("a", "")])
    assert (landed, await target.get("a")) == ([True], None)
    await target.close()


@pytest.mark.parametrize("unfenced", ["cluster"], indirect=True)
@pytest.mark.parametrize("other", ['the key "b"', 'the lock "r"'])
async def test_a_write_across_the_targets_shards_blocks_the_move(pod, redis, unfenced, other):
    one = await pod(redis, unfenced, holdCutover="true")
    await one.reaches("Ready")
    await one.transact(one.change("{cart}a", VALUE), one.change("{cart}b", VALUE))
    await one.service.write(STORE, [Change("a", VALUE, metadata={"idempotencyKey": "once"})])
    await (holder := Holder(one, "ann")).take()
    assert not one.store.gate.consent(one.store.gate.move).objection
    if "lock" in other:
        await holder.save("a", VALUE)
    else:
        await one.transact(one.change("a", VALUE), one.change("b", VALUE))
    await one.reaches("Blocked", mentioning=f'the key "a" and {other}')
