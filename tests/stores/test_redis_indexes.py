"""Indexes on Redis: what other writers, gaps, evictions and failovers do to them.

These drive the driver itself, so that the service's own repairs cannot hide a wrong answer.
"""

import asyncio
import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from statecar.components.definitions.model import Assignment, Snapshot
from statecar.errors import Conflict, Misconfigured, NotSupported
from statecar.service.keyspace.listing import list_keys
from statecar.state import lease
from statecar.stores.base import Write
from statecar.stores.drivers.redis.indexes import building, follower, keeper, layout
from statecar.stores.query import AllOf, Among, IndexOutOfStep, KeyRange, Selection, SortKey
from statecar.testing.harness import STORE, Harness, eventually, open_client
from statecar.testing.keyspace import scope_of
from statecar.testing.queries import NEWEST_OF_ONE_CUSTOMER, query, save_orders, until_indexes_settle
from tests.support.processes import free_port
from tests.support.redis_indexes import BY_CUSTOMER, BY_KEY, build, keeping, newest, order, save
from tests.support.redis_load import open_redis, reports
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import command, wait_for_replicas

ENTRIES, ORDER = layout.key_names(BY_CUSTOMER)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("indexes")) as server:
        yield server


@pytest.fixture
def server(shared):
    shared.client.flushall()
    return shared


@pytest.fixture
async def driver(server):
    """Customer c1 has the orders o0, o1 and o2, and both indexes are built."""
    async with keeping(server) as driver:
        for number in range(3):
            await save(driver, f"o{number}", order(number))
        await build(driver)
        yield driver


@pytest.fixture
def no_peer(monkeypatch):
    monkeypatch.setattr(follower, "PEER_SECONDS", 0.05)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(follower, "PEER_SECONDS", 60)


def bypass(server, key, value, version=1):
    server.client.hset(f"app||{key}", mapping={"data": value, "version": version})


def indexed_keys(server):
    return sorted(layout.key_of("", member) for member in server.client.zrange(ORDER, 1, -1))


def calls(server):
    return {name[8:]: stat["calls"] for name, stat in server.client.info("commandstats").items()}


async def test_a_write_changes_its_entries_in_its_own_script_and_a_refused_one_does_not(driver, server):
    driver._indexes._followings["app||"].close()  # so that nothing can mend them
    await driver.transact(
        [Write("app||o0", None), Write("app||o3", order(3)), Write("app||a||1||k", order(9))]
    )
    with pytest.raises(Conflict):
        await driver.transact([Write("app||o4", order(4)), Write("app||o1", None, etag="1")])
    await save(driver, "o1", order(7), strong=True)
    assert [layout.key_of("", member) for member in server.client.zrange(ORDER, 1, -1)] == ["o2", "o3", "o1"]


async def test_the_next_query_sees_every_kind_of_write_that_bypassed_the_index(driver, server, caplog):
    for number in range(3, 40):
        bypass(server, f"o{number}", order(number))
        assert await newest(driver, 1) == [f"o{number}"]
    assert "another program wrote" in caplog.text
    server.client.hset("app||o0", "data", order(50))  # with the same version
    server.client.rename("app||o1", "app||renamed")
    server.client.delete("app||o39")
    server.client.set("app||o38", "no longer state")
    assert await newest(driver, 2) == ["o0", "o37"]
    page = await driver.scan_range(KeyRange("app||", "app||o9", None), 10, strong=False)
    assert page.keys == ["app||o9", "app||renamed"]


async def test_a_late_write_of_a_sidecar_that_kept_other_indexes_is_mended(driver, server):
    async with keeping(server, [BY_KEY]) as frozen:
        await save(frozen, "o0", order(9))
    assert await newest(driver) == ["o0", "o2", "o1"]


async def test_expired_and_evicted_keys_leave_no_entry(driver, server):
    await save(driver, "o3", order(3), ttl=1000)
    server.client.pexpire("app||o0", 1)
    with server.client.pipeline(transaction=False) as squeeze:
        squeeze.config_set("maxmemory-policy", "volatile-ttl").config_set("maxmemory", 1).ping()
        squeeze.config_set("maxmemory", 0).config_set("maxmemory-policy", "noeviction").execute()
    await eventually(lambda: asyncio.sleep(0, indexed_keys(server) == ["o1", "o2"]))
    assert server.client.info("stats")["evicted_keys"]


