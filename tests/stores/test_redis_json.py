"""The RedisJSON documents that Dapr writes. Set REDIS_JSON_MODULE to a rejson.so to test the real module."""

import os
import shutil
import time
from pathlib import Path

import pytest

from statecar.errors import Conflict, StoreFailure
from statecar.state.reads import ReadOptions
from statecar.stores.base import Record, Write
from statecar.stores.drivers.redis.replies import ForeignKey
from statecar.testing.conformance import listed
from statecar.testing.harness import STORE
from tests.support.install import apt, run
from tests.support.redis_indexes import build, keeping, newest, order, save
from tests.support.redis_load import open_redis
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import command

VALUE = '{"city":"Zürich 🚗","at":12,"tags":[null,"a\\"b"]}'.encode()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("json")
    if not (module := os.environ.get("REDIS_JSON_MODULE")):
        if not shutil.which("cc"):
            apt("gcc", "libc6-dev")
        module = folder / "stand-in.so"
        run("cc", "-shared", "-fPIC", "-o", module, Path(__file__).parents[1] / "support/redis_json.c")
    with RedisServer(folder, "--loadmodule", module) as server:
        yield server


@pytest.fixture
def server(shared):
    shared.client.flushall()
    return shared


@pytest.fixture
async def client(server):
    async with open_redis({"redisHost": server.address}) as client:
        yield client


def write_as_dapr(server, key, value=VALUE, version=3, more=b""):
    command(server, "JSON.SET", f"app||{key}", ".", b'{"data":%b,"version":%d%b}' % (value, version, more))


@pytest.mark.parametrize("value", [VALUE, b"null", b'"text"', b"[]"])
async def test_a_document_is_read_and_listed_with_its_etag(client, server, value):
    write_as_dapr(server, "old", value)
    etag = await client.save("new", b"1")
    assert await client.get("old") == Record(value, "3")
    found = await client.service.get_many(STORE, ["old", "none", "new"], ReadOptions())
    assert found == [Record(value, "3"), None, Record(b"1", etag)]
    assert await listed(client, "", 10) == ["new", "old"]


async def test_a_document_is_replaced_or_deleted_only_with_its_etag(client, server):
    for key in "ab":
        write_as_dapr(server, key)
    for refused in (
        client.save("a", b"1", etag="2"),
        client.save("a", b"1", concurrency="first-write"),
        client.delete("a", etag="4"),
        client.transact(client.change("a", b"1", etag="3"), client.change("b", None, etag="2")),
    ):
        with pytest.raises(Conflict):
            await refused
    assert await client.get("a") == await client.get("b") == Record(VALUE, "3")

    await client.transact(client.change("a", b"1.10", etag="3"), client.change("b", None, etag="3"))
    assert (await client.value("a"), await client.get("b")) == (b"1.10", None)
    with pytest.raises(Conflict):
        await client.save("a", b"2", etag="3")


async def test_a_save_keeps_the_first_write_mark_and_follows_the_rules_of_expiry(client, server):
    for key in ("cleared", "set", "kept"):
        write_as_dapr(server, key, more=b',"first-write":0' if key == "set" else b"")
        server.client.expire(f"app||{key}", 1000)
    expiry = (await client.get("kept")).expires_at
    assert expiry == pytest.approx(time.time() + 1000, abs=100)
    await client.save("cleared", b"1")
    await client.save("set", b"1", ttl=5000)
    await client.driver.save(Write("app||kept", b"1", etag="3", kept_expiry=expiry), b"1")
    lives = [server.client.ttl(f"app||{key}") for key in ("cleared", "set", "kept")]
    assert lives == [-1, pytest.approx(5000, abs=100), pytest.approx(1000, abs=100)]
    assert [server.client.hexists(f"app||{key}", "first-write") for key in ("set", "kept")] == [True, False]


@pytest.mark.parametrize("text", ['{"data":1}', '{"other":1,"version":1}', '{"data":1,"version":"1"}', "[]"])
async def test_another_programs_document_is_left_alone(client, server, text):
    command(server, "JSON.SET", "app||theirs", ".", text)
    for call in (client.get("theirs"), client.save("theirs", b"1"), client.delete("theirs")):
        with pytest.raises(ForeignKey):
            await call
    assert await listed(client, "", 10) == []
    assert server.client.type("app||theirs") == b"ReJSON-RL"


async def test_a_full_server_refuses_the_save_and_keeps_the_document(client, server):
    write_as_dapr(server, "k")
    server.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(StoreFailure, match="out of memory"):
            await client.save("k", b"1")
    finally:
        server.client.config_set("maxmemory", 0)
    assert await client.value("k") == VALUE


async def test_documents_are_indexed_whenever_dapr_writes_them(server):
    write_as_dapr(server, "before", order(1))
    async with keeping(server) as driver:
        await build(driver)
        write_as_dapr(server, "after", order(2))
        assert await newest(driver) == ["after", "before"]
        await save(driver, "before", order(3), etag="3")
        assert await newest(driver) == ["before", "after"]
