"""Pushdown and indexes on MariaDB."""

import uuid

import pytest

from statecar.errors import Misconfigured, StatementTimeout
from statecar.stores.query import Among, KeyRange, SortKey
from statecar.testing.harness import Harness, open_client
from tests.stores.servers.mysql import MariaDbServer
from tests.stores.sql_query_checks import (
    SqlQueries,
    all_pages,
    build,
    drop,
    index_of,
    names,
    newest_of_one_customer,
    orders,
    save_all,
    selection,
)
from tests.stores.test_mysql import DAPRS_TABLE


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MariaDbServer(tmp_path_factory.mktemp("mariadb"), "--innodb-flush-log-at-trx-commit=2") as server:
        server.sql("CREATE DATABASE dapr_state_store")
        server.sql("CREATE USER app IDENTIFIED BY 'secret'")  # Dapr cannot parse a password with a slash
        server.sql("GRANT ALL ON *.* TO app")
        yield server


@pytest.fixture
def app_id():
    return f"app{uuid.uuid4().hex[:10]}"


def harness_for(server, **metadata):
    return Harness(
        type="state.mysql",
        metadata={"connectionString": server.dsn(user="app", password="secret"), **metadata},
    )


@pytest.fixture
def harness(server):
    return harness_for(server)


@pytest.fixture
def break_index(server):
    return lambda _, index: server.sql(f"DROP INDEX statecar_{index.name} ON dapr_state_store.state")


@pytest.fixture
def rows_read(server):
    def so_far():
        counters = dict(server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))
        return sum(int(counters[f"Handler_read_{way}"]) for way in ("key", "next", "prev"))

    async def count(_client, call):
        before = so_far()
        return await call(), so_far() - before

    return count


class TestQueries(SqlQueries):
    pass


async def test_daprs_table_is_queried_by_code_point_whatever_its_collation(server, app_id):
    server.sql(DAPRS_TABLE.format("loose"))
    async with open_client(harness_for(server, tableName="loose"), app_id) as client:
        keys, root = ["B", "a", "c\t", "c!", "é", "😀"], client.store.plan.prefix
        await save_all(client, {key: {"v": 1} for key in keys})
        server.sql(
            f"""INSERT INTO dapr_state_store.loose VALUES ('{root.upper()}x', '{{"v":1}}', 0, '', NULL)"""
        )
        page = await client.driver.scan_range(KeyRange(root, root, root[:-1] + "}", reverse=True), 10, False)
        assert page.keys == [root + key for key in reversed(keys)]
        await build(client.driver, index := index_of(client, "v"))
        for indexes in ([], [index]):
            wanted = selection(client, Among("v", (1,)), limit=2, indexes=indexes)
            assert names((await all_pages(client.driver, wanted))[0]) == keys
        # The index's columns are hidden from a program that counts on the table's own.
        server.sql("INSERT INTO dapr_state_store.loose VALUES ('k', '1', 0, '', NULL)")
        assert len(server.sql("SELECT * FROM dapr_state_store.loose")[0]) == 5


async def test_an_index_needs_only_the_right_to_alter(server, harness, app_id):
    async with open_client(harness, app_id) as owner:
        await save_all(owner, orders(3))
    server.sql(f"CREATE USER {app_id} IDENTIFIED BY 'secret'")
    server.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON dapr_state_store.state TO {app_id}")
    limited = harness_for(server, connectionString=server.dsn(user=app_id, password="secret"))
    async with open_client(limited, app_id) as client:
        assert names((await client.driver.select(newest_of_one_customer(client), None)).ordered) == ["o00001"]
        with pytest.raises(Misconfigured, match="ALTER command denied"):
            await build(client.driver, index := index_of(client, "customer", "placedAt"))
        server.sql(f"GRANT ALTER ON dapr_state_store.state TO {app_id}")
        await build(client.driver, index)
        await drop(client.driver, index)
    assert index.name not in server.sql("SHOW CREATE TABLE dapr_state_store.state")[0][1]


async def test_a_value_that_grows_when_the_server_respells_it_fails_no_save(server, harness, app_id):
    """Its JSON functions add spaces, and fail on a result that is over max_allowed_packet."""
    ((usual,),) = server.sql("SELECT @@max_allowed_packet")
    server.sql(f"SET GLOBAL max_allowed_packet = {2**20}")
    try:
        async with open_client(harness, app_id) as client:
            await build(client.driver, index := index_of(client, "v"))
            await client.save("large", b'{"v":[%s1]}' % (b"1," * 450_000))
            page = await client.driver.select(selection(client, sort=(SortKey("v"),), indexes=[index]), None)
            assert names(page.loose) == ["large"]
            await drop(client.driver, index)
    finally:
        server.sql(f"SET GLOBAL max_allowed_packet = {usual}")


async def test_a_statement_that_the_server_stops_is_told_apart(harness, app_id):
    async with open_client(harness, app_id) as client, client.driver.statements(None, False) as fetch:
        await fetch("SET max_statement_time = 0.05", None)
        with pytest.raises(StatementTimeout):
            await fetch("SELECT count(*) FROM mysql.seq_1_to_9999999999 WHERE seq MOD 7 = 9", None)


async def test_an_index_that_the_table_has_no_room_for_says_so(server, app_id):
    async with open_client(harness_for(server, tableName=app_id), app_id) as client:
        for n in range(7):
            await build(client.driver, index_of(client, f"customer{n}", "placedAt"))
        with pytest.raises(Misconfigured, match="no room for this index"):
            await build(client.driver, index_of(client, "a.0.b.1", "c.0.d.1"))
