import asyncio
import contextlib
import uuid
from unittest.mock import Mock

import cassandra
import pytest
from cassandra import ConsistencyLevel, WriteType
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable
from cassandra.connection import ConnectionBusy
from cassandra.protocol import OverloadedErrorMessage

from statecar.errors import (
    BadRequest,
    Conflict,
    CredentialsRefused,
    Misconfigured,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from statecar.stores.base import Write
from statecar.stores.drivers.cassandra import CassandraSettings
from statecar.stores.drivers.cassandra.driver import CassandraDriver
from statecar.stores.drivers.cassandra.table import Table, translate
from statecar.stores.settings import parse_settings
from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness, eventually, open_client
from tests.stores.move_checks import check_a_move_there_and_back
from tests.stores.servers.cassandra import SUPERUSER, Cassandra
from tests.stores.wire_checks import MutualTls, check_beside_daprd, refusal, with_metadata
from tests.support.daprd import needs_daprd
from tests.support.proxy import FaultProxy


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Cassandra(tmp_path_factory.mktemp("cassandra")) as server:
        yield server
        server.kill()


@pytest.fixture
def harness(server):
    metadata = {"hosts": "127.0.0.1", "port": str(server.port), **SUPERUSER}
    return Harness(
        type="state.cassandra", metadata=metadata, stop=server.stop, start=server.start, expiry_slack=1.1
    )


@pytest.fixture
def cql(server):
    login = PlainTextAuthProvider(**SUPERUSER)
    with Cluster(
        [("127.0.0.1", server.port)], auth_provider=login, protocol_version=4, schema_metadata_enabled=False
    ) as cluster:
        session = cluster.connect()
        session.default_timeout = 60
        session.execute(
            "CREATE KEYSPACE IF NOT EXISTS dapr WITH REPLICATION = "
            "{'class': 'SimpleStrategy', 'replication_factor': 1}"
        )
        yield session.execute


class TestCassandra(StoreConformance):
    pass


class TestTls(MutualTls):
    @pytest.fixture
    def secured(self, server, harness):
        return with_metadata(harness, tlsServerName="localhost", **server.pki.metadata)

    async def test_the_name_in_the_certificate_is_checked(self, secured):
        assert "certificate verify failed" in str(await refusal(secured, tlsServerName=""))
        async with open_client(secured, "tls", hosts="localhost", tlsServerName="") as client:
            assert await client.get("absent") is None


async def test_daprs_table_is_extended_and_its_writes_are_noticed(harness, cql):
    cql("CREATE TABLE dapr.old (key text, value blob, PRIMARY KEY (key))")

    def dapr_saves(value, ttl=0):
        cql("INSERT INTO dapr.old (key, value) VALUES ('app||k', %s) USING TTL %s", (value, ttl))

    dapr_saves(b'"hi"', ttl=1000)
    async with open_client(harness, "app", table="Old") as client:
        record = await client.get("k")
        assert record.value == b'"hi"'
        assert record.expires_at
        with pytest.raises(Conflict):
            await client.save("k", b"0", concurrency="first-write")
        etag = await client.save("k", b"[1]", etag=record.etag)
        assert cql("SELECT value, TTL(value) FROM dapr.old WHERE key = 'app||k'").one() == (b"[1]", None)
        dapr_saves(b"[1]")
        with pytest.raises(Conflict):
            await client.save("k", b"[2]", etag=etag)
        await client.delete("k", etag=(await client.get("k")).etag)
        assert not cql("SELECT * FROM dapr.old")


@needs_daprd
async def test_beside_daprd(harness, tmp_path):
    await check_beside_daprd(with_metadata(harness, table="beside"), tmp_path)


async def test_an_empty_value_is_not_an_absent_one(harness):
    async with open_client(harness, "empty") as client:
        etag = await client.save("k", b"", is_json=False)
        with pytest.raises(Conflict):
            await client.save("k", b"1", concurrency="first-write")
        await client.save("k", b"1", etag=etag)


async def test_limits(harness):
    async with open_client(harness, "limits") as client:
        largest = b"x" * client.store.plan.capabilities.max_value_bytes
        await client.save("k", largest, is_json=False, etag=await client.save("k", largest, is_json=False))
        await client.delete("k")
        for years in (19, 21):  # past the server's last date, and past its longest TTL
            with pytest.raises(BadRequest, match=r"(?i)ttl"):
                await client.save("k", b"1", ttl=years * 365 * 86400)


async def test_a_wrong_password_is_named(harness):
    assert isinstance(await refusal(harness, password="wrong"), CredentialsRefused)
    assert isinstance(await refusal(harness, username="", password=""), CredentialsRefused)


async def test_a_role_that_cannot_change_the_schema(harness, cql):
    cql("CREATE TABLE dapr.ready (key text PRIMARY KEY, value blob, etag text, expires_at double)")
    cql("CREATE ROLE ann WITH PASSWORD = 's3cret' AND LOGIN = true")
    for right in ("SELECT", "MODIFY"):
        cql(f"GRANT {right} ON dapr.ready TO ann")
    harness = with_metadata(harness, username="ann", password="s3cret")
    async with open_client(harness, "app", table="ready") as client:
        await client.delete("k", etag=await client.save("k", b"1"))
    error = await refusal(harness, table="missing")
    assert isinstance(error, Misconfigured)
    assert "no CREATE permission" in str(error)


@contextlib.asynccontextmanager
async def without_a_quorum(harness, **metadata):
    """The driver alone: a sidecar would not load, as it could not read the keyspace record."""
    definition = harness.definition(keyspace="wide", replicationFactor="3", **metadata)
    driver = CassandraDriver(parse_settings(CassandraSettings, definition.metadata))
    try:
        await driver.open()
        yield driver
    finally:
        await driver.close()


async def test_too_few_replicas_is_an_outage_that_writes_nothing(harness):
    async with without_a_quorum(harness) as driver:
        with pytest.raises(Unavailable, match="replication factor"):
            await driver.save(Write("app||k", b"1", create_only=True), b"1")


async def test_a_level_that_no_write_could_reach_is_refused(harness):
    error = await refusal(harness, consistency="Two")
    assert (type(error), "set that to Quorum" in str(error)) == (Misconfigured, True), error


async def test_only_a_strong_listing_needs_a_quorum(harness):
    async with without_a_quorum(harness, consistency="One") as driver:
        assert (await driver.scan("app||", None, 10, strong=False)).keys == []
        with pytest.raises(Unavailable, match="QUORUM"):
            await driver.scan("app||", None, 10, strong=True)


@pytest.mark.parametrize("arrived", [True, False])
async def test_a_save_whose_reply_is_lost(harness, monkeypatch, arrived):
    """A save is known by its ETag, so one that arrived is found."""
    run, sent = Table.run, []

    def lose_the_reply(table, use, *arguments):
        if use != "update":
            return run(table, use, *arguments)
        sent.append(arrived and run(table, use, *arguments))
        raise cassandra.WriteTimeout("timed out", write_type=WriteType.CAS)

    async with open_client(harness, uuid.uuid4().hex) as client:
        old = await client.save("k", b"1")
        monkeypatch.setattr(Table, "run", lose_the_reply)
        (outcome,) = await asyncio.gather(client.save("k", b"2", etag=old), return_exceptions=True)
        record = await client.get("k")
    assert len(sent) == 1
    if arrived:
        assert (record.value, record.etag) == (b"2", outcome)
    else:
        assert (record.value, type(outcome)) == (b"1", OutcomeUnknown)


async def test_a_delete_whose_connection_is_cut_is_no_conflict(server, harness):
    with FaultProxy(server.port) as proxy:
        async with open_client(harness, "lost", port=str(proxy.port)) as client:
            etag = await client.save("k", b"1")
            # Of the delete's requests, only the last holds the ETag.
            proxy.drop_next_reply(after=etag.encode())
            with pytest.raises(OutcomeUnknown):
                await client.delete("k", etag=etag)
            assert proxy.replies_dropped == 1
            await eventually(lambda: client.save("other", b"1"))
            assert await client.get("k") is None


def test_faults_that_need_a_larger_cluster():
    overloaded = OverloadedErrorMessage(0x1001, "Request breached the rate limit", None)
    no_commit = cassandra.Unavailable("too few", ConsistencyLevel.ALL, 3, 2)
    assert type(translate(overloaded, "ALL")) is Throttled
    assert type(translate(no_commit, "ALL")) is OutcomeUnknown
    assert type(translate(no_commit)) is Unavailable
    unread = "Unable to perform authentication: Cannot achieve consistency level LOCAL_QUORUM"
    assert (
        type(translate(NoHostAvailable("", {"node": cassandra.AuthenticationFailed(unread)}))) is Unavailable
    )
    assert (
        type(translate(cassandra.Unauthorized("Unable to perform authorization of permissions")))
        is Unavailable
    )


async def test_a_socket_that_a_large_write_has_filled_is_waited_for_and_stays_open(monkeypatch):
    busy = NoHostAvailable("", {"node": ConnectionBusy("overloaded")})
    tables = Mock(return_value=Mock(run=Mock(side_effect=[busy, busy, []])))
    monkeypatch.setattr("statecar.stores.drivers.cassandra.driver.Table", tables)
    driver = CassandraDriver(parse_settings(CassandraSettings, {"hosts": "127.0.0.1"}))
    try:
        assert await driver.get_shared("k") is None
        assert tables.call_count == 1
    finally:
        await driver.close()


async def test_a_live_move_there_and_back(harness, tmp_path, monkeypatch):
    await check_a_move_there_and_back(harness, tmp_path, monkeypatch)
