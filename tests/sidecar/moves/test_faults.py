"""Writes that land late, and databases that fail, each at the step where it could do most harm."""

import asyncio
import contextlib
import itertools
import sqlite3

import pytest
from msgspec.structs import replace

from statecar.components.definitions.model import UNREACHABLE, Assignment, Problem, Snapshot
from statecar.errors import OutcomeUnknown, Unavailable
from statecar.moving import comparison
from statecar.moving.copier import Copier
from statecar.moving.cutover import Cutover
from statecar.state import move_journal
from statecar.state.changes import Change
from statecar.stores.drivers.sqlite.driver import SqliteDriver
from statecar.testing.harness import STORE, eventually
from tests.sidecar.moves.doubles import Freeze, take_transactions_from_sqlite
from tests.support.redis_topologies import Cluster

HELD = {"holdCutover": "true"}


@pytest.fixture
def other_redis(start_redis):
    server = start_redis("--appendonly", "yes")
    return server, {"type": "state.redis", "redisHost": server.address}


async def test_a_frozen_sidecar_neither_acknowledges_nor_reads_the_old_place(pod, redis, sqlite, app):
    one, writer, reader = await pod(redis), await pod(redis), await pod(redis)
    await one.save("a", b"1")
    for each in (one, writer):
        await each.serve(redis, sqlite, **HELD)
    asleep = Freeze(reader.driver)
    asleep.began.set()  # through the whole move
    await one.reaches("Ready")
    frozen = Freeze(writer.driver, f"{app}||a")
    writing = asyncio.create_task(writer.save("a", b"2"))
    await frozen.began.wait()

    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"3")
    reading = asyncio.create_task(reader.value("a"))
    await asyncio.sleep(0)
    frozen.thawed.set()
    asleep.thawed.set()
    with pytest.raises(OutcomeUnknown):
        await writing
    with pytest.raises(Exception, match="has moved"):
        await reading
    assert (await one.value("a"), await writer.value("a")) == (b"3", b"3")


async def test_a_transaction_that_lands_during_the_last_copy_is_whole(pod, redis, sqlite, app, monkeypatch):
    one, writer = await pod(redis, sqlite, **HELD), await pod(redis, sqlite, **HELD)
    await one.transact(one.change("a", b"1"), one.change("b", b"1"))
    await one.reaches("Ready")
    frozen = Freeze(writer.driver, f"{app}||a")
    writing = asyncio.create_task(writer.transact(one.change("a", b"2"), one.change("b", b"2")))
    await frozen.began.wait()
    converge = Cutover._converge

    async def land_between_two_keys(self, copied):
        await frozen.late_write()
        copied |= await self._tenure.copier.copy([("a", "")])
        await converge(self, copied)

    monkeypatch.setattr(Cutover, "_converge", land_between_two_keys)
    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    assert (await one.value("a"), await one.value("b")) == (b"2", b"2")
    writing.cancel()
    frozen.thawed.set()


@pytest.mark.parametrize("has_transactions", [True, False])
async def test_a_frozen_movers_write_cannot_land_after_the_switch(
    pod, redis, sqlite, app, monkeypatch, has_transactions
):
    if not has_transactions:
        take_transactions_from_sqlite(monkeypatch)
    drivers, take_fence = [], Copier.take_fence

    async def note_the_driver(self, *arguments):
        drivers.append(self._store._backend.driver)
        await take_fence(self, *arguments)

    monkeypatch.setattr(Copier, "take_fence", note_the_driver)
    old = await pod(redis)
    await old.save("a", b"1")
    await old.serve(redis, sqlite, **HELD)
    await old.reaches("Ready")
    frozen = Freeze(drivers[0], f"{app}||a")
    await old.save("a", b"2")
    await frozen.began.wait()
    asleep = Freeze(old.driver)
    asleep.began.set()

    new = await pod(redis, sqlite)
    await new.reaches("Moved")
    assert await new.value("a") == b"2"
    await new.delete("a")
    with pytest.raises(Exception, match="etag mismatch"):
        await frozen.late_write()
    frozen.thawed.set()
    asleep.thawed.set()
    await old.reaches("Moved")
    assert await old.value("a") is None