@pytest.mark.parametrize(
    "loss",
    [
        ("DEL", ORDER),
        ("DEL", ENTRIES),
        ("DEL", ORDER, ENTRIES),
        ("ZPOPMAX", ORDER),
        ("FLUSHDB",),
        ("SET", ORDER, "x"),
        ("SET", ENTRIES, "x"),
    ],
)
async def test_a_lost_index_is_never_read_as_no_rows(driver, server, loss):
    command(server, *loss)
    for number in range(4):  # these make a part of it again
        await save(driver, f"o{number}", order(number))

    async def is_refused():
        with pytest.raises(IndexOutOfStep, match="lost a part"):
            await newest(driver)
        return True

    await eventually(is_refused)
    await build(driver)
    assert await newest(driver) == ["o3", "o2", "o1", "o0"]


@pytest.mark.usefixtures("no_peer")
async def test_after_a_time_with_no_sidecar_the_index_waits_for_one_pass(driver, server):
    await driver.close()
    bypass(server, "o3", order(3))
    server.client.delete("app||o0")
    async with keeping(server) as later:
        for read in (newest(later), later.scan_range(KeyRange("app||", "", None), 9, strong=False)):
            with pytest.raises(IndexOutOfStep, match="no sidecar"):
                await read
        await build(later)
        assert indexed_keys(server) == ["o1", "o2", "o3"]
        assert await newest(later) == ["o3", "o2", "o1"]


@pytest.mark.usefixtures("patient")
async def test_a_rolling_update_needs_no_pass(driver, server):
    bypass(server, "o3", order(3))
    server.client.config_resetstat()
    async with keeping(server) as second:
        assert await newest(second, 1) == ["o3"]
        await driver.close()
        bypass(server, "o4", order(4))
        async with keeping(server) as third:
            assert await newest(third, 1) == ["o4"]
    assert "scan" not in calls(server)


