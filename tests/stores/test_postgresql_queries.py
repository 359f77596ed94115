"""Pushdown and indexes on PostgreSQL. Its collation here is a language's, and its plans are generic."""

import asyncio
import base64
import contextlib
import json
import uuid

import asyncpg
import pytest

from statecar.errors import Misconfigured, StatementTimeout
from statecar.stores.drivers.postgresql.driver import PostgresDriver
from statecar.stores.query import KeyRange
from statecar.testing.harness import Harness, eventually, open_client
from tests.stores.servers.postgresql import PgBouncer, PostgresServer
from tests.stores.sql_query_checks import (
    SqlQueries,
    build,
    drop,
    index_of,
    names,
    newest_of_one_customer,
    orders,
    save_all,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = "fsync=off", "plan_cache_mode=force_generic_plan"
    with PostgresServer(tmp_path_factory.mktemp("postgres"), *options) as server:
        yield server


@pytest.fixture
def app_id():
    return f"app{uuid.uuid4().hex[:10]}"


def harness_for(url, version, table):
    place = {"tableName": f"{table}state"} if version == "v1" else {"tablePrefix": table}
    return Harness(type="state.postgresql", version=version, metadata={"connectionString": url, **place})


@pytest.fixture(params=["v1", "v2"])
def harness(server, request):
    return harness_for(server.url(), request.param, request.param)


@pytest.fixture
def break_index(server):
    return lambda client, index: server.sql(f"DROP INDEX {client.driver.dialect.index_name(index)}")


@pytest.fixture
def rows_read(monkeypatch):
    def scanned(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0) if "Relation Name" in plan else 0
        return own * plan["Actual Loops"] + sum(map(scanned, plan.get("Plans", ())))

    async def count(_client, call):
        statements, counts = PostgresDriver.statements, []

        @contextlib.asynccontextmanager
        async def explaining(*arguments):
            async def fetch(statement, hint):
                ((plan,),) = await real_fetch(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", hint)
                counts.append(scanned(json.loads(plan)[0]["Plan"]))
                return await real_fetch(statement, hint)

            async with statements(*arguments) as real_fetch:
                yield fetch

        with monkeypatch.context() as patch:
            patch.setattr(PostgresDriver, "statements", explaining)
            return await call(), sum(counts)

    return count


class TestQueries(SqlQueries):
    pass


async def newest(client, *indexes):
    page = await client.driver.select(newest_of_one_customer(client, *indexes), None)
    return names(page.ordered), names(page.loose)


async def test_a_build_that_was_killed_leaves_nothing_behind(server, harness, app_id):
    async with open_client(harness, app_id) as client:
        await save_all(client, orders(3))
        index, table = index_of(client, "customer", "placedAt"), client.driver.dialect.table
        states = f"SELECT indisvalid FROM pg_index WHERE indexrelid::regclass::text ~ '{index.name}'"
        writer = await asyncpg.connect(server.url())
        await writer.execute(f"BEGIN; LOCK {table} IN ROW EXCLUSIVE MODE")
        building = asyncio.create_task(build(client.driver, index))
        await eventually(lambda: asyncio.to_thread(server.sql, states))
        await client.save("meanwhile", b'{"customer":"c1","placedAt":9}')
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_progress_create_index")
        await asyncio.gather(building, return_exceptions=True)
        await writer.close()
        assert server.sql(states) == "f"
        await build(client.driver, index)
        assert server.sql(states) == "t"
        assert await newest(client, index) == (["meanwhile", "o00001"], [])
        await drop(client.driver, index)
        assert server.sql(states) == ""


async def test_an_index_reads_the_json_that_dapr_keeps_in_base64(server, app_id):
    async with open_client(harness_for(server.url(), "v1", "v1"), app_id) as client:
        for key, order in orders(6).items():
            text = base64.b64encode(json.dumps(order).encode()).decode()
            server.sql(f"""INSERT INTO v1state VALUES ('{app_id}||{key}', '"{text}"', true)""")
        assert sorted((await newest(client))[1]) == ["o00001", "o00004"]
        await build(client.driver, index := index_of(client, "customer", "placedAt"))
        assert await newest(client, index) == (["o00004", "o00001"], [])
        for damaged in ('"A"', '"e==="', '"e!!!"', "1", "[]"):
            server.sql(f"UPDATE v1state SET value = '{damaged}' WHERE key = '{app_id}||o00000'")
            assert (await newest(client, index))[1] == ["o00000"]


@pytest.mark.parametrize("version", ["v1", "v2"])
async def test_the_least_rights_query_and_write_but_build_no_index(server, app_id, version):
    server.sql(f"CREATE SCHEMA {app_id}; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    async with open_client(harness_for(server.url(), version, f"{app_id}."), app_id) as owner:
        server.sql(
            f"CREATE ROLE {app_id} LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {app_id} TO {app_id};"
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON {app_id}.state TO {app_id}"
        )
        url, index = server.url(user=app_id, password="secret"), index_of(owner, "customer", "placedAt")
        async with open_client(harness_for(url, version, f"{app_id}."), app_id) as client:
            await save_all(client, orders(3))
            assert await newest(client) == ((["o00001"], []) if version == "v1" else ([], ["o00001"]))
            with pytest.raises(Misconfigured, match="a role that owns the table"):
                await build(client.driver, index)
            await build(owner.driver, index)
            await save_all(client, orders(6))
            assert await newest(client, index) == (["o00004", "o00001"], [])


async def test_an_index_is_built_and_used_through_pgbouncer(server, app_id):
    with PgBouncer(server.folder, server) as bouncer:
        async with open_client(harness_for(bouncer.url(), "v2", "pooled_"), app_id) as client:
            await save_all(client, orders(6))
            await build(client.driver, index := index_of(client, "customer", "placedAt"))
            answers = await asyncio.gather(*(newest(client, *used) for used in [[], [index]] * 10))
            assert answers == [(["o00004", "o00001"], [])] * 20
            await drop(client.driver, index)
        changed = "SELECT count(*) FROM pg_settings WHERE source = 'session' AND name ~ 'enable|timeout|jit'"
        assert [bouncer.sql(changed) for _ in range(3)] == ["0"] * 3


async def test_another_encoding_keeps_code_point_order_and_leaves_queries_to_the_sidecar(server, app_id):
    server.sql("CREATE DATABASE windows ENCODING WIN1252 LOCALE_PROVIDER libc LOCALE 'C' TEMPLATE template0")
    url = server.url().replace("/postgres?", "/windows?")
    async with open_client(harness_for(url, "v1", ""), app_id) as client:
        await save_all(client, dict.fromkeys("€éz", 1))
        root = client.store.plan.prefix
        page = await client.driver.scan_range(KeyRange(root, root, root + "😀"), 10, False)
        assert page.keys == [root + key for key in "zé€"]
        assert await client.driver.select(newest_of_one_customer(client), None) is None
        with pytest.raises(Misconfigured, match="needs a database in UTF8"):
            await build(client.driver, index_of(client, "customer"))


async def test_a_statement_that_the_server_stops_is_told_apart(server, app_id):
    harness = harness_for(server.url(), "v1", "v1")
    async with open_client(harness, app_id) as client, client.driver.statements(None, False) as fetch:
        await fetch("SET LOCAL statement_timeout = 50", None)
        with pytest.raises(StatementTimeout):
            await fetch("SELECT pg_sleep(60)", None)


async def test_a_login_role_can_be_dropped_after_its_query(server, app_id):
    server.sql(
        f"CREATE ROLE {app_id}; CREATE SCHEMA {app_id} AUTHORIZATION {app_id};"
        f"CREATE ROLE {app_id}_login LOGIN PASSWORD 'secret' IN ROLE {app_id}"
    )
    async with open_client(harness_for(server.url(), "v2", f"{app_id}."), app_id) as client:
        await save_all(client, orders(3))
    server.sql(f"ALTER TABLE {app_id}.state OWNER TO {app_id}")
    url = server.url(user=f"{app_id}_login", password="secret")
    async with open_client(harness_for(url, "v2", f"{app_id}."), app_id) as client:
        assert await newest(client) == (["o00001"], [])
    server.sql(f"DROP ROLE {app_id}_login")


async def test_a_query_works_where_a_trigger_forbids_functions(server, app_id):
    async with open_client(harness_for(server.url(), "v2", f"{app_id}_"), app_id) as client:
        await save_all(client, orders(3))
        server.sql(
            "CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';"
            "CREATE EVENT TRIGGER forbid ON ddl_command_start WHEN TAG IN ('CREATE FUNCTION') "
            "EXECUTE FUNCTION forbid()"
        )
        try:
            assert await newest(client) == ([], ["o00001"])
        finally:
            server.sql("DROP FUNCTION forbid CASCADE")
