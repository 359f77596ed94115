"""What a user sees of a move."""

import asyncio
import contextlib
import itertools
import time
import uuid

import pytest

from statecar.errors import Conflict, Misconfigured
from statecar.moving.copier import Copier
from statecar.moving.relocation import Relocation
from statecar.moving.target import target_plan
from statecar.service.keyspace.listing import list_keys
from statecar.service.keyspace.scope import Scope
from statecar.service.keyspace.watch import Watches
from statecar.service.query.search import search
from statecar.state import indexer
from statecar.state.changes import Change
from statecar.state.keys import OUTBOX, PLAIN
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.reads import PLAIN_READ
from statecar.state.survey import stored_values
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.testing.harness import STORE, eventually
from tests.sidecar.moving import VALUES

ACTORS = {"actorStateStore": "true"}
HELD = {"holdCutover": "true"}
NOTICES = {f"move-notice-{number}" for number in range(8)}


def names_in(redis, app):
    return {key.decode().split("||")[-1].removeprefix("statecar-") for key in redis.client.keys(f"{app}||*")}


async def is_true(condition):
    async def check():
        return condition()

    await eventually(check)


async def test_every_kind_of_data_moves_there_and_back(pod, redis, sqlite):
    target = sqlite | {"keyPrefix": "other", "primaryEncryptionKey": "00" * 16, "ttlInSeconds": "77"}
    one = await pod(redis, **ACTORS)
    for key, value in VALUES.items():
        await one.save(key, value, is_json=None)
    await one.save("expiring", b"1", ttl=1000)
    await one.save("doomed", b"1")
    await one.service.transact_actor_state("cart", "7", [Change("items", b"[1]")])

    async def check():
        assert {key: await one.value(key) for key in VALUES} == VALUES
        assert 900 < (await one.get("expiring")).expires_at - time.time() < 1002
        assert (await one.get("digits")).expires_at is None
        assert (await one.service.get_actor_state("cart", "7", "items")).value == b"[1]"

    await one.serve(redis, target, **ACTORS)
    assert (await one.reaches("Moved")).keys_total == len(VALUES) + 3
    await check()
    assert all(value.endswith(b"||key") for value in [each async for each in stored_values(one.store, PLAIN)])

    await one.serve(target, **ACTORS)
    assert (one.report.problem, one.report.move) == (None, None)
    await one.delete("doomed")

    await one.serve(target, redis, **ACTORS)
    await one.reaches("Blocked", "plain text")
    await one.serve(target, redis | {"writeUnencrypted": "true"}, **ACTORS)
    await one.reaches("Moved")
    await one.save("later", b"1")
    assert one.store.plan.spec.title == "Redis"
    await check()
    assert await one.value("doomed") is None


async def test_transfers_on_two_sidecars_all_succeed_and_add_up(pod, redis, sqlite):
    pods = [await pod(redis), await pod(redis)]
    done = [0] * 8

    async def transfer(worker):
        me = pods[worker % 2]
        while not stop.is_set():
            count = done[worker]
            assert await me.value(f"count-{worker}") == (b"%d" % count if count else None)
            await me.transact(
                me.change(f"count-{worker}", b"%d" % (count + 1)),
                me.change(f"token-{worker}-{count}", None),
                me.change(f"token-{worker}-{count + 1}", b"1"),
            )
            done[worker] += 1
            await asyncio.sleep(0.005)

    stop = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        for worker in range(len(done)):
            group.create_task(transfer(worker))
        for each in pods:
            await each.serve(redis, sqlite)
        for each in pods:
            await each.reaches("Moved")
        stop.set()

    page = await pods[0].store.scan(PLAIN, "token", None, 1000, PLAIN_READ)
    assert sorted(page.keys) == [f"token-{worker}-{count}" for worker, count in enumerate(done)]


async def test_the_source_keeps_its_data_and_stops_a_sidecar_that_knows_no_target(
    pod, redis, sqlite, shared_redis, app
):
    one = await pod(redis, sqlite)
    await one.save("a", b"1")
    await one.reaches("Moved")
    await one.save("a", b"2")

    stale = await pod(redis)
    for call in (stale.service.get(STORE, "a"), stale.save("a", b"3")):
        with pytest.raises(Misconfigured, match="has moved"):
            await call
    assert stale.report.problem.reason == "DataMoved"
    assert shared_redis.client.hget(f"{app}||a", "data") == b"1"
    await is_true(lambda: names_in(shared_redis, app) == {"a", "keyspace", "move-fence", *NOTICES})

    await one.serve(redis)  # too late to cancel
    assert one.report.problem.reason == "DataMoved"
    assert await one.value("a") == b"2"


