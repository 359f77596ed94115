"""daprd's own driver and Statecar share one database, as in a rollout and after the reverse edit."""

import pytest

from tests.stores.servers.postgresql import PostgresServer
from tests.support.api import CONFLICT, Item, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.daprd import Daprd, needs_daprd
from tests.support.redis_server import RedisServer
from tests.support.sidecar import component

pytestmark = needs_daprd

JSON_VALUES = [b'{"items":[1,"\xc3\xa9"],"total":2.5}', b'"text"', b"7", b"[true,null]"]
BYTES = [bytes(range(256)), b"not JSON"]


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("databases")
    with RedisServer(folder) as redis, PostgresServer(folder) as postgres:
        yield folder, redis, postgres


@pytest.fixture(scope="module")
def runtimes(databases):
    folder, redis, postgres = databases

    def manifests(make):
        yield make("redis", "state.redis", redisHost=redis.address)
        yield make("v1", "state.postgresql", **postgres.metadata())
        yield make(
            "v2",
            "state.postgresql",
            version="v2",
            tablePrefix="v2_",
            metadataTableName="v2_metadata",
            **postgres.metadata(),
        )

    with (
        Daprd(folder, *manifests(component)) as before,
        DaprdWithStatecar(folder, *manifests(statecar_component)) as after,
    ):
        yield before, after


@pytest.fixture(params=["redis", "v1", "v2"])
def store(request):
    return request.param


@pytest.fixture
def stored(databases, store):
    _, redis, postgres = databases
    return {
        "redis": lambda key: redis.client.hget(f"app||{key}", "data"),
        "v1": lambda key: postgres.sql(f"SELECT value, isbinary FROM state WHERE key = 'app||{key}'"),
        "v2": lambda key: postgres.sql(f"SELECT value FROM v2_state WHERE key = 'app||{key}'"),
    }[store]


@pytest.mark.parametrize(("transport", "values"), [("http", JSON_VALUES), ("grpc", BYTES)])
def test_both_store_the_same_and_read_each_others(request, runtimes, store, stored, transport, values):
    before, after = map(request.getfixturevalue(transport), runtimes)
    for value in values:
        before.put(store, "theirs", value)
        after.put(store, "ours", value)
        assert stored("ours") == stored("theirs")
        assert before.value(store, "ours") == after.value(store, "theirs") == before.value(store, "theirs")


def test_json_sent_as_bytes(runtimes, grpc, store, stored):
    """The socket does not say which it was, so a layout that tells them apart takes it as JSON."""
    before, after = map(grpc, runtimes)
    before.put(store, "theirs", b'{"n":1}')
    after.put(store, "ours", b'{"n":1}')
    assert after.value(store, "theirs") == b'{"n":1}'
    assert before.value(store, "ours") == after.value(store, "ours")
    assert before.value(store, "ours") == (b'{"n": 1}' if store == "v1" else b'{"n":1}')
    assert (stored("ours") == stored("theirs")) == (store != "v1")


def test_each_ones_write_outdates_the_others_etag(runtimes, http, store):
    before, after = map(http, runtimes)
    before.put(store, "turns", b"0")
    for number, (writer, other) in enumerate([(after, before), (before, after)] * 2):
        found, outdated = writer.get(store, "turns"), other.get(store, "turns").etag
        assert found.value == b"%d" % number
        writer.transact(store, [Item("turns", b"%d" % (number + 1), found.etag)])
        with refused(CONFLICT):
            other.put(store, "turns", b"0", etag=outdated)