async def test_a_hold_that_the_mover_never_ends_fails_no_call(pod, redis, sqlite, monkeypatch):
    holding, switch = asyncio.Event(), Cutover._switch

    async def stall_once(self):
        if not holding.is_set():
            holding.set()
            await saved.wait()
        await switch(self)

    saved = asyncio.Event()
    monkeypatch.setattr(Cutover, "_switch", stall_once)
    one = await pod(redis, sqlite)
    await holding.wait()
    await one.save("a", b"1")
    assert one.store.plan.spec.title == "Redis"
    saved.set()
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_an_outage_of_the_target_that_fills_the_journal_fails_no_call(
    pod, redis, other_redis, monkeypatch
):
    server, target = other_redis
    monkeypatch.setattr(move_journal, "MOST_PAGES", 1)
    one = await pod(redis)
    await one.save("doomed", b"1")
    await one.serve(redis, target, **HELD)
    await one.reaches("Ready")
    await asyncio.to_thread(server.stop)
    for number in range(300):
        await one.save(f"key-{number}", b"1")
        if number == 200:
            await one.delete("doomed")
    assert one.store.gate._journal._losses

    await asyncio.to_thread(server.start)
    await one.serve(redis, target)
    await one.reaches("Moved")
    assert {await one.value(f"key-{number}") for number in range(300)} == {b"1"}
    assert await one.value("doomed") is None


async def test_a_target_that_loses_its_data_is_copied_again(pod, redis, other_redis):
    server, target = other_redis
    one = await pod(redis)
    await one.save("a", b"1")
    await one.serve(redis, target, **HELD)
    await one.reaches("Ready")
    server.client.flushall()
    await one.serve(redis, target)
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_a_source_that_loses_its_record_is_copied_again(pod, redis, sqlite, shared_redis, app):
    one = await pod(redis)
    await one.save("a", b"1")
    await one.serve(redis, sqlite, **HELD)
    await one.reaches("Ready")
    shared_redis.client.delete(f"{app}||a", f"{app}||||statecar-keyspace")
    await one.save("b", b"1")
    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    assert (await one.value("a"), await one.value("b")) == (None, b"1")


async def test_a_sidecar_that_starts_after_the_move_does_not_need_the_source(pod, sqlite, other_redis):
    server, source = other_redis
    one = await pod(source, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"1")
    server.client.flushall()
    assert await (await pod(source, sqlite)).value("a") == b"1"
    await asyncio.to_thread(server.stop)
    assert await (await pod(source, sqlite)).value("a") == b"1"
    assert await (await pod(sqlite, last_good=one.registry.slot("store").served)).value("a") == b"1"


def wipe(sqlite):
    with contextlib.closing(sqlite3.connect(sqlite["connectionString"], timeout=60)) as database, database:
        database.execute("DELETE FROM state")


async def test_a_wiped_source_is_not_served_while_the_target_is_down(pod, sqlite, other_redis):
    server, target = other_redis
    one = await pod(sqlite)
    await one.save("a", b"1")
    await asyncio.to_thread(server.stop)
    assert await (await pod(sqlite, target)).value("a") == b"1"
    await asyncio.to_thread(server.start)
    await one.serve(sqlite, target)
    await one.reaches("Moved")

    await asyncio.to_thread(server.stop)
    wipe(sqlite)
    late = await pod(sqlite, target)
    with pytest.raises(Unavailable, match="whether the data has moved"):
        await late.save("a", b"2")
    await asyncio.to_thread(server.start)
    await late.reaches("Moved")
    assert await late.value("a") == b"1"