async def test_a_held_move_can_be_cancelled_and_made_again(pod, redis, sqlite, shared_redis, app):
    one = await pod(redis, sqlite, **HELD)
    await one.save("a", b"1")
    await one.save("b", b"1")
    await one.reaches("Ready")
    with pytest.raises(Misconfigured, match="partial copy"):
        await one.service.write("next", [Change("a", b"9")])

    await one.serve(redis)
    await is_true(lambda: names_in(shared_redis, app) == {"a", "b", "keyspace", *NOTICES})
    await is_true(lambda: not one.store.gate.is_active)
    assert await one.store.record.read() == KeyspaceRecord(lineage=one.store.gate.lineage)
    await one.delete("a")

    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    assert [await one.value(key) for key in "ab"] == [None, b"1"]


async def test_the_final_edit_waits_if_it_comes_early(pod, redis, sqlite):
    one, other = await pod(redis, sqlite), await pod(redis, sqlite, **HELD)
    await one.save("a", b"1")
    await one.reaches("Ready")

    await one.serve(sqlite)
    assert one.report.problem.reason == "MoveUnfinished"
    await one.save("a", b"2")

    await other.serve(redis, sqlite)
    await is_true(lambda: one.report.problem is None and one.report.move is None)
    assert (one.store.plan.spec.title, await one.value("a")) == ("SQLite", b"2")


async def test_a_sidecar_with_an_older_definition_blocks_the_cutover(pod, redis, sqlite):
    stale = await pod(redis)
    await stale.save("a", b"0")
    one = await pod(redis, sqlite, **HELD)
    await stale.store.lease.read_now()
    await one.reaches("Blocked", "lacks moveTo: next")
    await stale.save("a", b"1")

    for each in (stale, one):
        await each.serve(redis, sqlite)
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_a_target_with_other_data_is_left_alone(pod, redis, sqlite):
    owner = await pod(sqlite)
    await owner.save("theirs", b"1")
    one = await pod(redis, sqlite)
    await one.reaches("Blocked", "already has keys of this app")
    await owner.save("more", b"1")
    assert await owner.value("theirs") == b"1"


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_what_another_program_wrote_in_a_place_that_was_left_is_not_replaced_unasked(
    pod, redis, sqlite, shared_redis, app, is_cancelled
):
    one = await pod(sqlite if is_cancelled else redis)
    await one.save("a", b"1")
    if is_cancelled:
        await one.serve(sqlite, redis, **HELD)
        await one.reaches("Ready")
    else:
        await one.serve(redis, sqlite)
        await one.reaches("Moved")
    await one.serve(sqlite)
    await is_true(
        lambda: b'"seal":{""' in (shared_redis.client.hget(f"{app}||||statecar-move-fence", "data") or b"")
    )
    shared_redis.client.hset(f"{app}||a", "data", "2")

    await one.serve(sqlite, redis)
    await one.reaches("Blocked", "has changed since this app left it")
    assert shared_redis.client.hget(f"{app}||a", "data") == b"2"
    await one.serve(sqlite, redis | {"allowDeleteByPrefix": "true"})
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_the_same_place_under_another_address_is_blocked(pod, redis):
    one = await pod(redis, redis | {"redisHost": redis["redisHost"].replace("127.0.0.1", "localhost")})
    await one.reaches("Blocked", "same place")
    await one.save("a", b"1")


async def test_a_missing_target_is_blocked_and_the_source_serves(pod, redis):
    async def has_a_record():
        return (await one.store.record.read()).lineage

    one = await pod(redis)
    await one.serve(redis, moveTo="typo")
    await one.reaches("Blocked", "no such state Component")
    await eventually(has_a_record)
    restarted = await pod(redis, moveTo="typo")
    await restarted.save("a", b"1")
    assert await one.value("a") == b"1"


async def test_within_one_database_actor_state_stays(pod, redis, app, monkeypatch):
    written, pass_fence = [], Copier.pass_fence

    async def note_the_keys(self, writes=()):
        written.extend(write.key for write in writes)
        await pass_fence(self, writes)

    monkeypatch.setattr(Copier, "pass_fence", note_the_keys)
    one = await pod(redis, **ACTORS)
    await one.save("a", b"1")
    await one.service.transact_actor_state("cart", "7", [Change("items", b"[1]")])
    await one.serve(redis, redis | {"keyPrefix": f"new-{app}"} | ACTORS, **ACTORS)
    for count in itertools.count():
        await one.service.transact_actor_state("cart", "7", [Change("count", b"%d" % count)])
        await asyncio.sleep(0.002)
        assert (await one.service.get_actor_state("cart", "7", "count")).value == b"%d" % count
        if one.report.move.phase == "Moved":
            break
    assert written
    assert all(key.startswith(f"new-{app}||") for key in written)
    assert (one.store.plan.prefix, await one.value("a")) == (f"new-{app}||", b"1")
    assert (await one.service.get_actor_state("cart", "7", "items")).value == b"[1]"


