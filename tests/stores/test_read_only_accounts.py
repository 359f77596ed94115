"""A read-only store needs no right to write, and does no upkeep where it has that right."""

import asyncio
import contextlib
import json
import re
from pathlib import Path

import pytest

from statecar.testing.harness import Harness, eventually, open_client
from tests.stores.servers.postgresql import PostgresServer
from tests.support.api import READ_ONLY, HttpApi, refused
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import command
from tests.support.sidecar import Sidecar, component
from tests.support.watcher import Watcher

MANUAL = Path(__file__).parents[2] / "docs/stores/redis.md"


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "yes") as server:
        rules = re.findall(r"^ACL SETUSER reports (.*)", MANUAL.read_text(), re.M)
        command(server, "ACL", "SETUSER", "reports", *" ".join(rules).split())
        yield server


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres"), "fsync=off") as server:
        server.sql("CREATE ROLE reports LOGIN PASSWORD 'password'")
        yield server


async def reads_in_every_way(folder, writer, reader):
    """`reader` is a Component for the keys of the client `writer`."""
    await writer.save("a", b'{"n":1}')
    await writer.save("b", b'{"n":2}')
    with Sidecar(folder, reader, app_id="shop") as sidecar, contextlib.closing(HttpApi(sidecar)) as api:
        assert json.loads(api.get("store", "a", "strong").value) == {"n": 1}
        assert [each.value for each in api.get_bulk("store", ["b", "c"])] == [b'{"n":2}', None]
        assert sorted(sidecar.http.get("/statecar/v1/store/keys").json()["keys"]) == ["a", "b"]
        found = sidecar.http.post("/v1.0-alpha1/state/store/query", json={"filter": {"EQ": {"n": 2}}})
        assert [each["key"] for each in found.json().get("results", ())] == ["b"], found.text
        with Watcher(sidecar, "store", prefix="a") as watcher:
            await writer.save("a", b'{"n":3}')
            await asyncio.to_thread(watcher.sees, {"a": {"n": 3}})
        with refused(READ_ONLY):
            api.put("store", "a", b"4")
        health = sidecar.health("store")
        assert (health["healthy"], health["error"]) == (True, None)
        assert not re.search("warn|error", sidecar.log, re.I), sidecar.log


@pytest.mark.parametrize("indexes", ["", "n; $key"])
async def test_the_redis_user_in_the_manual(redis, tmp_path, indexes):
    redis.client.flushall()
    redis.client.acl_log_reset()
    login = {"redisUsername": "reports", "redisPassword": "password"}
    reader = component("store", "state.redis", redisHost=redis.address, readOnly="true", **login)
    harness = Harness(type="state.redis", metadata={"redisHost": redis.address, "indexes": indexes})
    async with open_client(harness, "shop") as writer:
        await eventually(lambda: asyncio.sleep(0, not writer.store.indexes.progress()))
        await reads_in_every_way(tmp_path, writer, reader)
    assert indexes or redis.client.acl_log() == []


@pytest.mark.parametrize(("version", "user"), [("v1", "reports"), ("v2", "reports"), ("v2", "postgres")])
async def test_postgresql_is_left_as_it_was(postgres, tmp_path, version, user):
    def objects():
        return postgres.sql(
            "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), "
            f"(SELECT count(*) FROM pg_trigger), (SELECT key FROM {schema}.state WHERE key = 'shop||old')"
        )

    schema = f"{version}_{user}"
    postgres.sql(f"CREATE SCHEMA {schema}")
    url = f"{postgres.url()}&search_path={schema}"
    harness = Harness(type="state.postgresql", version=version, metadata={"connectionString": url})
    async with open_client(harness, "shop", cleanupInterval="0") as writer:
        await writer.save("old", b"1", ttl=100)
        postgres.sql(
            f"UPDATE {schema}.state SET {'expiredate' if version == 'v1' else 'expires_at'} = '2001-01-01';"
            f"GRANT USAGE ON SCHEMA {schema} TO reports; GRANT SELECT ON {schema}.state TO reports"
        )
        before = objects()
        if user == "reports":
            url = f"{postgres.url(user=user, password='password')}&search_path={schema}"
        settings = {"connectionString": url, "cleanupInterval": "1ms", "watchPollInterval": "50ms"}
        reader = component("store", "state.postgresql", version=version, readOnly="true", **settings)
        await reads_in_every_way(tmp_path, writer, reader)
        assert objects() == before