async def test_a_move_that_no_sidecar_wants_any_more_is_cancelled(pod, redis, sqlite):
    gone = await pod(redis, sqlite, **HELD)
    await gone.reaches("Ready")
    await gone.registry.close()
    one = await pod(redis)
    assert one.store.gate.move

    async def has_ended():
        return not one.store.gate.is_active

    await eventually(has_ended)


async def test_a_target_that_fails_in_the_hold_fails_no_call(pod, redis, sqlite, monkeypatch):
    failed, converge = asyncio.Event(), Cutover._converge

    async def refuse(*_):
        raise Unavailable("down")

    async def go_down(self, copied):
        if not failed.is_set():
            outage.setattr(SqliteDriver, "save", refuse)
            outage.setattr(SqliteDriver, "transact", refuse)
            failed.set()
        await converge(self, copied)

    monkeypatch.setattr(Cutover, "_converge", go_down)
    with monkeypatch.context() as outage:
        one = await pod(redis, sqlite)
        await failed.wait()
        await one.save("a", b"1")
        assert one.store.plan.spec.title == "Redis"
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_a_switch_is_undone_if_the_target_has_lost_the_last_writes(
    pod, redis, other_redis, app, monkeypatch
):
    (server, target), switch, switches = other_redis, Cutover._switch, []

    async def fail_over_once(self):
        if not switches:
            server.client.delete(f"{app}||a", f"{app}||||statecar-move-fence")
        switches.append(self)
        await switch(self)

    monkeypatch.setattr(Cutover, "_switch", fail_over_once)
    one = await pod(redis)
    await one.save("a", b"1", consistency="strong")
    await one.serve(redis, target)
    while one.report.move.phase != "Moved":
        await one.save("b", b"1", consistency="strong")
        await asyncio.sleep(0.01)
    assert len(switches) > 1
    assert await one.value("a") == b"1"


async def test_a_write_that_times_out_before_it_is_sent_is_not_in_doubt(pod, redis, sqlite):
    one = await pod(redis, sqlite, **HELD)
    await one.reaches("Ready")
    write, frozen = one.store.prepare(one.change("a", b"1")), Freeze(one.driver)
    frozen.began.set()
    with pytest.raises(Unavailable):
        await one.store.run(lambda store: store.write(write), writes=True, timeout=0.05)
    frozen.thawed.set()
    assert await one.value("a") is None


async def test_a_write_with_a_partition_key_is_not_taken_for_another_programs(
    pod, redis, sqlite, monkeypatch
):
    differing = comparison.differing

    async def just_after_a_write(*arguments):
        await one.service.write(STORE, [Change("a", b"%d" % next(counts), metadata={"partitionKey": "p"})])
        return await differing(*arguments)

    counts = itertools.count()
    monkeypatch.setattr(comparison, "differing", just_after_a_write)
    one = await pod(redis)
    await one.save("a", b"-1")
    await one.serve(redis, sqlite)
    await one.reaches("Moved")


async def test_a_sidecar_that_missed_the_move_and_cannot_read_the_record_answers_no_read(
    pod, redis, sqlite, monkeypatch
):
    async def without_the_record(key, read):
        if key.endswith("statecar-keyspace"):
            raise Unavailable("its shard is out of reach")
        return await get(key, read)

    one, cut_off = await pod(redis), await pod(redis)
    await one.save("a", b"1")
    get = cut_off.driver.get
    monkeypatch.setattr(cut_off.driver, "get", without_the_record)
    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"2")
    with pytest.raises(Unavailable, match="out of reach"):
        await cut_off.value("a")


async def test_reads_go_on_while_the_record_has_no_quorum(pod, redis, monkeypatch):
    async def refuse(_):
        raise Unavailable("no quorum")

    one = await pod(redis)
    await one.save("a", b"1")
    monkeypatch.setattr(one.driver, "get_shared", refuse)
    one.store.lease.expires = 0
    assert await one.value("a") == b"1"