async def test_a_value_that_cannot_be_read_blocks_until_it_is_mended(pod, redis, sqlite, shared_redis, app):
    encrypted = redis | {"primaryEncryptionKey": "00" * 16}
    one = await pod(encrypted)
    shared_redis.client.hset(f"{app}||bad", mapping={"data": "plain", "version": 1})
    await one.serve(encrypted, sqlite | {"primaryEncryptionKey": "11" * 16})
    await one.reaches("Blocked", '"bad" cannot be moved')
    await one.save("bad", b"1")
    await one.reaches("Moved")
    assert await one.value("bad") == b"1"


async def test_another_programs_writes_block_the_move_until_they_stop(pod, redis, sqlite, shared_redis, app):
    async def write_as_dapr_does():
        while True:
            shared_redis.client.hset(f"{app}||a", "data", shared_redis.client.hincrby(f"{app}||a", "version"))
            await asyncio.sleep(0)

    writing = asyncio.create_task(write_as_dapr_does())
    one = await pod(redis, sqlite)
    await one.reaches("Blocked", '"a" was changed by a program')
    writing.cancel()
    await one.reaches("Moved")
    assert await one.value("a") == shared_redis.client.hget(f"{app}||a", "data")


async def test_an_etag_from_before_never_matches_a_changed_key(pod, redis, sqlite):
    one = await pod(redis, sqlite, **HELD)
    stale = await one.save("a", b"1")
    await one.reaches("Ready")
    await one.save("a", b"1")
    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    with pytest.raises(Conflict):
        await one.save("a", b"2", etag=stale)


async def test_a_snapshot_is_of_one_moment_and_leaves_the_source_in_use(pod, redis, sqlite):
    one, command, scratch = await pod(redis), await pod(redis), await pod(sqlite)
    keys = [f"key-{number}" for number in range(40)]

    async def count_up():
        for count in range(10**9):
            await one.transact(*(one.change(key, b"%d" % count) for key in keys))
            started.set()

    started, copies = asyncio.Event(), []
    counting = asyncio.create_task(count_up())
    await started.wait()
    plan = target_plan(command.store.plan, scratch.store.plan)
    await Relocation(command.store, plan, "backup", snapshot=True).run(copies.append)
    try:
        (value,) = {record.value for record in await copies[0].get_many(keys, PLAIN_READ)}
    finally:
        await copies[0].close()

    async def has_gone_on():
        return int(await one.value(keys[0])) > int(value)

    await eventually(has_gone_on)
    assert not counting.done()
    counting.cancel()
    assert (await one.store.record.read()).move is None


@pytest.mark.parametrize("target_type", ["redis", "sqlite"])
async def test_an_etag_of_an_unchanged_key_still_works(pod, redis, sqlite, app, target_type):
    target = sqlite if target_type == "sqlite" else redis | {"keyPrefix": f"new-{app}"}
    one = await pod(redis)
    etag = await one.save("a", b"1")
    await one.serve(redis, target)
    await one.reaches("Moved")
    assert await one.save("a", b"2", etag=etag) != etag
    with pytest.raises(Conflict):
        await one.save("a", b"3", etag=etag)


async def test_a_target_that_makes_its_own_etags_refuses_one_that_it_happens_to_share(
    pod, redis, sqlite, shared_redis, app, monkeypatch
):
    monkeypatch.setattr(RedisDriver, "keeps_etags", False)
    one = await pod(sqlite)
    await one.save("a", b"1")
    await one.serve(sqlite, redis)
    await one.reaches("Moved")
    with pytest.raises(Conflict):
        await one.save("a", b"2", etag=shared_redis.client.hget(f"{app}||a", "version").decode())

    later = await pod(redis)
    etag = await later.save("a", b"2", etag=(await one.get("a")).etag)
    ((_, found),) = (await search(one.service, STORE, b"{}", Scope())).rows
    assert found.etag == (await one.service.get_many(STORE, ["a"]))[0].etag == etag
    await one.delete("a", etag=etag)


async def test_a_listing_and_a_watch_go_on_across_the_cutover(pod, redis, sqlite):
    one, keys = await pod(redis), {f"key-{number}" for number in range(60)}
    await one.service.write(STORE, [Change(key, b"1") for key in keys])
    page = await list_keys(one.service, STORE, Scope(), 10)
    listed = set(page.keys)
    async with contextlib.aclosing(Watches(one.service).watch(STORE, Scope())) as watch:
        while await anext(watch) is not None:
            pass
        await one.serve(redis, sqlite)
        await one.reaches("Moved")
        deleted = sorted(keys - listed)[:20]
        await one.transact(*(Change(key, None) for key in deleted))
        told = {}
        while len(told) < len(deleted):
            told |= {state.key: state.found for state in await anext(watch)}
    assert told == dict.fromkeys(deleted)

    later = await pod(redis, sqlite)
    while page.token:
        page = await list_keys(later.service, STORE, Scope(), 10, page.token)
        listed.update(page.keys)
    assert listed >= keys - set(deleted)
    assert len(listed & set(deleted)) <= 10  # a token may carry a few keys itself


