import asyncio
import contextlib
import inspect
import signal
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from statecar.errors import BadRequest, Misconfigured, OutcomeUnknown
from statecar.service.keyspace.scope import Scope
from statecar.state.reads import ReadOptions
from statecar.stores.drivers.redis.replies import CrossSlot
from statecar.testing.conformance import StoreConformance, listed
from statecar.testing.harness import STORE, Harness, eventually
from statecar.testing.keyspace import all_keys
from tests.support.processes import wait_until
from tests.support.redis_load import Counters, hears, open_redis, reports
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import Cluster, command, is_running

KEYS = [f"k{n}" for n in range(12)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = ("--appendonly", "yes", "--cluster-node-timeout", 600_000)
    with Cluster(tmp_path_factory.mktemp("cluster"), *options, password="secret") as deployment:
        yield deployment


@pytest.fixture
async def client(cluster):
    for server in cluster.servers:
        server.client.flushall()
    async with open_redis(cluster.metadata, actorStateStore="true") as client:
        yield client


class TestConformance(StoreConformance):
    @pytest.fixture
    def app_id(self, request):
        """A hash tag puts a test's keys in one slot. Tests without transactions spread over the nodes."""
        name = f"app{uuid.uuid4().hex[:10]}"
        source = inspect.getsource(request.function)
        transacts = "transact" in source or "model.write" in source
        return f"{{{name}}}" if transacts else name

    @pytest.fixture
    def harness(self, cluster):
        def stop():
            for server in cluster.servers:
                server.stop()

        def start():
            for server in cluster.servers:
                server.start()
            cluster.settle()

        return Harness(
            type="state.redis", metadata=cluster.metadata, stop=stop, start=start, expiry_slack=0.1
        )


@given(key=st.text("{}abé|", min_size=1, max_size=8))
def test_slots_are_those_of_the_server(cluster, key):
    assert key_slot(key.encode()) == cluster.slot(key)


async def test_a_cross_slot_transaction_is_refused_before_any_write(client, cluster):
    with pytest.raises(CrossSlot, match="hash tag"):
        await client.transact(client.change("a", b"1"), client.change("b", b"1"))
    with pytest.raises(CrossSlot, match="actor id"):
        await client.service.transact_actor_state("Cart", "7", [client.change(key, b"1") for key in "ab"])
    assert sum(server.client.dbsize() for server in cluster.servers) == 0

    await client.transact(client.change("{order}a", b"1"), client.change("{order}b", b"2"))
    await client.service.transact_actor_state("Cart", "{7}", [client.change(key, b"3") for key in "ab"])
    assert await client.value("{order}b") == b"2"
    assert (await client.service.get_actor_state("Cart", "{7}", "b")).value == b"3"


async def test_mistakes_name_the_field(cluster, tmp_path):
    with RedisServer(tmp_path) as single:
        for metadata, advice in (
            (cluster.metadata | {"redisType": "node"}, "set redisType to cluster"),
            (cluster.metadata | {"redisDB": "1"}, "remove redisDB"),
            ({"redisHost": single.address, "redisType": "cluster"}, "remove redisType"),
        ):
            with pytest.raises(Misconfigured, match=advice):
                async with open_redis(metadata):
                    pass


@pytest.mark.parametrize("forbidden", ["-info", "-cluster"])
async def test_a_cluster_is_not_taken_for_one_server_by_a_user_with_few_rights(cluster, forbidden):
    command(cluster.servers[0], "ACL", "SETUSER", "few", "reset", "on", ">secret", "~*", "+@all", forbidden)
    with pytest.raises(Misconfigured, match="set redisType to cluster"):
        async with open_redis(cluster.metadata, redisType="node", redisUsername="few"):
            pass


def another(cluster, server):
    return next(other for other in cluster.servers if other is not server)


async def test_every_call_works_while_a_slot_is_half_moved(client, cluster):
    keys = sorted(f"{{half}}{n}" for n in range(20))
    await client.transact(*(client.change(key, b"1") for key in keys))
    source = cluster.owner(slot := cluster.slot("half"))
    with cluster.moving(slot, source, another(cluster, source)) as migrate:
        migrate(10)
        for key in keys:
            await client.save(key, b"2", etag=(await client.get(key)).etag)
        await client.save("{half}new", b"2", concurrency="first-write")
        await client.delete("{half}new", consistency="strong")
        found = await client.service.get_many(STORE, [*keys, "{half}new"], ReadOptions())
        assert [record and record.value for record in found] == [b"2"] * 20 + [None]
        assert await listed(client, "", 5) == keys
        split = asyncio.ensure_future(client.transact(*(client.change(key, b"3") for key in keys)))
        await asyncio.sleep(0.05)
    await split
    assert [await client.value(key) for key in keys] == [b"3"] * 20


async def test_a_resharding_under_load_fails_no_call_and_hides_no_key(client, cluster):
    def reshard():
        for key in KEYS:
            source = cluster.owner(slot := cluster.slot(f"app||{key}"))
            with cluster.moving(slot, source, another(cluster, source)):
                pass

    async with Counters.rising(client, KEYS) as counters:
        page = await client.driver.scan("app||", None, 100, strong=False)
        seen = set(page.keys)
        await asyncio.to_thread(reshard)
    assert not counters.errors
    while page.cursor:
        page = await client.driver.scan("app||", page.cursor, 100, strong=False)
        seen.update(page.keys)
    assert seen == {f"app||{key}" for key in KEYS}


async def test_a_listing_ends_while_slots_keep_moving_and_repeats_only_their_keys(client, cluster):
    keys = [f"moving{n}" for n in range(400)]
    await client.service.write(STORE, [client.change(key, b"1") for key in keys])
    seen, cursor = [], None
    for moves, key in enumerate(keys):  # after each page, one more slot goes to the next node
        page = await client.driver.scan("app||moving", cursor, 50, strong=False)
        seen += page.keys
        if not (cursor := page.cursor):
            break
        assert len(cursor) < 500
        assert moves < 100
        source = cluster.owner(slot := cluster.slot(f"app||{key}"))
        with cluster.moving(slot, source, cluster.servers[cluster.servers.index(source) - 1]):
            pass
    assert set(seen) == {f"app||{key}" for key in keys}
    assert len(seen) <= len(keys) + 2 * moves


async def test_a_listing_follows_half_moved_slots_around_a_ring_of_nodes(client, cluster):
    tags = {cluster.owner(cluster.slot(f"ring{n}")): f"ring{n}" for n in range(50)}
    keys = sorted(f"{{{tag}}}{n}" for tag in tags.values() for n in range(10))
    await client.service.write(STORE, [client.change(key, b"1") for key in keys])
    with contextlib.ExitStack() as moves:
        for source, tag in tags.items():
            target = cluster.servers[cluster.servers.index(source) - 1]
            moves.enter_context(cluster.moving(cluster.slot(tag), source, target))(5)
        assert await listed(client, "{ring", 7) == keys


@pytest.mark.parametrize("token", ["", "x", "é", "0" * 12 + "-0-0", "eJwDAAAAAAE="])
async def test_a_made_up_token_is_refused(client, token):
    with pytest.raises(BadRequest, match="token"):
        await client.driver.scan("", token, 10, strong=False)


async def test_no_strong_write_is_lost_when_the_only_seed_crashes(tmp_path):
    with Cluster(tmp_path, replicas=1) as cluster:
        seed = cluster.servers[0]

        def crash_and_return():
            seed.kill()
            wait_until(lambda: is_running(cluster.owner(0)), 60, "the promotion")
            seed.start()
            cluster.settle()

        async with (
            open_redis(cluster.metadata) as client,
            Counters.rising(client, KEYS, "strong") as counters,
            reports(client) as heard,
        ):
            await asyncio.to_thread(crash_and_return)
            await hears(heard, None)
            await hears(heard, *(f"app||{key}" for key in KEYS))
        assert counters.errors
        assert cluster.owner(0) is not seed


async def test_confirming_a_prefix_waits_for_the_replicas_of_every_shard(tmp_path):
    with Cluster(tmp_path, "--cluster-node-timeout", 600_000, replicas=1) as cluster:
        async with open_redis(cluster.metadata, strongTimeout="200ms") as client:

            async def confirmed(prefix):
                await client.driver.confirm_writes(prefix)
                return True

            tagged = cluster.owner(cluster.slot("app"))
            for primary, replica in zip(cluster.servers[:3], cluster.servers[3:], strict=True):
                await eventually(lambda: confirmed("app||"))
                replica.process.send_signal(signal.SIGSTOP)
                try:
                    with pytest.raises(OutcomeUnknown, match="0 of 1 replicas"):
                        await client.driver.confirm_writes("app||")
                    if primary is not tagged:
                        await eventually(lambda: confirmed("{app}||"))
                finally:
                    replica.process.send_signal(signal.SIGCONT)
        assert sum(server.client.dbsize() for server in cluster.servers[:3]) == 0


async def test_a_replaced_primary_that_is_cut_off_hides_no_key(tmp_path):
    with Cluster(tmp_path, replicas=1) as cluster:
        seed, peer, *_ = cluster.servers
        seed.kill()
        wait_until(lambda: is_running(cluster.owner(0)), 60, "the promotion")
        cluster.settle()
        async with open_redis(cluster.metadata | {"redisHost": peer.address}) as client:
            await client.service.write(STORE, [client.change(key, b"1") for key in KEYS])
        cluster.start_cut_off(seed)

        for host in [seed.address, f"localhost:{seed.port}"] * 8:  # the nodes to ask are drawn by chance
            async with open_redis(cluster.metadata | {"redisHost": host}) as client:
                assert [await client.value(key) for key in KEYS] == [b"1"] * len(KEYS)
                assert sorted(await all_keys(client, Scope(consistency="strong"), 100)) == sorted(KEYS)