async def test_a_store_that_never_moved_is_read_while_the_records_shard_is_down(pod, tmp_path):
    app = "shop"  # fixed, as it decides which shards have the notices
    options = ("--cluster-node-timeout", 600_000, "--cluster-require-full-coverage", "no")
    with Cluster(tmp_path, *options) as cluster:
        one = await pod({"type": "state.redis"} | cluster.metadata, app=app)
        down = cluster.owner(cluster.slot(f"{app}||||statecar-keyspace"))
        key = next(
            key for key in map(str, range(99)) if cluster.owner(cluster.slot(f"{app}||{key}")) is not down
        )
        await one.save(key, b"1")
        down.kill()
        one.store.lease.expires = 0
        assert await one.value(key) == b"1"


async def test_an_app_with_no_keys_restarts_while_the_target_is_down(pod, sqlite, other_redis):
    async def has_a_record():
        return (await one.store.record.read()).lineage

    server, target = other_redis
    await asyncio.to_thread(server.stop)
    one = await pod(sqlite)
    await one.serve(sqlite, target)
    await eventually(has_a_record)
    await (await pod(sqlite, target)).save("a", b"1")


async def test_a_wiped_source_is_not_served_while_the_target_refuses_the_password(pod, sqlite, start_redis):
    server = start_redis()
    target = {"type": "state.redis", "redisHost": server.address}
    one = await pod(sqlite, target)
    await one.reaches("Moved")
    server.client.config_set("requirepass", "rotated")
    wipe(sqlite)
    with pytest.raises(Unavailable, match="whether the data has moved"):
        await (await pod(sqlite, target)).save("a", b"2")


async def serve_without_the_targets_secret(pod, place, target, reason):
    unresolved = replace(pod.define("next", target), problem=Problem(reason, "no password"))
    pod.registry.apply(
        Snapshot([Assignment(pod.define(STORE, place, moveTo="next")), Assignment(unresolved)])
    )
    await pod.registry.slot(STORE).tried.wait()


@pytest.mark.parametrize("reason", [UNREACHABLE, "MissingSecret"])
async def test_a_wiped_source_is_not_served_without_the_targets_secret(pod, sqlite, redis, reason):
    one = await pod(sqlite, redis)
    await one.save("a", b"1")
    await one.reaches("Moved")
    wipe(sqlite)
    late = await pod({"type": "state.unknown"})
    await serve_without_the_targets_secret(late, sqlite, redis, reason)
    with pytest.raises(Unavailable, match="whether the data has moved"):
        await late.save("a", b"2")
    await late.serve(sqlite, redis)
    await late.reaches("Moved")
    assert await late.value("a") == b"1"


@pytest.mark.parametrize("slip", [None, {"redisDB": "99"}, {"redisDB": "one"}, {"moveTo": "another"}])
async def test_a_wiped_source_is_not_served_while_its_target_is_missing_or_wrong(pod, sqlite, redis, slip):
    one = await pod(sqlite, redis)
    await one.save("a", b"1")
    await one.reaches("Moved")
    wipe(sqlite)
    late = await (pod(sqlite, redis | slip) if slip else pod(sqlite, moveTo="next"))
    with pytest.raises(Unavailable, match="whether the data has moved"):
        await late.save("a", b"2")
    await late.serve(sqlite, redis)
    await late.reaches("Moved")
    assert await late.value("a") == b"1"


async def test_an_app_with_no_keys_restarts_without_the_targets_secret(pod, sqlite, redis):
    async def has_a_record():
        return (await one.store.record.read()).lineage

    one, restarted = await pod(sqlite), await pod({"type": "state.unknown"})
    await serve_without_the_targets_secret(one, sqlite, redis, UNREACHABLE)
    await eventually(has_a_record)
    await serve_without_the_targets_secret(restarted, sqlite, redis, UNREACHABLE)
    await restarted.save("a", b"1")