@pytest.mark.usefixtures("patient")
async def test_a_reload_of_the_only_sidecar_needs_no_pass(server, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(keeper, "_HAND_OVER_SECONDS", 60)
    harness = Harness(
        type="state.redis", metadata={"redisHost": server.address, "indexes": "customer,placedAt"}
    )
    async with open_client(harness, "app") as client:
        await until_indexes_settle(client)
        old = client.driver
        server.client.config_resetstat()
        client.registry.apply(Snapshot([Assignment(harness.definition(dialTimeout="9s"))]))
        await eventually(lambda: asyncio.sleep(0, not old._indexes._followings))
        bypass(server, "o1", order(1))
        assert client.driver is not old
        assert await newest(client.driver) == ["o1"]
        assert "scan" not in calls(server)


@pytest.mark.usefixtures("no_peer")
async def test_a_sidecar_that_loses_its_notices_does_not_vouch_for_the_index(driver, server):
    with server.client.pipeline() as together:
        together.client_kill_filter(_type="normal", skipme=True)
        together.hset("app||o3", mapping={"data": order(3), "version": 1}).execute()

    async def is_refused():
        with pytest.raises(IndexOutOfStep, match="no sidecar"):
            await newest(driver)
        return True

    await eventually(is_refused)


@pytest.mark.usefixtures("no_peer")
async def test_a_pass_goes_on_in_another_sidecar_and_misses_no_write_of_the_gap(server, monkeypatch):
    monkeypatch.setattr(building, "_KEYS_PER_STEP", 10)
    for number in range(60):
        bypass(server, f"o{number}", order(number, "c2"))
    async with keeping(server) as first:
        step = await first.build_index(BY_CUSTOMER, None)
    done = indexed_keys(server)
    assert 0 < step.keys == len(done) < 30
    bypass(server, done[0], order(1))
    async with keeping(server) as second:
        step = await second.build_index(BY_CUSTOMER, step.cursor)
        assert len(indexed_keys(server)) == len(done) + step.keys
        await build(second, [BY_CUSTOMER], step.cursor)
        assert await newest(second) == [done[0]]


@pytest.mark.usefixtures("no_peer")
async def test_a_promoted_replica_is_checked_before_it_is_trusted(driver, server, tmp_path):
    with RedisServer(tmp_path, "--replicaof", "127.0.0.1", server.port) as replica:
        await asyncio.to_thread(wait_for_replicas, server, 1)
        bypass(server, "o3", order(3))  # the event loop does not run, so the replica gets it unmended
        wait_for_replicas(server, 1)
        command(replica, "REPLICAOF", "NO", "ONE")
        async with keeping(replica) as moved:
            with pytest.raises(IndexOutOfStep):
                await newest(moved)
            await build(moved)
            assert await newest(moved, 1) == ["o3"]


@pytest.mark.parametrize("descending", [False, True])
async def test_a_page_of_ties_reads_only_its_own_rows(driver, descending):
    await driver.transact([Write(f"app||t{number:03}", order(5, "c2")) for number in range(200)])
    wanted = Selection(
        root="app||",
        prefix="app||",
        filter=AllOf((Among("customer", ("c2",)),)),
        sort=(SortKey("placedAt", descending),),
        limit=3,
        indexes=[BY_CUSTOMER],
    )
    page = await driver.select(wanted, None)
    assert ([key for key, _ in page.ordered], page.loose) == (["app||t000", "app||t001", "app||t002"], [])


async def test_large_values_are_built_and_read_a_few_at_a_time(driver, server):
    for number in range(3, 9):
        bypass(server, f"o{number}", json.dumps({"customer": "c1", "placedAt": number, "x": "x" * 900_000}))
    assert await newest(driver, 9) == [f"o{number}" for number in reversed(range(9))]


async def test_a_dropped_index_is_not_made_again_by_a_late_write(driver, server):
    for index in (BY_CUSTOMER, BY_KEY):
        await driver.drop_index(index, None)
    await save(driver, "o0", order(5))
    assert sorted(server.client.keys()) == [b"app||o0", b"app||o1", b"app||o2"]


async def test_a_watch_hears_of_no_index_key(driver):
    lookalike = "app||type||id" + ORDER.removeprefix("app||")
    async with reports(SimpleNamespace(driver=driver)) as heard:
        await save(driver, "o0", order(5))
        await driver.save(Write(lookalike, b"1"), b"1")
        await eventually(lambda: asyncio.sleep(0, lookalike in heard))
    assert set(heard) == {"app||o0", lookalike}


def user(server, *more):
    manual = (Path(__file__).parents[2] / "docs/stores/redis.md").read_text()
    rules = " ".join(re.findall(r"^ACL SETUSER shop (?:on >\S+ )?(.*)", manual, re.M)).replace("shop", "app")
    command(server, "ACL", "SETUSER", "app", "reset", "on", ">secret", *rules.split(), *more)
    server.client.acl_log_reset()
    return {"redisUsername": "app", "redisPassword": "secret"}


async def test_the_user_in_the_manual_builds_and_reads_indexes_and_never_sees_them(server, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    metadata = {"redisHost": server.address, "indexes": "customer,placedAt; $key", **user(server)}
    bypass(server, "o0000", order(0))
    async with open_redis(metadata) as client:
        await until_indexes_settle(client)
        await save_orders(client, range(30))
        await client.delete("o0028")
        server.client.config_resetstat()
        page = await query(client, NEWEST_OF_ONE_CUSTOMER)
        assert (page.rows[0][0], page.keys_read) == ("o0025", 6)
        assert len((await list_keys(client.service, STORE, scope_of(client))).keys) == 29
        assert len((await query(client, {})).rows) == 29
        assert "scan" not in calls(server)
        stored = (await client.driver.scan("app||", None, 1000, strong=False)).keys
        assert not [key for key in stored if "index-" in key]
        await client.driver.drop_index(BY_KEY, None)
    assert [entry for entry in server.client.acl_log() if "probe" not in entry["object"]] == []


async def test_a_user_who_may_not_change_an_index_writes_on_and_gets_no_wrong_answer(driver, server):
    async with keeping(server, **user(server, "-zadd")) as limited:
        await save(limited, "o3", order(3))
        with contextlib.suppress(Misconfigured, IndexOutOfStep):
            assert await newest(limited, 1) == ["o3"]
    assert await newest(driver, 1) == ["o3"]


async def test_without_tracking_no_index_is_built(server):
    async with keeping(server, **user(server, "-client")) as deaf:
        with pytest.raises(NotSupported, match="other programs' writes"):
            await deaf.build_index(BY_KEY, None)


async def test_a_cluster_is_refused_with_the_reason(server):
    with pytest.raises(Misconfigured, match="cannot reach two slots"):
        async with open_redis({"redisHost": server.address, "redisType": "Cluster", "indexes": "$key"}):
            pass


async def test_a_cluster_that_passes_for_one_server_takes_writes_and_builds_no_index(tmp_path):
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", free_port()) as server:
        command(server, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await eventually(lambda: asyncio.sleep(0, b"state:ok" in command(server, "CLUSTER", "INFO")))
        async with keeping(server) as driver:
            await save(driver, "o0", order(0))
            with pytest.raises(NotSupported, match="cannot reach two slots"):
                await driver.build_index(BY_KEY, None)
        assert server.client.keys() == [b"app||o0"]