async def test_outbox_markers_move_with_their_transactions(pod, redis, sqlite):
    outbox = {"outboxPublishPubsub": "events", "outboxPublishTopic": "orders"}
    one, markers = await pod(redis, **outbox), [str(uuid.uuid4()), str(uuid.uuid4())]

    def publish(marker):
        return one.service.transact_in(STORE, [Change("a", b"1")], None, PLAIN, [Change(marker, b"0")])

    await publish(markers[0])
    await one.serve(redis, sqlite, **outbox, **HELD)
    await one.reaches("Ready")
    await publish(markers[1])
    await one.serve(redis, sqlite, **outbox)
    await one.reaches("Moved")
    assert [record.value for record in await one.store.get_many(markers, PLAIN_READ, OUTBOX)] == [b"0", b"0"]


async def test_the_cutover_waits_for_the_targets_indexes(pod, redis, sqlite, app, monkeypatch):
    monkeypatch.setattr(indexer, "DOUBT_SECONDS", 0.2)
    one = await pod(redis, sqlite, indexes="total")
    await one.save("a", b'{"total":1}')
    await one.reaches("Blocked", 'lacks the index "total"')
    await one.serve(redis, sqlite | {"indexes": "total"}, indexes="total")
    await one.reaches("Moved")
    assert len(one.store.indexes.ready) == 1

    await one.serve(sqlite, indexes="total")  # the target's Component must not keep the index for ever
    await is_true(lambda: list(one.store.indexes.entries["total"].holders) == [f"{app}/{STORE}"])


async def test_apps_that_share_a_prefix_move_together_with_the_actors_of_one(pod, redis, sqlite, app):
    shared = {"keyPrefix": f"shared-{app}"}
    source, target = redis | shared, sqlite | shared
    with_actors = await pod(source, **ACTORS)
    await with_actors.service.transact_actor_state("cart", "7", [Change("items", b"[1]")])
    other = await pod(source, target, app=f"other-{app}", **HELD)
    await other.save("a", b"1")
    await with_actors.store.lease.read_now()
    await other.reaches("Blocked", "lacks moveTo")

    await with_actors.serve(source, target, **ACTORS)
    await other.serve(source, target)
    for each in (with_actors, other):
        await each.reaches("Moved")
        assert await each.value("a") == b"1"
    assert (await with_actors.service.get_actor_state("cart", "7", "items")).value == b"[1]"


async def test_keys_with_no_prefix_are_not_pruned_unasked(pod, redis, sqlite):
    source = sqlite | {"keyPrefix": "none"}
    one = await pod(source)
    await one.save("a", b"1")
    await one.serve(source, redis)
    await one.reaches("Moved")
    await one.delete("a")
    await one.serve(redis, source)
    await one.reaches("Blocked", "allowDeleteByPrefix")
    await one.serve(redis, source | {"allowDeleteByPrefix": "true"})
    await one.reaches("Moved")
    assert await one.value("a") is None


@pytest.mark.parametrize("deletes_the_target_first", [False, True])
async def test_the_final_edit_fails_no_call(pod, redis, sqlite, deletes_the_target_first):
    one = await pod(redis, sqlite)
    await one.reaches("Moved")
    last_good = one.define(STORE, redis, moveTo="next", moveKeysPerSecond="0")  # a later revision

    async def keep_saving():
        while not stop.is_set():
            await one.save("a", b"1")
            await asyncio.sleep(0)

    stop = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        group.create_task(keep_saving())
        if deletes_the_target_first:
            await one.serve(redis, last_good=last_good, moveTo="next", moveKeysPerSecond="0")
            assert "no such state Component" in one.report.problem.message
            await one.save("b", b"1")
        await one.serve(sqlite, last_good=last_good)
        stop.set()
    assert (one.report.problem, await one.value("a")) == (None, b"1")


async def test_batches_grow_to_keep_the_pace_when_each_is_slow(pod, redis, sqlite, monkeypatch):
    sizes, copy = [], Copier.copy

    async def from_afar(self, names):
        sizes.append(len(names))
        await asyncio.sleep(0.1 if names else 0)
        return await copy(self, names)

    monkeypatch.setattr(Copier, "copy", from_afar)
    one = await pod(redis)
    await one.service.write(STORE, [Change(f"key{number}", b"1") for number in range(600)])
    await one.serve(redis, sqlite, moveKeysPerSecond="2000")
    await one.reaches("Moved")
    assert max(sizes) > 40  # the size at this pace, if a batch takes no time
