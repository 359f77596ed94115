"""The settings under which Redis can lose state, as a sidecar shows them."""

import pytest

from statecar.testing.harness import STORE
from tests.support.redis_load import open_redis
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import Cluster, command
from tests.support.sidecar import Sidecar, component

SAFE = ("--appendonly", "yes", "--maxmemory", "100mb")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Like a hosted one, it has no CONFIG."""
    with RedisServer(tmp_path_factory.mktemp("risks"), *SAFE, "--rename-command", "CONFIG", "TUNE") as server:
        yield server


def tune(server, policy="noeviction", maxmemory="100mb", appendonly="yes"):
    for name, value in (("maxmemory-policy", policy), ("maxmemory", maxmemory), ("appendonly", appendonly)):
        command(server, "TUNE", "SET", name, value)


async def risks_of(client):
    slot = client.registry.slot(STORE)
    await slot.risks.check()
    return slot.report().risks


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"policy": "allkeys-lfu"}, {"Eviction": "allkeys-lfu, so any key"}),
        ({"policy": "volatile-ttl"}, {"Eviction": "volatile-ttl, so keys with a TTL, locks"}),
        ({"policy": "allkeys-lru", "maxmemory": "0"}, {}),
        ({"appendonly": "no"}, {"NoPersistence": "appendonly is off"}),
    ],
)
async def test_each_setting_is_judged(server, settings, expected):
    tune(server, **settings)
    async with open_redis({"redisHost": server.address}) as client:
        found = await risks_of(client)
    assert [risk.reason for risk in found] == list(expected)
    assert all(expected[risk.reason] in risk.message for risk in found)


async def test_a_user_without_info_gets_no_warning_and_no_error(server):
    tune(server, "allkeys-lru")
    command(server, "ACL", "SETUSER", "blind", "on", ">secret", "~*", "+@all", "-info")
    metadata = {"redisHost": server.address, "redisUsername": "blind", "redisPassword": "secret"}
    async with open_redis(metadata) as client:
        assert await risks_of(client) == ()
        await client.save("k", b"1")


def test_health_follows_the_setting_and_the_log_says_it_once(server, tmp_path):
    def store(**more):
        return component("orders", "state.redis", redisHost={"envRef": "HOST"}, **more)

    tune(server, "volatile-lru")
    with Sidecar(tmp_path, store(), env={"HOST": server.address}) as sidecar:
        health = sidecar.health("orders")
        assert (health["healthy"], health["error"], health["risks"][0]["reason"]) == (True, None, "Eviction")
        assert sidecar.edit("orders", store(readTimeout="9s"))["risks"] == health["risks"]
        assert sidecar.log.count("set maxmemory-policy to noeviction") == 1
        assert server.address not in sidecar.log + str(health)  # it came from a secret
        tune(server)
        assert "risks" not in sidecar.health("orders")


async def test_every_primary_of_a_cluster_is_asked_even_while_one_is_down(tmp_path):
    with Cluster(tmp_path, *SAFE, "--cluster-require-full-coverage", "no") as cluster:
        async with open_redis(cluster.metadata) as client:
            assert await risks_of(client) == ()
            cluster.servers[1].stop()
            cluster.servers[2].client.config_set("maxmemory-policy", "allkeys-random")
            (risk,) = await risks_of(client)
            assert risk.message.startswith(f"Redis at {cluster.servers[2].address}: ")
